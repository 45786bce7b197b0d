//! Stops, suspends and deletes.
//!
//! Invariant: a VM is stopped or absent only once its process is gone, since macOS counts it
//! against the limit until then.

use std::time::Duration;

use shoal_sdk::agent::{Fault, Job, Signal, Status, notes};
use shoal_sdk::provider::{Report, Result, State, Vm};

use crate::cli::{self, Os, Power};
use crate::options::Options;
use crate::plan::Plan;
use crate::{Tart, boot, disk, ending, exposed, extra_disks, inventory, jobs};

/// How long tart has to heed SIGINT before it is killed.
const GRACE: Duration = Duration::from_secs(10);
/// How long tart has to write all of a guest's memory to disk.
const SUSPEND_GRACE: Duration = Duration::from_secs(600);
const WATCH: Duration = Duration::from_millis(200);
/// The note that says which boot was told to save its state.
const SUSPENDING: &str = "suspending";
/// The note that says which boot was asked to shut down.
const SHUTTING_DOWN: &str = "shutting_down";
/// The limit on a probe of the guest agent. tart's own wait does not bound a guest agent that never
/// answers.
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);

fn stopping_report(message: &str) -> Report {
    Report::new(State::Stopping, message).again_in(WATCH)
}

/// Ends these jobs, and reports on them until they are gone.
fn interrupt(jobs: &[(u32, Job)]) -> Result<Option<Report>> {
    let mut report = None;
    for (_, job) in jobs {
        if job.poll()? == Status::Running {
            // Sent at every step, because tart ignores SIGINT while it starts.
            let (signal, message) = match jobs::time_since(job, "interrupted") < GRACE {
                true => (Signal::Interrupt, "stopping tart"),
                false => (Signal::Kill, "killing tart, which ignores SIGINT"),
            };
            job.signal(signal)?;
            report = Some(stopping_report(message));
        }
    }
    Ok(report)
}

/// Like [`interrupt`], but a guest may first save its state or shut down.
pub(crate) fn wind_down(settings: &Tart, vm: &Vm, jobs: &[(u32, Job)]) -> Result<Option<Report>> {
    if let Some(boot) = notes::get(vm, SUSPENDING)? {
        let job = jobs::run(vm, boot);
        if job.poll()? == Status::Running && jobs::time_since(&job, SUSPENDING) < SUSPEND_GRACE {
            return Ok(Some(stopping_report("suspending")));
        }
    }
    if is_shutting_down(settings, vm)? {
        return Ok(Some(stopping_report("waiting for the guest to shut down")));
    }
    interrupt(jobs)
}

/// Asks a guest that is up to shut down. True until it has, or its time is up.
fn is_shutting_down(settings: &Tart, vm: &Vm) -> Result<bool> {
    let Some((boot, _)) = boot::last_up(vm)? else { return Ok(false) };
    let (job, options) = (jobs::run(vm, boot), vm.options::<Options>()?);
    if options.suspendable
        || job.poll()? != Status::Running
        || jobs::time_since(&job, SHUTTING_DOWN) >= settings.stop_grace()
    {
        return Ok(false);
    }
    // A guest that is going down no longer answers the probe.
    if notes::get(vm, SHUTTING_DOWN)? == Some(boot) {
        return Ok(true);
    }
    // macOS ignores the power button, so only its guest agent can shut it down.
    let probe = cli::tart(["exec", &inventory::name(vm), "sudo", "-n", "true"]);
    let can_be_asked = options.os == Os::Linux || probe.timeout(PROBE_TIMEOUT).text().is_ok();
    let is_asked = can_be_asked && job.shut_down()?;
    if is_asked {
        // A full disk must not stand in the way of a stop.
        notes::set(vm, SHUTTING_DOWN, &boot).ok();
    }
    Ok(is_asked)
}

/// Tells a suspendable guest that is up to save its state, and returns whether it has been told.
/// The request is sent only once, since a second would make the first fail.
fn suspend(vm: &Vm) -> Result<bool> {
    if !vm.options::<Options>()?.suspendable || boot::up_for(vm)?.is_none() {
        return Ok(false);
    }
    if notes::get(vm, SUSPENDING)? != Some(vm.boot) {
        match cli::tart(["suspend", &inventory::name(vm)]).text() {
            Ok(_) => notes::set(vm, SUSPENDING, &vm.boot)?,
            // tart refuses on macOS 13, for example, which cannot suspend guests.
            Err(Fault::Unsuccessful(cause)) => {
                shoal_sdk::warn!("{} is stopped, since it cannot be suspended: {cause}", vm.name);
                return Ok(false);
            }
            Err(fault) => return Err(fault.into()),
        }
    }
    Ok(true)
}

