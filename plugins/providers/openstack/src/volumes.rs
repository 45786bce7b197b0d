//! Cinder's volumes. Only those with this host's mark in their metadata are ever touched.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shoal_sdk::agent::http::Request;
use shoal_sdk::provider::{Error, Result, Vm};

use crate::api::{self, Api, NoReply, Reply, Service};
use crate::images::Image;
use crate::owner;

/// The slot of the volume that a server boots from. Data volumes count from `1`.
pub(crate) const BOOT: &str = "boot";
pub(crate) const VM_KEY: &str = "shoal:vm";
const OWNER_KEY: &str = "shoal:owner";
const SLOT_KEY: &str = "shoal:slot";

/// The first Cinder microversion that has each of these features.
const MESSAGE_FILTERS: u32 = 5;
const ATTACHMENTS: u32 = 27;
const EXTEND_IN_USE: u32 = 42;
const IMAGES_OF_VOLUMES: u32 = 46;

/// A volume that a VM is to have.
pub(crate) struct Wanted {
    pub(crate) slot: String,
    pub(crate) gib: u64,
    pub(crate) type_id: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Volume {
    pub(crate) id: String,
    pub(crate) status: String,
    /// In GiB.
    pub(crate) size: u64,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
    #[serde(default)]
    volume_image_metadata: Value,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct VolumeType {
    id: String,
    name: String,
}

#[derive(Deserialize)]
pub(crate) struct Attachment {
    pub(crate) id: String,
    volume_id: String,
    /// The server. There is none if the volume was attached without Nova.
    pub(crate) instance: Option<String>,
}

impl Wanted {
    pub(crate) fn field(&self) -> &'static str {
        if self.slot == BOOT { "options.boot_volume" } else { "options.volumes" }
    }
}

impl Volume {
    pub(crate) fn uid(&self) -> Option<&str> {
        // A restore from a backup copies the marks onto somebody else's volume.
        let is_own = self.metadata.get(OWNER_KEY) == Some(&owner::tag())
            && !self.metadata.contains_key("src_backup_id");
        self.metadata.get(VM_KEY).filter(|_| is_own).map(String::as_str)
    }

    pub(crate) fn slot(&self) -> &str {
        self.metadata.get(SLOT_KEY).map_or("", String::as_str)
    }

    pub(crate) fn image_id(&self) -> Option<&str> {
        self.volume_image_metadata["image_id"].as_str()
    }

    pub(crate) fn is_attached(&self) -> bool {
        ["reserved", "attaching", "in-use", "detaching"].contains(&&*self.status)
    }

    /// Whether Cinder is working on it, and would refuse a delete.
    pub(crate) fn is_changing(&self) -> bool {
        self.is_being_made() || ["extending", "deleting"].contains(&&*self.status)
    }

    pub(crate) fn is_being_made(&self) -> bool {
        ["creating", "downloading"].contains(&&*self.status)
    }

