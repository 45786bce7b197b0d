//! A provider that fails, has no room, or contradicts itself.

use serde_json::json;
use shoal_lifecycle::{Eviction, StepError};
use shoal_model::provider::{ProviderError, State};
use shoal_model::{Phase, Reason};

use crate::host::{DELETE, Host, REST, RUN, UID, cpus};

fn no_room() -> ProviderError {
    ProviderError::NoRoom("the disk is full".into())
}

#[test]
fn a_vm_whose_provider_is_in_doubt_keeps_its_disk_and_goes_on_as_it_was() {
    for (error, event) in [
        (
            StepError::Inconsistent("is absent".into()),
            "!provider-inconsistent: unknown on ash: sim says that it is absent, and still lists \
             it; mend the provider and run `shoal reload` on its host",
        ),
        (
            StepError::Missing,
            "!missing: unknown on ash: sim does not list it, and may lead to another back end or \
             folder than before; put that back, or if the VM is gone, run `shoal delete vm db`",
        ),
        (
            ProviderError::TryAgain("timed out".into()).into(),
            "!provider-unavailable: unknown on ash: timed out",
        ),
    ] {
        let mut host = Host::running(json!({ "restart": "always" }));
        let before = host.vm.clone();
        assert_eq!(host.events(|host| host.fail_step(error)), [event]);
        assert_eq!((host.plan(), host.vm.boot(), &host.vm.status.size), (RUN, 0, &cpus(2)));
        assert!(!host.vm.is_at_rest(&host.desired, host.now));

        host.step(State::Running);
        assert_eq!(host.vm, before);
    }
}

#[test]
fn a_vm_that_has_run_is_never_evicted_for_lack_of_room() {
    let mut host = Host::running(json!({}));
    host.fail_step(no_room());
    assert_eq!(host.status(), (Phase::Unknown, Reason::ProviderUnavailable));

    host.desired.boot = 1;
    host.fail_step(no_room());
    assert_eq!(host.status(), (Phase::Starting, Reason::Retrying));
    assert_eq!((host.vm.eviction, host.vm.status.yielded), (None, None));
}

#[test]
fn a_guest_that_shut_down_before_it_was_seen_to_run_has_a_disk_to_keep() {
    let mut host = Host::admit(json!({}));
    host.step(State::Stopped);
    host.desired.boot = 1;
    host.fail_step(no_room());
    assert_eq!((host.vm.order(UID).has_run, host.vm.eviction), (true, None));
}

#[test]
fn a_new_vm_is_handed_back_if_its_provider_has_no_room_after_all() {
    let mut host = Host::admit(json!({}));
    assert_eq!(host.events(|host| host.fail_step(no_room())), [""; 0]);
    assert_eq!(host.status(), (Phase::Starting, Reason::Moving));
    assert_eq!(host.vm.eviction, Some(Eviction::ProviderFull("the disk is full".into())));
    host.desired.yielded = host.vm.status.yielded;
    assert_eq!(host.plan(), DELETE);
}

#[test]
fn a_first_boot_is_retried_only_after_an_error_that_may_pass() {
    for (error, status, action) in [
        (ProviderError::TryAgain("why".into()), (Phase::Starting, Reason::Retrying), RUN),
        (ProviderError::Invalid("why".into()), (Phase::Failed, Reason::Invalid), REST),
        (ProviderError::Failed("why".into()), (Phase::Failed, Reason::Failed), REST),
    ] {
        let mut host = Host::admit(json!({}));
        host.fail_step(error);
        assert_eq!((host.plan(), host.status(), host.vm.boot()), (action, status, 0));
        assert_eq!(host.vm.status.message, "why");
    }
}

#[test]
fn a_vm_that_is_absent_before_it_has_run_has_not_vanished() {
    let mut host = Host::admit(json!({}));
    host.step(State::Absent);
    assert_eq!((host.status(), host.plan()), ((Phase::Starting, Reason::Starting), RUN));
}

#[test]
fn a_delete_that_fails_is_reported_once_and_tried_again() {
    let mut host = Host::running(json!({}));
    host.desired.power = None;
    let fail = |host: &mut Host| host.fail_step(ProviderError::Failed("it is locked".into()));
    assert_eq!(host.events(fail), ["!delete-failed: running on ash: it is locked"]);
    assert_eq!(host.events(fail), [""; 0]);
    assert_eq!((host.plan(), host.vm.status.size), (DELETE, cpus(2)));
}
