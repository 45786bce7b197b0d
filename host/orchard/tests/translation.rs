//! From Orchard's JSON to shoal's model, and back.
#![expect(clippy::unwrap_used)]

use serde_json::{Value, json};
use shoal_model::api::{Vm, VmStatus};
use shoal_model::policy::PolicyChoice;
use shoal_model::{Phase, Power, Timestamp, Uid};
use shoal_orchard::{Exec, LogPage, SentVm, ServiceAccount, Status, policy_for, show_vm};

fn order(mut keys: Value) -> SentVm {
    (keys["name"], keys["image"]) = ("web".into(), "registry.example/base:1".into());
    SentVm::read(keys).unwrap()
}

fn entry(keys: Value, has_tart: bool) -> Value {
    order(keys).to_spec(has_tart).unwrap().to_value()
}

fn refusal(keys: Value, has_tart: bool) -> String {
    order(keys).to_spec(has_tart).unwrap_err().to_string()
}

fn vm(keys: Value, has_tart: bool, phase: Phase) -> Vm {
    Vm {
        kind: "vm".into(),
        spec: order(keys).to_noted_spec(has_tart).unwrap(),
        uid: Uid { origin: 0x0123_4567_89ab_cdef, counter: 7 },
        generation: 1,
        created_at: Timestamp(1000),
        status: VmStatus { phase, ..VmStatus::default() },
    }
}

fn everything() -> Value {
    json!({
        "imagePullPolicy": "Always", "cpu": 6, "memory": 12288, "diskSize": 77,
        "os": "darwin", "arch": "arm64", "runtime": "tart", "headless": true,
        "net-softnet": true, "netSoftnet": true, "suspendable": true, "randomSerial": true,
        "noAudio": true, "noClipboard": true,
        "netSoftnetAllow": ["192.0.2.0/24"], "netSoftnetBlock": ["198.51.100.0/24"],
        "username": "runner", "password": "it's $secret", "restart_policy": "OnFailure",
        "startup_script": { "script_content": "make", "env": { "JOB": "7" } },
        "resources": { "gpu": 2, "org.cirruslabs.tart-vms": 1 },
        "labels": { "rack": "a", "org.cirruslabs.orchard.worker-name": "mac-01" },
        "hostDirs": [{ "name": "src", "path": "/src", "ro": true }],
    })
}

#[test]
fn every_setting_reaches_the_entry_and_reads_back_the_same() {
    let tart = json!({
        "os": "darwin", "headless": true, "softnet": true, "suspendable": true, "random_serial": true,
        "softnet_allow": ["192.0.2.0/24"], "softnet_block": ["198.51.100.0/24"],
        "no_audio": true, "no_clipboard": true,
    });
    let expected = json!({
        "name": "web", "image": "registry.example/base:1", "pull_policy": "always",
        "cpu": 6, "memory": "12GiB", "disk": "73432MiB", "provider": "tart", "host": "mac-01",
        "resources": { "gpu": 2, "org.cirruslabs.tart-vms": 1 }, "requires": { "rack": "a" },
        "priority": 0, "power": "running", "restart": "always", "on_host_lost": "replace",
        "login": { "username": "runner", "password": "it's $secret" },
        "host_dirs": [{ "name": "src", "path": "/src", "read_only": true }],
        "startup": { "script": "make", "env": { "JOB": "7" }, "then": "keep" },
        "options": { "tart": tart },
    });
    assert_eq!(entry(everything(), true), expected);
    let shown = show_vm(&vm(everything(), true, Phase::Pending));
    for (key, value) in everything().as_object().unwrap() {
        assert_eq!(&shown[key], value, "{key}");
    }
    assert_eq!(entry(shown, true), expected);
}

#[test]
fn a_new_vm_has_orchards_defaults_and_no_zero_values() {
    let never = "0001-01-01T00:00:00Z";
    let expected = json!({
        "name": "web", "image": "registry.example/base:1", "uid": "01234567-89ab-cdef-0000-000000000007",
        "createdAt": "1970-01-01T00:00:01.000Z", "imagePullPolicy": "IfNotPresent",
        "os": "darwin", "arch": "arm64", "runtime": "tart", "restart_policy": "Never",
        "resources": { "org.cirruslabs.tart-vms": 1 }, "powerState": "running", "status": "pending",
        "conditions": [{ "type": "scheduled", "state": "false" }],
        "generation": 0, "observedGeneration": 0,
        "scheduled_at": never, "started_at": never, "restarted_at": never,
    });
    assert_eq!(show_vm(&vm(json!({}), false, Phase::Pending)), expected);
}

