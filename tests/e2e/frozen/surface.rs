//! Commands and routes only gain things.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use shoal_kit::frozen::{loss, releases};

use super::read_json;
use crate::harness::{Cluster, help_pages, words_of};

#[test]
fn every_command_flag_default_and_choice_is_still_there() {
    let pages = BTreeMap::from_iter(help_pages());
    for release in releases() {
        let frozen = fs::read_to_string(release.join("help.txt")).unwrap();
        for page in frozen.split("$ shoal ").skip(1) {
            let (command, old) = page.split_once('\n').unwrap();
            let (old, new) = (words_of(old), words_of(&pages[command]));
            assert!(old.contains("--help"), "{command}");
            assert_eq!(old.difference(&new).next(), None, "{command}");
        }
    }
}

/// Takes out what is not promised: prose, and the routes that are only for shoal itself.
fn keep_promises(value: &mut Value) {
    match value {
        Value::Object(keys) if keys.contains_key("x-internal") => keys.clear(),
        Value::Object(keys) => {
            keys.retain(|key, value| {
                !(value.is_string() && ["description", "summary"].contains(&&**key))
            });
            keys.values_mut().for_each(keep_promises);
            keys.retain(|key, value| {
                !key.starts_with('/') || value.to_string().contains("responses")
            });
        }
        Value::Array(items) => items.iter_mut().for_each(keep_promises),
        _ => {}
    }
}

#[test]
fn every_route_parameter_and_field_is_still_there() {
    let new = Cluster::of(&["ash"], "").http("ash", "GET openapi.json", "").body;
    for release in releases() {
        let mut old = read_json(&release.join("openapi.json"));
        old["info"].take();
        keep_promises(&mut old);
        assert!(old["paths"]["/api/v1/vms"]["post"]["requestBody"].is_object());
        assert_eq!(loss(&old, &new), None);
    }
}
