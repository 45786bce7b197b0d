//! A VM as Orchard's clients send it, and the entry that it becomes.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use shoal_model::api::Vm;
use shoal_model::document::Invalid;
use shoal_model::life::DEFAULT_LOGIN;
use shoal_model::{Arch, Labels, Power, RESIZABLE, Sizing, VmSpec};

use crate::fields::without_zero_values;
use crate::platform::{
    ANNOTATION, CORES, MEMORY, Platform, Runtime, SLOTS, TART, WORKER_LABEL, tart_name,
};
use crate::{Fields, Status};

/// Orchard's keys, and the tart provider's options that they become.
pub(crate) const TART_KEYS: [(&str, &str); 9] = [
    ("netSoftnetAllow", "softnet_allow"),
    ("netSoftnetBlock", "softnet_block"),
    ("netSoftnet", "softnet"),
    ("suspendable", "suspendable"),
    ("net-bridged", "bridged"),
    ("nested", "nested"),
    ("randomSerial", "random_serial"),
    ("noAudio", "no_audio"),
    ("noClipboard", "no_clipboard"),
];
/// The first this many of `TART_KEYS` need tart. The rest turn off audio and the clipboard, which
/// no other provider shares anyway.
const NEEDING_TART: usize = 7;
/// Orchard's list keys that shoal refuses, each with advice on what to use instead.
const REFUSED: [(&str, &str); 4] = [
    ("endpoints", "use `port-forward`, or `options.tart.softnet_expose` in a manifest"),
    ("netSoftnetExpose", "use `options.tart.softnet_expose` in a manifest"),
    ("hostProcesses", "only a host's own hooks run there; leave it out"),
    ("usbAccessories", "leave it out"),
];
/// Orchard lets an update change the first this many of `TART_KEYS`.
const UPDATED_KEYS: usize = 4;
/// Keys of a shoal entry, each with Orchard's name for it.
const RENAMED: [(&str, &str); 5] = [
    ("disk", "diskSize"),
    ("requires", "labels"),
    ("host", "labels"),
    ("host_dirs", "hostDirs"),
    ("startup", "startup_script"),
];

const POWER_STATES: &str = "running, stopped or suspended";

#[derive(Debug)]
pub struct SentVm {
    platform: Platform,
    /// Which of `Platform::KEYS` the client gave.
    platform_keys: Vec<&'static str>,
    /// The tart provider's options, under Orchard's names for them.
    tart: Value,
    /// The keys that convert the same way with or without a tart host, under shoal's names.
    entry: Value,
    resources: BTreeMap<String, u64>,
    labels: Labels,
    pull_policy: String,
    restart_policy: String,
    power: String,
    /// The first key of [`REFUSED`] that the client gave, with its advice.
    refused: Option<(&'static str, &'static str)>,
    /// The keys that Orchard sets itself, or does not know.
    pub ignored: Vec<String>,
}