#[test]
fn every_disk_size_reads_back_the_same() {
    for size in 1..2000 {
        assert_eq!(
            show_vm(&vm(json!({ "diskSize": size }), true, Phase::Pending))["diskSize"],
            size
        );
    }
}

#[test]
fn the_platform_binds_only_where_there_is_tart() {
    let mac = json!({ "headless": true, "resources": { "org.cirruslabs.tart-vms": 1 } });
    let vetu = json!({ "runtime": "vetu", "os": "linux", "arch": "amd64" });
    for keys in [mac, vetu.clone()] {
        assert_eq!(entry(keys, false), entry(json!({}), false));
    }
    let bound = |keys| {
        let entry = entry(keys, true);
        json!([entry["provider"], entry["not_provider"], entry["arch"], entry["options"]])
    };
    let options = json!({ "tart": { "os": "darwin", "headless": false } });
    assert_eq!(bound(json!({})), json!(["tart", null, null, options]));
    assert_eq!(bound(vetu), json!([null, "tart", "amd64", null]));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_orchards_name_for_it() {
    let cores = json!({ "org.cirruslabs.logical-cores": 8 });
    for (keys, has_tart, start) in [
        (json!({ "nested": true }), false, "nested: needs tart, and this cluster has no"),
        (json!({ "net-softnet": true }), false, "netSoftnet: needs tart"),
        (json!({ "runtime": "vetu", "net-bridged": "en0" }), true, "net-bridged: needs tart"),
        (json!({ "arch": "amd64" }), true, "arch: tart runs only arm64"),
        (json!({ "labels": { "rack": "" } }), true, "labels.rack: is empty"),
        (json!({ "cpu": 4, "resources": cores }), true, "resources.org.cirruslabs.logical-cores"),
        (json!({ "username": "no one" }), true, "username: use up to"),
        (json!({ "restart_policy": "Always" }), true, "restart_policy: is Never or OnFailure"),
        (json!({ "startup_script": { "env": { "A": "1" } } }), true, "startup_script.script: "),
        (json!({ "resources": { "org.cirruslabs.tart-vms": 0 } }), true, "resources.org."),
        (json!({ "diskSize": u64::MAX }), true, "diskSize: "),
    ] {
        let refusal = refusal(keys, has_tart);
        assert!(refusal.starts_with(start), "{refusal}");
    }
    assert_eq!(entry(json!({ "resources": cores }), false)["cpu"], 8);
}

#[test]
fn keys_are_read_as_go_reads_them() {
    let keys = json!({ "CPU": 2, "Memory": null, "labels": null, "colour": "red", "worker": "" });
    assert_eq!(order(keys.clone()).ignored, ["colour"]);
    assert_eq!(entry(keys, false), entry(json!({ "cpu": 2 }), false));
    for odd in [json!({ "cpu": "2" }), json!({ "cpu": -1 }), json!({ "os": "plan9" }), json!([])] {
        assert!(SentVm::read(odd.clone()).is_err(), "{odd}");
    }
}

#[test]
fn an_update_changes_the_power_and_no_platform_or_option() {
    let ask = |vm: &Vm, key: &str, value: Value| {
        let mut shown = show_vm(vm);
        shown[key] = value;
        SentVm::read(shown).unwrap().power_for(vm).map_err(|fault| fault.path.join("."))
    };
    let (plain, sleepy) =
        (vm(json!({}), true, Phase::Running), vm(everything(), true, Phase::Running));
    assert_eq!(ask(&plain, "powerState", "stopped".into()), Ok(Power::Stopped));
    assert_eq!(ask(&sleepy, "powerState", "suspended".into()), Ok(Power::Stopped));
    assert_eq!(ask(&sleepy, "cpu", 1.into()), Ok(Power::Running));
    for (vm, key, value) in [
        (&plain, "powerState", json!("suspended")),
        (&plain, "powerState", Value::Null),
        (&sleepy, "powerState", json!("stopped")),
        (&plain, "os", json!("linux")),
        (&plain, "netSoftnet", json!(true)),
        (&sleepy, "netSoftnetAllow", json!([])),
    ] {
        assert_eq!(ask(vm, key, value), Err(key.into()));
    }
    assert_eq!(ask(&vm(json!({}), true, Phase::Failed), "cpu", 1.into()), Err(String::new()));
}

#[test]
fn eight_phases_become_three() {
    use Status::{Failed, Pending, Running};
    let of = |phase| Status::of(&vm(json!({}), false, phase));
    assert_eq!(
        Phase::ALL.map(of),
        [Pending, Pending, Running, Failed, Failed, Failed, Pending, Failed]
    );
    let mut silent = vm(json!({}), false, Phase::Unknown);
    silent.status.started_at = Some(Timestamp(1));
    assert_eq!(Status::of(&silent), Running);
    silent.status.reason = "host-lost".into();
    assert_eq!(Status::of(&silent), Failed);
}

#[test]
fn pages_of_a_log_meet_in_either_order() {
    for (order, expected) in [("asc", ["a b", " d", "e"]), ("desc", ["e d", " b", "a"])] {
        let (mut pages, mut cursor) = (Vec::new(), None::<String>);
        while pages.is_empty() || cursor.is_some() {
            let query =
                [("limit", Some("2")), ("order", Some(order)), ("cursor", cursor.as_deref())];
            let page = LogPage::read(|key| query.iter().find(|(other, _)| *other == key)?.1);
            let (events, next) = page.unwrap().cut(b"a\r\nb\n\nd\ne", Timestamp(0));
            let lines = events.iter().map(|event| event["payload"].as_str().unwrap_or(""));
            pages.push(Vec::from_iter(lines).join(" "));
            cursor = next;
        }
        assert_eq!(pages, expected);
    }
}

#[test]
fn a_wrong_exec_query_names_its_key() {
    for (query, key) in [
        ("tty=true", "command"),
        ("command=id&tty=yes", "tty"),
        ("command=id&session=7", "session"),
        ("command=id&stdin=true&interactive=false", "stdin"),
        ("command=id&env[-i]=1", "env[-i]"),
        ("command=id&rows=24", ""),
    ] {
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let pairs = Vec::from_iter(pairs.map(|(key, value)| (key.into(), value.into())));
        assert_eq!(Exec::read(&pairs).unwrap_err().path.concat(), key);
    }
}

#[test]
fn no_role_is_widened_to_an_admins_unasked() {
    let roles = |roles: &[&str]| {
        let account = ServiceAccount::read(json!({ "roles": roles })).unwrap();
        account.roles().ok().map(|roles| roles.to_string())
    };
    assert_eq!(roles(&["compute:read", "compute:write"]).unwrap(), "read, write, connect");
    assert_eq!(roles(&["admin:read", "admin:write"]).unwrap(), "admin");
    assert_eq!([roles(&["admin:read"]), roles(&["root"]), roles(&[])], [None, None, None]);
}

#[test]
fn a_policy_of_the_users_own_outlasts_settings_that_are_written_back() {
    let named =
        |name: &str| PolicyChoice { name: name.parse().unwrap(), ..PolicyChoice::default() };
    let profile = json!({ "schedulerProfile": "distribute-load" });
    assert_eq!(policy_for(json!({}), &named("warm")), Ok(None));
    assert_eq!(policy_for(json!({}), &named("spread")), Ok(Some(named("binpack"))));
    assert_eq!(policy_for(profile.clone(), &named("warm")), Ok(Some(named("spread"))));
    assert_eq!(policy_for(profile, &named("spread")), Ok(None));
}

#[test]
fn c18_newer_keys_are_honoured_or_refused_by_name() {
    let quiet = json!({ "noAudio": true, "noClipboard": true, "endpoints": [] });
    assert_eq!(entry(quiet, false), entry(json!({}), false));
    let running = vm(json!({}), true, Phase::Running);
    for key in ["endpoints", "netSoftnetExpose", "hostProcesses", "usbAccessories"] {
        let keys = json!({ key: [{ "name": "web" }], "powerState": "running" });
        let by_update = order(keys.clone()).power_for(&running).unwrap_err().to_string();
        for refusal in [refusal(keys, true), by_update] {
            assert!(refusal.starts_with(&format!("{key}: is not supported")), "{refusal}");
        }
    }
}
