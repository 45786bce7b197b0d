//! How a provider's options are read.

use std::collections::BTreeMap;

use serde::Deserialize;
use shoal_sdk::testing::{json, vm};

#[derive(Debug, Deserialize)]
struct Options {
    ports: BTreeMap<u16, u16>,
}

#[test]
fn a_key_may_be_a_number() {
    let vm = vm("web").options(json!({ "ports": { "80": "8080" } })).build();
    assert_eq!(vm.options::<Options>().expect("options").ports, [(80, 8080)].into());
}

#[test]
fn a_number_is_not_taken_for_text() {
    let vm = vm("web").options(json!({ "version": 10 })).build();
    let fault = vm.options::<BTreeMap<String, String>>().expect_err("a number").to_string();
    assert!(fault.contains("put it in double quotes"), "{fault}");
}

#[test]
fn a_list_does_not_stand_for_a_table() {
    let vm = vm("web").options(json!({ "inner": [{}] })).build();
    let fault = vm.options::<BTreeMap<String, Options>>().expect_err("a list").to_string();
    assert!(fault.contains("options.inner: expected keys and values"), "{fault}");
}
