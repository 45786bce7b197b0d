//! Neutron's floating addresses. Only those with this host's mark as their description are ever
//! touched. A tag would take a second request, and a crash could come between the two.

use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use shoal_sdk::agent::cache;
use shoal_sdk::agent::http::Request;
use shoal_sdk::provider::{Error, Result, Vm};

use crate::api::{Api, NoReply, Reply, Service};
use crate::networks::{self, Network};
use crate::owner;
use crate::server::{AddressKind, Server, key};

const PATH: &str = "/floatingips";
const BOUND_LIFETIME: Duration = Duration::from_secs(60);
/// How long the last answer stands in while Neutron gives none.
const LAST_KNOWN_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
pub(crate) struct FloatingIp {
    id: String,
    #[serde(rename = "floating_ip_address")]
    pub(crate) address: IpAddr,
    pub(crate) port_id: Option<String>,
    fixed_ip_address: Option<IpAddr>,
    description: Option<String>,
}

fn ownership_mark(uid: &str) -> String {
    format!("{} {}{uid}", owner::tag(), owner::VM_TAG)
}

impl FloatingIp {
    pub(crate) fn uid(&self) -> Option<&str> {
        self.description.as_ref()?.strip_prefix(&ownership_mark(""))
    }

    fn update(&self, api: &Api, fields: &Value) -> Result<Reply> {
        let request = api.request(Service::Neutron, "PUT", &format!("{PATH}/{}", self.id));
        Ok(api.send(Service::Neutron, request.json(&json!({ "floatingip": fields }))?)?)
    }

    pub(crate) fn release(&self, api: &Api) -> Result<()> {
        api.call(Service::Neutron, "DELETE", &format!("{PATH}/{}", self.id))?.ok_or_gone()
    }

    /// Takes the VM's mark off. An old Neutron would unbind the address if its port were left out.
    pub(crate) fn disown(&self, api: &Api) -> Result<()> {
        self.update(api, &json!({ "description": "", "port_id": self.port_id }))?.ok_or_gone()
    }
}

/// This host's addresses, or one VM's.
pub(crate) fn list_own(api: &Api, uid: Option<&str>) -> Result<Vec<FloatingIp>, NoReply> {
    let filter = uid
        .map_or(("project_id", api.session().project), |uid| ("description", ownership_mark(uid)));
    let listed = api.pages(Service::Neutron, (PATH, "floatingips"), &[(filter.0, &filter.1)]);
    let mut found: Vec<FloatingIp> = listed?;
    found.retain(|ip| ip.uid().is_some_and(|its| uid.is_none_or(|uid| uid == its)));
    Ok(found)
}

pub(crate) fn create_request(api: &Api, vm: &Vm, network: &Network) -> Result<Request> {
    let fields =
        json!({ "floating_network_id": network.id, "description": ownership_mark(&vm.uid) });
    Ok(api.request(Service::Neutron, "POST", PATH).json(&json!({ "floatingip": fields }))?)
}

pub(crate) fn refusal_error(reply: &Reply) -> Error {
    match reply.status() {
        // The quota is reached, or the network has no address left.
        409 => Error::no_room(reply.cause()),
        400 if reply.message().contains("Unable to find any IP") => Error::no_room(reply.cause()),
        400 | 403 => Error::invalid("options.floating_ip", reply.traceable_cause()),
        _ => reply.error(),
    }
}

/// Binds the address that was allocated for a server to the first of its ports that a router
/// connects to the external network. One that somebody has bound or released is left so.
pub(crate) fn associate(api: &Api, vm: &Vm, server: &Server) -> Result<()> {
    let all = list_own(api, Some(&vm.uid))?;
    let Some(ip) = all.iter().find(|ip| Some(ip.address) == server.allocated_address()) else {
        return Ok(());
    };
    if ip.port_id.is_some() {
        return Ok(());
    }
    let mut ports = networks::ports_of(api, &server.id)?;
    ports.sort_by_key(|port| Some(&*port.network_id) != server.noted(key::NETWORK_ID));
    let mut cause = "the server has no port".to_owned();
    for port in ports {
        let reply = ip.update(api, &json!({ "port_id": port.id }))?;
        match reply.status() {
            400 | 404 => cause = reply.cause(),
            _ => {
                reply.ok()?;
                remember(vm, Some(ip.address));
                return Ok(());
            }
        }
    }
    // The guest runs by now and may have begun its work, so retry rather than fail the VM.
    Err(Error::try_again(format!(
        "{} cannot be bound: {cause}; add a router between the two networks, or delete the VM",
        ip.address
    )))
}

/// The floating address that leads to the server now. Nova may take minutes to show a new one, and
/// somebody may have moved the one that was allocated.
pub(crate) fn leading_to(api: &Api, vm: &Vm, server: &Server) -> Result<Option<IpAddr>> {
    let shown = server.address(AddressKind::Floating);
    if shown.is_some() || server.allocated_address().is_none() {
        return Ok(shown);
    }
    if let Some(known) = cache::get(&bound_key(vm)) {
        return Ok(known);
    }
    let leads_there =
        |ip: &FloatingIp| ip.fixed_ip_address.is_some_and(|to| server.has_address(to));
    let found = list_own(api, Some(&vm.uid))?.into_iter().find(leads_there).map(|ip| ip.address);
    remember(vm, found);
    Ok(found)
}

/// Like `leading_to`, but keeps the last known address through an outage of Neutron. That is safe
/// for a VM's status, since nothing dials the address there.
pub(crate) fn to_report(api: &Api, vm: &Vm, server: &Server) -> Option<IpAddr> {
    leading_to(api, vm, server).unwrap_or_else(|_| cache::get(&last_known_key(vm)).flatten())
}

fn remember(vm: &Vm, address: Option<IpAddr>) {
    cache::set(&bound_key(vm), &address, BOUND_LIFETIME);
    cache::set(&last_known_key(vm), &address, LAST_KNOWN_LIFETIME);
}

fn last_known_key(vm: &Vm) -> String {
    format!("last-known/{}", vm.uid)
}

fn bound_key(vm: &Vm) -> String {
    format!("bound/{}", vm.uid)
}
