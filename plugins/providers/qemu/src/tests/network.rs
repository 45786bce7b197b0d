//! What a guest may reach, on hosts that can and cannot filter it.

use shoal_sdk::Value;
use shoal_sdk::agent::HostAccess;
use shoal_sdk::provider::{Goal, Provider, State, Vm};
use shoal_sdk::testing::{json, vm};

use super::{assert_refused, host, key};
use crate::Qemu;

const UNGUARDED: &str = "options: this host cannot keep a guest from its loopback, since it is old; \
                         set `options.qemu.isolated`, or `options.qemu.host_access`";

fn with(mut options: Value) -> Vm {
    options["kernel"] = "vmlinuz".into();
    vm("db").options(options).build()
}

#[test]
fn the_host_is_closed_unless_the_vm_or_the_hosts_own_default_opens_it() {
    for (settings, options, firewall) in [
        (json!({}), json!({}), Some(HostAccess::Closed)),
        (json!({}), json!({ "host_access": true }), Some(HostAccess::Open)),
        (json!({ "host_access": true }), json!({}), Some(HostAccess::Open)),
        (json!({ "host_access": true }), json!({ "host_access": false }), Some(HostAccess::Closed)),
        (json!({ "host_access": true }), json!({ "isolated": true }), None),
    ] {
        let ((agent, _), db) = (host(), with(options));
        let qemu: Qemu = agent.load(settings).unwrap();
        assert_eq!(qemu.step(&db, Goal::Running).unwrap().state, State::Starting);
        assert_eq!(agent.guest_job(&key(&db)).unwrap().firewall, firewall);
    }
}

#[test]
fn a_lent_guest_has_only_the_internet_unless_its_offer_opens_more() {
    for (is_lent, mut options, firewall) in [
        (true, json!({}), HostAccess::InternetOnly),
        (true, json!({ "host_access": false }), HostAccess::InternetOnly),
        (true, json!({ "lan": true }), HostAccess::Closed),
        (true, json!({ "host_access": true }), HostAccess::Open),
        (false, json!({ "lan": false }), HostAccess::InternetOnly),
    ] {
        options["kernel"] = "vmlinuz".into();
        let ((agent, _), db) = (host(), vm("db").options(options).field("lent", is_lent).build());
        let qemu: Qemu = agent.load(json!({ "host_access": true })).unwrap();
        assert_eq!(qemu.step(&db, Goal::Running).unwrap().state, State::Starting);
        assert_eq!(agent.guest_job(&key(&db)).unwrap().firewall, Some(firewall));
    }
}

#[test]
fn without_a_firewall_a_new_vm_must_choose_and_one_that_has_always_run_so_still_boots() {
    let ((agent, qemu), mut old) = (host(), with(json!({})));
    agent.remove_firewall("it is old");
    assert_refused(qemu.validate(&old), UNGUARDED);
    assert_refused(qemu.step(&old, Goal::Running), UNGUARDED);
    for choice in ["isolated", "host_access"] {
        assert_eq!(qemu.validate(&with(json!({ choice: true }))), Ok(vec![]));
    }

    assert_eq!(qemu.step(&old, Goal::Stopped).unwrap().state, State::Stopped);
    (old.has_run, old.boot) = (true, 1);
    let report = agent.settle(&qemu, &mut old, Goal::Running).unwrap();
    assert_eq!(
        (report.state, report.details),
        (State::Running, vec![("firewall".into(), "none".into())])
    );
    assert_eq!(agent.guest_job(&key(&old)).unwrap().firewall, None);
}

#[test]
fn a_guest_that_has_had_the_firewall_never_boots_without_it() {
    let ((agent, qemu), mut db) = (host(), with(json!({})));
    assert_eq!(agent.settle(&qemu, &mut db, Goal::Running).unwrap().state, State::Running);
    agent.reboot();
    agent.remove_firewall("it is old");
    db.boot += 1;
    let error = qemu.step(&db, Goal::Running).unwrap_err().to_string();
    assert!(error.contains("cannot keep a guest from its loopback"), "{error}");
    assert_eq!(agent.jobs_started().len(), 1);
}

#[test]
fn options_that_contradict_each_other_or_the_host_are_refused() {
    let (agent, _) = host();
    let qemu: Qemu = agent.load(json!({ "bridges": ["br0"] })).unwrap();
    for (options, start) in [
        (json!({ "isolated": true, "host_access": true }), "options.host_access: an `isolated`"),
        (json!({ "isolated": true, "bridge": "br0" }), "options.bridge: an `isolated`"),
        (json!({ "bridge": "br0", "host_access": false }), "options.host_access: the host's own"),
        (json!({ "lan": false, "bridge": "br0" }), "options.lan: a guest with `bridge`"),
        (json!({ "lan": false, "host_access": true }), "options.lan: a guest with `bridge`"),
        (json!({ "lan": true, "isolated": true }), "options.lan: an `isolated`"),
        (json!({ "bridge": "br0", "ports": [80] }), "options.ports: a guest on a `bridge`"),
        (
            json!({ "bridge": "br0,helper=/bin/sh" }),
            "options.bridge: this host offers br0, and not",
        ),
    ] {
        assert_refused(qemu.validate(&with(options)), start);
    }
}