impl SentVm {
    /// Parses a VM as a client sent it. Fails only where Orchard would find the JSON malformed.
    pub fn read(value: Value) -> Result<Self, Invalid> {
        let platform_keys =
            Platform::KEYS.into_iter().filter(|key| value.get(key).is_some()).collect();
        let is_given = |key: &str| !without_zero_values(json!({ key: value[key] }))[key].is_null();
        let refused = REFUSED.into_iter().find(|(key, _)| is_given(key));
        let (mut fields, mut ignored) = (Fields::of(value)?, Vec::new());
        let (allow, block): (Vec<String>, Vec<String>) =
            (fields.take("netSoftnetAllow")?, fields.take("netSoftnetBlock")?);
        let softnet = fields.take::<bool>("netSoftnet")? | fields.take::<bool>("net-softnet")?;
        let tart = json!({
            "netSoftnet": softnet || !allow.is_empty() || !block.is_empty(),
            "netSoftnetAllow": allow,
            "netSoftnetBlock": block,
            "net-bridged": fields.take::<String>("net-bridged")?,
            "nested": fields.take::<bool>("nested")?,
            "suspendable": fields.take::<bool>("suspendable")?,
            "randomSerial": fields.take::<bool>("randomSerial")?,
            "noAudio": fields.take::<bool>("noAudio")?,
            "noClipboard": fields.take::<bool>("noClipboard")?,
        });
        // Orchard's GB are decimal. Round down, since the tart provider rounds back up to the same
        // GB.
        let disk_mib = (u128::from(fields.take::<u64>("diskSize")?) * 1_000_000_000) >> 20;
        let entry = json!({
            "name": fields.take::<String>("name")?,
            "image": fields.take::<String>("image")?,
            "cpu": fields.take::<u64>("cpu")?,
            "memory": fields.take::<u64>("memory")?,
            "disk": (disk_mib > 0).then(|| format!("{disk_mib}MiB")),
            "login": without_zero_values(json!({
                "username": fields.take::<String>("username")?,
                "password": fields.take::<String>("password")?,
            })),
            "startup": convert_startup_script(fields.take("startup_script")?, &mut ignored)
                .map_err(|fault| fault.under(&["startup_script"]))?,
            "host_dirs": convert_host_dirs(fields.take("hostDirs")?, &mut ignored)
                .map_err(|fault| fault.under(&["hostDirs"]))?,
        });
        Ok(Self {
            platform: Platform::read(&mut fields)?,
            platform_keys,
            tart: without_zero_values(tart),
            entry: without_zero_values(entry),
            resources: fields.take("resources")?,
            labels: fields.take("labels")?,
            pull_policy: fields.take("imagePullPolicy")?,
            restart_policy: fields.take("restart_policy")?,
            power: fields.take("powerState")?,
            refused,
            ignored: fields.rest().chain(ignored).collect(),
        })
    }

    /// Builds the spec for a cluster with or without a tart host, refusing what shoal cannot
    /// honour.
    pub fn to_spec(&self, has_tart: bool) -> Result<VmSpec, Invalid> {
        self.check_honoured()?;
        let mut entry = self.entry.clone();
        if let Some(key) = ["name", "image"].into_iter().find(|key| entry[key].is_null()) {
            return Err(Invalid::at([key], "is empty"));
        }
        entry["pull_policy"] = match &*self.pull_policy {
            "" | "IfNotPresent" => "if-not-present".into(),
            "Always" => "always".into(),
            odd => return Err(unexpected_value("imagePullPolicy", "IfNotPresent or Always", odd)),
        };
        match &*self.restart_policy {
            "" | "Never" => {}
            // To Orchard, a guest that shuts down has failed, and so has one whose worker is lost.
            "OnFailure" => {
                (entry["restart"], entry["on_host_lost"]) = ("always".into(), "replace".into());
            }
            odd => return Err(unexpected_value("restart_policy", "Never or OnFailure", odd)),
        }
        self.bind_platform(&mut entry, has_tart)?;
        self.bind_needs(&mut entry, has_tart)?;
        VmSpec::from_value(entry).map_err(in_orchards_words)
    }

    fn check_honoured(&self) -> Result<(), Invalid> {
        let refusal = |(key, advice)| Invalid::at([key], format!("is not supported; {advice}"));
        self.refused.map(refusal).map_or(Ok(()), Err)
    }

    /// Like [`Self::to_spec`], but records the platform in an annotation for
    /// [`show_vm`](crate::show_vm).
    pub fn to_noted_spec(&self, has_tart: bool) -> Result<VmSpec, Invalid> {
        let annotations = [(ANNOTATION.into(), json!(self.platform).to_string())].into();
        Ok(VmSpec { annotations, ..self.to_spec(has_tart)? })
    }

    /// The power state of a VM that Orchard printed. Orchard's API ignores this key on a create.
    pub fn power(&self) -> Result<Power, Invalid> {
        match &*self.power {
            "" | "running" => Ok(Power::Running),
            "stopped" | "suspended" => Ok(Power::Stopped),
            odd => Err(unexpected_value("powerState", POWER_STATES, odd)),
        }
    }

