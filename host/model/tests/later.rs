//! What a later release may send.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::json;
use shoal_model::Digest;
use shoal_model::document::read_tolerantly;
use shoal_model::image::ImageSpec;
use shoal_model::offer::{Link, LoanAnswer, OfferPhase, Terms};
use shoal_model::pool::PoolSpec;
use shoal_model::ticket::JoinTicket;

#[test]
fn keys_that_a_user_may_not_give_are_passed_over_in_a_reply() {
    let template =
        json!({ "labels": { "host": "a", "username": "b" }, "login": { "username": "ci" } });
    let known = json!({ "name": "web", "replicas": 1, "template": template });
    let mut later = known.clone();
    later["template"]["login"]["host"] = 1.into();
    later["update"] = json!({ "name": 1, "other": [] });
    assert!(serde_json::from_value::<PoolSpec>(later.clone()).is_err());
    let read = read_tolerantly::<PoolSpec>(&later.to_string()).unwrap();
    assert_eq!(read, serde_json::from_value(known).unwrap());
}

#[test]
fn a_lenders_withdrawal_and_a_borrowers_answer_are_heard_whatever_else_they_say() {
    let classes = json!([{ "name": "ssd", "novelty": 1 }]);
    let terms = json!({ "storage_classes": classes, "images": vec!["a"; 300], "ends_in_ms": 5 });
    assert_eq!(Terms::parse(&terms.to_string()).unwrap().ends_in_ms, Some(5));
    let answer = serde_json::from_value::<LoanAnswer>(json!({ "phase": "new", "link": "new" }));
    assert_eq!(answer.unwrap(), LoanAnswer { phase: OfferPhase::Pending, link: Link::Created });
}

#[test]
fn an_invitation_of_a_later_format_asks_for_an_upgrade() {
    let word = BASE64_URL_SAFE_NO_PAD.encode([&Digest::of("2{}").0[..4], b"2{}"].concat());
    assert!(format!("shoal-join-{word}").parse::<JoinTicket>().unwrap_err().contains("upgrade"));
}

#[test]
fn terms_with_a_flood_of_unknown_keys_are_refused() {
    let mut class = json!({ "name": "ssd" });
    (0..1000).for_each(|number| class[format!("k{number}")] = 0.into());
    let fault = Terms::parse(&json!({ "storage_classes": [class] }).to_string()).unwrap_err();
    assert!(fault.to_string().contains("unknown field"), "{fault}");
}

#[test]
fn a_new_key_in_an_images_reference_is_passed_over_in_a_reply() {
    let image = |keys| json!({ "name": "debian", "version": "12", "refs": { "cloud": keys } });
    let later = image(json!({ "id": "3f1c", "region": "north" }));
    let read = read_tolerantly::<ImageSpec>(&later.to_string()).unwrap();
    assert_eq!(json!(read), image(json!({ "id": "3f1c" })));
}
