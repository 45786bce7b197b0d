//! Ends a VM's process: by the power button, then SIGTERM, then SIGKILL.
//!
//! Each stage is timed in memory, so that a full disk cannot stand in the way of a delete.

use std::time::Duration;

use shoal_sdk::agent::{Job, Signal, Status, cache, files};
use shoal_sdk::provider::{Report, Result, State, Vm};

use crate::lifecycle::{boots, job};
use crate::monitor::{self, Monitor};
use crate::timer;

/// How long QEMU has to flush its disk before it is killed.
const FLUSH: Duration = Duration::from_secs(10);
/// The time between presses of the power button, since a guest that is booting misses a press.
const PRESS_GAP: Duration = Duration::from_secs(1);
/// How long the cache keeps a stage's start time, which must exceed any gap between two steps.
const REMEMBER: Duration = Duration::from_secs(120);

/// Reports on the process until it is gone. The guest has `grace` to shut itself down.
pub(crate) fn halt(vm: &Vm, grace: Duration) -> Result<Option<Report>> {
    for boot in boots(&vm.uid)? {
        let job = job(&vm.uid, boot);
        if job.poll()? != Status::Running {
            continue;
        }
        let (message, pause_ms) = if time_in("button", &job) < grace && has_button(vm)? {
            press(vm);
            ("waiting for the guest to shut down", 200)
        } else {
            let is_overdue = time_in("signal", &job) > FLUSH;
            job.signal(if is_overdue { Signal::Kill } else { Signal::Terminate })?;
            ("stopping QEMU", 100)
        };
        let report = Report::new(State::Stopping, message);
        return Ok(Some(report.again_in(Duration::from_millis(pause_ms))));
    }
    Ok(None)
}

/// Whether this boot was lately ended by a signal.
pub(crate) fn was_forced(vm: &Vm) -> bool {
    cache::get::<u64>(&stage_key("signal", &job(&vm.uid, vm.boot))).is_some()
}

fn stage_key(stage: &str, job: &Job) -> String {
    format!("{stage}:{}", job.key())
}

/// How long ago this was first called for the stage.
fn time_in(stage: &str, job: &Job) -> Duration {
    timer::elapsed(&stage_key(stage, job), REMEMBER)
}

fn has_button(vm: &Vm) -> Result<bool> {
    Ok(files::exists(&monitor::socket(&vm.uid))?)
}

fn press(vm: &Vm) {
    let key = format!("pressed:{}", vm.uid);
    if cache::get::<bool>(&key).is_none() {
        cache::set(&key, &true, PRESS_GAP);
        // QEMU may be ending already, and if it is stuck the signals follow.
        if let Err(error) = Monitor::open(&vm.uid).and_then(|mut it| it.press_power_button()) {
            shoal_sdk::debug!("the power button of {} was not pressed: {error}", vm.name);
        }
    }
}
