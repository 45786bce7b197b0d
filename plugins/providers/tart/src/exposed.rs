//! Ports of the Mac that Softnet forwards to guests.
//!
//! Invariant: a port has one VM, from that VM's first boot until its delete. Softnet would start a
//! second guest all the same, which nobody could then reach.

use std::fmt;
use std::num::NonZeroU16;

use serde::Deserialize;
use shoal_sdk::agent::files;
use shoal_sdk::provider::{Error, Result, Vm};

/// The folder with a file for each port that is taken. The file holds the uid of the port's VM.
const PORTS: &str = "ports";

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ExposedPort {
    pub(crate) host: NonZeroU16,
    guest: NonZeroU16,
}

impl TryFrom<String> for ExposedPort {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read = |(host, guest): (&str, &str)| {
            Some(Self { host: host.parse().ok()?, guest: guest.parse().ok()? })
        };
        let refusal = || format!("{text:?} is not HOST:GUEST; write it like \"2222:22\"");
        text.split_once(':').and_then(read).ok_or_else(refusal)
    }
}

impl fmt::Display for ExposedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.guest)
    }
}

/// The uid of the VM that has this port. A power cut may leave a file empty, and the port is then
/// free for whichever VM boots first.
fn port_holder(port: &str) -> Option<String> {
    files::read_json(&format!("{PORTS}/{port}")).ok().flatten()
}

/// Takes all of these ports for the VM, or none.
pub(crate) fn claim(vm: &Vm, ports: &[ExposedPort]) -> Result<()> {
    let mut wanted = Vec::from_iter(ports.iter().map(|port| port.host.to_string()));
    wanted.retain(|port| port_holder(port).as_ref() != Some(&vm.uid));
    if wanted.is_empty() {
        return Ok(());
    }
    let _lock = files::lock("ports.lock")?;
    if let Some(taken) = wanted.iter().find(|port| port_holder(port).is_some()) {
        return Err(Error::no_room(format!("another VM here exposes port {taken}")));
    }
    wanted.iter().try_for_each(|port| Ok(files::write_json(&format!("{PORTS}/{port}"), &vm.uid)?))
}

pub(crate) fn release(vm: &Vm) -> Result<()> {
    let mut own = files::entries(PORTS)?;
    own.retain(|port| port_holder(port).as_ref() == Some(&vm.uid));
    own.iter().try_for_each(|port| Ok(files::remove(&format!("{PORTS}/{port}"))?))
}
