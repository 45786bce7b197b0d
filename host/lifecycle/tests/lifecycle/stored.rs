//! The stored form of a [`LocalVm`], which must outlast an upgrade.

use serde_json::{Value, json};
use shoal_lifecycle::{Action, Eviction, Expiry, LocalVm};
use shoal_model::life::Ttl;
use shoal_model::provider::State;
use shoal_model::{Phase, Reason, Rejection, Rule};

use crate::host::{Host, REST, RUN, UID, minutes, seconds};

/// Rows that release 0.1.0 wrote, from `tests/frozen/0.1.0/directories.tar.gz`.
fn released() -> Vec<Value> {
    let lines = include_str!("release-0.1.0.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The running VM `web`, with the keys that those rows leave at their defaults filled in.
fn released_with_every_key() -> Value {
    let mut row = released().remove(0);
    let own = json!({
        "needs_group": true, "giving_up": "the disk is full", "has_scripted": true,
        "is_given_up": true, "setbacks": 3, "boot_at": "2026-12-31T13:15:23.000Z",
    });
    let status = json!({
        "group_id": "g-1", "boot": 2, "restart_count": 3,
        "restarted_at": "2026-12-31T13:15:19.170Z", "exit_code": 7, "ended": true,
        "reach": { "script_ended": { "code": 7, "message": "no" } }, "yielded": "kept",
        "ip": "192.0.2.7", "image_fqn": "debian@1", "details": { "resumed": "true" },
    });
    row.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    row["held"].as_object_mut().unwrap().extend(status.as_object().unwrap().clone());
    row
}

/// The agent is upgraded an hour after it admitted the VM.
fn upgrade(row: &Value) -> Host {
    let vm: LocalVm = serde_json::from_str(&row.to_string()).unwrap();
    let wall = vm.status.scheduled_at.plus(minutes(60));
    Host::with(vm, wall)
}

#[test]
fn an_upgrade_neither_boots_nor_stops_a_vm() {
    let after = released().into_iter().map(|row| {
        let mut host = upgrade(&row);
        (host.plan(), host.vm.boot(), host.status(), host.vm.order(UID).key_seed)
    });
    assert_eq!(
        Vec::from_iter(after),
        [
            (RUN, 0, (Phase::Running, Reason::Running), None),
            (REST, 0, (Phase::Stopped, Reason::Stopped), None),
            (REST, 0, (Phase::Failed, Reason::Failed), None),
            (RUN, 0, (Phase::Running, Reason::Running), None),
        ]
    );
}

#[test]
fn a_released_record_is_written_back_with_every_key_but_the_date_of_its_next_boot() {
    for mut row in released().into_iter().chain([released_with_every_key()]) {
        let mut written = serde_json::to_value(upgrade(&row).vm).unwrap();
        row.as_object_mut().unwrap().remove("boot_at");
        for added in ["boot_age", "start_age", "adoption"] {
            assert_eq!(written.as_object_mut().unwrap().remove(added), Some(Value::Null));
        }
        assert_eq!(written, row);
    }
}

#[test]
fn released_keys_keep_their_meaning() {
    let vm = upgrade(&released_with_every_key()).vm;
    assert_eq!((vm.boot(), vm.is_abandoned), (5, true));
    assert_eq!(vm.eviction, Some(Eviction::ProviderFull("the disk is full".into())));

    let mut row = released().remove(0);
    row["setbacks"] = json!(3);
    let mut host = upgrade(&row);
    host.now.wall = host.vm.status.scheduled_at.plus(minutes(1));
    host.step(State::Failed);
    assert_eq!(host.plan(), Action::Wait(Some(seconds(8))));
}

#[test]
fn a_released_vm_takes_its_age_from_the_date_once_and_then_from_the_boot_clock() {
    let mut host = upgrade(&released()[0]);
    host.desired.ttl = Some(Ttl(minutes(65)));
    assert_eq!([(); 2].map(|()| host.vm.refresh_age(host.now)), [true, false]);
    host.now.wall = host.now.wall.plus(minutes(1000));
    assert_eq!(host.vm.expiry(&host.desired, host.now), Expiry::NotYet(Some(minutes(5))));
}

#[test]
fn the_uptime_of_a_released_vm_counts_toward_resetting_its_back_off() {
    let mut row = released().remove(0);
    row["setbacks"] = json!(3);
    let mut host = upgrade(&row);
    host.step(State::Failed);
    assert_eq!(host.plan(), Action::Wait(Some(seconds(1))));
}

#[test]
fn an_eviction_keeps_its_rule_through_a_restart() {
    let (host, provider) = ("ash".parse().unwrap(), "sim".parse().unwrap());
    for (eviction, rule, message) in [
        (Eviction::Drain("ash is drained".into()), Rule::Draining, "ash is drained"),
        (Eviction::ProviderFull("no disk".into()), Rule::NoRoom, "sim: no disk"),
    ] {
        let stored: Eviction = serde_json::from_value(json!(eviction)).unwrap();
        assert_eq!(stored.rejection(&host, &provider), Rejection::new(&host, rule, message));
    }
}

#[test]
fn a_record_whose_spec_has_a_later_releases_key_is_not_read() {
    for table in ["/spec", "/spec/_derived"] {
        let mut row = serde_json::to_value(upgrade(&released().remove(0)).vm).unwrap();
        row["spec"]["_derived"] = json!({});
        assert!(serde_json::from_value::<LocalVm>(row.clone()).is_ok());
        row.pointer_mut(table).unwrap()["novelty"] = json!(1);
        let fault = serde_json::from_value::<LocalVm>(row).unwrap_err().to_string();
        assert!(fault.contains("novelty"), "{fault}");
    }
}
