//! `run`, `stop`, `start`, `scale` and `delete`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use http::Method;
use serde_json::{Map, Value, json};
use shoal_model::api::{OUTCOME_HEADER, Vm};
use shoal_model::document::{MAX_DOCUMENT_BYTES, decode};
use shoal_model::{Name, VmSpec, plural};

use crate::args::{Format, Global, Kind, Run, Usage};
use crate::fleet::{Answer, Fleet};
use crate::output::{Progress, note, plain, print, print_json, situation, warn_of_one_disk};

pub(super) async fn run(global: &Global, run: Run) -> Result<()> {
    let mut options = Map::new();
    for (key, value) in run.options {
        let (plugin, key) = key
            .split_once('.')
            .ok_or_else(|| Usage(format!("--option {key} needs its plugin, as in qemu.{key}")))?;
        options.entry(plugin).or_insert_with(|| json!({}))[key] = value;
    }
    let map = |pairs: Vec<(String, String)>| {
        pairs.into_iter().map(|(key, value)| (key, value.into())).collect::<Map<_, _>>()
    };
    let startup = |path: &PathBuf| {
        let (name, bytes) = super::read_input(path, MAX_DOCUMENT_BYTES)?;
        let script = decode(&bytes)
            .with_context(|| format!("{name} is not UTF-8 text"))?
            .replace("\r\n", "\n");
        anyhow::Ok(json!({ "script": script, "then": run.then.as_deref().unwrap_or("keep") }))
    };
    let entry = json!({
        "restart": run.restart, "ttl": run.ttl, "pull_policy": run.pull_policy,
        "startup": run.script_file.as_ref().map(startup).transpose()?,
        "name": run.name, "image": run.image, "cpu": run.cpu, "memory": run.memory, "disk": run.disk,
        "provider": run.provider, "arch": run.arch, "host": run.host, "storage_class": run.storage_class,
        "control_plane": run.control_plane, "priority": run.priority, "options": options,
        "on_host_lost": run.on_host_lost, "at_most_once": run.at_most_once,
        "requires": map(run.requires), "resources": map(run.resources), "labels": map(run.labels),
    });
    let spec = VmSpec::from_value(entry).map_err(|fault| Usage(fault.to_string()))?;
    let (fleet, progress) =
        (Fleet::connect(global)?, Progress::start(&format!("placing {}", spec.name)));
    let path = if run.dry_run { "vms?dry_run=true" } else { "vms?wait=placed" };
    let answer = fleet.call(Method::POST, path, Some(&spec.to_value())).await?;
    drop(progress);
    let mut results = Results::new(global, run.dry_run);
    results.add("created", answer)?;
    results.finish(false)
}

/// `verb` is `stop` or `start`.
pub(super) async fn switch(global: &Global, vm: &Name, verb: &str) -> Result<()> {
    let answer =
        Fleet::connect(global)?.call(Method::POST, &format!("vms/{vm}/{verb}"), None).await?;
    let text = match answer.header(OUTCOME_HEADER) {
        "unchanged" => format!("vm {vm} unchanged: {}", situation(&answer.read()?)),
        _ => format!("vm {vm} will {verb}"),
    };
    if verb == "stop" {
        note_owner(&answer.read()?, "starts it again");
    }
    crate::output::report(global, &answer, text)
}

/// Says that a change to a member will not last.
fn note_owner(Vm { spec, status, .. }: &Vm, deed: &str) {
    let task = status.task.as_ref().map(|name| ("task", name));
    if let Some((kind, owner)) = task.or(status.pool.as_ref().map(|name| ("pool", name))) {
        note(format!("note: {} belongs to the {kind} {owner}, which {deed}", spec.name));
    }
}

pub(super) async fn scale(global: &Global, pool: &Name, replicas: u64) -> Result<()> {
    let (path, body) = (format!("pools/{pool}/scale"), json!({ "replicas": replicas }));
    let answer = Fleet::connect(global)?.call(Method::POST, &path, Some(&body)).await?;
    crate::output::report(
        global,
        &answer,
        format!("pool {pool} is scaled to {}", plural(replicas, "VM")),
    )
}

