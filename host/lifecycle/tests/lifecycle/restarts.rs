//! Which endings `restart` covers, and how long the next boot waits.

use std::time::Duration;

use serde_json::json;
use shoal_lifecycle::Action;
use shoal_model::provider::{Report, State};
use shoal_model::{Phase, Power, Reason, Timestamp};

use crate::host::{DELETE, Host, REST, RUN, STOP, minutes, report, report_with, seconds};

fn restarting() -> Host {
    Host::running(json!({ "restart": "on-failure" }))
}

/// Fails the guest, waits out its back-off and boots it. Returns how many seconds that took.
fn crash_and_recover(host: &mut Host) -> u64 {
    host.step(State::Failed);
    let Action::Wait(Some(wait)) = host.plan() else { panic!("there is no back-off") };
    host.advance(wait);
    host.step(State::Running);
    wait.as_secs()
}

#[test]
fn each_restart_policy_covers_the_endings_that_it_names() {
    let with_host = report_with(State::Stopped, "host_shut_down");
    for (ending, status, restarts) in [
        (report(State::Failed), (Phase::Failed, Reason::Failed), [false, true, true]),
        (report(State::Stopped), (Phase::Stopped, Reason::ShutDown), [false, false, true]),
        (with_host, (Phase::Stopped, Reason::HostShutDown), [false, true, true]),
        (report(State::Absent), (Phase::Failed, Reason::Vanished), [false, false, false]),
    ] {
        for (policy, restarts) in ["never", "on-failure", "always"].into_iter().zip(restarts) {
            let mut host = Host::running(json!({ "restart": policy }));
            host.step_with(ending.clone());
            assert_eq!(host.status(), status);
            assert_eq!(host.vm.is_at_rest(&host.desired, host.now), !restarts);
            let expected = if restarts { (Action::Wait(Some(seconds(1))), 1) } else { (REST, 0) };
            assert_eq!((host.plan(), host.vm.boot()), expected, "{policy}, {status:?}");
        }
    }
}

#[test]
fn a_vm_that_waits_to_restart_is_starting_and_says_why() {
    let mut host = restarting();
    let crash = Report { message: "kernel panic".into(), ..report(State::Failed) };
    assert_eq!(host.events(|host| host.step_with(crash)), ["!failed: failed on ash: kernel panic"]);
    assert_eq!(
        host.events(Host::plan),
        ["!back-off: starting on ash: restarting after 1s: kernel panic"]
    );
    assert_eq!(
        (host.vm.status.restart_count, host.vm.status.restarted_at),
        (1, Some(host.now.wall))
    );

    host.advance(Duration::from_millis(999));
    let left = Action::Wait(Some(Duration::from_millis(1)));
    assert_eq!((host.plan(), host.vm.is_backing_off(host.now)), (left, true));
    host.advance(Duration::from_millis(1));
    assert_eq!((host.plan(), host.vm.is_backing_off(host.now)), (RUN, false));
    assert_eq!(host.vm.boot(), 1);
}

#[test]
fn the_back_off_doubles_from_one_second_to_five_minutes() {
    let mut host = restarting();
    let waits = [(); 11].map(|()| crash_and_recover(&mut host));
    assert_eq!(waits, [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    assert_eq!([(); 100].map(|()| crash_and_recover(&mut host)), [300; 100]);
    assert_eq!((host.vm.status.restart_count, host.vm.boot()), (111, 111));
}

#[test]
fn only_a_boot_that_lasts_ten_minutes_resets_the_back_off() {
    let mut host = restarting();
    let waits = [0, 0, 599, 600, 0].map(|uptime| {
        host.advance(seconds(uptime));
        crash_and_recover(&mut host)
    });
    assert_eq!(waits, [1, 2, 4, 1, 2]);
}

#[test]
fn a_start_cuts_the_back_off_short_and_resets_it() {
    let mut host = restarting();
    assert_eq!([(); 3].map(|()| crash_and_recover(&mut host)), [1, 2, 4]);
    host.step(State::Failed);
    assert_eq!((host.plan(), host.vm.boot()), (Action::Wait(Some(seconds(8))), 4));
    host.desired.boot = 1;
    assert_eq!((host.plan(), host.vm.boot()), (RUN, 5));
    assert_eq!(crash_and_recover(&mut host), 1);
}

#[test]
fn a_stop_or_a_delete_does_not_wait_for_the_back_off() {
    for (power, action) in [(Some(Power::Stopped), STOP), (None, DELETE)] {
        let mut host = restarting();
        host.step(State::Failed);
        host.plan();
        host.desired.power = power;
        assert_eq!(host.plan(), action);
    }
}

#[test]
fn a_vm_that_was_asked_to_stop_is_never_restarted() {
    let mut host = Host::running(json!({ "restart": "always" }));
    host.desired.power = Some(Power::Stopped);
    host.step(State::Stopped);
    assert_eq!((host.plan(), host.vm.boot()), (REST, 0));
}

#[test]
fn neither_the_date_nor_a_restart_of_the_agent_moves_a_back_off() {
    let mut host = restarting();
    host.step(State::Failed);
    host.plan();
    for wall in [Timestamp(0), host.now.wall.plus(minutes(1000))] {
        host.now.wall = wall;
        host.restart_agent();
        assert_eq!((host.plan(), host.vm.boot()), (Action::Wait(Some(seconds(1))), 1));
    }
}

#[test]
fn a_reboot_of_the_host_does_not_lengthen_a_back_off() {
    const DAY: Duration = Duration::from_secs(86_400);
    let mut host = restarting();
    host.advance(100 * DAY);
    host.step(State::Running);
    host.advance(9 * DAY);
    host.step_with(report_with(State::Stopped, "host_shut_down"));
    assert_eq!(host.plan(), Action::Wait(Some(seconds(1))));

    host.reboot(minutes(1));
    host.plan();
    host.advance(seconds(1));
    assert_eq!(host.plan(), RUN);
}
