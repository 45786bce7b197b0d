//! Steps a guest toward its goal. All state is in its folder and its jobs.
//!
//! Invariant: the folder is made before the first job and removed after the last, so `list`
//! misses no process.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{Exit, Job, Signal, Status, cache, context, files, notes};
use shoal_sdk::provider::{Error, Owned, Report, Result, State, Vm};

use crate::launch::Platform;
use crate::plan::Plan;
use crate::{Qemu, disk};

/// QEMU refuses a bad kernel or disk within this time, so such a VM never shows as running.
const SETTLE: Duration = Duration::from_millis(300);
/// How often a running guest is looked at.
const WATCH: Duration = Duration::from_secs(2);
/// How long QEMU has to flush its disk before it is killed.
const GRACE_MS: u64 = 10_000;
/// The note that says which boot was launched last.
const LAUNCHED: &str = "launched";

#[derive(Default, Deserialize, Serialize)]
struct Size {
    cpu: u64,
    memory_mib: u64,
}

fn folder(uid: &str) -> String {
    format!("vms/{uid}")
}

pub(crate) fn job(uid: &str, boot: u32) -> Job {
    Job::new(format!("{uid}.{boot}"))
}

/// The boots that still have a job, oldest first.
pub(crate) fn boots(uid: &str) -> Result<Vec<u32>> {
    let prefix = format!("{uid}.");
    let mut boots: Vec<u32> = Job::all()?
        .iter()
        .filter_map(|job| job.key().strip_prefix(&prefix)?.parse().ok())
        .collect();
    boots.sort_unstable();
    Ok(boots)
}

pub(crate) fn run(settings: &Qemu, vm: &Vm) -> Result<Report> {
    let job = job(&vm.uid, vm.boot);
    Ok(match job.poll()? {
        Status::Absent => launch(settings, vm)?,
        Status::Running => Report::new(State::Running, "").again_in(WATCH),
        Status::Ended(exit) => ended(&job, exit)?,
    })
}

fn launch(settings: &Qemu, vm: &Vm) -> Result<Report> {
    // Only a later boot has earlier ones, and finding those means listing every job.
    if vm.boot > 0 {
        if let Some(report) = halt(vm)? {
            return Ok(report);
        }
        // One earlier console is kept, to show why that boot ended.
        for old in boots(&vm.uid)?.into_iter().rev().skip(1) {
            job(&vm.uid, old).remove()?;
        }
    }
    if notes::get(vm, LAUNCHED)? == Some(vm.boot) {
        return Err(Error::failed("the VM's process is gone from its host"));
    }
    let plan = Plan::resolve(settings, vm)?;
    let folder = ensure_folder(vm)?;
    let disk = plan.base_image.as_ref().map(|base| disk::ensure(vm, &folder, base)).transpose()?;
    let command = Platform::detect(settings)?.command(vm, &plan, disk.as_deref());
    job(&vm.uid, vm.boot).start(&command)?;
    notes::set(vm, LAUNCHED, &vm.boot)?;
    let mut report = Report::new(State::Starting, "starting QEMU").again_in(SETTLE);
    report.image_fqn = plan.base_image.or(plan.kernel);
    Ok(report)
}

/// Makes the folder by which the VM is listed, unless the VM has run and lost it.
fn ensure_folder(vm: &Vm) -> Result<String> {
    let folder = folder(&vm.uid);
    if vm.has_run && !files::exists(&folder)? {
        return Err(match vm.image() {
            Some(_) => disk::gone(),
            None => Error::failed("the VM's folder is gone from its host"),
        });
    }
    // Written only when missing, so that a full disk cannot stand in the way of a stop.
    let path = format!("{folder}/size.json");
    if !matches!(files::read_json::<Size>(&path), Ok(Some(_))) {
        files::write_json(&path, &Size { cpu: vm.cpu, memory_mib: vm.memory_mib })?;
    }
    Ok(folder)
}

fn ended(job: &Job, exit: Exit) -> Result<Report> {
    let tail = job.tail(1024)?;
    // QEMU returns 0 after SIGTERM too, and only its last words tell that from a shutdown.
    let complaint = tail.lines().rev().find_map(|line| line.find("qemu").map(|at| &line[at..]));
    let complaint = complaint.filter(|line| match exit {
        Exit::Code(0) => line.contains("terminating on signal"),
        Exit::Code(_) => true,
        Exit::Signal(_) | Exit::Unknown => false,
    });
    Ok(match (exit, complaint) {
        (Exit::Code(0), None) => Report::new(State::Stopped, "the guest shut down"),
        (_, Some(line)) => Report::new(State::Failed, line.trim()),
        (_, None) => Report::new(State::Failed, format!("QEMU {exit}")),
    })
}

/// Ends the VM's process, and reports on it until it is gone.
fn halt(vm: &Vm) -> Result<Option<Report>> {
    for boot in boots(&vm.uid)? {
        let job = job(&vm.uid, boot);
        if job.poll()? == Status::Running {
            // Timed in memory, so that a full disk cannot stand in the way of a delete.
            let now_ms = context::now_ms();
            let asked_at_ms = cache::get(job.key()).unwrap_or(now_ms);
            cache::set(job.key(), &asked_at_ms, Duration::from_secs(60));
            let overdue = now_ms.saturating_sub(asked_at_ms) > GRACE_MS;
            job.signal(if overdue { Signal::Kill } else { Signal::Terminate })?;
            let report = Report::new(State::Stopping, "stopping QEMU");
            return Ok(Some(report.again_in(Duration::from_millis(100))));
        }
    }
    Ok(None)
}

pub(crate) fn stop(vm: &Vm) -> Result<Report> {
    if let Some(report) = halt(vm)? {
        return Ok(report);
    }
    ensure_folder(vm)?;
    Ok(Report::new(State::Stopped, ""))
}

pub(crate) fn delete(vm: &Vm) -> Result<Report> {
    if let Some(report) = halt(vm)? {
        return Ok(report);
    }
    for boot in boots(&vm.uid)? {
        job(&vm.uid, boot).remove()?;
    }
    files::remove(&folder(&vm.uid))?;
    Ok(Report::new(State::Absent, ""))
}

pub(crate) fn list() -> Result<Vec<Owned>> {
    let mut owned = Vec::new();
    for uid in files::entries("vms")? {
        let size: Size = match files::read_json(&format!("{}/size.json", folder(&uid))) {
            Ok(Some(size)) => size,
            // Deleted since it was listed.
            _ if !files::exists(&folder(&uid))? => continue,
            // A power cut can lose or empty the record, and the VM is still there.
            _ => Size::default(),
        };
        owned.push(Owned::new(uid, size.cpu, size.memory_mib));
    }
    Ok(owned)
}
