//! A member that has rejoined takes over the VMs on its machine.

use serde_json::{Value, json};
use shoal_model::life::{Reach, Secret};
use shoal_model::provider::{ProviderError, State};
use shoal_model::{Phase, Power, Reason};

use crate::host::{Host, REST, RUN, STOP, UID, cpus, minutes, script, seconds};

/// `former` is the former member, if a claim of its own has survived.
fn adopt(entry: Value, former: Option<Host>) -> Host {
    let mut host = Host::admit(entry);
    host.now = former.as_ref().map_or(host.now, |former| former.now);
    host.vm.adopt(former.map(|former| former.vm.status), &cpus(2), true);
    host
}

#[test]
fn an_adopted_vm_keeps_its_boot_its_age_and_its_keys() {
    let mut former = Host::running(json!({}));
    former.desired.boot = 3;
    former.step(State::Running);
    former.advance(minutes(7));
    former.vm.status.key_seed = Some(Secret("former".into()));

    let mut host = adopt(json!({}), Some(former));
    host.desired.boot = 3;
    assert_eq!((host.plan(), host.vm.boot(), host.vm.age(host.now)), (RUN, 3, minutes(7)));
    assert_eq!(host.vm.order(UID).key_seed, Some(Secret("former".into())));
}

#[test]
fn a_vm_with_no_claim_from_this_provider_gets_no_new_keys() {
    let mut elsewhere = Host::running(json!({}));
    elsewhere.vm.status.provider = "qemu".parse().unwrap();
    for former in [None, Some(elsewhere)] {
        let status = adopt(json!({}), former).vm.status;
        assert_eq!((status.provider.to_string(), status.key_seed), ("sim".into(), None));
    }
}

#[test]
fn a_script_that_may_have_begun_is_not_run_again() {
    for former in [None, Some(Host::running(script("keep")))] {
        let vm = adopt(script("keep"), former).vm;
        assert_eq!((vm.may_have_begun_work(), vm.status.reach), (true, Reach::ScriptRuns));
    }
}

#[test]
fn an_adopted_vm_is_never_evicted_for_lack_of_room() {
    let mut host = adopt(json!({}), None);
    host.fail_step(ProviderError::NoRoom("the disk is full".into()));
    assert_eq!(host.status(), (Phase::Starting, Reason::Retrying));
    assert_eq!((host.vm.eviction, host.vm.status.yielded), (None, None));
}

#[test]
fn an_adopted_vm_that_had_ended_by_itself_is_not_booted_again() {
    let mut former = Host::running(json!({ "at_most_once": true }));
    former.step(State::Stopped);
    let mut host = adopt(json!({ "at_most_once": true }), Some(former));
    assert_eq!((host.plan(), host.vm.boot()), (REST, 0));
}

#[test]
fn a_stop_is_carried_out_whether_or_not_the_former_member_claimed_it() {
    let mut stopped = Host::running(json!({}));
    stopped.desired.power = Some(Power::Stopped);
    stopped.step(State::Stopped);
    for former in [stopped, Host::running(json!({}))] {
        assert_eq!(adopt(json!({ "power": "stopped" }), Some(former)).plan(), STOP);
    }
}

#[test]
fn boot_numbers_skip_ahead_once_and_only_after_the_adopted_guest_has_ended() {
    let mut host = adopt(json!({ "restart": "always" }), None);
    let boots = [(); 3].map(|()| {
        host.step(State::Running);
        let boot = host.vm.boot();
        host.step(State::Failed);
        host.plan();
        host.advance(seconds(10));
        boot
    });
    assert_eq!((boots, host.vm.status.restart_count), ([0, 100_001, 100_002], 3));
}

#[test]
fn an_adopted_vm_takes_at_least_the_room_that_its_provider_lists() {
    let mut host = Host::admit(json!({}));
    host.vm.adopt(Some(Host::running(json!({})).vm.status), &cpus(6), true);
    assert_eq!((host.vm.order(UID).size, host.vm.status.size), (cpus(2), cpus(6)));
}
