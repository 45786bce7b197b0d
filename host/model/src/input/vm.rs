//! Reads and checks a VM's entry.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::derived::Derived;
use crate::document::{Invalid, check_depth, typed_entry};
use crate::life::{HostDir, Login, PullPolicy, Restart, Secret, Startup, Ttl};
use crate::object::strip;
use crate::{Arch, Count, Labels, Memory, Name, OnHostLost, Power, Resources, Size, VmSpec};

/// Limits a spec's size, since every agent keeps every spec and sends it whole.
const MAX_SPEC_BYTES: usize = 256 << 10;
/// Limits the number of labels, since they stay in every agent's memory.
const MAX_LABELS: usize = 64;
const MAX_HOST_DIRS: usize = 64;
const BYTE_ORDER_MARK: char = '\u{feff}';
const MAX_KEY_BYTES: usize = 317;
const MAX_LABEL_BYTES: usize = 1024;

#[derive(Deserialize)]
#[serde(expecting = "a VM's keys and values")]
struct VmInput {
    name: Name,
    image: Option<String>,
    #[serde(default)]
    pull_policy: PullPolicy,
    cpu: Option<Count>,
    memory: Option<Memory>,
    disk: Option<Size>,
    #[serde(default)]
    resources: BTreeMap<String, Count>,
    provider: Option<Name>,
    not_provider: Option<Name>,
    arch: Option<Arch>,
    host: Option<Name>,
    #[serde(default)]
    requires: Labels,
    storage_class: Option<Name>,
    #[serde(default)]
    control_plane: bool,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    annotations: Labels,
    #[serde(default, deserialize_with = "crate::quantity::lenient")]
    priority: i32,
    #[serde(default)]
    power: Power,
    #[serde(default)]
    restart: Restart,
    ttl: Option<Ttl>,
    #[serde(default)]
    on_host_lost: OnHostLost,
    #[serde(default)]
    at_most_once: bool,
    login: Option<Login>,
    user_data: Option<Secret>,
    #[serde(default)]
    host_dirs: Vec<HostDir>,
    startup: Option<Startup>,
    #[serde(default)]
    options: BTreeMap<Name, Map<String, Value>>,
}

impl From<VmInput> for VmSpec {
    fn from(input: VmInput) -> Self {
        Self {
            name: input.name,
            image: input.image,
            pull_policy: input.pull_policy,
            cpu: input.cpu,
            memory: input.memory,
            disk: input.disk,
            resources: input.resources,
            provider: input.provider,
            not_provider: input.not_provider,
            arch: input.arch,
            host: input.host,
            requires: input.requires,
            storage_class: input.storage_class,
            control_plane: input.control_plane,
            labels: input.labels,
            annotations: input.annotations,
            priority: input.priority,
            power: input.power,
            restart: input.restart,
            ttl: input.ttl,
            on_host_lost: input.on_host_lost,
            at_most_once: input.at_most_once,
            login: input.login,
            user_data: input.user_data,
            host_dirs: input.host_dirs,
            startup: input.startup,
            options: input.options,
            derived: Derived::default(),
        }
    }
}

pub(crate) fn read_vm(mut entry: Value) -> Result<VmSpec, Invalid> {
    strip(&mut entry, "vm")?;
    refuse_files(&mut entry)?;
    let mut spec = VmSpec::from(typed_entry::<VmInput>(entry)?);
    check_size(&spec)?;
    tidy(&mut spec);
    check(&spec)?;
    Ok(spec)
}

/// Refuses `script_file` and `user_data_file`. A manifest's reader has replaced these keys with
/// their files' text, so they came by the API.
fn refuse_files(entry: &mut Value) -> Result<(), Invalid> {
    let cause = |key| {
        format!("only `shoal apply` reads it, from beside a manifest; send the text as `{key}`")
    };
    if entry["startup"].get("script_file").is_some() {
        return Err(Invalid::at(["startup", "script_file"], cause("script")));
    }
    let file = entry.as_object_mut().and_then(|keys| keys.remove("user_data_file"));
    if file.is_some_and(|path| !path.is_null()) {
        return Err(Invalid::at(["user_data_file"], cause("user_data")));
    }
    Ok(())
}

/// Refuses a spec that is too large. This runs before the other checks, since some of them take
/// quadratic time in a list's length.
fn check_size(spec: &VmSpec) -> Result<(), Invalid> {
    if spec.host_dirs.len() > MAX_HOST_DIRS {
        let cause = format!("may have {MAX_HOST_DIRS} entries at most");
        return Err(Invalid::at(["host_dirs"], cause));
    }
    if serde_json::to_vec(spec).is_ok_and(|text| text.len() <= MAX_SPEC_BYTES) {
        return Ok(());
    }
    let entry = spec.to_value();
    let fields = entry.as_object().into_iter().flatten();
    let largest = fields.max_by_key(|(_, value)| value.to_string().len()).map(|(key, _)| &**key);
    let limit = MAX_SPEC_BYTES >> 10;
    Err(Invalid::at(largest, format!("a VM's entry may be {limit}KiB at most; shorten this")))
}

/// Removes stray spaces, byte-order marks and carriage returns, which would trip up a guest.
fn tidy(spec: &mut VmSpec) {
    spec.image.iter_mut().for_each(|image| *image = image.trim().into());
    spec.startup.iter_mut().for_each(|startup| startup.script = clean_script(&startup.script));
    if let Some(Secret(data)) = &mut spec.user_data {
        let text = data.trim_start_matches(BYTE_ORDER_MARK);
        *data = if text.starts_with("#!") { clean_script(text) } else { text.into() };
    }
}

fn check(spec: &VmSpec) -> Result<(), Invalid> {
    let sizes = [
        ("cpu", spec.cpu.map(|cpu| cpu.0)),
        ("memory", spec.memory.map(|memory| memory.0.mib)),
        ("disk", spec.disk.map(|disk| disk.mib)),
    ];
    if let Some((key, _)) = sizes.iter().find(|(_, size)| *size == Some(0)) {
        return Err(Invalid::at([*key], "must be above 0; leave it out for the default"));
    }
    if spec.image.as_ref().is_some_and(|image| image.is_empty()) {
        return Err(Invalid::at(["image"], "is empty; name an image or leave it out"));
    }
    if spec.provider.is_some() && spec.provider == spec.not_provider {
        return Err(Invalid::at(["not_provider"], "is also its `provider`; leave one out"));
    }
    let is_usual = |name: &str| Resources::RESERVED.contains(&name) || Resources::is_misspelt(name);
    if let Some(name) = spec.resources.keys().find(|name| is_usual(name)) {
        return Err(Invalid::at(
            ["resources", name],
            "is not a custom resource; set `cpu`, `memory` and `disk` on the VM itself",
        ));
    }
    spec.login.iter().try_for_each(Login::check).map_err(|fault| fault.under(&["login"]))?;
    spec.startup.iter().try_for_each(Startup::check).map_err(|fault| fault.under(&["startup"]))?;
    for (at, dir) in spec.host_dirs.iter().enumerate() {
        dir.check(&spec.host_dirs[..at])
            .map_err(|fault| fault.under(&["host_dirs", &at.to_string()]))?;
    }
    check_depth("options", spec.options.values().flat_map(Map::values))?;
    check_keys("resources", spec.resources.keys())?;
    check_keys("annotations", spec.annotations.keys())?;
    check_labels("labels", &spec.labels)?;
    check_labels("requires", &spec.requires)
}

/// Removes a script's byte-order mark, and gives it Unix line endings. A shell would take a
/// byte-order mark, or a carriage return, as part of a command.
fn clean_script(script: &str) -> String {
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
