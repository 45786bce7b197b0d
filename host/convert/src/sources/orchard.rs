//! Orchard's VM, as its API takes and prints it.

use serde_json::Value;
use shoal_model::VmSpec;
use shoal_model::document::Invalid;
use shoal_model::life::Restart;
use shoal_orchard::SentVm;

use crate::draft::Draft;
use crate::location::Result;
use crate::object::Object;
use crate::output::Output;
use crate::scope::Scope;

/// Keys that only shoal's VMs have. They keep a shoal entry that lacks its heading from being read
/// as Orchard's VM, which would drop them.
const OWN_KEYS: [&str; 21] = [
    "kind",
    "pull_policy",
    "disk",
    "provider",
    "not_provider",
    "host",
    "requires",
    "storage_class",
    "control_plane",
    "annotations",
    "priority",
    "power",
    "restart",
    "ttl",
    "on_host_lost",
    "login",
    "host_dirs",
    "startup",
    "options",
    "at_most_once",
    "user_data",
];

pub(crate) fn is_vm(value: &Value) -> bool {
    let has = |key: &str| value.get(key).is_some();
    has("name") && has("image") && !OWN_KEYS.into_iter().any(has)
}

pub(super) fn convert_vm(object: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    let root = object.root();
    root.take();
    let fault = |Invalid { path, message }| {
        path.iter().fold(root.location.clone(), |location, key| location.join(key)).fault(message)
    };
    let order = SentVm::read(object.value.clone()).map_err(fault)?;
    let mut spec = order.to_spec(scope.has_tart).map_err(fault)?;
    spec.power = order.power().map_err(fault)?;
    if spec.restart != Restart::Never {
        let why = "to Orchard a guest that shuts down has failed, so `restart` is `always`";
        out.note(&object.get("restart_policy"), why);
    }
    if !spec.requires.is_empty() {
        out.note(&object.get("labels"), "in Orchard's VM they are what the host must have");
    }
    let mut left = order.ignored.clone();
    left.extend(order.unbound(scope.has_tart).map(|key| format!("{key} (with no tart host)")));
    if !left.is_empty() {
        out.note(&root, format!("left out, with no meaning in shoal: {}", left.join(", ")));
    }
    let (entry, defaults) = (spec.to_value(), VmSpec::named(spec.name.clone()).to_value());
    let mut draft = Draft::named(&root, object.get("name"))?;
    for (key, value) in entry.as_object().into_iter().flatten() {
        if defaults[key] != *value {
            draft.set(key, &root, value.clone());
        }
    }
    out.add("vm", draft);
    Ok(())
}
