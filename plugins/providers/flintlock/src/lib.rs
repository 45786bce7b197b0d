//! Runs microVMs through flintlockd's gRPC API, on the agent's own machine or on another.

mod addresses;
mod cloud_init;
mod endpoint;
mod grpc;
mod lifecycle;
mod liveness;
mod names;
mod network;
mod options;
mod plan;
mod records;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;
use shoal_sdk::provider::{
    Amount, Chunk, Description, Error, Goal, Guest, Owned, Provider, Report, Result, Route, Target,
    Vm,
};

use endpoint::Endpoint;
use options::{Hypervisor, Options};

const SSH_PORT: u16 = 22;
/// The vsock port at which Liquid Metal's guest agent relays to the guest's SSH server.
const AGENT_SSH_PORT: u32 = 1025;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Flintlock {
    endpoint: Endpoint,
    /// The hypervisor for a VM that names none.
    #[serde(default)]
    hypervisor: Hypervisor,
}

impl Provider for Flintlock {
    fn describe(&self) -> Result<Description> {
        // The API has no call for health or version, so list VMs to check that the daemon answers.
        records::all(&self.endpoint)?;
        Ok(Description::new(format!("flintlockd at {}", self.endpoint)))
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        plan::build_spec(self, vm).map(|_| Vec::new())
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        match goal {
            Goal::Running => lifecycle::run(self, vm),
            Goal::Stopped => lifecycle::leave(&self.endpoint, vm),
            Goal::Deleted => lifecycle::delete(&self.endpoint, vm),
        }
    }

    fn list(&self) -> Result<Vec<Owned>> {
        let records = records::all(&self.endpoint)?;
        // A VM is listed once, even while a second record of it is being removed.
        let by_vm: BTreeMap<_, _> = records.iter().map(|record| (&record.vm, record)).collect();
        Ok(by_vm.values().map(|one| Owned::new(&one.vm, one.cpu, one.memory_mib)).collect())
    }
}

impl Guest for Flintlock {
    fn console(&self, _: &Vm, _: Option<&str>, _: u32) -> Result<Chunk> {
        Err(Error::Invalid(
            "flintlockd serves no console; look in the VM's state directory on its machine".into(),
        ))
    }

    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>> {
        let Target::Port(port) = target else { return Ok(None) };
        if let Some(ip) = addresses::static_ip(vm) {
            return Ok(Some(Route::Tcp(SocketAddr::new(ip, *port).to_string())));
        }
        if !vm.options::<Options>()?.guest_agent {
            return Ok(None);
        }
        if *port != SSH_PORT {
            let why = "the guest agent relays only SSH; for other ports, give a static `address`";
            return Err(Error::invalid("options.guest_agent", why));
        }
        let socket = lifecycle::vsock(&self.endpoint, vm)?;
        Ok(Some(Route::Vsock { socket, port: AGENT_SSH_PORT }))
    }
}

shoal_sdk::export_provider!(Flintlock, Guest);
