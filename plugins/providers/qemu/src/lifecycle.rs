//! Steps a guest toward its goal. All state is in its folder and its jobs.
//!
//! Invariant: the folder is made before the first job and removed after the last, so `list`
//! misses no process.

use serde::{Deserialize, Serialize};
use shoal_sdk::host::jobs::{self, Signal, Status, Work};
use shoal_sdk::host::{Exit, cache, context, files, notes, read_json, write_json};
use shoal_sdk::provider::{Error, Owned, Report, Result, State, Vm};

use crate::launch::Platform;
use crate::plan::Plan;
use crate::{Qemu, disk};

/// QEMU refuses a bad kernel or disk within this time, so such a VM never shows as running.
const SETTLE_MS: u32 = 300;
/// How often a running guest is looked at.
const WATCH_MS: u32 = 2_000;
/// How long QEMU has to flush its disk before it is killed.
const GRACE_MS: u64 = 10_000;
/// The note that says which boot was launched last.
const LAUNCHED: &str = "launched";

#[derive(Deserialize, Serialize)]
struct Size {
    cpu: u64,
    memory_mib: u64,
}

fn folder(uid: &str) -> String {
    format!("vms/{uid}")
}

pub(crate) fn job(uid: &str, boot: u32) -> String {
    format!("{uid}.{boot}")
}

/// The boots that still have a job, oldest first.
pub(crate) fn boots(uid: &str) -> Result<Vec<u32>> {
    let prefix = format!("{uid}.");
    let mut boots: Vec<u32> =
        jobs::keys()?.iter().filter_map(|key| key.strip_prefix(&prefix)?.parse().ok()).collect();
    boots.sort_unstable();
    Ok(boots)
}

pub(crate) fn run(settings: &Qemu, vm: &Vm) -> Result<Report> {
    let key = job(&vm.uid, vm.boot);
    Ok(match jobs::poll(&key)? {
        Status::Absent => launch(settings, vm)?,
        Status::Running => Report::new(State::Running, "").again_in_ms(WATCH_MS),
        Status::Ended(exit) => ended(&key, exit)?,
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
            jobs::remove(&job(&vm.uid, old))?;
        }
    }
    let boot = vm.boot.to_string();
    if notes::get(&vm.uid, LAUNCHED)?.as_ref() == Some(&boot) {
        return Err(Error::Failed("the VM's process is gone from its host".into()));
    }
    let plan = Plan::resolve(settings, vm)?;
    let folder = folder(&vm.uid);
    write_json(&format!("{folder}/size.json"), &Size { cpu: vm.cpu, memory_mib: vm.memory_mib })?;
    let disk = plan.base_image.as_ref().map(|base| disk::ensure(vm, &folder, base)).transpose()?;
    let command = Platform::detect(settings)?.command(vm, &plan, disk.as_deref());
    jobs::start(&job(&vm.uid, vm.boot), &Work::Program(command))?;
    notes::set(&vm.uid, LAUNCHED, &boot)?;
    Ok(Report {
        image_fqn: plan.base_image.or(plan.kernel),
        ..Report::new(State::Starting, "starting QEMU").again_in_ms(SETTLE_MS)
    })
}

fn ended(key: &str, exit: Exit) -> Result<Report> {
    let total = jobs::read(key, 0, 0)?.total;
    let tail = jobs::read(key, total.saturating_sub(1024), 1024)?.data;
    let tail = String::from_utf8_lossy(&tail);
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
        (_, None) => Report::new(State::Failed, format!("QEMU {}", exit.describe())),
    })
}

fn stop_asked_at_ms(key: &str) -> Option<u64> {
    Some(u64::from_le_bytes(cache::get(key)?.try_into().ok()?))
}

/// Ends the VM's process, and reports on it until it is gone.
fn halt(vm: &Vm) -> Result<Option<Report>> {
    for boot in boots(&vm.uid)? {
        let key = job(&vm.uid, boot);
        if matches!(jobs::poll(&key)?, Status::Running) {
            // Timed in memory, so that a full disk cannot stand in the way of a delete.
            let now_ms = context::now_ms();
            let asked_at_ms = stop_asked_at_ms(&key).unwrap_or(now_ms);
            cache::set(&key, &asked_at_ms.to_le_bytes(), 60_000);
            let overdue = now_ms.saturating_sub(asked_at_ms) > GRACE_MS;
            jobs::send(&key, if overdue { Signal::Kill } else { Signal::Terminate })?;
            return Ok(Some(Report::new(State::Stopping, "stopping QEMU").again_in_ms(100)));
        }
    }
    Ok(None)
}

pub(crate) fn stop(vm: &Vm) -> Result<Report> {
    Ok(halt(vm)?.unwrap_or_else(|| Report::new(State::Stopped, "")))
}

pub(crate) fn delete(vm: &Vm) -> Result<Report> {
    if let Some(report) = halt(vm)? {
        return Ok(report);
    }
    for boot in boots(&vm.uid)? {
        jobs::remove(&job(&vm.uid, boot))?;
    }
    files::remove(&folder(&vm.uid))?;
    Ok(Report::new(State::Absent, ""))
}

pub(crate) fn list() -> Result<Vec<Owned>> {
    let mut owned = Vec::new();
    for uid in files::entries("vms")? {
        if let Some(size) = read_json::<Size>(&format!("{}/size.json", folder(&uid)))? {
            owned.push(Owned::new(uid, size.cpu, size.memory_mib));
        }
    }
    Ok(owned)
}
