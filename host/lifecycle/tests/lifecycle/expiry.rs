//! A VM's age, and its `ttl`.

use std::time::Duration;

use serde_json::json;
use shoal_lifecycle::Expiry;
use shoal_model::life::Ttl;
use shoal_model::provider::State;
use shoal_model::{Power, Timestamp};

use crate::host::{Host, RUN, minutes, script, seconds};

const HOUR: Ttl = Ttl(Duration::from_secs(3600));

fn expiry(host: &Host) -> Expiry {
    host.vm.expiry(&host.desired, host.now)
}

#[test]
fn a_vm_with_no_ttl_never_expires() {
    let mut host = Host::running(json!({}));
    host.advance(minutes(1_000_000));
    assert_eq!(expiry(&host), Expiry::NotYet(None));
}

#[test]
fn a_ttl_runs_from_admission_whether_the_vm_is_stopped_or_busy() {
    for (power, state) in [(Power::Running, State::Running), (Power::Stopped, State::Stopped)] {
        let mut host = Host::admit(json!({ "ttl": "1h" }));
        assert_eq!(expiry(&host), Expiry::NotYet(Some(minutes(10))), "it wakes to save the age");
        host.advance(minutes(30));
        (host.desired.power, host.desired.is_busy) = (Some(power), power == Power::Running);
        host.step(state);
        host.advance(minutes(30) - seconds(1));
        assert_eq!(expiry(&host), Expiry::NotYet(Some(seconds(1))));
        host.advance(seconds(1));
        assert_eq!(expiry(&host), Expiry::TtlUp(HOUR));
    }
}

#[test]
fn neither_the_date_nor_a_restart_of_the_agent_or_the_guest_moves_a_ttl() {
    let mut host = Host::running(json!({ "ttl": "1h" }));
    host.advance(minutes(55));
    for wall in [Timestamp(0), host.now.wall.plus(minutes(1_000_000))] {
        host.now.wall = wall;
        host.restart_agent();
        host.desired.boot += 1;
        host.step(State::Running);
        assert_eq!(expiry(&host), Expiry::NotYet(Some(minutes(5))));
    }
}

#[test]
fn a_reboot_delays_a_ttl_by_the_time_off_and_the_time_since_the_last_save() {
    let mut host = Host::running(json!({ "ttl": "1h" }));
    for time in [minutes(50), minutes(9)] {
        host.advance(time);
        host.plan();
    }
    host.reboot(minutes(600));
    assert!(host.vm.refresh_age(host.now));
    assert_eq!(host.vm.age(host.now), minutes(50));
    host.advance(minutes(10));
    assert_eq!(expiry(&host), Expiry::TtlUp(HOUR));
}

#[test]
fn the_age_is_saved_every_ten_minutes_or_every_tenth_of_the_age() {
    let mut host = Host::running(json!({}));
    let saves = (1..=160).filter(|_| {
        host.advance(minutes(1));
        host.vm.refresh_age(host.now)
    });
    assert_eq!(
        Vec::from_iter(saves),
        [10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 112, 125, 139, 155]
    );
}

#[test]
fn a_pools_member_is_marked_when_its_ttl_is_up_and_runs_until_its_pool_ends_it() {
    let mut host = Host::running(json!({ "ttl": "1h" }));
    host.desired.is_pooled = true;
    host.advance(minutes(59));
    assert_eq!((host.plan(), host.vm.status.outlived), (RUN, None));
    host.advance(minutes(1));
    assert_eq!(expiry(&host), Expiry::NotYet(Some(Duration::ZERO)));
    assert_eq!((host.plan(), host.vm.status.outlived), (RUN, Some(HOUR)));
    assert_eq!(expiry(&host), Expiry::NotYet(None));

    host.desired.ttl = Some(Ttl(minutes(65)));
    assert_eq!((host.plan(), host.vm.status.outlived), (RUN, None));
    assert_eq!(expiry(&host), Expiry::NotYet(Some(minutes(5))));
}

#[test]
fn a_copy_that_was_replaced_cannot_delete_the_vm() {
    let mut expired = Host::running(json!({ "ttl": "1h" }));
    expired.advance(minutes(60));
    let mut done = Host::running(script("delete"));
    done.end_script(Some(0));
    for (mut host, due) in [(expired, Expiry::TtlUp(HOUR)), (done, Expiry::ScriptDone)] {
        assert_eq!(expiry(&host), due);
        host.desired.is_assigned_here = false;
        assert_eq!(expiry(&host), Expiry::NotYet(None));
    }
}
