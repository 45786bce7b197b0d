//! Removes what a VM has in the cloud besides its server, once that has gone.
//!
//! Invariants: a VM is neither absent nor failed to start while shoal has a volume, a port or an
//! address for it, other than those of a soft-deleted server, which go when Nova reclaims that.
//! What somebody has moved to another server is theirs from then on.

use std::collections::BTreeSet;
use std::time::Duration;

use shoal_sdk::agent::cache;
use shoal_sdk::provider::{Result, Vm};

use crate::api::{Api, NoReply, Service};
use crate::record::Record;
use crate::supplies::{ADDRESS, IN_DOUBT};
use crate::volumes::{self, Volume};
use crate::{OpenStack, floating, networks};

/// How long to skip a service that has failed, for lookups that probably find nothing.
const OUTAGE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Volumes {
    Delete,
    /// Keep the volumes, since they may hold work and nobody has asked to delete the VM.
    Keep,
}

pub(crate) enum SweepOutcome {
    Clean,
    Waiting(String),
    /// The ids of the volumes.
    Kept(Vec<String>),
}

pub(crate) fn sweep(
    settings: &OpenStack,
    api: &Api,
    (vm, record): (&Vm, &mut Record),
    what: Volumes,
) -> Result<SweepOutcome> {
    // With no record, as after the agent's disk was lost, only the cloud can tell.
    let is_blank = record.began_ms.is_none() && record.server_id.is_none();
    let ports = match &record.server_id {
        Some(id) => networks::ports_of(api, id).or_else(NoReply::unless_denied)?,
        None => Vec::new(),
    };
    for ip in list_if_relevant("addresses", (record.has_address, is_blank), || {
        floating::list_own(api, Some(&vm.uid))
    })? {
        record.saw(vm, ADDRESS)?;
        match &ip.port_id {
            Some(id) if ports.iter().all(|port| port.id != *id) => ip.disown(api)?,
            _ => ip.release(api)?,
        }
    }
    for port in ports.iter().filter(|port| port.is_novas()) {
        if has_gone(api, &port.device_id)? {
            api.call(Service::Neutron, "DELETE", &format!("/ports/{}", port.id))?.ok_or_gone()?;
        }
    }
    let (mut kept, mut awaited) = (Vec::new(), None);
    for volume in list_if_relevant("volumes", (record.has_volumes, is_blank), || {
        volumes::list_own(api, Some(&vm.uid))
    })? {
        record.saw(vm, volume.slot())?;
        // Cinder does delete a volume that its scheduler never took up.
        let has_hung = volume.is_being_made() && record.is_overdue(settings);
        if volume.is_changing() && !has_hung {
            awaited = Some(volume);
        } else if what == Volumes::Keep {
            kept.push(volume.id);
        } else if remove(api, record, &volume)? {
            awaited = Some(volume);
        }
    }
    Ok(match awaited {
        Some(Volume { id, status, .. }) => SweepOutcome::Waiting(format!(
            "deleting the volume {id}, which Cinder shows as {status}"
        )),
        None if record.awaits_supply() => SweepOutcome::Waiting(IN_DOUBT.into()),
        None if kept.is_empty() => SweepOutcome::Clean,
        None => SweepOutcome::Kept(kept),
    })
}

fn list_if_relevant<T>(
    kind: &str,
    (is_expected, is_possible): (bool, bool),
    list: impl FnOnce() -> Result<Vec<T>, NoReply>,
) -> Result<Vec<T>> {
    match (is_expected, is_possible) {
        (true, _) => Ok(list()?),
        (false, true) => Ok(if_available(kind, list)),
        (false, false) => Ok(Vec::new()),
    }
}

/// Lists resources, and treats a failure as an empty list. Most VMs have no volume or address, and
/// some clouds offer neither. Anything missed shows in a later list of leftovers.
fn if_available<T>(kind: &str, list: impl FnOnce() -> Result<Vec<T>, NoReply>) -> Vec<T> {
    let key = format!("outage/{kind}");
    if cache::get::<bool>(&key).is_some() {
        return Vec::new();
    }
    list().inspect_err(|_| cache::set(&key, &true, OUTAGE)).unwrap_or_default()
}

/// Whether Nova no longer has the server at all. A server that is only soft-deleted can be
/// restored, and Nova clears up after it in time.
fn has_gone(api: &Api, server_id: &str) -> Result<bool> {
    let reply = api.call(Service::Nova, "GET", &format!("/servers/{server_id}"))?;
    Ok(reply.is_gone() || reply.ok().map(|_| false)?)
}

/// Takes one step, and returns whether the volume is still to be waited for.
fn remove(api: &Api, record: &Record, volume: &Volume) -> Result<bool> {
    let attachments =
        if volume.is_attached() { volumes::list_attachments(api, volume)? } else { Vec::new() };
    if attachments.is_empty() {
        return volumes::delete(api, volume).map(|()| true);
    }
    for attachment in &attachments {
        match &attachment.instance {
            // Nova leaves these when a build is aborted, or a compute host is down.
            Some(server) if has_gone(api, server)? => volumes::detach(api, attachment)?,
            Some(_) if attachment.instance == record.server_id => return Ok(false),
            _ => return volumes::disown(api, volume).map(|()| false),
        }
    }
    Ok(true)
}

/// The uids of VMs that have a volume or an address which no server uses.
pub(crate) fn leftovers(api: &Api) -> BTreeSet<String> {
    let volumes = if_available("volumes", || volumes::list_own(api, None));
    let addresses = if_available("addresses", || floating::list_own(api, None));
    let volumes = volumes.iter().filter(|volume| !volume.is_attached()).filter_map(Volume::uid);
    let addresses = addresses.iter().filter(|ip| ip.port_id.is_none()).filter_map(|ip| ip.uid());
    volumes.chain(addresses).map(String::from).collect()
}
