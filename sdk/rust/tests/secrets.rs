//! Secrets stay out of errors, of `Debug` and of the disk.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};
use shoal_sdk::agent::secrets::Secret;
use shoal_sdk::agent::{Command, cache, files, http, notes};
use shoal_sdk::provider::{Error, Invocation, Target};
use shoal_sdk::testing::{Agent, json, vm};

#[derive(Debug, Deserialize, Serialize)]
struct Login {
    password: Secret,
}

#[derive(Debug, Deserialize)]
enum Power {
    On,
}

fn fussy<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    Err(de::Error::custom(format!("{} will not do", String::deserialize(deserializer)?)))
}

#[derive(Debug, Deserialize)]
#[expect(dead_code, reason = "only its errors are read")]
struct Reply {
    id: u8,
    power: Option<Power>,
    #[serde(default, deserialize_with = "fussy")]
    own: u8,
}

#[test]
fn an_error_names_the_key_and_never_the_value() {
    let (agent, db, url) = (Agent::new(), vm("db").build(), "https://api.example/");
    for (data, end) in [
        (json!({ "id": "a, expected sesame" }), ".id: invalid type: string, expected u8"),
        (json!({ "id": 123_456 }), ".id: invalid value: integer, expected u8"),
        (json!({ "power": "sesame" }), ".power: unknown variant, expected `On`"),
        (json!({ "own": "sesame" }), ".own: invalid value"),
        (json!("sesame"), ": invalid type: string, expected struct Reply"),
        (json!({}), ": missing field `id`"),
    ] {
        agent.http("GET", url, 200, data.to_string());
        agent.program(["tart"], data.to_string());
        notes::set(&db, "reply", &data).unwrap();
        files::write_json("reply", &data).unwrap();
        for fault in [
            http::Request::get(url).send().unwrap().json::<Reply>().unwrap_err(),
            Command::new("tart").json::<Reply>().unwrap_err(),
            notes::get::<Reply>(&db, "reply").unwrap_err(),
            files::read_json::<Reply>("reply").unwrap_err(),
        ] {
            let said = fault.to_string();
            assert!(said.ends_with(end) && !said.contains("sesame"), "{said}");
        }
    }
}

#[test]
fn a_secret_of_the_wrong_type_is_not_quoted() {
    let db = vm("db").options(json!({ "password": 123_456 })).build();
    let expected =
        Error::invalid("options.password", "a secret must be text; put it in double quotes");
    assert_eq!(db.options::<Login>().unwrap_err(), expected);
}

#[test]
fn only_the_cache_keeps_a_secret() {
    let (_agent, login) = (Agent::new(), Login { password: Secret::new("sesame") });
    cache::set("login", &login, Duration::from_secs(60));
    assert_eq!(cache::get::<Login>("login").unwrap().password.expose(), "sesame");
    for outcome in [notes::set(&vm("db").build(), "login", &login), files::write_json("a", &login)]
    {
        assert!(outcome.unwrap_err().to_string().contains("only the cache may keep a `Secret`"));
    }
}

#[test]
fn debug_shows_no_option_and_no_variables_value() {
    let db = vm("db").options(json!({ "password": "sesame" })).field("user_data", "sesame").build();
    let mut invocation = Invocation::new(["id"]);
    invocation.env.push(("TOKEN".into(), "sesame".into()));
    let shown = format!("{db:?} {:?}", Target::Exec(invocation));
    assert!(shown.contains(&db.uid) && shown.contains("TOKEN"), "{shown}");
    assert!(!shown.contains("sesame"), "{shown}");
}
