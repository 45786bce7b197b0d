//! A VM's metadata: what cloud-init reads, and the marks of ownership.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use shoal_sdk::provider::{CloudInit, HostDir, Result, Vm};

use crate::endpoint::Endpoint;
use crate::names;
use crate::options::{Hypervisor, Volume};
use crate::plan::require;

/// Firecracker does not start with more than 50 KiB of JSON, to which the daemon adds a little.
/// Cloud Hypervisor would, but every list repeats every VM's metadata.
const METADATA_BYTES: usize = 48 << 10;
/// The daemon's fixed tag for a shared folder.
const SHARE_TAG: &str = "user";

/// Cloud-config keys that mount the volumes and the shared folder, as members of a JSON object.
pub(crate) fn mounts(
    volumes: &[Volume],
    share: Option<&HostDir>,
    hypervisor: Hypervisor,
) -> Vec<String> {
    // On Cloud Hypervisor the second disk is cloud-init's own.
    let first = if hypervisor == Hypervisor::Firecracker { 'b' } else { 'c' };
    let line = |(volume, letter): (&Volume, char)| {
        let flags = if volume.read_only { "ro,nofail" } else { "defaults,nofail" };
        Some(json!([format!("/dev/vd{letter}"), volume.mount_point.as_ref()?, "auto", flags]))
    };
    let lines: Vec<_> = volumes.iter().zip(first..).filter_map(line).collect();
    let mut members = Vec::new();
    if !lines.is_empty() {
        members.push(format!("\"mounts\":{}", json!(lines)));
    }
    if let Some(dir) = share {
        // Some versions of cloud-init skip a mount whose source is no block device.
        let point = format!("/mnt/{}", dir.name);
        let commands =
            json!([["mkdir", "-p", point], ["mount", "-t", "virtiofs", SHARE_TAG, point]]);
        members.push(format!("\"bootcmd\":{commands}"));
    }
    members
}

pub(crate) fn metadata(
    vm: &Vm,
    endpoint: &Endpoint,
    mounts: Vec<String>,
) -> Result<BTreeMap<String, String>> {
    let (cloud_init, hostname) = (CloudInit::new(vm)?, names::hostname(vm));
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
        // cloud-init ignores a source that has no user-data.
        ("user-data", cloud_init.user_data().unwrap_or("#cloud-config\n{}\n").to_owned()),
        ("vendor-data", vendor_data(cloud_init.vendor_data(), mounts)),
    ]);
    let field = if cloud_init.user_data().is_some() { "user_data" } else { "login" };
    let why = "flintlock takes 48KiB of data for cloud-init at most; have the guest fetch the rest";
    require(served_bytes(&json!(plain).to_string()) <= METADATA_BYTES, field, why)?;
    Ok(plain.into_iter().map(|(key, text)| (key.into(), BASE64_STANDARD.encode(text))).collect())
}

/// Adds members to the login's JSON as text, which keeps the escapes that make it YAML too.
fn vendor_data(login: Option<&str>, mounts: Vec<String>) -> String {
    let own = login.and_then(|text| text.split_once('{')?.1.trim_end().strip_suffix('}'));
    let members: Vec<_> = own.into_iter().chain(mounts.iter().map(String::as_str)).collect();
    format!("#cloud-config\n{{{}}}\n", members.join(","))
}

/// Go's JSON spends six bytes on each of `<`, `>` and `&`.
fn served_bytes(json: &str) -> usize {
    json.len() + 5 * json.matches(['<', '>', '&']).count()
}
