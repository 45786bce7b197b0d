//! Steps a guest toward its goal. All state is in its folder and its jobs.
//!
//! Invariant: the folder is made before the first job and removed after the last, so `list`
//! misses no process.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{Exit, GuestJob, HostShutdown, Job, Status, files, notes};
use shoal_sdk::provider::{Error, Owned, Report, Result, State, Vm};

use crate::disk::{self, Base};
use crate::firmware::{self, Firmware};
use crate::halt::{self, halt};
use crate::images::{self, Fetched};
use crate::launch::{self, Media};
use crate::network::Network;
use crate::plan::{Image, Plan};
use crate::platform::Platform;
use crate::{Qemu, bridge, last_words, monitor, pause, ports, seed};

/// The wait after a launch. QEMU refuses a bad kernel or disk within this time, so such a VM never
/// shows as running.
const SETTLE: Duration = Duration::from_millis(300);
/// How often a running guest is looked at.
const WATCH: Duration = Duration::from_secs(2);
/// The note that says which boot was launched last.
const LAUNCHED: &str = "launched";

#[derive(Default, PartialEq, Deserialize, Serialize)]
struct Size {
    cpu: u64,
    memory_mib: u64,
}

impl Size {
    fn of(vm: &Vm) -> Self {
        Self { cpu: vm.cpu, memory_mib: vm.memory_mib }
    }
}

pub(crate) fn folder(uid: &str) -> String {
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
        Status::Running => running_report(settings, vm),
        Status::Ended(exit) => ended_report(vm, &job, exit)?,
    })
}

fn running_report(settings: &Qemu, vm: &Vm) -> Report {
    let mut report = Report::new(State::Running, "").again_in(WATCH);
    report.image_fqn = images::fqn(vm);
    match add_addresses(settings, vm, &mut report) {
        Ok(()) => {}
        // A QEMU that is slow to start may still fail on a taken port, so do not report it running.
        Err(_) if !vm.has_run => return starting_report(),
        Err(error) => report.message = error.to_string(),
    }
    if vm.has_run
        && let Some(why) = pause::check(vm)
    {
        report.message = why;
    }
    report
}

/// Adds where the guest can be reached, and whether it reaches more than it should.
fn add_addresses(settings: &Qemu, vm: &Vm, report: &mut Report) -> Result<()> {
    let network = Network::of(settings, vm)?;
    match &network {
        Network::User { forwards, .. } => report.details = ports::details(vm, forwards)?,
        Network::Bridge(_) => {
            // QEMU opens its monitor before it joins the bridge, and answers only after that.
            if !vm.has_run {
                monitor::Monitor::open(&vm.uid)?;
            }
            report.ip = bridge::address(vm)?.map(|address| address.to_string());
            report.details = vec![("mac".into(), bridge::mac_text(vm))];
        }
    }
    if network.is_unguarded(vm)? {
        report.details.push(("firewall".into(), "none".into()));
    }
    Ok(())
}

fn starting_report() -> Report {
    Report::new(State::Starting, "starting QEMU").again_in(SETTLE)
}

fn launch(settings: &Qemu, vm: &Vm) -> Result<Report> {
    // Skip this on the first boot, since finding earlier boots means listing every job.
    if vm.boot > 0 {
        if let Some(report) = halt(vm, settings.stop_grace())? {
            return Ok(report);
        }
        // One earlier console is kept, to show why that boot ended.
        for old in boots(&vm.uid)?.into_iter().rev().skip(1) {
            job(&vm.uid, old).remove()?;
        }
    }
    if vm.has_run && !files::exists(&folder(&vm.uid))? {
        return Ok(Report::new(State::Absent, gone_error(vm).to_string()));
    }
    if notes::get(vm, LAUNCHED)? == Some(vm.boot) {
        return Err(Error::failed("the VM's process is gone from its host"));
    }
    let plan = Plan::resolve(settings, vm)?;
    let folder = ensure_folder(vm)?;
    record_size(vm, |recorded| *recorded == Size::of(vm))?;
    let (base, fqn) = match &plan.image {
        None => (None, plan.kernel.clone()),
        Some(Image::Local(path)) => (Some(Base::Local(path.clone())), Some(path.clone())),
        Some(Image::Remote(remote)) => {
            match images::fetch(settings, vm, remote, disk::exists(vm, &folder)?)? {
                Fetched::Ready(path) => (Some(Base::Pulled(path)), images::fqn(vm)),
                Fetched::Pending(pull) => {
                    return Ok(Report::new(State::Starting, pull.message).again_in(pull.again_in));
                }
            }
        }
    };
    let disk = base.map(|base| disk::ensure(vm, &folder, &base)).transpose()?;
    // Without a seed, a cloud image neither sets up its network nor grows to fill its disk.
    let needs_seed = disk.is_some() || !plan.cloud_init.is_empty();
    let seed = needs_seed.then(|| seed::write(vm, &folder, &plan.cloud_init)).transpose()?;
    let platform = Platform::detect(settings)?;
    let firmware = match (&plan.kernel, &disk) {
        (Some(kernel), _) => firmware::for_kernel(&platform, vm, &folder, kernel)?,
        (None, Some(disk)) => {
            firmware::for_disk(settings, &platform, vm, plan.firmware, [&folder, disk])?
        }
        (None, None) => Firmware::Default,
    };
    let command = launch::command(settings, &platform, vm, &plan, &Media { disk, seed, firmware });
    let guest = GuestJob::new(vm, command, monitor::power_button(&vm.uid));
    let guest = guest.grace(settings.stop_grace()).firewall(plan.network.firewall(vm)?);
    job(&vm.uid, vm.boot).start_guest(&guest)?;
    notes::set(vm, LAUNCHED, &vm.boot)?;
    let mut report = starting_report();
    report.image_fqn = fqn;
    Ok(report)
}