    /// The platform keys that the client gave but that have no effect, for lack of a tart host.
    pub fn unbound(&self, has_tart: bool) -> impl Iterator<Item = &str> {
        self.platform_keys.iter().copied().filter(move |_| !has_tart)
    }

    fn bind_platform(&self, entry: &mut Value, has_tart: bool) -> Result<(), Invalid> {
        let Platform { os, arch, runtime, headless } = self.platform;
        if has_tart && runtime == Runtime::Tart {
            if arch != Some(Arch::Arm64) {
                let cause = "tart runs only arm64; give `runtime` vetu for another provider";
                return Err(Invalid::at(["arch"], cause));
            }
            let given = TART_KEYS.iter().filter_map(|(key, option)| {
                Some(((*option).to_owned(), self.tart.get(key)?.clone()))
            });
            let options = [("os".into(), json!(os)), ("headless".into(), headless.into())];
            entry["options"][TART] = Map::from_iter(given.chain(options)).into();
            entry["provider"] = TART.into();
            // tart cannot install a key, so Orchard's default password is the only way in.
            if entry["login"].is_object() && entry["login"]["password"].is_null() {
                entry["login"]["password"] = DEFAULT_LOGIN.into();
            }
            return Ok(());
        }
        let but = if has_tart { "`runtime` is vetu" } else { "this cluster has no tart host" };
        let keys = TART_KEYS[..NEEDING_TART].iter().map(|(key, _)| *key);
        let mut keys = keys.filter(|key| !self.tart[key].is_null());
        let shares = runtime == Runtime::Vetu && entry["host_dirs"].is_array();
        if let Some(key) = keys.next().or(shares.then_some("hostDirs")) {
            return Err(Invalid::at([key], format!("needs tart, and {but}; leave it out")));
        }
        if has_tart {
            (entry["not_provider"], entry["arch"]) = (json!(tart_name()), json!(arch));
        }
        Ok(())
    }

    fn bind_needs(&self, entry: &mut Value, has_tart: bool) -> Result<(), Invalid> {
        let (mut resources, mut labels) = (self.resources.clone(), self.labels.clone());
        for (resource, key) in [(CORES, "cpu"), (MEMORY, "memory")] {
            match (resources.remove(resource).unwrap_or(0), entry[key].as_u64()) {
                (0, _) => {}
                (asked, None) => entry[key] = asked.into(),
                (asked, Some(size)) if asked <= size => {}
                _ => {
                    let cause = format!("is above `{key}`, which is what shoal counts; raise that");
                    return Err(Invalid::at(["resources", resource], cause));
                }
            }
        }
        match (resources.get(SLOTS).filter(|_| self.platform.takes_slot()), has_tart) {
            // Orchard adds this slot itself and clients send it back, so ignore it with no tart
            // host.
            (Some(1), false) => drop(resources.remove(SLOTS)),
            (Some(0), true) => {
                let cause = "a macOS guest takes one, since a Mac runs only two; leave it out";
                return Err(Invalid::at(["resources", SLOTS], cause));
            }
            _ => {}
        }
        if let Some((key, _)) = labels.iter().find(|(_, value)| value.is_empty()) {
            let cause = "is empty, and shoal cannot ask that a host lack a label; give a value";
            return Err(Invalid::at(["labels", key], cause));
        }
        // Add the unit, because Orchard's memory is always in MiB, however small the number.
        if let Some(mib) = entry["memory"].as_u64() {
            entry["memory"] = format!("{mib}MiB").into();
        }
        entry["host"] = labels.remove(WORKER_LABEL).into();
        (entry["resources"], entry["requires"]) = (json!(resources), json!(labels));
        Ok(())
    }

