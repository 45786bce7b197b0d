//! Keeps a program's connections away from what only this machine should reach.
//!
//! A user-mode network turns a guest's packets into its hypervisor's own sockets, so to the host a
//! guest looks like any local program. The check is made on those sockets, where no packet that a
//! guest can craft makes a difference. The program itself is trusted; its guest is not.

#[cfg(target_os = "linux")]
mod listeners;
#[cfg(target_os = "linux")]
mod rules;
#[cfg(target_os = "linux")]
mod seccomp;

use std::io;

/// What a program may reach of this machine and its networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostAccess {
    /// No loopback or link-local address and no cloud's metadata service, but for name servers.
    Closed,
    /// All but the loopback ports on which this or another copy of the program listens.
    Open,
    /// As `Closed`, and no private address either, nor any in a subnet that this machine is on.
    InternetOnly,
}

/// Calls `spawn` on a thread whose children are behind the firewall for as long as this process
/// lives. After that they can open no connection at all.
#[cfg(target_os = "linux")]
pub fn spawn_behind<T: Send>(
    access: HostAccess,
    spawn: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let mut rules = rules::Rules::new(access);
    seccomp::run_filtered(move |caller, to| rules.allow(caller, to), spawn)?
}

/// Always fails, since macOS has no public way to filter a program's connections without root.
#[cfg(target_os = "macos")]
pub fn spawn_behind<T: Send>(
    _: HostAccess,
    _: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Whether the firewall works here. The error says what the machine lacks.
#[cfg(target_os = "linux")]
pub fn check() -> Result<(), String> {
    seccomp::check()
}

/// Whether the firewall works here. The error says what the machine lacks.
#[cfg(target_os = "macos")]
pub fn check() -> Result<(), String> {
    Err("macOS cannot filter one program's connections".into())
}
