//! Facts on this machine.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use if_addrs::IfAddr;
use ipnet::IpNet;
use rustix::time::{ClockId, clock_gettime};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::users::User;

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn cpus() -> u64 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u64)
}

pub fn memory_mib() -> io::Result<u64> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    Ok(System::new_with_specifics(memory).map_err(io::Error::other)?.total_memory() >> 20)
}

/// The size of the file system that holds `path`.
pub fn disk_mib(path: &Path) -> io::Result<u64> {
    let stats = rustix::fs::statvfs(path)?;
    Ok(stats.f_blocks.saturating_mul(stats.f_frsize) >> 20)
}

/// What this user may still write to the file system that holds `path`.
pub fn free_disk_mib(path: &Path) -> io::Result<u64> {
    let stats = rustix::fs::statvfs(path)?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize) >> 20)
}

/// This machine's addresses, the likeliest to be reachable from other hosts first.
pub fn addresses() -> Vec<IpAddr> {
    const VIRTUAL: [&str; 6] = ["docker", "br-", "virbr", "veth", "bridge", "vmnet"];
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|interface| !interface.is_link_local());
    interfaces.sort_by_key(|interface| {
        let is_virtual = VIRTUAL.iter().any(|prefix| interface.name.starts_with(prefix));
        (interface.is_loopback(), !interface.is_oper_up(), is_virtual, interface.ip().is_ipv6())
    });
    interfaces.iter().map(if_addrs::Interface::ip).collect()
}

/// The subnet of each of this machine's addresses.
pub fn subnets() -> io::Result<Vec<IpNet>> {
    let subnet = |interface: if_addrs::Interface| {
        let prefix = match &interface.addr {
            IfAddr::V4(own) => own.prefixlen,
            IfAddr::V6(own) => own.prefixlen,
        };
        IpNet::new(interface.ip(), prefix).ok().map(|subnet| subnet.trunc())
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().filter_map(subnet).collect())
}

/// Whether this user can run guests under KVM.
#[cfg(target_os = "linux")]
pub fn has_virtualization() -> bool {
    // Some nested machines have the device but not the CPU's support, and a guest then hangs.
    let supported = !cfg!(target_arch = "x86_64")
        || std::fs::read_to_string("/proc/cpuinfo")
            .is_ok_and(|info| info.split_whitespace().any(|flag| flag == "vmx" || flag == "svm"));
    supported && std::fs::File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

/// Whether this user can run guests under HVF.
#[cfg(target_os = "macos")]
pub fn has_virtualization() -> bool {
    let output =
        std::process::Command::new("/usr/sbin/sysctl").args(["-n", "kern.hv_support"]).output();
    output.is_ok_and(|output| output.stdout.starts_with(b"1"))
}

/// Where an agent keeps its files unless told otherwise.
pub fn default_dir() -> PathBuf {
    match std::env::home_dir() {
        Some(home) if !User::current().is_root() => home.join(".shoal"),
        _ => "/var/lib/shoal".into(),
    }
}

/// Where the command line keeps what it can make again.
pub fn cache_dir() -> Option<PathBuf> {
    user_dir("XDG_CACHE_HOME", ".cache")
}

/// Where the command line keeps its contexts.
pub fn config_dir() -> Option<PathBuf> {
    user_dir("XDG_CONFIG_HOME", ".config")
}

fn user_dir(variable: &str, default: &str) -> Option<PathBuf> {
    let given = std::env::var_os(variable).filter(|folder| !folder.is_empty());
    Some(
        given
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(default)))?
            .join("shoal"),
    )
}

/// What tells this machine from all others, if it has such a thing.
#[cfg(target_os = "linux")]
pub fn identity() -> Option<String> {
    let id = std::fs::read_to_string("/etc/machine-id").ok()?.trim().to_owned();
    // An image that has yet to boot has no id, or the word `uninitialized`.
    (id.len() == 32).then_some(id)
}

/// What tells this machine from all others, if it has such a thing.
#[cfg(target_os = "macos")]
pub fn identity() -> Option<String> {
    let mut ioreg = std::process::Command::new("/usr/sbin/ioreg");
    let output = ioreg.args(["-rd1", "-c", "IOPlatformExpertDevice"]).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let line = text.lines().find(|line| line.contains("\"IOPlatformUUID\""))?;
    Some(line.split('"').nth(3)?.to_owned())
}

/// The time since this machine booted, with any time that it slept. Setting the date leaves it alone.
pub fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(target_os = "macos")]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// What tells this boot from all others.
#[cfg(target_os = "linux")]
pub fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// What tells this boot from all others.
#[cfg(target_os = "macos")]
pub fn boot_id() -> Option<String> {
    let mut sysctl = std::process::Command::new("/usr/sbin/sysctl");
    let output = sysctl.args(["-n", "kern.bootsessionuuid"]).output().ok()?;
    String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
}
