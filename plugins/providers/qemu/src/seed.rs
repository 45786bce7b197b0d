//! cloud-init's NoCloud seed: a folder that QEMU itself shows the guest as a FAT disk.

use serde_json::json;
use shoal_sdk::agent::files;
use shoal_sdk::provider::{CloudInit, Result, Vm};

/// Writes the seed within `folder`, and returns its absolute path.
pub(crate) fn write(vm: &Vm, folder: &str, init: &CloudInit) -> Result<String> {
    let seed = format!("{folder}/seed");
    // Whatever a crash left half written would be on the disk too.
    files::remove(&seed)?;
    // One id for all boots, so that cloud-init sets the guest up once.
    let meta = json!({ "instance-id": vm.uid, "local-hostname": host_name(&vm.name) });
    files::write_json(&format!("{seed}/meta-data"), &meta)?;
    files::write(&format!("{seed}/user-data"), init.user_data().unwrap_or_default())?;
    if let Some(login) = init.vendor_data() {
        files::write(&format!("{seed}/vendor-data"), login)?;
    }
    Ok(format!("{}/{seed}", files::root()))
}

/// A VM's name, as one label of a DNS name.
fn host_name(name: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    name.chars().map(allowed).take(63).collect::<String>().trim_end_matches('-').to_owned()
}
