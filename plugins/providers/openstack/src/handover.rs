//! Lets go of a volume that somebody has taken for themselves, so that no delete reaches it.

use serde_json::json;
use shoal_sdk::provider::{Error, Result, Vm};

use crate::api::{Api, Service};
use crate::record::Record;
use crate::server::Server;
use crate::volumes;

/// The first microversion that lets a volume's `delete_on_termination` change.
const ATTACHMENT_UPDATES: &str = "compute 2.85";
/// The statuses in which a user can detach a volume. In any other, that is Nova's own doing.
const DETACHABLE: [&str; 6] =
    ["ACTIVE", "SHUTOFF", "PAUSED", "VERIFY_RESIZE", "SHELVED", "SHELVED_OFFLOADED"];

/// Takes the mark off each volume that has been detached from a server which is still there.
pub(crate) fn disown_detached(
    api: &Api,
    vm: &Vm,
    server: &Server,
    record: &mut Record,
) -> Result<()> {
    if !DETACHABLE.contains(&&*server.status) || server.task.is_some() {
        return Ok(());
    }
    let has_left = |id: &String| !server.has_volume(id);
    if record.volume_ids.iter().any(has_left) {
        let all = volumes::list_own(api, Some(&vm.uid))?;
        for volume in
            all.iter().filter(|one| record.volume_ids.contains(&one.id) && has_left(&one.id))
        {
            volumes::disown(api, volume)?;
        }
    }
    record.update(vm, |record| {
        record.volume_ids = server.volumes.iter().map(|one| one.id.clone()).collect()
    })
}

/// Keeps Nova from deleting, along with the server, a volume that does not have the VM's mark.
pub(crate) fn spare_unmarked(api: &Api, vm: &Vm, server: &Server) -> Result<()> {
    let own = volumes::list_own(api, Some(&vm.uid))?;
    let doomed = server.volumes.iter().filter(|one| one.delete_on_termination);
    for id in doomed.map(|one| &one.id).filter(|id| own.iter().all(|one| one.id != **id)) {
        let path = format!("/servers/{}/os-volume_attachments/{id}", server.id);
        let change =
            json!({ "volumeAttachment": { "volumeId": id, "delete_on_termination": false } });
        let request = api.bare_request(Service::Nova, "PUT", &path);
        let request = request.header("openstack-api-version", ATTACHMENT_UPDATES).json(&change)?;
        let reply = api.send(Service::Nova, request)?;
        if reply.status() >= 300 && !reply.is_gone() {
            return Err(Error::try_again(format!(
                "Nova would delete the volume {id}, which is not marked as this VM's, and {}; \
                 detach it, or delete the server yourself",
                reply.cause()
            )));
        }
    }
    Ok(())
}