    /// Returns the size fields that an update changes, if any. A field stays as it is if the update
    /// omits it, or repeats the value that was shown (which is rounded for a disk).
    pub fn resize_for(&self, vm: &Vm) -> Result<Option<Sizing>, Invalid> {
        let (shown, mut change) = (Self::read(crate::show_vm(vm))?.entry, json!({ "name": "vm" }));
        for key in RESIZABLE.into_iter().filter(|key| self.entry[key] != shown[key]) {
            change[key] = self.entry[key].clone();
        }
        let change = VmSpec::from_value(change).map_err(in_orchards_words)?.sizing();
        Ok(Some(change).filter(|change| *change != Sizing::default()))
    }

    /// Returns the power state that an update asks for. Only that and the VM's size may change.
    pub fn power_for(&self, vm: &Vm) -> Result<Power, Invalid> {
        const AGAIN: &str = "delete the VM and create it again";
        self.check_honoured()?;
        if Status::of(vm) == Status::Failed {
            return Err(Invalid::whole(format!("the VM has failed; {AGAIN}")));
        }
        let (old, new, tart) = (Platform::of(vm), self.platform, crate::vm::tart_keys(&vm.spec));
        let platform = [
            ("os", old.os != new.os),
            ("arch", old.arch.is_some() && old.arch != new.arch),
            ("runtime", old.runtime != new.runtime),
        ];
        let options = TART_KEYS[..UPDATED_KEYS].iter();
        let options = options.map(|(key, _)| (*key, tart[key] != self.tart[key]));
        if let Some((key, _)) = platform.into_iter().chain(options).find(|(_, differs)| *differs) {
            return Err(Invalid::at([key], format!("cannot change; {AGAIN}")));
        }
        let refuse = |cause| Err(Invalid::at(["powerState"], cause));
        match (&*self.power, tart["suspendable"] == true) {
            ("running", _) => Ok(Power::Running),
            ("stopped", false) | ("suspended", true) => Ok(Power::Stopped),
            ("stopped", true) => refuse("a suspendable VM is not stopped; ask for suspended"),
            ("suspended", false) => refuse("only a suspendable VM is suspended; ask for stopped"),
            (odd, _) => Err(unexpected_value("powerState", POWER_STATES, odd)),
        }
    }
}

fn unexpected_value(key: &str, words: &str, odd: &str) -> Invalid {
    Invalid::at([key], format!("is {words}, not {odd:?}"))
}

/// Renames the field in a fault to Orchard's key for that field.
pub fn in_orchards_words(mut fault: Invalid) -> Invalid {
    match fault.path.first().map(String::as_str) {
        Some("login") => drop(fault.path.remove(0)),
        Some(first) => {
            let renamed = RENAMED.iter().find(|(ours, _)| *ours == first);
            renamed.into_iter().for_each(|(_, theirs)| fault.path[0] = (*theirs).into());
        }
        None => {}
    }
    fault
}

fn convert_startup_script(script: Value, ignored: &mut Vec<String>) -> Result<Value, Invalid> {
    let mut fields = Fields::of(script)?;
    let (script, env): (String, Labels) = (fields.take("script_content")?, fields.take("env")?);
    ignored.extend(fields.rest().map(|key| format!("startup_script.{key}")));
    Ok(if script.trim().is_empty() && env.is_empty() {
        Value::Null
    } else {
        json!({ "script": script, "env": env })
    })
}

fn convert_host_dirs(dirs: Vec<Value>, ignored: &mut Vec<String>) -> Result<Vec<Value>, Invalid> {
    let read = |(at, dir)| {
        let mut fields = Fields::of(dir)?;
        let dir = json!({
            "name": fields.take::<String>("name")?,
            "path": fields.take::<String>("path")?,
            "read_only": fields.take::<bool>("ro")?,
        });
        ignored.extend(fields.rest().map(|key| format!("hostDirs[{at}].{key}")));
        Ok(dir)
    };
    dirs.into_iter().enumerate().map(read).collect()
}
