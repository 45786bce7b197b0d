//! Runs VMs as servers in one OpenStack project, through Keystone, Nova, Glance, Neutron and Cinder.
//!
//! Tags on a server say whose it is, so the cloud alone is enough to find every VM again.

mod api;
mod clouds;
mod console;
mod create;
mod flavors;
mod floating;
mod groups;
mod handover;
mod images;
mod lifecycle;
mod listing;
mod names;
mod networks;
mod openrc;
mod options;
mod owner;
mod plan;
mod quota;
mod record;
mod resize;
mod server;
mod session;
mod supplies;
mod sweep;
#[cfg(test)]
mod tests;
mod turn;
mod volumes;
mod yaml;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::provider::{
    Amount, Chunk, Description, Error, Goal, Groups, Guest, Images, Owned, Progress, Provider,
    Report, Result, Route, Target, Vm,
};

use api::Api;
use options::{BootVolume, DataVolume, Switch};
use plan::{Lookups, Plan};
use record::Record;
use server::{AddressKind, Server};

/// Long enough for a large image's first copy to a compute host.
const BUILD_TIMEOUT_SECONDS: u32 = 1800;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OpenStack {
    /// An entry of `secrets.clouds`. A file with only one needs no name.
    cloud: Option<String>,
    region: Option<String>,
    build_timeout_seconds: Option<NonZeroU32>,
    /// Which of a guest's addresses the agent may dial. A tenant network's addresses often belong
    /// to other machines on the agent's own network, so by default it dials none.
    route: Option<AddressKind>,
    // The rest are defaults for the options of the same names.
    networks: Option<Vec<String>>,
    security_groups: Option<Vec<String>>,
    boot_volume: Option<Switch<BootVolume>>,
    volumes: Option<Vec<DataVolume>>,
    floating_ip: Option<Switch<String>>,
    config_drive: Option<bool>,
    metadata: BTreeMap<String, String>,
}

impl Provider for OpenStack {
    fn describe(&self) -> Result<Description> {
        let api = Api::open(self)?;
        let description = Description::new(api.session().backend).feature("stop").feature("resize");
        let capacity = quota::capacity(&api)?;
        Ok(capacity.into_iter().fold(description, |all, (name, count)| all.capacity(name, count)))
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        if vm.has_run {
            // Check only the resize: the VM's image may be gone, and the remote's defaults changed.
            let api = Api::open(self)?;
            let server = self.server_of(&api, vm)?;
            let server = server.ok_or_else(|| Error::try_again("Nova does not show the server"))?;
            return resize::validate(&api, vm, &server);
        }
        Ok(Plan::resolve(self, vm, Lookups::Recent)?.surplus(vm))
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        lifecycle::step(self, vm, goal)
    }

    fn list(&self) -> Result<Vec<Owned>> {
        let api = Api::open(self)?;
        let (leftovers, servers) = (sweep::leftovers(&api), listing::fetch(&api)?);
        // List each uid once. A server's size covers all that its VM has, so it replaces any
        // leftover.
        let leftovers = leftovers.iter().map(|uid| (&**uid, Owned::new(uid, 0, 0)));
        let servers = servers.iter().filter_map(|one| one.uid().map(|uid| (uid, one.owned(uid))));
        Ok(BTreeMap::from_iter(leftovers.chain(servers)).into_values().collect())
    }
}

impl OpenStack {
    fn build_timeout(&self) -> Duration {
        let seconds = self.build_timeout_seconds.map_or(BUILD_TIMEOUT_SECONDS, NonZeroU32::get);
        Duration::from_secs(seconds.into())
    }

    fn overdue(&self, what: &str) -> String {
        let limit = humantime::format_duration(self.build_timeout());
        format!(
            "{what} after {limit}; if the cloud is only slow, raise settings.build_timeout_seconds"
        )
    }

    /// Finds the VM's server without changing the VM's record, for calls that only read.
    fn server_of(&self, api: &Api, vm: &Vm) -> Result<Option<Server>> {
        let record = Record::load(api, vm)?;
        Ok(listing::of_vm(api, vm, &record, lifecycle::WATCH)?.into_iter().next())
    }
}

impl Guest for OpenStack {
    fn console(&self, vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk> {
        let api = Api::open(self)?;
        match self.server_of(&api, vm)? {
            Some(server) => console::read(&api, (vm, &server), cursor, max_bytes),
            None => Ok(console::after(&[], cursor, max_bytes)),
        }
    }

    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>> {
        let (Some(kind), Target::Port(port)) = (self.route, target) else { return Ok(None) };
        let api = Api::open(self)?;
        let address = match (self.server_of(&api, vm)?, kind) {
            (Some(server), AddressKind::Floating) => floating::leading_to(&api, vm, &server)?,
            (server, _) => server.and_then(|server| server.address(kind)),
        };
        match address {
            Some(ip) => Ok(Some(Route::Tcp(SocketAddr::new(ip, *port).to_string()))),
            None => Err(Error::try_again(format!("the server has no {kind} address yet"))),
        }
    }
}

impl Images for OpenStack {
    fn cached(&self) -> Result<Vec<String>> {
        images::list_names(&Api::open(self)?)
    }

    fn pull(&self, _key: &str, image: &str) -> Result<Progress> {
        images::follow(&Api::open(self)?, image)
    }
}

impl Groups for OpenStack {
    fn ensure(&self, name: &str, policy: &str) -> Result<String> {
        groups::ensure(&Api::open(self)?, name, policy)
    }

    fn remove(&self, name: &str) -> Result<()> {
        groups::remove(&Api::open(self)?, name)
    }

    fn list_groups(&self) -> Result<Vec<String>> {
        groups::list_names(&Api::open(self)?)
    }
}

shoal_sdk::export_provider!(OpenStack, Guest, Images, Groups);
