//! Shares a VM's `host_dirs` with its guest, over 9p.

use std::time::Duration;

use shoal_sdk::agent::cache;
use shoal_sdk::provider::{Error, HostDir, Result};

use crate::platform::Platform;
use crate::tool;

const DEVICE: &str = "virtio-9p-pci";
const MAX_TAG_BYTES: usize = 31;

pub(crate) fn check(platform: &Platform, dirs: &[HostDir]) -> Result<()> {
    if let Some(HostDir { name, .. }) = dirs.iter().find(|dir| dir.name.len() > MAX_TAG_BYTES) {
        let why = format!("the name {name} is too long for 9p; use {MAX_TAG_BYTES} bytes at most");
        return Err(Error::invalid("host_dirs", why));
    }
    if !dirs.is_empty() && !is_supported(platform)? {
        let why = "this host's QEMU was built without 9p; install one that has it, or remove them";
        return Err(Error::invalid("host_dirs", why));
    }
    Ok(())
}

fn is_supported(platform: &Platform) -> Result<bool> {
    if let Some(known) = cache::get(DEVICE) {
        return Ok(known);
    }
    let command = platform.command().args(["-device", "help"]);
    let output = command.timeout(Duration::from_secs(3)).output()?;
    let is_there = tool::answer(&output).map_err(Error::TryAgain)?.contains(DEVICE);
    cache::set(DEVICE, &is_there, Duration::from_secs(60));
    Ok(is_there)
}

/// The values of `-fsdev` and `-device`.
pub(crate) fn options(index: usize, dir: &HostDir) -> [String; 2] {
    // Not every QEMU takes JSON for these flags, so escape each comma by doubling it.
    let [path, tag] = [&dir.path, &dir.name].map(|text| text.replace(',', ",,"));
    // Mapped, so that a guest cannot leave a device, a symlink or a setuid file on the host.
    let model = if dir.read_only { "none,readonly=on" } else { "mapped-xattr" };
    [
        format!("local,id=dir{index},multidevs=remap,security_model={model},path={path}"),
        format!("{DEVICE},fsdev=dir{index},mount_tag={tag}"),
    ]
}