fn gone_error(vm: &Vm) -> Error {
    vm.image().map_or_else(
        || Error::failed("the VM's folder is gone from its host"),
        |_| disk::gone_error(),
    )
}

/// Makes the folder by which the VM is listed, unless the VM has run and lost it.
fn ensure_folder(vm: &Vm) -> Result<String> {
    let folder = folder(&vm.uid);
    if vm.has_run && !files::exists(&folder)? {
        return Err(gone_error(vm));
    }
    // Written only when missing, so that a full disk cannot stand in the way of a stop.
    record_size(vm, |_| true)?;
    Ok(folder)
}

/// Writes the size with which the VM is listed, unless the one that is recorded will do.
fn record_size(vm: &Vm, will_do: impl Fn(&Size) -> bool) -> Result<()> {
    let path = format!("{}/size.json", folder(&vm.uid));
    if !matches!(files::read_json(&path), Ok(Some(recorded)) if will_do(&recorded)) {
        files::write_json(&path, &Size::of(vm))?;
    }
    Ok(())
}

fn ended_report(vm: &Vm, job: &Job, exit: Exit) -> Result<Report> {
    let with_host = job.ended_by_host()?;
    if let Some(how) = with_host.filter(|how| *how == HostShutdown::Forced || exit.success()) {
        return Ok(Report::down_with_host(how));
    }
    last_words::report(vm, job, exit)
}

/// Ends the VM's process or its download, and reports on that until it is gone.
fn wind_down(vm: &Vm, grace: Duration) -> Result<Option<Report>> {
    if !images::abandon(vm)? {
        let report = Report::new(State::Stopping, "ending the pull");
        return Ok(Some(report.again_in(Duration::from_millis(100))));
    }
    halt(vm, grace)
}

pub(crate) fn stop(settings: &Qemu, vm: &Vm) -> Result<Report> {
    if let Some(report) = wind_down(vm, settings.stop_grace())? {
        return Ok(report);
    }
    ensure_folder(vm)?;
    let message = match halt::was_forced(vm) {
        true => "the guest did not shut down, so its power was cut",
        false => "",
    };
    Ok(Report::new(State::Stopped, message))
}

pub(crate) fn delete(vm: &Vm) -> Result<Report> {
    if let Some(report) = wind_down(vm, Duration::ZERO)? {
        return Ok(report);
    }
    for boot in boots(&vm.uid)? {
        job(&vm.uid, boot).remove()?;
    }
    files::remove(&monitor::socket(&vm.uid))?;
    files::remove(&folder(&vm.uid))?;
    Ok(Report::new(State::Absent, ""))
}

pub(crate) fn list() -> Result<Vec<Owned>> {
    let mut owned = Vec::new();
    for uid in files::entries("vms")? {
        let size: Size = match files::read_json(&format!("{}/size.json", folder(&uid))) {
            Ok(Some(size)) => size,
            // The VM has been deleted since it was listed.
            _ if !files::exists(&folder(&uid))? => continue,
            // A power cut can lose or empty the record, and the VM is still there.
            _ => Size::default(),
        };
        owned.push(Owned::new(uid, size.cpu, size.memory_mib));
    }
    Ok(owned)
}