    fn path(&self) -> String {
        format!("/volumes/{}", self.id)
    }
}

fn request_at_microversion(api: &Api, minor: u32, method: &str, path: &str) -> Request {
    let request = api.request(Service::Cinder, method, path);
    request.header("openstack-api-version", format!("volume 3.{minor}"))
}

/// This host's volumes, or one VM's, the oldest first.
pub(crate) fn list_own(api: &Api, uid: Option<&str>) -> Result<Vec<Volume>, NoReply> {
    if !api.session().has_cinder() {
        return Ok(Vec::new());
    }
    let filter = uid.map_or(json!({ OWNER_KEY: owner::tag() }), |uid| json!({ VM_KEY: uid }));
    let query = [("metadata", &*filter.to_string()), ("sort", "created_at:asc")];
    let mut found: Vec<Volume> =
        api.pages(Service::Cinder, ("/volumes/detail", "volumes"), &query)?;
    // Cinder ignores a filter that its operator has not allowed.
    found.retain(|volume| volume.uid().is_some_and(|its| uid.is_none_or(|uid| uid == its)));
    Ok(found)
}

pub(crate) fn list_types(api: &Api) -> Result<Vec<VolumeType>> {
    api.all(Service::Cinder, ("/types", "volume_types"), &[])
}

/// Finds the id of a volume type, given its id or name.
pub(crate) fn type_id(all: &[VolumeType], wanted: &str, field: &str) -> Result<String> {
    let found = all.iter().find(|one| one.id == wanted || one.name == wanted);
    found.map(|one| one.id.clone()).ok_or_else(|| {
        let names = Vec::from_iter(all.iter().map(|one| &*one.name)).join(", ");
        Error::invalid(field, format!("Cinder has no volume type {wanted:?}; it has {names}"))
    })
}

/// Whether Cinder has this availability zone. A cloud may attach a volume only within a zone, or
/// have zones for its servers alone.
fn has_zone(api: &Api, zone: &str) -> Result<bool> {
    let list = ("/os-availability-zone", "availabilityZoneInfo");
    let zones: Vec<Value> = api.all(Service::Cinder, list, &[])?;
    Ok(zones.iter().any(|one| one["zoneName"] == zone))
}

pub(crate) fn create_request(
    api: &Api,
    vm: &Vm,
    wanted: &Wanted,
    (image, zone): (&Image, Option<&str>),
) -> Result<Request> {
    let mut volume = json!({
        "name": format!("{}-{}", vm.host_name(), wanted.slot),
        "size": wanted.gib,
        "volume_type": wanted.type_id,
        "metadata": { OWNER_KEY: owner::tag(), VM_KEY: vm.uid, SLOT_KEY: wanted.slot },
    });
    if let Some(zone) = zone
        && has_zone(api, zone)?
    {
        volume["availability_zone"] = zone.into();
    }
    let mut minor = 0;
    if wanted.slot == BOOT {
        volume["imageRef"] = json!(image.id);
        minor = if image.is_of_a_volume() { IMAGES_OF_VOLUMES } else { 0 };
    }
    Ok(request_at_microversion(api, minor, "POST", "/volumes")
        .json(&json!({ "volume": volume }))?)
}

pub(crate) fn refusal_error(wanted: &Wanted, reply: &Reply) -> Error {
    match reply.status() {
        413 if !reply.message().contains("larger than maximum") => Error::no_room(reply.cause()),
        400 | 403 | 413 => Error::invalid(wanted.field(), reply.traceable_cause()),
        _ => reply.error(),
    }
}

/// Why a volume is in `error`. Cinder keeps that apart from the volume.
pub(crate) fn failure(api: &Api, volume: &Volume) -> Result<Error> {
    let request = request_at_microversion(api, MESSAGE_FILTERS, "GET", "/messages");
    let reply = api.send(Service::Cinder, request.query("resource_uuid", &volume.id))?;
    let messages: Vec<Value> = reply.field("messages").unwrap_or_default();
    let own = messages.iter().find(|message| message["resource_uuid"] == *volume.id);
    let words = own.and_then(|message| message["user_message"].as_str());
    let cause = format!(
        "Cinder could not make a volume of {} GiB: {}",
        volume.size,
        api::one_line(words.unwrap_or("no cause given"))
    );
    Ok(if cause.contains("available weighted backend") {
        Error::NoRoom(cause)
    } else {
        Error::Failed(cause)
    })
}

pub(crate) fn extend(api: &Api, volume: &Volume, gib: u64) -> Result<Reply> {
    let request = request_at_microversion(api, EXTEND_IN_USE, "POST", &(volume.path() + "/action"));
    Ok(api.send(Service::Cinder, request.json(&json!({ "os-extend": { "new_size": gib } }))?)?)
}

pub(crate) fn list_attachments(api: &Api, volume: &Volume) -> Result<Vec<Attachment>> {
    let request = request_at_microversion(api, ATTACHMENTS, "GET", "/attachments");
    let reply = api.send(Service::Cinder, request.query("volume_id", &volume.id))?;
    let mut found: Vec<Attachment> = reply.ok()?.field("attachments")?;
    found.retain(|attachment| attachment.volume_id == volume.id);
    Ok(found)
}

pub(crate) fn detach(api: &Api, attachment: &Attachment) -> Result<()> {
    let path = format!("/attachments/{}", attachment.id);
    api.send(Service::Cinder, request_at_microversion(api, ATTACHMENTS, "DELETE", &path))?
        .ok_or_gone()
}

/// Deletes a volume, but never its snapshots, which are not shoal's.
pub(crate) fn delete(api: &Api, volume: &Volume) -> Result<()> {
    let reply = api.call(Service::Cinder, "DELETE", &volume.path())?;
    if reply.status() != 400 {
        return reply.ok_or_gone();
    }
    Err(Error::try_again(format!(
        "the volume {} cannot be deleted: {}; mend that, or to keep the volume, unset its \
         property {VM_KEY}",
        volume.id,
        reply.cause()
    )))
}

/// Takes the VM's mark off.
pub(crate) fn disown(api: &Api, volume: &Volume) -> Result<()> {
    let path = format!("{}/metadata/{VM_KEY}", volume.path());
    api.call(Service::Cinder, "DELETE", &path)?.ok_or_gone()
}
