//! A VM's jobs. A boot's key is `UID.BOOT`, and what prepares it is `UID.BOOT.STAGE`.

use std::time::Duration;

use shoal_sdk::agent::{Job, cache, context};
use shoal_sdk::provider::{Result, Vm};

/// How much of a job's output is read: enough for tart's longest complaint, with the usage that may
/// follow it.
pub(crate) const TAIL_BYTES: u32 = 8 << 10;
/// How long a timer is cached, which is longer than the agent's longest pause between steps.
const TIMER_LIFE: Duration = Duration::from_secs(120);

pub(crate) fn run(vm: &Vm, boot: u32) -> Job {
    Job::new(format!("{}.{boot}", vm.uid))
}

/// Collects what the guest writes to its serial port.
pub(crate) fn serial(vm: &Vm, boot: u32) -> Job {
    Job::new(format!("{}.{boot}.serial", vm.uid))
}

/// The job for one stage of preparing a boot. Its key has the boot, so each start tries afresh.
pub(crate) fn stage(vm: &Vm, stage: &str) -> Job {
    Job::new(format!("{}.{}.{stage}", vm.uid, vm.boot))
}

/// Whether a job prepares a boot of the VM of this uid.
pub(crate) fn is_stage_of(uid: &str, job: &Job) -> bool {
    let rest = job.key().strip_prefix(uid).and_then(|rest| rest.strip_prefix('.'));
    rest.and_then(|rest| rest.split_once('.')).is_some_and(|(_, stage)| stage != "serial")
}

/// All of the VM's jobs, each with its boot.
pub(crate) fn all(vm: &Vm) -> Result<Vec<(u32, Job)>> {
    let prefix = format!("{}.", vm.uid);
    let boot = |job: &Job| job.key().strip_prefix(&prefix)?.split('.').next()?.parse().ok();
    Ok(Job::all()?.into_iter().filter_map(|job| Some((boot(&job)?, job))).collect())
}

/// The boots that still have their `tart run`, running or ended, oldest first.
pub(crate) fn boots(vm: &Vm) -> Result<Vec<u32>> {
    let runs = all(vm)?.into_iter().filter(|(boot, job)| *job == run(vm, *boot));
    let mut boots: Vec<_> = runs.map(|(boot, _)| boot).collect();
    boots.sort_unstable();
    Ok(boots)
}

/// How long ago this was first called for `job` and `event`. The time is kept in memory, so that a
/// full disk cannot block a delete.
pub(crate) fn time_since(job: &Job, event: &str) -> Duration {
    let (key, now_ms) = (format!("{}/{event}", job.key()), context::now_ms());
    let then_ms = cache::get(&key).unwrap_or(now_ms);
    cache::set(&key, &then_ms, TIMER_LIFE);
    Duration::from_millis(now_ms.saturating_sub(then_ms))
}

pub(crate) fn reset_timer(job: &Job, event: &str) {
    cache::remove(&format!("{}/{event}", job.key()));
}
