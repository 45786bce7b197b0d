//! A copy that gives way to one on another host, or that a drain evicts.

use serde_json::json;
use shoal_cluster::kinds::Yielded;
use shoal_lifecycle::Eviction;
use shoal_model::provider::State;
use shoal_model::{HostClosure, Phase, Reason, Timestamp};

use crate::host::{DELETE, Host, REST, RUN, STOP, script};

fn drain(host: &mut Host) {
    let eviction = Eviction::Drain("ash is drained".into());
    host.vm.handle_eviction(eviction, &mut host.desired, host.now);
}

fn pass_deadline(host: &mut Host) {
    let closure = HostClosure {
        reason: "reclaimed".into(),
        message: "the offer has ended".into(),
        deadline: Some(Timestamp(0)),
        is_drained: false,
    };
    host.vm.abandon(&closure, host.vm.spec.at_most_once, &mut host.desired, host.now);
}

#[test]
fn a_replaced_copy_runs_on_with_no_reboot_until_it_must_give_way() {
    let mut host = Host::running(json!({}));
    host.desired.is_assigned_here = false;
    assert_eq!((host.plan(), host.vm.boot()), (RUN, 0));

    host.desired.yielded = Some(Yielded::Leaving);
    assert_eq!(
        host.events(Host::plan),
        ["!copy-removed: another host has it now, so the copy on ash is removed"]
    );
    assert_eq!(host.plan(), DELETE);
}

#[test]
fn a_kept_copy_is_stopped_and_neither_a_start_nor_its_restart_boots_it() {
    let mut host = Host::running(json!({ "restart": "always" }));
    host.desired.yielded = Some(Yielded::Kept);
    assert_eq!(
        host.events(Host::plan),
        [
            "!copy-kept: another host has it now, so the copy on ash is stopped, and its disk is kept"
        ]
    );
    assert_eq!(host.plan(), STOP);
    host.step(State::Stopped);
    host.desired.boot = 1;
    assert_eq!((host.plan(), host.vm.boot()), (REST, 0));

    host.desired.yielded = None;
    assert_eq!((host.plan(), host.vm.boot()), (RUN, 1));
}

#[test]
fn a_guest_that_was_left_up_after_its_script_failed_is_stopped_when_its_copy_is_kept() {
    let mut host = Host::running(script("keep"));
    host.end_script(Some(1));
    host.desired.yielded = Some(Yielded::Kept);
    assert_eq!(host.plan(), STOP);
}

#[test]
fn a_drain_removes_a_vm_with_no_word_of_another_host() {
    let mut host = Host::running(json!({}));
    assert_eq!(host.events(drain), ["moving: starting on ash: ash is drained"]);
    assert_eq!(host.events(Host::plan), [""; 0]);
    assert_eq!(
        (host.plan(), host.vm.eviction.clone()),
        (DELETE, Some(Eviction::Drain("ash is drained".into())))
    );
}

#[test]
fn a_drain_does_not_destroy_the_disk_of_a_kept_copy() {
    let mut host = Host::running(json!({}));
    host.desired.yielded = Some(Yielded::Kept);
    drain(&mut host);
    assert_eq!((host.plan(), host.vm.eviction), (STOP, None));
}

#[test]
fn an_evicted_vm_is_placed_again_at_a_deadline() {
    let mut host = Host::running(json!({}));
    drain(&mut host);
    pass_deadline(&mut host);
    assert_eq!((host.vm.is_abandoned, host.vm.status.yielded), (true, Some(Yielded::Leaving)));
    assert_eq!(host.vm.eviction.clone(), Some(Eviction::Drain("ash is drained".into())));
}

#[test]
fn an_at_most_once_vm_fails_at_a_deadline_and_is_not_placed_again() {
    let mut host = Host::running(json!({ "at_most_once": true }));
    drain(&mut host);
    host.plan();
    assert_eq!(
        host.events(pass_deadline),
        [
            "!reclaimed: failed on ash: the offer has ended, so the VM is gone; delete it, and create \
          it again"
        ]
    );
    assert_eq!((host.plan(), host.vm.is_abandoned), (REST, true));
    assert_eq!(
        (host.vm.eviction, host.vm.status.yielded, host.desired.yielded),
        (None, None, None)
    );
}

#[test]
fn a_deadline_does_not_fail_a_vm_that_has_succeeded() {
    let mut host = Host::running(script("stop"));
    host.end_script(Some(0));
    host.step(State::Stopped);
    pass_deadline(&mut host);
    assert_eq!(host.status(), (Phase::Succeeded, Reason::Succeeded));
}
