//! Gives a server that is off another flavor, or a larger boot volume.
//!
//! The size that a server was last given is in its metadata, and is changed last. So a boot at the
//! same size never changes the flavor, whatever flavors the cloud has gained.

use std::time::Duration;

use serde_json::json;
use shoal_sdk::provider::{Amount, Delay, Error, Result, Vm};

use crate::api::{Api, Reply};
use crate::flavors::{Flavor, Need, Root};
use crate::plan::{self, Lookups};
use crate::record::Record;
use crate::server::{self, Server};
use crate::volumes;

/// Each try is a migration for the cloud, so one that failed is not repeated at once.
const RETRY: Delay = Delay::Vm(Duration::from_secs(60));

pub(crate) fn is_needed(vm: &Vm, server: &Server) -> bool {
    server.admitted().is_some_and(|size| size != (vm.cpu, vm.memory_mib))
        || asked_gib(vm) > server.disk_gib()
}

fn asked_gib(vm: &Vm) -> u64 {
    vm.disk_mib.unwrap_or(0).div_ceil(1024)
}

/// Refuses a size that the server cannot be given, or returns what that takes beyond the VM's own.
pub(crate) fn validate(api: &Api, vm: &Vm, server: &Server) -> Result<Vec<Amount>> {
    let new = is_needed(vm, server).then(|| other_flavor(api, vm, server, Lookups::Recent));
    let size = new.transpose()?.flatten().map_or(server.flavor.clone(), |flavor| flavor.size());
    Ok(plan::surplus(vm, &size, server.is_on_volume()))
}

/// None if the server's own will do.
fn other_flavor(api: &Api, vm: &Vm, server: &Server, lookups: Lookups) -> Result<Option<Flavor>> {
    let own = &server.flavor;
    let need = match server.is_on_volume() {
        true => Need::of(vm, Root::Volume)?,
        // Nova never makes a root disk smaller.
        false => Need { disk_gib: asked_gib(vm).max(own.disk), ..Need::of(vm, Root::Flavor)? },
    };
    let best = lookups.flavor(api, vm, need)?;
    let (new, has_disk) = (best.size(), server.is_on_volume() || own.disk >= need.disk_gib);
    Ok((!has_disk || (new.vcpus, new.ram) != (own.vcpus, own.ram)).then_some(best))
}

/// Takes the next step, and returns the message for it.
pub(crate) fn step(api: &Api, vm: &Vm, server: &Server, record: &mut Record) -> Result<String> {
    // The guest has a disk to lose, so no refusal here fails it.
    let flavor = other_flavor(api, vm, server, Lookups::Fresh).map_err(|error| match error {
        Error::Invalid(cause) => stuck(&cause),
        other => other,
    })?;
    if let Some(flavor) = flavor {
        let resize = json!({ "resize": { "flavorRef": flavor.id } });
        let send = || Ok(api.post(&server.action_path(), &resize)?);
        return attempt(vm, record, format!("resize the server to {flavor}"), send);
    }
    let mut gib = server.disk_gib();
    if asked_gib(vm) > gib && server.is_on_volume() {
        let all = volumes::own(api, Some(&vm.uid))?;
        let is_root =
            |one: &&volumes::Volume| one.slot() == volumes::BOOT && server.has_volume(&one.id);
        let volume = all.iter().find(is_root);
        let volume = volume.ok_or_else(|| stuck("the boot volume no longer has shoal's marks"))?;
        gib = asked_gib(vm);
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

/// Nova and Cinder accept these requests at once, and show a failure only by changing nothing.
fn attempt(
    vm: &Vm,
    record: &mut Record,
    what: String,
    send: impl FnOnce() -> Result<Reply>,
) -> Result<String> {
    if record.resizing.as_ref() == Some(&what) {
        record.update(vm, |record| record.resizing = None)?;
        return Err(stuck(&format!("the cloud did not {what}, as when it has no room")));
    }
    record.update(vm, |record| record.resizing = Some(what.clone()))?;
    let outcome = send();
    record.acted(vm, |_| ())?;
    let reply = outcome?;
    if matches!(reply.status(), 400 | 403 | 409 | 413) {
        record.update(vm, |record| record.resizing = None)?;
        return Err(stuck(&reply.cause()));
    }
    reply.ok().map(|_| format!("asking the cloud to {what}"))
}

fn stuck(cause: &str) -> Error {
    let next = "to go back, apply the old size, and stop and start the VM";
    Error::try_again_after(RETRY, format!("{cause}; this is tried each minute; {next}"))
}

/// Ends a resize that Nova has finished. It shows the same status until it has done so.
pub(crate) fn confirm(api: &Api, server: &Server) -> Result<()> {
    let reply = api.post(&server.action_path(), &json!({ "confirmResize": null }))?;
    if matches!(reply.status(), 400 | 409) { Ok(()) } else { reply.ok().map(drop) }
}
