//! Starting, stopping and deleting.

use serde_json::json;
use shoal_lifecycle::DesiredState;
use shoal_model::provider::State;
use shoal_model::{Phase, Power, Reason};

use crate::host::{DELETE, Host, REST, RUN, STOP, UID, seconds};

#[test]
fn an_admitted_vm_boots_once_and_then_nothing_changes() {
    let mut host = Host::admit(json!({}));
    assert_eq!(host.status(), (Phase::Starting, Reason::Admitted));
    host.step(State::Starting);
    let order = host.vm.order(UID);
    assert_eq!((order.boot, order.has_run, order.has_booted), (0, false, false));

    host.advance(seconds(3));
    assert_eq!(host.events(|host| host.step(State::Running)), ["running: running on ash"]);
    assert_eq!(host.vm.status.started_at, Some(host.now.wall));
    assert_eq!(host.vm.status.ready_changed_at, host.now.wall);
    let order = host.vm.order(UID);
    assert_eq!((order.boot, order.has_run, order.has_booted), (0, true, true));

    let settled = host.vm.clone();
    host.advance(seconds(30));
    assert_eq!(host.events(|host| host.step(State::Running)), [""; 0]);
    assert_eq!(host.vm, settled);
}

#[test]
fn a_vm_that_is_created_stopped_is_not_booted() {
    let mut host = Host::admit(json!({ "power": "stopped" }));
    assert_eq!(host.plan(), STOP);
    host.step(State::Absent);
    assert_eq!((host.status(), host.plan()), ((Phase::Stopped, Reason::Stopped), REST));
}

#[test]
fn a_stop_goes_on_until_the_provider_says_that_the_guest_has_stopped() {
    let mut host = Host::running(json!({}));
    host.desired.power = Some(Power::Stopped);
    host.step(State::Stopping);
    assert_eq!((host.status(), host.plan()), ((Phase::Running, Reason::Stopping), STOP));
    host.step(State::Stopped);
    assert_eq!((host.status(), host.plan()), ((Phase::Stopped, Reason::Stopped), REST));
}

#[test]
fn one_start_is_one_boot_however_often_the_agent_restarts() {
    for ending in [State::Stopped, State::Failed] {
        let mut host = Host::running(json!({}));
        host.step(ending);
        host.desired.boot = 1;
        for _ in 0..3 {
            assert_eq!((host.plan(), host.vm.boot()), (RUN, 1));
            host.restart_agent();
        }
        let order = host.vm.order(UID);
        assert_eq!((order.has_run, order.has_booted), (true, false), "it keeps its disk");
    }
}

#[test]
fn a_host_that_missed_both_a_stop_and_a_start_boots_the_vm_again() {
    let mut host = Host::running(json!({}));
    host.desired.boot = 1;
    assert_eq!((host.plan(), host.vm.boot()), (RUN, 1));
    assert_eq!(host.status(), (Phase::Starting, Reason::Starting));
}

#[test]
fn a_start_that_did_not_raise_the_boot_number_still_boots_a_stopped_vm() {
    let mut host = Host::running(json!({}));
    host.desired.power = Some(Power::Stopped);
    host.step(State::Stopped);
    host.desired.power = Some(Power::Running);
    assert_eq!([(); 2].map(|()| (host.plan(), host.vm.boot())), [(RUN, 1); 2]);
}

#[test]
fn a_deleted_vm_is_removed_in_any_phase_and_keeps_that_phase_meanwhile() {
    for state in [State::Starting, State::Running, State::Stopped, State::Failed] {
        let mut host = Host::running(json!({ "restart": "always" }));
        host.step(state);
        let before = host.status();
        host.desired.power = None;
        host.step(State::Stopping);
        assert_eq!((host.status(), host.plan(), host.vm.boot()), (before, DELETE, 0));
    }
}

#[test]
fn a_vm_of_which_the_ledger_has_no_record_is_removed() {
    let mut host = Host::running(json!({}));
    host.desired = DesiredState::default();
    assert_eq!(host.plan(), DELETE);
}

#[test]
fn a_busy_vm_runs_on_while_it_finishes_and_stays_finished_afterwards() {
    let mut host = Host::running(json!({}));
    (host.desired.is_busy, host.desired.is_finishing) = (true, true);
    assert_eq!((host.plan(), host.vm.has_finished), (RUN, false));

    host.desired = DesiredState { has_finished: true, ..DesiredState::default() };
    assert_eq!((host.plan(), host.vm.has_finished), (DELETE, true));

    host.restart_agent();
    host.desired.has_finished = false;
    assert_eq!((host.plan(), host.vm.has_finished), (DELETE, true));
}
