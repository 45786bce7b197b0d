//! What the lender is told of a VM. Labels, priority, scripts and the rest stay with this cluster.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use shoal_sdk::provider::{Error, Result, Vm};

#[derive(Deserialize)]
struct SpecFields {
    #[serde(default)]
    resources: Map<String, Value>,
    storage_class: Option<String>,
    #[serde(default)]
    control_plane: bool,
}

pub(crate) fn build(vm: &Vm) -> Result<Value> {
    let SpecFields { resources, storage_class, control_plane } = vm.spec()?;
    if control_plane {
        return Err(Error::invalid("control_plane", "an offer takes no control-plane VMs"));
    }
    if !vm.host_dirs()?.is_empty() {
        return Err(Error::invalid("host_dirs", "an offer lends no folders"));
    }
    let options: Map<String, Value> = vm.options()?;
    if let Some((key, _)) = options.iter().find(|(_, table)| !table.is_object()) {
        let why =
            "give options by the lender's plugin, as in `options.peer.tart = { os = \"linux\" }`";
        return Err(Error::invalid(&format!("options.{key}"), why));
    }
    // The agent's key goes too, so that it reaches the guest itself and the lender sees no script.
    let login = vm.login()?.map(|login| {
        let password = login.password.as_ref().map(|password| password.expose());
        json!({ "username": login.username, "password": password, "ssh_keys": login.keys() })
    });
    Ok(json!({
        "image": vm.image(),
        "pull_policy": if vm.pulls_always() { "always" } else { "if-not-present" },
        "cpu": vm.cpu,
        "memory_mib": vm.memory_mib,
        "disk_mib": vm.disk_mib,
        "resources": resources,
        "storage_class": storage_class,
        "login": login,
        "user_data": vm.user_data()?.as_ref().map(|text| text.expose()),
        "options": options,
        "boot": vm.boot,
    }))
}
