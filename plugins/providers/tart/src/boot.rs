//! Steps a VM toward running.
//!
//! Invariant: a boot is not reported as running while Apple's limit may still refuse it, because
//! a VM that has run can no longer move to a host with room.

use std::time::Duration;

use shoal_sdk::agent::{Exit, Job, Signal, Status, context, notes};
use shoal_sdk::provider::{Error, Progress, Report, Result, State, Vm};

use crate::cli::{self, Power};
use crate::plan::Plan;
use crate::{Tart, address, disk, ending, exposed, extra_disks, halt, inventory, jobs, resize};

/// How long a boot must last to count as up. `tart run` says nothing when a boot succeeds, and
/// fails this soon after it takes its lock.
const SETTLE: Duration = Duration::from_secs(3);
const WATCH_BOOT: Duration = Duration::from_millis(300);
const WATCH: Duration = Duration::from_secs(2);
/// How often to check a VM that runs with no job. Each check costs a run of tart.
const WATCH_STRAY: Duration = Duration::from_secs(5);
/// How long a VM that cannot move waits before it asks macOS for a slot again.
const SLOT_RETRY: Duration = Duration::from_secs(10);
/// The note that says which boot was launched last.
const LAUNCHED: &str = "launched";
/// The note with the last boot that came up, and when.
const UP: &str = "up";

pub(crate) fn run(settings: &Tart, vm: &Vm) -> Result<Report> {
    let job = jobs::run(vm, vm.boot);
    let mut report = match job.poll()? {
        Status::Absent => launch(settings, vm)?,
        Status::Running if is_up(vm, &job)? => {
            inventory::confirm(vm)?;
            match ending::has_resumed(&job.tail(jobs::TAIL_BYTES)?) {
                true => running_report(vm, WATCH)?.detail("resumed", "true"),
                false => running_report(vm, WATCH)?,
            }
        }
        Status::Running => booting_report(),
        Status::Ended(exit) => handle_ended_job(settings, vm, &job, exit)?,
    };
    report.image_fqn = disk::image_fqn(vm)?;
    Ok(report.detail("tart_name", inventory::name(vm)))
}

/// The last boot that came up, and when.
pub(crate) fn last_up(vm: &Vm) -> Result<Option<(u32, u64)>> {
    Ok(notes::get::<Option<_>>(vm, UP)?.flatten())
}

/// How long ago this boot came up, if it did.
pub(crate) fn up_for(vm: &Vm) -> Result<Option<Duration>> {
    let up = last_up(vm)?.filter(|(boot, _)| *boot == vm.boot);
    Ok(up.map(|(_, at_ms)| Duration::from_millis(context::now_ms().saturating_sub(at_ms))))
}

fn booting_report() -> Report {
    Report::new(State::Starting, "booting").again_in(WATCH_BOOT)
}

fn preparing_report(progress: Progress) -> Report {
    Report::new(State::Starting, progress.message).again_in(progress.again_in)
}

fn running_report(vm: &Vm, watch: Duration) -> Result<Report> {
    let mut report = Report::new(State::Running, "").again_in(watch);
    report.ip = address::find(vm)?;
    Ok(report)
}

fn note_up(vm: &Vm) -> Result<()> {
    if up_for(vm)?.is_none() {
        notes::set(vm, UP, &(vm.boot, context::now_ms()))?;
    }
    Ok(())
}

/// Whether the guest of this running job has started.
pub(crate) fn is_up(vm: &Vm, job: &Job) -> Result<bool> {
    if up_for(vm)?.is_none() && !has_settled(vm, job)? {
        return Ok(false);
    }
    note_up(vm).map(|()| true)
}

fn has_settled(vm: &Vm, job: &Job) -> Result<bool> {
    if ending::is_restoring(&job.tail(jobs::TAIL_BYTES)?) {
        return Ok(false);
    }
    // Some tart releases cannot describe a running VM with an ASIF disk, so ignore an error.
    let local = cli::get(&inventory::name(vm));
    if local.is_ok_and(|local| local.is_none_or(|local| local.state != Power::Running)) {
        return Ok(false);
    }
    // An address proves only a first boot, since a lease outlives the boot that took it.
    let has_started = jobs::time_since(job, "locked") >= SETTLE
        || (vm.boot == 0 && !vm.has_run && address::find(vm)?.is_some());
    Ok(has_started && job.poll()? == Status::Running)
}

