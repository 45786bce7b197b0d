//! A guest that stands still or is cut off, while its QEMU runs.
//!
//! QEMU pauses a guest whose write finds the host's disk full, and never resumes it unasked.

use std::time::Duration;

use shoal_sdk::agent::cache;
use shoal_sdk::provider::{Result, Vm};

use crate::lifecycle::job;
use crate::monitor::Monitor;

/// How long an answer is cached. Pauses are rare, so most steps need not ask QEMU.
const GAP: Duration = Duration::from_secs(10);

/// Says what is wrong with the guest, if anything. Resumes a guest that a full disk has paused.
pub(crate) fn check(vm: &Vm) -> Option<String> {
    let key = format!("pause:{}", job(&vm.uid, vm.boot).key());
    cache::get(&key).unwrap_or_else(|| {
        // A busy monitor says nothing about the guest.
        let why = diagnose(vm).ok().flatten();
        cache::set(&key, &why, GAP);
        why
    })
}

fn diagnose(vm: &Vm) -> Result<Option<String>> {
    let mut monitor = Monitor::open(&vm.uid)?;
    Ok(match monitor.run_state()?.as_str() {
        "running" if job(&vm.uid, vm.boot).is_supervised()? => None,
        "running" => Some(
            "shoal's helper process for it was killed, so it may have lost its network, and will \
             not shut down with its host; stop and start it"
                .into(),
        ),
        "io-error" => {
            monitor.resume()?;
            Some("the guest is paused, since its host's disk is full; free some space".into())
        }
        state => Some(format!("the guest stands still in QEMU's state {state}; stop and start it")),
    })
}
