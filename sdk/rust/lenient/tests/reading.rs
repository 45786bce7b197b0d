//! What each way of reading takes, and what it refuses.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use shoal_lenient::Lenient;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Rack {
    name: String,
    slots: u8,
    spare: bool,
    ports: Vec<u16>,
    labels: BTreeMap<String, String>,
    power: Option<Power>,
    next: Option<Box<Rack>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Power {
    DualFeed,
}

fn read(reader: Lenient<'_>) -> Result<Rack, String> {
    Rack::deserialize(reader).map_err(|error| error.to_string())
}

#[test]
fn quotes_and_case_make_no_difference() {
    let value = json!({ "slots": "42", "spare": "TRUE", "power": "Dual_Feed" });
    let meant =
        Ok(Rack { slots: 42, spare: true, power: Some(Power::DualFeed), ..Rack::default() });
    assert_eq!(read(Lenient::file(&value)), meant);
    assert_eq!(read(Lenient::settings(&value)), meant);
}

#[test]
fn a_file_may_leave_a_list_or_a_table_empty() {
    assert_eq!(read(Lenient::file(&json!({ "ports": null, "labels": null }))), Ok(Rack::default()));
}

#[test]
fn only_a_setting_turns_a_number_into_text_or_text_into_a_list() {
    let value = json!({ "name": 7, "ports": "80, 443" });
    let meant = Rack { name: "7".into(), ports: vec![80, 443], ..Rack::default() };
    assert_eq!(read(Lenient::settings(&value)), Ok(meant));
    let fault = read(Lenient::file(&json!({ "name": 7 }))).unwrap_err();
    assert_eq!(fault, "expected text, not a number; put it in double quotes");
    assert!(read(Lenient::file(&json!({ "ports": "80" }))).unwrap_err().contains("a sequence"));
}

#[test]
fn a_list_never_fills_a_struct_by_position() {
    let value = json!({ "next": ["b", 4] });
    for reader in [Lenient::file(&value), Lenient::settings(&value)] {
        assert_eq!(read(reader).unwrap_err(), "expected keys and values, not a list");
    }
}

#[test]
fn an_unknown_key_of_any_struct_is_refused_on_request() {
    let value = json!({ "labels": { "any": "key" }, "next": { "slot": 1 } });
    assert!(read(Lenient::file(&value)).is_ok());
    let fault = read(Lenient::file(&value).deny_unknown_keys()).unwrap_err();
    assert!(fault.starts_with("unknown field `slot`, expected one of `name`, `slots`"), "{fault}");
}