pub(super) async fn delete(global: &Global, kind: Kind, names: &[Name], force: bool) -> Result<()> {
    let (route, query) = match kind {
        Kind::Vm | Kind::Pool | Kind::Task | Kind::Offer => {
            (kind.route(), format!("?force={force}"))
        }
        Kind::Plugin | Kind::Image | Kind::Account if force => {
            return Err(Usage("that waits for no host, so it takes no --force".into()).into());
        }
        Kind::Plugin | Kind::Image | Kind::Account => (kind.route(), String::new()),
        _ => {
            let limit = "only VMs, pools, tasks, images, offers, plugins and accounts can be deleted; for a host, see `shoal host forget`";
            return Err(Usage(limit.into()).into());
        }
    };
    let (fleet, mut results, mut faults) =
        (Fleet::connect(global)?, Results::new(global, false), Vec::new());
    for name in names {
        match fleet.call(Method::DELETE, &format!("{route}/{name}{query}"), None).await {
            Ok(answer) => results.add("deleted", answer)?,
            // One name that is wrong is no reason to keep the others.
            Err(error) if crate::fleet::is_not_found(&error) => faults.push(error.to_string()),
            Err(error) => return Err(error),
        }
    }
    results.finish(names.len() > 1)?;
    if faults.is_empty() { Ok(()) } else { bail!(faults.join("\n")) }
}

/// Prints a line for each write as it is made, or all of them as JSON at the end.
pub(super) struct Results {
    format: Format,
    dry_run: bool,
    values: Vec<Value>,
    on_one_disk: bool,
}

impl Results {
    pub(super) fn new(global: &Global, dry_run: bool) -> Self {
        Self { format: global.output, dry_run, values: Vec::new(), on_one_disk: false }
    }

    pub(super) fn add(&mut self, verb: &str, answer: Answer) -> Result<()> {
        self.on_one_disk |= answer.is_on_one_disk();
        if self.format == Format::Json {
            self.values.push(answer.value);
            return Ok(());
        }
        if answer.value["kind"] != "vm" {
            return print(plain(&self.line(verb, &answer.value)));
        }
        let vm: Vm = answer.read()?;
        match verb {
            "deleted" => note_owner(&vm, "makes another"),
            "updated" => note_owner(&vm, "changes it back"),
            _ => {}
        }
        let (name, status) = (&vm.spec.name, &vm.status);
        print(match verb {
            "created" if self.dry_run && status.policy.is_some() => {
                format!("vm {name} would be created and {}", status.message)
            }
            "created" if self.dry_run => format!("vm {name} would be created: {}", situation(&vm)),
            "created" => format!("vm {name} created: {}", situation(&vm)),
            "deleted" if ["host-unreachable", "host-lost"].contains(&&*status.reason) => {
                format!("vm {name} deleted; its host is unreachable, and removes it on return")
            }
            _ if self.dry_run => format!("vm {name} would be {verb}"),
            _ => format!("vm {name} {verb}"),
        })
    }

    /// For anything but a VM.
    fn line(&self, verb: &str, object: &Value) -> String {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, name) = (text(&object["kind"]), text(&object["name"]));
        let version =
            if kind == "image" { format!(":{}", text(&object["version"])) } else { String::new() };
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let offline = conditions.find(|one| one["type"] == "online" && one["status"] == false);
        let offline =
            offline.filter(|_| verb != "deleted" || object["status"]["phase"] == "deleting");
        let delay = offline.map(|one| format!("; it waits, since {}", text(&one["message"])));
        let draining = object["status"]["deadline"].as_str().filter(|_| verb == "deleted");
        let delay = delay.or(draining.map(|deadline| format!("; its VMs have until {deadline}")));
        let tense = if self.dry_run { "would be " } else { "" };
        format!("{kind} {name}{version} {tense}{verb}{}", delay.unwrap_or_default())
    }

    pub(super) fn finish(self, as_list: bool) -> Result<()> {
        if self.on_one_disk {
            warn_of_one_disk();
        }
        match self.format {
            Format::Json if as_list => print_json(&json!({ "items": self.values, "next": null })),
            _ => self.values.iter().try_for_each(print_json),
        }
    }
}
