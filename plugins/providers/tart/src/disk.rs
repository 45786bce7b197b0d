//! Makes a VM's own copy of its image: pull, clone, set.
//!
//! Invariant: a clone starts only while tart says that the name is free, because `tart clone`
//! replaces a VM without a word, and never once the copy has been made.

use shoal_sdk::agent::{Fault, Status, notes};
use shoal_sdk::provider::{Error, Progress, Result, Vm};

use crate::cli::{self, Local, Power};
use crate::plan::Plan;
use crate::reference::Reference;
use crate::{Tart, image_cache, images, inventory, jobs, resize};

/// The note with the exact image that is cloned, and the boot that chose it.
const SOURCE: &str = "source";
/// The note that says that the copy is whole and has its size and its MAC.
const MADE: &str = "made";

pub(crate) fn gone_error(vm: &Vm) -> Error {
    let name = inventory::name(vm);
    Error::failed(format!("the VM's disk is gone: tart has no {name}; delete the VM"))
}

/// Whether tart should have the VM of this uid.
pub(crate) fn was_made(uid: &str) -> bool {
    matches!(notes::get_by_uid(uid, MADE), Ok(Some(true)))
}

pub(crate) fn image_fqn(vm: &Vm) -> Result<Option<String>> {
    source_of(&vm.uid)
}

pub(crate) fn source_of(uid: &str) -> Result<Option<String>> {
    Ok(notes::get_by_uid::<(u32, String)>(uid, SOURCE)?.map(|(_, fqn)| fqn))
}

/// Follows a pull or a clone that has begun, without asking tart anything: its other commands
/// clear away the pieces of an interrupted download.
pub(crate) fn under_way(settings: &Tart, vm: &Vm, plan: &Plan) -> Result<Option<Progress>> {
    if jobs::stage(vm, "clone").poll()? == Status::Running {
        return clone(settings, vm, plan);
    }
    if jobs::stage(vm, "pull").poll()? == Status::Running {
        return pull(settings, vm, plan);
    }
    Ok(None)
}

/// Takes the next step toward a copy that can boot. None once there is one.
pub(crate) fn ensure(
    settings: &Tart,
    vm: &Vm,
    plan: &Plan,
    found: Option<&Local>,
) -> Result<Option<Progress>> {
    let is_made = vm.has_run || notes::get(vm, MADE)? == Some(true);
    if is_made && found.is_none() {
        return Err(gone_error(vm));
    }
    if let Some(local) = found.filter(|_| is_made) {
        resize::apply(vm, plan, local)?;
    }
    inventory::record_boot(vm, plan)?;
    match found {
        Some(_) if is_made => Ok(None),
        Some(local) => configure(vm, plan, local).map(|()| None),
        None => clone(settings, vm, plan)?.map(Some).ok_or_else(|| gone_error(vm)),
    }
}

fn pull(settings: &Tart, vm: &Vm, plan: &Plan) -> Result<Option<Progress>> {
    let command = || settings.download("pull", &plan.image);
    images::follow(&jobs::stage(vm, "pull"), ("pull", &plan.image), command)
}

/// Clones the image by its digest, since another VM's pull could move a tag meanwhile.
fn clone(settings: &Tart, vm: &Vm, plan: &Plan) -> Result<Option<Progress>> {
    let source = match notes::get::<(u32, String)>(vm, SOURCE)? {
        Some((boot, source)) if boot == vm.boot => source,
        _ => {
            let job = jobs::stage(vm, "pull");
            let is_tag = matches!(plan.image, Reference::Tag(_));
            let must_pull = (is_tag && vm.pulls_always()) || job.poll()? != Status::Absent;
            let cached = if must_pull { None } else { images::pin(&plan.image)? };
            let source = match cached {
                Some(source) => source,
                None => match pull(settings, vm, plan)? {
                    None => images::pin_pulled(&job, &plan.image)?,
                    progress => return Ok(progress),
                },
            };
            let _lock = image_cache::lock()?;
            notes::set(vm, SOURCE, &(vm.boot, &source))?;
            source
        }
    };
    let command =
        || Ok(settings.download("clone", &Reference::parse(&source)?)?.arg(inventory::name(vm)));
    images::follow(&jobs::stage(vm, "clone"), ("clone", &plan.image), command)
}

fn configure(vm: &Vm, plan: &Plan, local: &Local) -> Result<()> {
    plan.check_os(local.os)?;
    let name = inventory::name(vm);
    // A suspended image's saved state fits only the size and the MAC that it had.
    if local.state == Power::Suspended {
        cli::stop(&name)?;
    }
    plan.set(vm, &name).text().map_err(set_size_error)?;
    Ok(notes::set(vm, MADE, &true)?)
}

pub(crate) fn set_size_error(fault: Fault) -> Error {
    let fields =
        [("should be larger", "disk"), ("of memory at minimum", "memory"), ("at minimum", "cpu")];
    match (fields.into_iter().find(|(words, _)| cli::says(&fault, words)), &fault) {
        (Some((_, field)), _) => {
            Error::invalid(field, format!("it is too small for the image ({fault}); give more"))
        }
        (None, Fault::Unsuccessful(cause)) => {
            Error::failed(format!("cannot give the VM its size: {cause}"))
        }
        (None, _) => fault.into(),
    }
}
