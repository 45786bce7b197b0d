//! Gives a server that is off another flavor, or a larger boot volume.
//!
//! The size that a server was last given is in its metadata, and is changed last. So a boot at the
//! same size never changes the flavor, whatever flavors the cloud has gained.

use std::time::Duration;

use serde_json::json;
use shoal_sdk::provider::{Amount, Delay, Error, Result, Vm};

use crate::api::{Api, Reply};
use crate::flavors::{Flavor, Need, Root, asked_gib};
use crate::plan::{self, Lookups};
use crate::record::Record;
use crate::server::{self, Server, key};
use crate::volumes::{self, BOOT};

/// The wait after a failed resize. Each try is a migration for the cloud, so one that failed is not
/// repeated at once.
const RETRY: Delay = Delay::Vm(Duration::from_secs(60));

pub(crate) fn is_needed(vm: &Vm, server: &Server, record: &Record) -> bool {
    has_other_shape(vm, server) || wanted_gib(vm, record) > server.disk_gib()
}

fn has_other_shape(vm: &Vm, server: &Server) -> bool {
    server.admitted().is_some_and(|size| size != (vm.cpu, vm.memory_mib))
}

/// The disk size to grow to, or 0 once the cloud has refused a larger disk for this boot.
fn wanted_gib(vm: &Vm, record: &Record) -> u64 {
    if shortfall(vm, record).is_some() { 0 } else { asked_gib(vm) }
}

/// The message for a boot whose disk could not be made larger.
pub(crate) fn shortfall<'a>(vm: &Vm, record: &'a Record) -> Option<&'a str> {
    record.disk_refusal.as_ref().filter(|(boot, _)| *boot == vm.boot).map(|(_, cause)| &**cause)
}

/// Refuses a size that the server cannot be given, or returns what that takes beyond the VM's own.
pub(crate) fn validate(api: &Api, vm: &Vm, server: &Server) -> Result<Vec<Amount>> {
    let new = other_flavor(api, (vm, asked_gib(vm)), server, Lookups::Recent)?;
    let size = new.map_or(server.flavor.clone(), |flavor| flavor.size());
    Ok(plan::surplus(vm, &size, server.is_on_volume()))
}

/// The flavor to resize to, or `None` if the server's current flavor will do.
fn other_flavor(
    api: &Api,
    (vm, gib): (&Vm, u64),
    server: &Server,
    lookups: Lookups,
) -> Result<Option<Flavor>> {
    let (own, is_on_volume) = (&server.flavor, server.is_on_volume());
    let has_disk = is_on_volume || own.disk >= gib;
    if has_disk && !has_other_shape(vm, server) {
        return Ok(None);
    }
    let root = if is_on_volume { Root::Volume } else { Root::Flavor };
    let need = Need::of(vm, root, server.noted_count(key::MIN_RAM))?;
    // Nova never makes a root disk smaller.
    let best = lookups.flavor(api, vm, Need { disk_gib: gib.max(own.disk), ..need })?;
    Ok((!has_disk || (best.vcpus, best.ram) != (own.vcpus, own.ram)).then_some(best))
}

/// Takes the next step of a resize, and returns its message. No refusal fails the VM, since the
/// guest has a disk to lose.
pub(crate) fn step(api: &Api, vm: &Vm, server: &Server, record: &mut Record) -> Result<String> {
    let cause = match advance(api, vm, server, record) {
        Err(Error::Invalid(cause)) => cause,
        outcome => return outcome,
    };
    // A VM's `disk` cannot be lowered again, so waiting for it could keep the guest off for good.
    if wanted_gib(vm, record) > server.disk_gib() {
        let gib = server.disk_gib();
        let message = format!("the disk is still {gib} GiB, until a later boot: {cause}");
        record.update(vm, |record| record.disk_refusal = Some((vm.boot, message.clone())))?;
        return Ok(message);
    }
    let next = "to go back, apply the old `cpu` and `memory`, and stop and start the VM";
    Err(Error::try_again_after(RETRY, format!("{cause}; this is tried each minute; {next}")))
}

/// Sends the next request that the resize needs. Returns `Invalid` if the cloud refuses.
fn advance(api: &Api, vm: &Vm, server: &Server, record: &mut Record) -> Result<String> {
    let gib = wanted_gib(vm, record).max(server.disk_gib());
    if let Some(flavor) = other_flavor(api, (vm, gib), server, Lookups::Fresh)? {
        let resize = json!({ "resize": { "flavorRef": flavor.id } });
        let send = || Ok(api.post(&server.action_path(), &resize)?);
        return attempt(vm, record, format!("resize the server to {flavor}"), send);
    }
    if gib > server.disk_gib() {
        let all = volumes::list_own(api, Some(&vm.uid))?;
        let volume = all.iter().find(|one| one.slot() == BOOT && server.has_volume(&one.id));
        let unmarked = || Error::invalid("disk", "the boot volume no longer has shoal's marks");
        let volume = volume.ok_or_else(unmarked)?;
        if volume.is_changing() {
            return Ok(format!("Cinder: {}", volume.status));
        } else if volume.size < gib {
            let send = || volumes::extend(api, volume, gib);
            return attempt(vm, record, format!("extend the boot volume to {gib} GiB"), send);
        }
    }
    let metadata = server::size_metadata(vm, server.is_on_volume().then_some(gib));
    let outcome =
        api.post(&format!("/servers/{}/metadata", server.id), &json!({ "metadata": metadata }));
    record.acted(vm, |record| record.resizing = None)?;
    outcome?.ok().map(|_| "the server has its new size".to_owned())
}

/// Sends one request of a resize, and fails if the same one was already accepted. Nova and Cinder
/// accept these requests at once, and show a failure only by changing nothing.
fn attempt(
    vm: &Vm,
    record: &mut Record,
    what: String,
    send: impl FnOnce() -> Result<Reply>,
) -> Result<String> {
    if record.resizing.as_ref() == Some(&what) {
        record.update(vm, |record| record.resizing = None)?;
        return Err(Error::Invalid(format!("the cloud did not {what}, as when it has no room")));
    }
    let outcome = send();
    let is_accepted = outcome.as_ref().is_ok_and(|reply| reply.status() < 300);
    record.acted(vm, |record| record.resizing = is_accepted.then(|| what.clone()))?;
    match outcome? {
        reply if matches!(reply.status(), 400 | 403 | 413) => Err(Error::Invalid(reply.cause())),
        reply => reply.ok().map(|_| format!("asking the cloud to {what}")),
    }
}

/// Confirms a resize that Nova has finished. The status stays the same until Nova has confirmed.
pub(crate) fn confirm(api: &Api, server: &Server) -> Result<()> {
    let reply = api.post(&server.action_path(), &json!({ "confirmResize": null }))?;
    if matches!(reply.status(), 400 | 409) { Ok(()) } else { reply.ok().map(drop) }
}
