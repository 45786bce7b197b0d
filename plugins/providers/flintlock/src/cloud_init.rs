//! A VM's metadata: what cloud-init reads, and the marks of ownership.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use shoal_sdk::provider::{CloudInit, HostDir, Result, Vm};

use crate::endpoint::Endpoint;
use crate::options::{Hypervisor, Volume};
use crate::plan::require;
use crate::{names, wire};

/// The most metadata that a VM may have. Firecracker does not start with more than 50 KiB of JSON,
/// to which the daemon adds a little. Cloud Hypervisor would, but every list repeats every VM's
/// metadata.
const METADATA_BYTES: usize = 48 << 10;
/// The daemon's fixed tag for a shared folder.
const SHARE_TAG: &str = "user";
const NO_CONFIG: &str = "#cloud-config\n{}\n";
/// A placeholder, since from 24.3 on cloud-init asks eleven times for a missing network config. The
/// daemon's own config replaces it: on Firecracker through the kernel's command line, and elsewhere
/// by overwriting it.
const NO_NETWORK_CONFIG: &str = "version: 2\nethernets: {}\n";
/// A script that repairs `resolv.conf`, which is empty or stale in an OCI image since a container
/// is given its host's.
const RESOLVER: &str = r#"if systemctl --quiet is-enabled systemd-resolved 2>/dev/null; then
  [ -L /etc/resolv.conf ] || ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
elif [ -n "$servers" ] && [ ! -L /etc/resolv.conf ]; then
  printf 'nameserver %s\n' $servers >/etc/resolv.conf
fi
"#;

/// Cloud-config keys that mount the volumes and the shared folder.
pub(crate) fn mounts(
    volumes: &[Volume],
    share: Option<&HostDir>,
    hypervisor: Hypervisor,
) -> Map<String, Value> {
    // On Cloud Hypervisor the second disk is cloud-init's own.
    let first = if hypervisor == Hypervisor::Firecracker { 'b' } else { 'c' };
    let line = |(volume, letter): (&Volume, char)| {
        let flags = if volume.read_only { "ro,nofail" } else { "defaults,nofail" };
        Some(json!([format!("/dev/vd{letter}"), volume.mount_point.as_ref()?, "auto", flags]))
    };
    let lines: Vec<_> = volumes.iter().zip(first..).filter_map(line).collect();
    let mut config = Map::new();
    if !lines.is_empty() {
        config.insert("mounts".into(), lines.into());
    }
    if let Some(dir) = share {
        // Some versions of cloud-init skip a mount whose source is no block device.
        let point = format!("/mnt/{}", dir.name);
        let commands =
            json!([["mkdir", "-p", point], ["mount", "-t", "virtiofs", SHARE_TAG, point]]);
        config.insert("bootcmd".into(), commands);
    }
    config
}

pub(crate) fn build_metadata(
    vm: &Vm,
    endpoint: &Endpoint,
    mounts: Map<String, Value>,
    interfaces: &[wire::Interface],
) -> Result<BTreeMap<String, String>> {
    let addresses = interfaces.iter().filter_map(|one| one.address.as_ref());
    let servers = Vec::from_iter(addresses.flat_map(|one| one.nameservers.clone())).join(" ");
    let resolver = format!("#!/bin/sh\nservers='{servers}'\n{RESOLVER}");
    let (cloud_init, hostname) = (CloudInit::new(vm)?.boothook(resolver), vm.host_name());
    let mounts = (!mounts.is_empty()).then(|| mounts.into());
    let vendor_data = cloud_init.vendor_archive_with(mounts.as_ref());
    // cloud-init reads the keys with hyphens. Templates written for Cluster API read the others.
    let instance = json!({
        "instance-id": vm.uid,
        "instance_id": vm.uid,
        "local-hostname": hostname,
        "local_hostname": hostname,
        "platform": "liquid_metal",
        "vm_host": endpoint.authority,
    });
    let plain = BTreeMap::from([
        (names::OWNER_KEY, names::owner()),
        (names::UID_KEY, vm.uid.clone()),
        ("meta-data", instance.to_string()),
        ("network-config", NO_NETWORK_CONFIG.into()),
        // cloud-init ignores a source that has no user-data.
        ("user-data", cloud_init.user_data().unwrap_or(NO_CONFIG).to_owned()),
        ("vendor-data", vendor_data.unwrap_or_else(|| NO_CONFIG.into())),
    ]);
    let field = if cloud_init.user_data().is_some() { "user_data" } else { "login" };
    let why = "flintlock takes 48KiB of data for cloud-init at most; have the guest fetch the rest";
    require(served_bytes(&json!(plain).to_string()) <= METADATA_BYTES, field, why)?;
    Ok(plain.into_iter().map(|(key, text)| (key.into(), BASE64_STANDARD.encode(text))).collect())
}

/// The size of this JSON as the daemon writes it. Go's JSON spends six bytes on each of `<`, `>`
/// and `&`.
fn served_bytes(json: &str) -> usize {
    json.len() + 5 * json.matches(['<', '>', '&']).count()
}
