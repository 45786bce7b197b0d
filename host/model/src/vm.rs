//! What a user asks of a VM.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::derived::{DERIVED_KEY, Derived};
use crate::document::{Invalid, check_depth};
use crate::life::{HostDir, Login, PullPolicy, Restart, Secret, Startup, Then, Ttl};
use crate::policy::LabelList;
use crate::secrets::Secrets;
use crate::{Arch, Count, Memory, Name, RESIZABLE, Resources, Size};

/// Limits a spec's size, since every agent keeps every spec and sends it whole.
const MAX_SPEC_BYTES: usize = 256 << 10;
/// Limits the number of labels, since they stay in every agent's memory.
const MAX_LABELS: usize = 64;
const MAX_HOST_DIRS: usize = 64;
const BYTE_ORDER_MARK: char = '\u{feff}';
const MAX_KEY_BYTES: usize = 317;
const MAX_LABEL_BYTES: usize = 1024;
/// The fields that an update may change.
pub(crate) const MUTABLE: [&str; 7] =
    ["labels", "annotations", "priority", "power", "restart", "ttl", "on_host_lost"];

pub type Labels = BTreeMap<String, String>;

/// A VM's manifest entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a VM's keys and values")]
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
    /// A provider that it must not use.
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
    #[serde(default, deserialize_with = "crate::quantity::lenient")]
    pub priority: i32,
    #[serde(default)]
    pub power: Power,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Restart,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Ttl>,
    #[serde(default)]
    pub on_host_lost: OnHostLost,
    /// Never risk a second copy on a timer's word: only `host forget` lets it move.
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
    /// By plugin name. The plugin validates them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<Name, Map<String, Value>>,
    #[serde(default, rename = "_derived", skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub derived: Derived,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Power {
    #[default]
    Running,
    Stopped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnHostLost {
    /// Its disk matters, so it stays where it is.
    #[default]
    Wait,
    /// A fresh copy elsewhere is as good.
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
    pub fn from_value(mut value: Value) -> Result<Self, Invalid> {
        crate::object::strip(&mut value, "vm")?;
        if value.get(DERIVED_KEY).is_some() {
            return Err(Invalid::at([DERIVED_KEY], "unknown key"));
        }
        if value["startup"].get("script_file").is_some() {
            let cause =
                "only `shoal apply` reads it, from beside a manifest; send the text as `script`";
            return Err(Invalid::at(["startup", "script_file"], cause));
        }
        if value.get("user_data_file").is_some() {
            let cause =
                "only `shoal apply` reads it, from beside a manifest; send the text as `user_data`";
            return Err(Invalid::at(["user_data_file"], cause));
        }
        let mut spec: Self = crate::document::typed(value)?;
        spec.check_size()?;
        spec.tidy();
        spec.check()?;
        Ok(spec)
    }

    /// Runs before the other checks, since some of them take quadratic time in a list's length.
    fn check_size(&self) -> Result<(), Invalid> {
        if self.host_dirs.len() > MAX_HOST_DIRS {
            let cause = format!("may have {MAX_HOST_DIRS} entries at most");
            return Err(Invalid::at(["host_dirs"], cause));
        }
        if serde_json::to_vec(self).is_ok_and(|text| text.len() <= MAX_SPEC_BYTES) {
            return Ok(());
        }
        let entry = self.to_value();
        let fields = entry.as_object().into_iter().flatten();
        let largest =
            fields.max_by_key(|(_, value)| value.to_string().len()).map(|(key, _)| &**key);
        let limit = MAX_SPEC_BYTES >> 10;
        Err(Invalid::at(largest, format!("a VM's entry may be {limit}KiB at most; shorten this")))
    }

    /// Removes stray spaces, byte-order marks and carriage returns, which would trip up a guest.
    fn tidy(&mut self) {
        self.image.iter_mut().for_each(|image| *image = image.trim().into());
        self.startup.iter_mut().for_each(|startup| startup.script = for_a_shell(&startup.script));
        if let Some(Secret(data)) = &mut self.user_data {
            let text = data.trim_start_matches(BYTE_ORDER_MARK);
            *data = if text.starts_with("#!") { for_a_shell(text) } else { text.into() };
        }
    }

    fn check(&self) -> Result<(), Invalid> {
        let sizes = [
            ("cpu", self.cpu.map(|cpu| cpu.0)),
            ("memory", self.memory.map(|memory| memory.0.mib)),
            ("disk", self.disk.map(|disk| disk.mib)),
        ];
        if let Some((key, _)) = sizes.iter().find(|(_, size)| *size == Some(0)) {
            return Err(Invalid::at([*key], "must be above 0; leave it out for the default"));
        }
        if self.image.as_ref().is_some_and(|image| image.is_empty()) {
            return Err(Invalid::at(["image"], "is empty; name an image or leave it out"));
        }
        if self.provider.is_some() && self.provider == self.not_provider {
            return Err(Invalid::at(["not_provider"], "is also its `provider`; leave one out"));
        }
        let is_usual = |name: &str| Resources::RESERVED.contains(&name) || Resources::is_slip(name);
        if let Some(name) = self.resources.keys().find(|name| is_usual(name)) {
            return Err(Invalid::at(
                ["resources", name],
                "is not a custom resource; set `cpu`, `memory` and `disk` on the VM itself",
            ));
        }
        self.login.iter().try_for_each(Login::check).map_err(|fault| fault.under(&["login"]))?;
        self.startup
            .iter()
            .try_for_each(Startup::check)
            .map_err(|fault| fault.under(&["startup"]))?;
        for (at, dir) in self.host_dirs.iter().enumerate() {
            dir.check(&self.host_dirs[..at])
                .map_err(|fault| fault.under(&["host_dirs", &at.to_string()]))?;
        }
        check_depth("options", self.options.values().flat_map(Map::values))?;
        check_keys("resources", self.resources.keys())?;
        check_keys("annotations", self.annotations.keys())?;
        check_labels("labels", &self.labels)?;
        check_labels("requires", &self.requires)
    }

    /// The spec without its secrets, as a policy sees it and as a recorded decision keeps it.
    pub fn redacted(self: &Arc<Self>) -> Arc<Self> {
        let mut spec = self.clone();
        if self.login.is_some() || self.user_data.is_some() || self.startup.is_some() {
            Arc::make_mut(&mut spec).redact();
        }
        spec
    }

    /// Whether its host's agent logs in to it, and so has its keys installed there.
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

/// A shell would take a byte-order mark, or a carriage return, as part of a command.
fn for_a_shell(script: &str) -> String {
    let script = script.trim_start_matches(BYTE_ORDER_MARK);
    if !script.contains('\n') {
        return script.replace('\r', "\n");
    }
    Vec::from_iter(script.split('\n').map(|line| line.trim_end_matches('\r'))).join("\n")
}

fn check_keys<'a>(
    field: &str,
    mut keys: impl ExactSizeIterator<Item = &'a String>,
) -> Result<(), Invalid> {
    if keys.len() > MAX_LABELS {
        return Err(Invalid::at([field], format!("may have {MAX_LABELS} entries at most")));
    }
    let odd = |c: char| c.is_whitespace() || c.is_control() || c == '=';
    match keys.find(|key| key.is_empty() || key.len() > MAX_KEY_BYTES || key.contains(odd)) {
        None => Ok(()),
        Some(key) => Err(Invalid::at(
            [field, key],
            format!("a key is 1 to {MAX_KEY_BYTES} bytes, with no spaces and no `=`"),
        )),
    }
}

pub(crate) fn check_labels(field: &str, labels: &Labels) -> Result<(), Invalid> {
    check_keys(field, labels.keys())?;
    if let Some((key, _)) = labels.iter().find(|(_, value)| value.trim() != *value) {
        let cause = "begins or ends with a space, so it would match nothing; take that out";
        return Err(Invalid::at([field, key], cause));
    }
    match labels.iter().find(|(_, value)| value.len() > MAX_LABEL_BYTES) {
        None => Ok(()),
        Some((key, _)) => {
            Err(Invalid::at([field, key], format!("a label is {MAX_LABEL_BYTES} bytes at most")))
        }
    }
}
