//! Gives a VM's copy another size between two boots.

use shoal_sdk::provider::{Error, Result, Vm};

use crate::cli::{self, Local, Power};
use crate::plan::Plan;
use crate::{QUICK_LOOK, disk, inventory};

const SUSPENDED: &str = "a suspendable VM resumes from a saved state, which fits only the size \
                         that it had; keep that size, or delete the VM and create it again";

fn has_size(vm: &Vm, plan: &Plan, local: &Local) -> bool {
    (local.cpu, local.memory_mib) == (vm.cpu, vm.memory_mib)
        && plan.disk_gb.is_none_or(|gb| u64::from(gb) <= local.disk_gb)
}

/// Refuses a size that a VM of this host cannot be given.
pub(crate) fn check(vm: &Vm, plan: &Plan) -> Result<()> {
    let local = cli::get_within(&inventory::name(vm), QUICK_LOOK)?;
    if plan.options.suspendable && !local.as_ref().is_some_and(|local| has_size(vm, plan, local)) {
        return Err(Error::Invalid(SUSPENDED.into()));
    }
    match local.zip(plan.disk_gb) {
        Some((Local { disk_gb: has, .. }, gb)) if u64::from(gb) < has => Err(Error::invalid(
            "disk",
            format!("a disk cannot shrink, and this one has {has} GB; give at least that"),
        )),
        _ => Ok(()),
    }
}

/// Sets the size of a copy that is about to boot again. Its MAC and its serial number stay.
pub(crate) fn apply(vm: &Vm, plan: &Plan, local: &Local) -> Result<()> {
    if vm.boot == 0 || has_size(vm, plan, local) {
        return Ok(());
    }
    match local.state {
        Power::Stopped => {
            plan.set_size(vm, &inventory::name(vm)).text().map(drop).map_err(disk::set_size_error)
        }
        // For an ASIF disk, tart may give the file's size, so compare only CPUs and memory.
        _ if (local.cpu, local.memory_mib) == (vm.cpu, vm.memory_mib) => Ok(()),
        Power::Suspended => Err(Error::failed(SUSPENDED)),
        // `tart set` would succeed, and change nothing for this guest.
        Power::Running => Err(Error::try_again(format!(
            "tart runs it at its old size; end that with `tart stop {}`",
            inventory::name(vm)
        ))),
    }
}
