//! What holds after any sequence of reports, errors and restarts of the agent or the machine.

use fastrand::Rng;
use serde_json::json;
use shoal_lifecycle::{Action, StepError};
use shoal_model::Power;
use shoal_model::provider::{ProviderError, State};

use crate::host::{DELETE, Host, seconds};

/// Lets time pass, and runs a round with any outcome.
fn run_any_round(host: &mut Host, rng: &mut Rng) {
    use State::{Absent, Failed, Running, Starting, Stopped, Stopping};
    host.advance(seconds(rng.u64(..400)));
    match rng.u8(..10) {
        0 => host.reboot(seconds(60)),
        1 => host.restart_agent(),
        _ => {}
    }
    if let Action::Wait(_) = host.plan() {
        return;
    }
    match rng.u8(..16) {
        0 => host.fail_step(StepError::Missing),
        1 => host.fail_step(StepError::Inconsistent("is absent".into())),
        2 => host.fail_step(ProviderError::NoRoom(String::new())),
        3 => host.fail_step(ProviderError::TryAgain(String::new())),
        4 => host.fail_step(ProviderError::Invalid(String::new())),
        5 => host.fail_step(ProviderError::Failed(String::new())),
        _ => host.step(rng.choice([Absent, Starting, Running, Stopping, Stopped, Failed]).unwrap()),
    }
}

#[test]
fn a_vm_with_no_restart_never_boots_twice_unasked() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut host = Host::running(json!({ "at_most_once": true }));
        let started_at = host.vm.status.started_at;
        for _ in 0..20 {
            run_any_round(&mut host, &mut rng);
            assert_eq!((host.vm.boot(), host.vm.status.started_at), (0, started_at), "seed {seed}");
        }
    }
}

#[test]
fn nothing_that_a_provider_says_destroys_the_disk_of_a_vm_that_has_run() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let restart = rng.choice(["never", "on-failure", "always"]);
        let mut host = Host::running(json!({ "restart": restart }));
        for _ in 0..100 {
            match rng.u8(..12) {
                0 => host.desired.power = Some(Power::Stopped),
                1 | 2 => {
                    host.desired.power = Some(Power::Running);
                    host.desired.boot += rng.u32(..2);
                }
                _ => {}
            }
            let last_boot = host.vm.boot();
            run_any_round(&mut host, &mut rng);
            let vm = &host.vm;
            assert_ne!(vm.next_action(&host.desired, host.now), DELETE, "seed {seed}");
            let kept = (vm.status.has_run, vm.status.yielded, &vm.eviction);
            assert_eq!(kept, (true, None, &None), "seed {seed}");
            assert!(vm.boot() >= last_boot, "seed {seed}");
        }
    }
}
