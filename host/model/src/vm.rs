//! A VM's spec, as agents store and send it.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::derived::{DERIVED_KEY, Derived};
use crate::document::Invalid;
use crate::life::{HostDir, Login, PullPolicy, Restart, Secret, Startup, Then, Ttl};
use crate::policy::LabelList;
use crate::secrets::Secrets;
use crate::{Arch, Count, Memory, Name, RESIZABLE, Size};

/// The fields that an update may change.
pub(crate) const MUTABLE: [&str; 7] =
    ["labels", "annotations", "priority", "power", "restart", "ttl", "on_host_lost"];

/// Keys and values that describe a VM or a host.
pub type Labels = BTreeMap<String, String>;

/// What a user asks of a VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct VmSpec {
    pub name: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pull_policy: PullPolicy,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Count>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<Size>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, Count>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<Name>,
    /// A provider that the VM must not use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_provider: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Name>,
    /// Labels that the host must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requires: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<Name>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub control_plane: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: Labels,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub power: Power,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Restart,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Ttl>,
    #[serde(default)]
    pub on_host_lost: OnHostLost,
    /// Whether the VM must never risk a second copy because of a timeout. If so, only `host forget`
    /// lets it move.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub at_most_once: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<Login>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_data: Option<Secret>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_dirs: Vec<HostDir>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub startup: Option<Startup>,
    /// Options for the VM's provider, by plugin name. The plugin validates them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<Name, Map<String, Value>>,
    #[serde(default, rename = "_derived", skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub derived: Derived,
}

/// Whether a user wants a VM running or stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Power {
    #[default]
    Running,
    Stopped,
}

/// What becomes of a VM when its host is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnHostLost {
    /// The VM's disk matters, so the VM stays where it is.
    #[default]
    Wait,
    /// The VM is replaced, since a fresh copy elsewhere is as good.
    Replace,
}

/// Lets serde leave out a field that has its default value.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl VmSpec {
    /// An entry with nothing but a name.
    pub fn named(name: Name) -> Self {
        serde_json::from_value(serde_json::json!({ "name": name })).expect("all else has a default")
    }

    /// Reads and checks an entry that a user wrote, or that the API printed.
    pub fn from_value(value: Value) -> Result<Self, Invalid> {
        crate::input::read_vm(value)
    }

    /// The spec without its secrets, as a policy sees it and as a recorded decision keeps it.
    pub fn redacted(self: &Arc<Self>) -> Arc<Self> {
        let mut spec = self.clone();
        if self.login.is_some() || self.user_data.is_some() || self.startup.is_some() {
            Arc::make_mut(&mut spec).redact();
        }
        spec
    }

    /// Whether the host's agent logs in to this VM, and so has its keys installed there.
    pub fn needs_login(&self) -> bool {
        self.login.is_some() || self.startup.is_some()
    }

    /// The labels that the VM is counted under on its host: its own, and one for its server group.
    pub fn counted_labels(&self) -> LabelList {
        let group = self.derived.group.as_ref().map(|group| group.label());
        self.labels.clone().into_iter().chain(group).collect()
    }

    /// The field, if any, that needs a provider which can stop a VM and boot it again.
    pub fn needs_stop(&self) -> Option<&'static str> {
        let stops = self.startup.as_ref().is_some_and(|startup| startup.then == Then::Stop);
        let fields = [
            ("power", self.power == Power::Stopped),
            ("restart", self.restart != Restart::Never),
            ("startup.then", stops),
        ];
        fields.into_iter().find_map(|(field, needs)| needs.then_some(field))
    }

    pub fn to_value(&self) -> Value {
        serde_json::json!(self)
    }

    /// The entry as its user wrote it.
    pub fn to_written(&self) -> Value {
        let mut entry = self.to_value();
        entry.as_object_mut().map(|entry| entry.remove(DERIVED_KEY));
        entry
    }

    /// Refuses a user's update to `new` unless every changed field can change on the same disk.
    /// Whether a new size can be had is for the VM's host to say.
    pub fn check_update(&self, new: &Self) -> Result<(), Invalid> {
        self.check_free_to_resize(new.sizing())?;
        let changeable = [&MUTABLE[..], &RESIZABLE].concat();
        let (old, new) = (self.to_written(), new.to_written());
        let keys = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        let mut fixed = keys.filter(|key| !changeable.contains(&key.as_str()));
        match fixed.find(|key| old[key] != new[key]) {
            None => Ok(()),
            Some(key) => Err(Invalid::at(
                [key.as_str()],
                format!(
                    "cannot change on the existing VM {}; delete it and create it again \
                     (only {} change in place)",
                    self.name,
                    changeable.join(", ")
                ),
            )),
        }
    }
}
