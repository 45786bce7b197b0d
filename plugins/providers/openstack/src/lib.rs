//! Runs VMs as servers in one OpenStack project, through Keystone, Nova, Glance and Neutron.
//!
//! Tags on a server say whose it is, so the cloud alone is enough to find every VM again.

mod api;
mod clouds;
mod console;
mod create;
mod flavors;
mod groups;
mod images;
mod lifecycle;
mod listing;
mod networks;
mod owner;
mod plan;
mod quota;
mod record;
mod server;
mod session;
#[cfg(test)]
mod tests;
mod turn;
mod yaml;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;
use shoal_sdk::provider::{
    Amount, Chunk, Description, Error, Goal, Groups, Guest, Images, Owned, Progress, Provider,
    Report, Result, Route, Target, Vm,
};

use api::Api;
use plan::{Lookups, Plan};
use record::Record;
use server::{AddressKind, Server};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OpenStack {
    /// An entry of `secrets.clouds`. A file with only one needs no name.
    cloud: Option<String>,
    region: Option<String>,
    /// For a VM that names none.
    networks: Option<Vec<String>>,
    /// Which of a guest's addresses the agent may dial. A tenant network's addresses often belong
    /// to other machines on the agent's own network, so by default it dials none.
    route: Option<AddressKind>,
}

impl Provider for OpenStack {
    fn describe(&self) -> Result<Description> {
        let api = Api::open(self)?;
        let description = Description::new(api.session().backend.clone()).feature("stop");
        let capacity = quota::capacity(&api)?;
        Ok(capacity.into_iter().fold(description, |all, (name, count)| all.capacity(name, count)))
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        Ok(Plan::resolve(self, vm, Lookups::Recent)?.surplus(vm))
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        lifecycle::step(self, vm, goal)
    }

    fn list(&self) -> Result<Vec<Owned>> {
        let servers = listing::fresh(&Api::open(self)?)?;
        // Twins are one VM.
        let each = servers.iter().filter_map(|server| Some((server.uid()?, server)));
        let by_uid: BTreeMap<_, _> = each.collect();
        Ok(by_uid.into_iter().map(|(uid, server)| server.owned(uid)).collect())
    }
}

impl OpenStack {
    /// For calls that only look, and so leave the VM's record alone.
    fn server_of(&self, api: &Api, vm: &Vm) -> Result<Option<Server>> {
        let record = Record::load(api, vm)?;
        Ok(listing::of_vm(api, vm, &record, lifecycle::WATCH)?.into_iter().next())
    }
}

impl Guest for OpenStack {
    fn console(&self, vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk> {
        let api = Api::open(self)?;
        let log = self.server_of(&api, vm)?.map(|server| console::fetch(&api, &server.id));
        Ok(console::after(log.transpose()?.unwrap_or_default().as_bytes(), cursor, max_bytes))
    }

    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>> {
        let (Some(kind), Target::Port(port)) = (self.route, target) else { return Ok(None) };
        let server = self.server_of(&Api::open(self)?, vm)?;
        match server.and_then(|server| server.address(kind)) {
            Some(ip) => Ok(Some(Route::Tcp(SocketAddr::new(ip, *port).to_string()))),
            None => Err(Error::try_again(format!("the server has no {kind} address yet"))),
        }
    }
}

impl Images for OpenStack {
    fn cached(&self) -> Result<Vec<String>> {
        images::names(&Api::open(self)?)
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
        groups::names(&Api::open(self)?)
    }
}

shoal_sdk::export_provider!(OpenStack, Guest, Images, Groups);
