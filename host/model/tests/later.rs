//! What a later release may send.
#![expect(clippy::unwrap_used)]

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use shoal_model::image::ImageSpec;
use shoal_model::object::Spec;
use shoal_model::offer::{Link, LoanAnswer, OfferPhase, OfferSpec, Terms};
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::ticket::JoinTicket;
use shoal_model::{Digest, exact};

#[test]
fn keys_that_a_user_may_not_give_are_passed_over_in_a_reply() {
    let template =
        json!({ "labels": { "host": "a", "username": "b" }, "login": { "username": "ci" } });
    let known = json!({ "name": "web", "replicas": 1, "template": template });
    let mut later = known.clone();
    later["template"]["login"]["host"] = 1.into();
    later["update"] = json!({ "name": 1, "other": [] });
    assert!(PoolSpec::from_value(later.clone()).is_err());
    assert!(exact::<_, PoolSpec>(&later).is_err());
    let read = serde_json::from_str::<PoolSpec>(&later.to_string()).unwrap();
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
fn terms_with_a_flood_of_unknown_keys_are_read() {
    let mut class = json!({ "name": "ssd" });
    (0..1000).for_each(|number| class[format!("k{number}")] = 0.into());
    let terms = Terms::parse(&json!({ "storage_classes": [class] }).to_string()).unwrap();
    assert_eq!(json!(terms.storage_classes), json!([{ "name": "ssd", "default": false }]));
}

#[test]
fn a_new_key_in_an_images_reference_is_passed_over_in_a_reply() {
    let image = |keys| json!({ "name": "debian", "version": "12", "refs": { "cloud": keys } });
    let later = image(json!({ "id": "3f1c", "region": "north" }));
    let read = serde_json::from_str::<ImageSpec>(&later.to_string()).unwrap();
    assert_eq!(json!(read), image(json!({ "id": "3f1c" })));
}

/// Puts a new key in each of the tables in turn. Only a reader of replies may pass over it.
fn check_each_table<S: Spec + std::fmt::Debug>(entry: &Value, tables: &[&str]) {
    let known = S::from_value(entry.clone()).unwrap();
    let stored = json!(known);
    assert_eq!(exact::<_, S>(&stored).unwrap(), known);
    for table in tables {
        let mut later = stored.clone();
        later.pointer_mut(table).unwrap()["novelty"] = 1.into();
        let fault = S::from_value(later.clone()).unwrap_err();
        assert_eq!(format!("/{}", fault.path.join("/")), format!("{table}/novelty"));
        assert!(fault.message.starts_with("unknown key"), "{fault}");
        let mut blank = stored.clone();
        blank.pointer_mut(table).unwrap()["novelty"] = Value::Null;
        assert_eq!(S::from_value(blank).unwrap_err(), fault, "a key with no value");
        let fault = exact::<_, S>(&later).unwrap_err().to_string();
        assert!(fault.ends_with("novelty`"), "{table}: {fault}");
        assert_eq!(serde_json::from_value::<S>(later).unwrap(), known, "{table}");
    }
}

#[test]
fn a_new_key_at_any_depth_is_refused_in_an_entry_and_in_a_spec_that_is_to_be_carried_out() {
    let vm = json!({
        "name": "db",
        "login": { "username": "ci" },
        "startup": { "script": "true" },
        "host_dirs": [{ "name": "src", "path": "/src" }],
    });
    let pool = json!({
        "name": "web",
        "server_group": { "policy": "affinity" },
        "template": { "login": { "username": "ci" } },
    });
    check_each_table::<TaskSpec>(
        &json!({ "name": "site", "host": "ash", "vm": [vm], "pool": [pool] }),
        &[
            "",
            "/vm/0",
            "/vm/0/login",
            "/vm/0/startup",
            "/vm/0/host_dirs/0",
            "/pool/0",
            "/pool/0/update",
            "/pool/0/server_group",
            "/pool/0/template",
            "/pool/0/template/login",
        ],
    );
    check_each_table::<ImageSpec>(
        &json!({ "name": "debian", "version": "12", "refs": { "cloud": { "id": "3f1c" } } }),
        &["", "/refs/cloud"],
    );
    check_each_table::<OfferSpec>(
        &json!({ "name": "spare", "share": 30, "storage_classes": [{ "name": "ssd" }] }),
        &["", "/storage_classes/0"],
    );
}