pub(crate) fn stop(settings: &Tart, vm: &Vm) -> Result<Report> {
    let name = inventory::name(vm);
    let mut report = approach_stop(settings, vm, &name)?;
    report.image_fqn = disk::image_fqn(vm)?;
    Ok(report.detail("tart_name", name))
}

fn approach_stop(settings: &Tart, vm: &Vm, name: &str) -> Result<Report> {
    let job = jobs::run(vm, vm.boot);
    if job.poll()? == Status::Running {
        // A guest that is resuming has used up its saved state, and cannot yet save another.
        let may_be_resuming = vm.has_run && vm.options::<Options>()?.suspendable;
        if may_be_resuming
            && !boot::is_up(vm, &job)?
            && jobs::time_since(&job, "awaited") < SUSPEND_GRACE
        {
            return Ok(stopping_report("waiting for the guest to start, to suspend it"));
        }
        suspend(vm)?;
    }
    if let Some(report) = wind_down(settings, vm, &jobs::all(vm)?)? {
        return Ok(report);
    }
    let message = match cli::get(name)?.map(|local| local.state) {
        None if vm.has_run => return Err(disk::gone_error(vm)),
        // The VM runs, but no job of this provider runs it.
        Some(Power::Running) => {
            if suspend(vm)? && jobs::time_since(&job, SUSPENDING) < SUSPEND_GRACE {
                return Ok(stopping_report("suspending"));
            }
            cli::stop(name)?;
            return Ok(stopping_report("stopping tart"));
        }
        Some(Power::Suspended) => "suspended".into(),
        None | Some(Power::Stopped) => how_it_stopped(vm, &job)?,
    };
    inventory::record(vm, &Plan::of(vm)?)?;
    Ok(Report::new(State::Stopped, message))
}

/// The message for a stopped VM, which is empty if the guest shut down or never came up.
fn how_it_stopped(vm: &Vm, job: &Job) -> Result<String> {
    let lost = "its state was not saved, so its next start is a fresh boot";
    let is_told = notes::get(vm, SUSPENDING)? == Some(vm.boot);
    Ok(match job.poll()? {
        Status::Ended(exit) if is_told && !exit.success() => {
            format!("{lost}: {}", ending::cause(&job.tail(jobs::TAIL_BYTES)?, exit))
        }
        _ if vm.has_run && vm.options::<Options>()?.suspendable => lost.into(),
        Status::Ended(_)
            if boot::up_for(vm)?.is_some()
                && !ending::has_shut_down(&job.tail(jobs::TAIL_BYTES)?) =>
        {
            match notes::get(vm, SHUTTING_DOWN)? == Some(vm.boot) {
                true => "its power was cut, since the guest did not shut down in time".into(),
                false => {
                    "its power was cut, since the guest could not be asked to shut down".into()
                }
            }
        }
        _ => String::new(),
    })
}

/// Deletes a VM by its uid alone, since that may be all that is left of the VM.
pub(crate) fn delete(vm: &Vm) -> Result<Report> {
    let (name, jobs) = (inventory::name(vm), jobs::all(vm)?);
    if let Some(report) = interrupt(&jobs)? {
        return Ok(report);
    }
    match cli::tart(["delete", &name]).text() {
        Ok(_) => {}
        // Since 2.27, `tart delete` says of a running VM too that it does not exist.
        Err(fault) if cli::is_missing(&fault) || cli::says(&fault, "is running") => {
            if cli::stop_if_there(&name)? {
                return Ok(stopping_report("stopping tart"));
            }
        }
        Err(fault) => return Err(fault.into()),
    }
    for (_, job) in jobs {
        job.remove()?;
    }
    extra_disks::remove(vm)?;
    exposed::release(vm)?;
    inventory::forget(vm)?;
    Ok(Report::new(State::Absent, ""))
}
