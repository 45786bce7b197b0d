//! Readiness, and what a script's end does to its VM.

use serde_json::json;
use shoal_lifecycle::{Action, Expiry};
use shoal_model::life::{Reach, Restart};
use shoal_model::provider::State;
use shoal_model::{Phase, Reason};

use crate::host::{Host, REST, RUN, STOP, UID, minutes, report_with, script, seconds};

#[test]
fn only_a_vm_with_a_login_or_a_script_awaits_its_guest() {
    let entries = [json!({}), json!({ "login": {} }), script("keep")];
    assert_eq!(entries.map(|entry| Host::running(entry).vm.awaits_guest()), [false, true, true]);
}

#[test]
fn a_vm_is_neither_stopped_nor_deleted_while_its_script_runs() {
    for then in ["stop", "delete"] {
        let mut host = Host::running(script(then));
        host.reach(Reach::ScriptRuns);
        host.advance(minutes(1000));
        assert_eq!(host.plan(), RUN);
        assert_eq!(host.vm.expiry(&host.desired, host.now), Expiry::NotYet(None));
    }
}

#[test]
fn with_then_keep_a_vm_runs_on_after_its_script() {
    let mut host = Host::running(script("keep"));
    host.end_script(Some(0));
    assert_eq!((host.status(), host.plan()), ((Phase::Running, Reason::Running), RUN));
    assert_eq!((host.vm.status.exit_code, host.vm.awaits_guest()), (Some(0), false));
}

#[test]
fn with_then_stop_a_vm_has_succeeded_however_its_guest_then_ends() {
    for ending in [State::Stopped, State::Failed, State::Absent] {
        let mut host = Host::running(script("stop"));
        host.desired.restart = Restart::OnFailure;
        host.end_script(Some(0));
        assert_eq!(host.plan(), STOP);
        host.step(ending);
        assert_eq!((host.status(), host.plan()), ((Phase::Succeeded, Reason::Succeeded), REST));
    }
}

#[test]
fn with_then_delete_a_vm_is_deleted_and_not_restarted() {
    let mut host = Host::running(script("delete"));
    host.desired.restart = Restart::Always;
    host.end_script(Some(0));
    assert_eq!((host.plan(), host.status()), (REST, (Phase::Succeeded, Reason::Succeeded)));
    assert_eq!(host.vm.expiry(&host.desired, host.now), Expiry::ScriptDone);
    assert!(!host.vm.is_at_rest(&host.desired, host.now));
}

#[test]
fn a_script_that_fails_or_is_lost_leaves_its_guest_up() {
    for then in ["keep", "stop", "delete"] {
        for code in [Some(3), None] {
            let mut host = Host::running(script(then));
            host.end_script(code);
            assert_eq!((host.plan(), host.status()), (REST, (Phase::Failed, Reason::ScriptFailed)));
            assert_eq!(host.vm.status.exit_code, code);
            assert_eq!(host.vm.expiry(&host.desired, host.now), Expiry::NotYet(None));
        }
    }
}

#[test]
fn a_restart_runs_the_script_again_and_forgets_the_last_exit_code() {
    let mut host = Host::running(script("delete"));
    host.desired.restart = Restart::OnFailure;
    host.end_script(Some(3));
    assert_eq!(host.plan(), Action::Wait(Some(seconds(1))));
    assert_eq!(
        (host.vm.status.exit_code, host.vm.status.reach),
        (None, Reach::Waiting(String::new()))
    );
}

#[test]
fn a_host_that_shuts_down_fails_only_a_vm_whose_script_had_not_ended() {
    let ended = Reach::ScriptEnded { code: Some(0), message: String::new() };
    for (reach, phase) in [(Reach::ScriptRuns, Phase::Failed), (ended, Phase::Stopped)] {
        let mut host = Host::running(script("keep"));
        host.reach(reach);
        host.step_with(report_with(State::Stopped, "host_shut_down"));
        assert_eq!(host.status(), (phase, Reason::HostShutDown));
    }
}

#[test]
fn a_script_may_have_begun_as_soon_as_its_guest_has_run() {
    let progress = |host: &Host| (host.vm.may_have_begun_work(), host.vm.may_have_script_outcome());
    assert_eq!(progress(&Host::admit(json!({}))), (true, false));

    let mut host = Host::admit(script("keep"));
    assert_eq!(progress(&host), (false, false));
    host.step(State::Running);
    assert_eq!(progress(&host), (true, true));
    host.end_script(Some(0));
    assert_eq!(progress(&host), (true, false));
}

#[test]
fn a_resumed_guest_does_not_run_its_script_twice() {
    for (has_scripted, is_resumed, runs_script) in
        [(true, true, false), (true, false, true), (false, true, true)]
    {
        let mut host = Host::running(script("keep"));
        if has_scripted {
            host.end_script(Some(0));
        }
        host.desired.boot = 1;
        host.step_with(report_with(State::Running, if is_resumed { "resumed" } else { "other" }));
        assert_eq!(host.vm.order_to_visit(UID).spec.startup.is_some(), runs_script);
    }
}

#[test]
fn a_guest_that_has_not_answered_in_four_minutes_is_reported_once_and_left_running() {
    let mut host = Host::admit(json!({ "login": {}, "restart": "always" }));
    host.advance(minutes(30));
    host.step(State::Running);
    let events = [239, 1, 600].map(|wait| {
        host.advance(seconds(wait));
        host.events(|host| host.reach(Reach::Waiting("its SSH server does not answer".into())))
    });
    let overdue = "!guest-overdue: the guest has not come up in 4m; see its console with \
                   `shoal logs db`: its SSH server does not answer";
    assert_eq!(events, [vec![], vec![overdue], vec![]]);
    assert_eq!((host.plan(), host.vm.status.phase, host.vm.boot()), (RUN, Phase::Running, 0));

    assert_eq!(
        host.events(|host| host.reach(Reach::Ready)),
        ["guest-ready: the guest has come up"]
    );
    assert_eq!(host.vm.status.ready_changed_at, host.now.wall);
}
