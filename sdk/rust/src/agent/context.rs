//! Where and when the provider runs.

use crate::imports;

/// Facts on the agent's machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// `linux` or `macos`.
    pub os: String,
    /// `x86_64` or `aarch64`.
    pub arch: String,
    /// Whether KVM or HVF works for the agent's user.
    pub virtualization: bool,
}

/// Facts on the agent's machine.
pub fn machine() -> Machine {
    imports::machine()
}

/// The cluster's id. Mark what you make in a shared back end with it and [`host_name`].
pub fn cluster_id() -> String {
    imports::cluster_id()
}

/// The name of the host that this provider serves.
pub fn host_name() -> String {
    imports::host_name()
}

/// Milliseconds since the Unix epoch. Use this, since `std::time` has no clock in a plugin.
pub fn now_ms() -> u64 {
    imports::now_ms()
}

/// Up to 4,096 bytes from the system's secure source.
pub fn random(count: u32) -> Vec<u8> {
    imports::random(count)
}
