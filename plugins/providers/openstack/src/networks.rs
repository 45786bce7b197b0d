//! Neutron's networks and ports.

use serde::{Deserialize, Serialize};
use shoal_sdk::provider::{Error, Result};

use crate::api::{self, Api, NoReply, Service};

#[derive(Deserialize, Serialize)]
pub(crate) struct Network {
    pub(crate) id: String,
    pub(crate) name: String,
}

#[derive(Deserialize)]
pub(crate) struct Port {
    pub(crate) id: String,
    pub(crate) network_id: String,
    pub(crate) device_id: String,
    name: Option<String>,
}

impl Port {
    /// Whether Nova made it for its server. Nova names none, and people name theirs.
    pub(crate) fn is_novas(&self) -> bool {
        self.name.as_deref().is_none_or(str::is_empty)
    }
}

pub(crate) fn ports_of(api: &Api, server_id: &str) -> Result<Vec<Port>, NoReply> {
    let listed = api.pages(Service::Neutron, ("/ports", "ports"), &[("device_id", server_id)]);
    let mut ports: Vec<Port> = listed?;
    ports.retain(|port| port.device_id == server_id);
    Ok(ports)
}

/// The network that floating addresses come from: the one that is named, or else the only one.
pub(crate) fn external(api: &Api, wanted: Option<&str>) -> Result<Network> {
    let query = [("router:external", "true")];
    let mut found: Vec<Network> = api.all(Service::Neutron, ("/networks", "networks"), &query)?;
    let all = Vec::from_iter(found.iter().map(|one| format!("{} ({})", one.name, one.id)));
    found.retain(|one| wanted.is_none_or(|wanted| one.id == wanted || one.name == wanted));
    let why = match (found.len(), wanted) {
        (1, _) => return Ok(found.remove(0)),
        _ if all.is_empty() => "Neutron has no external network; leave this out".to_owned(),
        (0, Some(name)) => {
            format!("Neutron has no external network {name:?}; it has {}", all.join(", "))
        }
        _ => format!("Neutron has several external networks; give one of {}", all.join(", ")),
    };
    Err(Error::invalid("options.floating_ip", why))
}

/// Finds a network by id or name.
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
