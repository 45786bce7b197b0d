//! Glance's images. They are already in the cloud, so a pull only looks one up.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::cache;
use shoal_sdk::provider::{Error, Progress, Result};

use crate::api::{self, Api, Service};

const NAMES_LIFETIME: Duration = Duration::from_secs(300);
const UPLOAD_WATCH: Duration = Duration::from_secs(5);

#[derive(Deserialize, Serialize)]
pub(crate) struct Image {
    pub(crate) id: String,
    name: Option<String>,
    status: String,
    /// In MiB.
    pub(crate) min_ram: Option<u64>,
    min_disk: Option<u64>,
    size: Option<u64>,
    virtual_size: Option<u64>,
    block_device_mapping: Option<String>,
}

impl Image {
    /// The smallest root disk that it fits on.
    pub(crate) fn disk_gib(&self) -> u64 {
        let bytes = self.size.max(self.virtual_size).unwrap_or(0);
        bytes.div_ceil(1 << 30).max(self.min_disk.unwrap_or(0))
    }

    /// Whether it is Nova's snapshot of a server on a volume, and so has its data in Cinder.
    pub(crate) fn is_of_a_volume(&self) -> bool {
        self.block_device_mapping.is_some() && self.size == Some(0)
    }

    fn into_active(self) -> Result<Self> {
        match &*self.status {
            "active" => Ok(self),
            status => Err(Error::invalid("image", format!("Glance shows {} as {status}", self.id))),
        }
    }
}

fn list(api: &Api, filter: (&str, &str)) -> Result<Vec<Image>> {
    api.all(Service::Glance, ("/images", "images"), &[filter, ("limit", "1000")])
}

fn look_up(api: &Api, wanted: &str) -> Result<Image> {
    // Fetch an id directly, since the list leaves out hidden and community images.
    if api::is_uuid(wanted) {
        let reply = api.call(Service::Glance, "GET", &format!("/images/{wanted}"))?;
        if reply.status() != 404 {
            return reply.ok()?.json();
        }
    }
    // Glance takes what comes before a colon for an operator, as in `debian:12`.
    let mut found = list(api, ("name", &format!("eq:{wanted}")))?;
    found.retain(|image| image.name.as_deref() == Some(wanted));
    if found.iter().any(|image| image.status == "active") {
        found.retain(|image| image.status == "active");
    }
    let why = match found.len() {
        0 => format!("Glance has no image {wanted:?} for this project; see `openstack image list`"),
        1 => return Ok(found.remove(0)),
        _ => {
            let ids = Vec::from_iter(found.iter().map(|image| &*image.id)).join(", ");
            format!("several images are named {wanted:?}; give one of the ids {ids}")
        }
    };
    Err(Error::invalid("image", why))
}

/// Finds an active image by id or name.
pub(crate) fn find(api: &Api, wanted: &str) -> Result<Image> {
    look_up(api, wanted)?.into_active()
}

pub(crate) fn follow(api: &Api, wanted: &str) -> Result<Progress> {
    let image = look_up(api, wanted)?;
    if ["saving", "uploading", "importing"].contains(&&*image.status) {
        return Ok(Progress::pending(UPLOAD_WATCH).message(format!("Glance: {}", image.status)));
    }
    Ok(Progress::done(image.into_active()?.id))
}

pub(crate) fn list_names(api: &Api) -> Result<Vec<String>> {
    let key = format!("image-names/{}", api.session().project);
    if let Some(names) = cache::get(&key) {
        return Ok(names);
    }
    let images = list(api, ("status", "active"))?;
    let names = BTreeSet::from_iter(images.into_iter().filter_map(|image| image.name));
    cache::set(&key, &names, NAMES_LIFETIME);
    Ok(Vec::from_iter(names))
}
