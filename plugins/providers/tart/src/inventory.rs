//! Which of tart's VMs are this host's.
//!
//! Invariant: tart is only ever told to change a VM whose name came from [`name`]. A VM's record
//! is written before its first job and removed after its disk, so `list` has a VM that is half made.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{Job, Status, cache, context, files};
use shoal_sdk::provider::{Error, Owned, Result, Vm};

use crate::cli::{self, Os};
use crate::plan::Plan;
use crate::{DISK, SLOTS, disk, extra_disks, jobs};

/// The uids in the last whole list.
const LISTED: &str = "listed";
/// How long it is cached that tart has a VM. A reload empties the cache, so this only bounds what
/// is kept of VMs that have gone.
const CONFIRMATION_LIFE: Duration = Duration::from_secs(3600);

#[derive(Default, PartialEq, Deserialize, Serialize)]
struct Size {
    cpu: u64,
    memory_mib: u64,
    slots: u64,
    #[serde(default)]
    extra_disk_mib: u64,
}

/// FNV-1a. Names on users' disks depend on it, so it must never change.
pub(crate) fn fingerprint(first: &str, second: &str) -> u64 {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    first.bytes().chain([0]).chain(second.bytes()).fold(0xcbf2_9ce4_8422_2325, mix)
}

/// The start of the names of this host's VMs. tart has no labels, so the name says whose a VM is.
/// Several agents may share one `TART_HOME`.
fn prefix() -> String {
    format!("shoal-{:016x}-", fingerprint(&context::cluster_id(), &context::host_name()))
}

pub(crate) fn name(vm: &Vm) -> String {
    prefix() + &vm.uid
}

/// Whether shoal made this name, for any cluster or host. Case is ignored, as in a Mac's file
/// names.
pub(crate) fn is_made_by_shoal(name: &str) -> bool {
    let name = name.to_uppercase();
    let owner = name.strip_prefix("SHOAL-").and_then(|rest| rest.split_once('-'));
    owner.is_some_and(|(owner, _)| owner.len() == 16 && u64::from_str_radix(owner, 16).is_ok())
}

fn path(uid: &str) -> String {
    format!("vms/{uid}")
}

/// Whether this host has begun to make the VM.
pub(crate) fn has(vm: &Vm) -> Result<bool> {
    Ok(files::exists(&path(&vm.uid))?)
}

/// Writes the VM's record only if it is missing, so that a full disk cannot block a stop.
pub(crate) fn record(vm: &Vm, plan: &Plan) -> Result<()> {
    match files::read_json::<Size>(&path(&vm.uid)) {
        Ok(Some(_)) => Ok(()),
        _ => record_boot(vm, plan),
    }
}

/// Records the size with which the VM is about to boot.
pub(crate) fn record_boot(vm: &Vm, plan: &Plan) -> Result<()> {
    let (slots, extra_disk_mib) = (plan.slots(), extra_disks::total_mib(&plan.options.disks));
    let size = Size { cpu: vm.cpu, memory_mib: vm.memory_mib, slots, extra_disk_mib };
    if files::read_json(&path(&vm.uid)).ok().flatten().as_ref() != Some(&size) {
        files::write_json(&path(&vm.uid), &size)?;
    }
    Ok(())
}

/// Fails if tart lacks a VM whose guest is running. Otherwise the agent would assume that this
/// instance of the provider can see the VM, and would believe a later report that its disk is gone.
pub(crate) fn confirm(vm: &Vm) -> Result<()> {
    let key = format!("confirmed/{}", vm.uid);
    if cache::get::<bool>(&key).is_none() {
        if !cli::has(&name(vm))? {
            let next = "if `env.TART_HOME` was changed, put it back and run `shoal reload`";
            return Err(Error::try_again(format!("its guest runs, but tart lacks it; {next}")));
        }
        cache::set(&key, &true, CONFIRMATION_LIFE);
    }
    Ok(())
}

pub(crate) fn forget(vm: &Vm) -> Result<()> {
    Ok(files::remove(&path(&vm.uid))?)
}

pub(crate) fn list() -> Result<Vec<Owned>> {
    let (prefix, mut sizes) = (prefix(), BTreeMap::new());
    // Read the records before tart's list, so that a VM made meanwhile is not taken for gone.
    let mut gone = files::entries("vms")?;
    gone.retain(|uid| disk::was_made(uid));
    // Names find the VMs whose records are lost. One broken VM of anybody's fails tart's whole
    // list, which must not take this host out of service.
    match cli::list() {
        Ok(entries) => {
            let local = entries.iter().filter(|entry| entry.source == "local");
            let uids = local.filter_map(|entry| entry.name.strip_prefix(&prefix));
            sizes.extend(uids.map(|uid| (uid.to_owned(), None)));
            let names = Vec::from_iter(sizes.keys().cloned());
            if files::read_json(LISTED).ok().flatten().as_ref() != Some(&names) {
                files::write_json(LISTED, &names).ok();
            }
        }
        Err(error) => {
            // With no earlier list, this folder may be new to a Mac that is full of our VMs.
            let Ok(Some(earlier)) = files::read_json::<Vec<String>>(LISTED) else {
                return Err(error);
            };
            shoal_sdk::warn!("only VMs that are known from before are listed: {error}");
            let is_there = |uid: &String| !matches!(cli::get(&format!("{prefix}{uid}")), Ok(None));
            sizes.extend(earlier.into_iter().filter(is_there).map(|uid| (uid, None)));
        }
    }
    // Leave out a VM that tart has lost, which a step reports as absent. Its record stays, in case
    // `TART_HOME` is put back.
    gone.retain(|uid| !sizes.contains_key(uid) && is_lost(&prefix, uid));
    for uid in files::entries("vms")?.into_iter().filter(|uid| !gone.contains(uid)) {
        match files::read_json::<Size>(&path(&uid)) {
            // The VM has been deleted since it was listed.
            Ok(None) => sizes.remove(&uid),
            size => sizes.insert(uid, size.ok().flatten()),
        };
    }
    let owned = sizes.into_iter().map(|(uid, size)| {
        let size = size.or_else(|| measure(&format!("{prefix}{uid}"))).unwrap_or_default();
        let extra = [(SLOTS, size.slots), (DISK, size.extra_disk_mib)];
        let extra = extra.into_iter().filter(|(_, count)| *count > 0);
        let owned = Owned::new(uid, size.cpu, size.memory_mib);
        extra.fold(owned, |owned, (name, count)| owned.resource(name, count))
    });
    Ok(owned.collect())
}

/// Whether tart says that it lacks the VM, and no job is at work on its disk. A guest that runs
/// is no sign that tart has the VM, since it may be from before `TART_HOME` was changed.
fn is_lost(prefix: &str, uid: &str) -> bool {
    let may_run = |job: &Job| {
        jobs::is_stage_of(uid, job) && !matches!(job.poll(), Ok(Status::Absent | Status::Ended(_)))
    };
    Job::all().is_ok_and(|jobs| !jobs.iter().any(may_run))
        && matches!(cli::get(&format!("{prefix}{uid}")), Ok(None))
}

fn measure(name: &str) -> Option<Size> {
    let local = cli::get(name).ok()??;
    let slots = (local.os == Os::Darwin).into();
    Some(Size { cpu: local.cpu, memory_mib: local.memory_mib, slots, extra_disk_mib: 0 })
}
