//! Orchard's VMs. `host/orchard` tests each field.

use serde_json::json;
use shoal_convert::Foreign;

use super::{assert_fails, assert_has, assert_notes, convert};

const LIST: &str = r#"[
  {"name": "web", "image": "registry.example/macos:15", "cpu": 2, "headless": true,
   "startup_script": {"script_content": "echo ${HOME}", "env": {"SITE": "${SITE}", "PATH": "${PATH}:/opt"}},
   "password": "a${b",
   "status": "running", "worker": "mac-01", "restarted_at": "0001-01-01T00:00:00Z"},
  {"name": "db", "image": "registry.example/linux:24", "runtime": "vetu", "os": "linux",
   "powerState": "stopped", "restart_policy": "OnFailure"}
]"#;

#[test]
fn a_list_converts_and_what_orchard_itself_set_is_listed() {
    let conversion = convert(LIST);
    let env = json!({ "SITE": "quay", "PATH": "${PATH}:/opt" });
    let web = json!({
        "name": "web", "image": "registry.example/macos:15", "cpu": 2, "provider": "tart",
        "options": { "tart": { "os": "darwin", "headless": true } },
        "startup": { "script": "echo ${HOME}", "env": env, "then": "keep" },
        "login": { "username": "admin", "password": "a${b" },
    });
    let db = json!({
        "name": "db", "image": "registry.example/linux:24", "not_provider": "tart", "arch": "arm64",
        "power": "stopped", "restart": "always", "on_host_lost": "replace",
    });
    assert_eq!(conversion.to_json(), json!({ "vm": [web, db] }));
    assert_notes(&conversion, "with no meaning in shoal: status, worker\n");
    assert_notes(&conversion, "`restart` is `always`");
}

#[test]
fn with_no_tart_host_the_platform_is_listed_and_does_not_bind() {
    let text = br#"{"name": "web", "image": "base", "os": "darwin", "headless": true}"#;
    let file = Foreign::parse("web.json", text).unwrap();
    assert!(file.depends_on_tart());
    let conversion = shoal_convert::convert(&[file], false, |_| None).unwrap();
    assert_eq!(conversion.to_json(), json!({ "vm": [{ "name": "web", "image": "base" }] }));
    assert_has(&conversion.notes()[0], "os (with no tart host), headless (with no tart host)");
}

#[test]
fn a_fault_has_its_place_and_shoals_own_entry_is_not_taken_for_orchards() {
    assert_fails(&LIST.replace("OnFailure", "Often"), "1.yaml:7: ");
    assert_fails(&LIST.replace("OnFailure", "Often"), "restart_policy: is Never or OnFailure");
    for own in [r#"{"name": "a", "image": "b", "requires": {}}"#, "name = 'a'\nimage = 'b'"] {
        let fault = Foreign::parse("own", own.as_bytes()).unwrap_err();
        assert_has(&fault.to_string(), "none of the kinds that convert");
    }
    assert_has(&Foreign::parse("saved.json", b"[]").unwrap_err().to_string(), "an empty list");
}
