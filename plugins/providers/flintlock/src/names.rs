//! Names and addresses that follow from a VM's identity, so that every call finds the same ones.
//!
//! The daemon puts the namespace and the id in the path of Unix sockets. In its default state
//! directory that leaves 36 bytes for both.

use sha2::{Digest, Sha256};
use shoal_sdk::agent::context;
use shoal_sdk::provider::Vm;

/// The daemon drops labels, so the marks of ownership are metadata with these keys.
pub(crate) const OWNER_KEY: &str = "shoal-owner";
pub(crate) const UID_KEY: &str = "shoal-uid";

pub(crate) fn owner() -> String {
    format!("{}/{}", context::cluster_id(), context::host_name())
}

/// The daemon's namespace for this host's VMs: one for each host of each cluster, in 14 bytes.
pub(crate) fn namespace() -> String {
    format!("shoal-{}", short_digest(&owner(), 4))
}

/// The start of the VM's name, for people, and a digest of its uid, in 22 bytes at most.
pub(crate) fn id(vm: &Vm) -> String {
    format!("{}-{}", sanitize_name(&vm.name, 13), short_digest(&vm.uid, 4))
}

pub(crate) fn mac(vm: &Vm, device: &str) -> [u8; 6] {
    let hash = Sha256::digest(format!("{}/{}/{device}", context::cluster_id(), vm.uid));
    // Locally administered, and unicast.
    [hash[0] & 0xfc | 0x02, hash[1], hash[2], hash[3], hash[4], hash[5]]
}

fn short_digest(text: &str, bytes: usize) -> String {
    Sha256::digest(text).iter().take(bytes).map(|byte| format!("{byte:02x}")).collect()
}

fn sanitize_name(name: &str, length: usize) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    name.chars().map(plain).take(length).collect::<String>().trim_end_matches('-').to_owned()
}