fn launch(settings: &Tart, vm: &Vm) -> Result<Report> {
    // Only a later boot has earlier ones, and finding those means listing every job.
    if vm.boot > 0
        && let Some(report) = clear_earlier_boots(settings, vm)?
    {
        return Ok(report);
    }
    let (plan, name) = (Plan::of(vm)?, inventory::name(vm));
    if let Some(progress) = disk::under_way(settings, vm, &plan)? {
        return Ok(preparing_report(progress));
    }
    let found = cli::get(&name)?;
    // The VM already runs: either its job was lost, or somebody ran it by hand.
    if let Some(local) = found.as_ref().filter(|local| local.state == Power::Running) {
        resize::apply(vm, &plan, local)?;
        inventory::record(vm, &plan)?;
        note_up(vm)?;
        return running_report(vm, WATCH_STRAY);
    }
    if vm.has_run && found.is_none() {
        return Ok(Report::new(State::Absent, disk::gone_error(vm).to_string()));
    }
    exposed::claim(vm, &plan.options.softnet_expose)?;
    if let Some(progress) = disk::ensure(settings, vm, &plan, found.as_ref())? {
        return Ok(preparing_report(progress));
    }
    if notes::get(vm, LAUNCHED)? == Some(Some(vm.boot)) || up_for(vm)?.is_some() {
        return Err(Error::failed("the VM's process is gone from its host; its disk is kept"));
    }
    if let Some(progress) = extra_disks::pull(settings, vm, &plan.options.disks)? {
        return Ok(preparing_report(progress));
    }
    let mut devices = extra_disks::attach(vm, &plan.options.disks)?;
    if plan.options.serial_console {
        devices.push(format!("--serial-path={}", open_serial_port(vm)?));
    }
    jobs::run(vm, vm.boot).start_guest(&plan.guest_job(settings, vm, devices))?;
    notes::set(vm, LAUNCHED, &Some(vm.boot))?;
    Ok(booting_report())
}

/// Opens a terminal for the guest's serial port. A file would not do: tart also reads the path, and
/// would feed the guest its own output.
fn open_serial_port(vm: &Vm) -> Result<String> {
    let job = jobs::serial(vm, vm.boot);
    if let Status::Ended(_) = job.poll()? {
        job.remove()?;
    }
    Ok(job.start_terminal()?)
}

fn clear_earlier_boots(settings: &Tart, vm: &Vm) -> Result<Option<Report>> {
    let mut earlier = jobs::all(vm)?;
    earlier.retain(|(boot, _)| *boot != vm.boot);
    if let Some(report) = halt::wind_down(settings, vm, &earlier)? {
        return Ok(Some(report));
    }
    // One earlier console is kept, to show why that boot ended.
    let kept = jobs::boots(vm)?.pop().map(|boot| [jobs::run(vm, boot), jobs::serial(vm, boot)]);
    for (_, job) in earlier.iter().filter(|(_, job)| kept.iter().flatten().all(|it| it != job)) {
        job.remove()?;
    }
    Ok(None)
}

fn handle_ended_job(settings: &Tart, vm: &Vm, job: &Job, exit: Exit) -> Result<Report> {
    let output = job.tail(jobs::TAIL_BYTES)?;
    if !ending::is_over_limit(&output, exit) {
        jobs::serial(vm, vm.boot).signal(Signal::Interrupt)?;
        return Ok(ending::of_boot(&output, exit, job.ended_by_host()?));
    }
    if jobs::time_since(job, "refused") < SLOT_RETRY {
        return Err(Error::no_room(ending::cause(&output, exit)));
    }
    // Apple's limit refused the guest, so nothing booted and this boot must be launched again.
    notes::set(vm, LAUNCHED, &None::<u32>)?;
    notes::set(vm, UP, &None::<(u32, u64)>)?;
    job.remove()?;
    ["refused", "locked"].into_iter().for_each(|event| jobs::reset_timer(job, event));
    launch(settings, vm)
}
