//! Neutron's networks.

use serde::{Deserialize, Serialize};
use shoal_sdk::provider::{Error, Result};

use crate::api::{self, Api, Service};

#[derive(Deserialize, Serialize)]
pub(crate) struct Network {
    pub(crate) id: String,
    pub(crate) name: String,
}

/// By id or name.
pub(crate) fn find(api: &Api, wanted: &str) -> Result<Network> {
    let by = |key| {
        let mut found: Vec<Network> =
            api.all(Service::Neutron, ("/networks", "networks"), &[(key, wanted)])?;
        // An empty filter matches all, and some databases ignore case.
        found.retain(|network| network.id == wanted || network.name == wanted);
        Ok::<_, Error>(found)
    };
    let mut found = if api::is_uuid(wanted) { by("id")? } else { Vec::new() };
    if found.is_empty() {
        found = by("name")?;
    }
    let why = match found.len() {
        0 => format!(
            "Neutron has no network {wanted:?} for this project; see `openstack network list`"
        ),
        1 => return Ok(found.remove(0)),
        _ => {
            let ids = Vec::from_iter(found.iter().map(|network| &*network.id)).join(", ");
            format!("several networks are named {wanted:?}; give one of the ids {ids}")
        }
    };
    Err(Error::invalid("options.networks", why))
}
