//! `run`, `stop`, `start` and `scale`, and the report of what a write did.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use http::Method;
use serde_json::{Map, Value, json};
use shoal_model::api::{OUTCOME_HEADER, Vm};
use shoal_model::document::{MAX_DOCUMENT_BYTES, decode};
use shoal_model::{Name, Reason, VmSpec, format_duration, plural};

use crate::api_client::{ApiClient, Reply};
use crate::args::{Format, Global, Run, Scale, Usage};
use crate::output::{
    Progress, loss_lines, losses_of, note, plain, print, print_json, situation, warn_of_one_disk,
};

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
        let script = decode(&bytes).with_context(|| format!("{name} is not UTF-8 text"))?;
        anyhow::Ok(json!({ "script": script, "then": run.then.as_deref().unwrap_or("keep") }))
    };
    let user_data = |path: &PathBuf| {
        let (name, bytes) = super::read_input(path, MAX_DOCUMENT_BYTES)?;
        shoal_model::user_data::from_file(&bytes).map_err(|cause| anyhow!("{name}: {cause}"))
    };
    let entry = json!({
        "user_data": run.user_data_file.as_ref().map(user_data).transpose()?,
        "restart": run.restart, "ttl": run.ttl, "pull_policy": run.pull_policy,
        "startup": run.script_file.as_ref().map(startup).transpose()?,
        "name": run.name, "image": run.image, "cpu": run.cpu, "memory": run.memory, "disk": run.disk,
        "provider": run.provider, "arch": run.arch, "host": run.host, "storage_class": run.storage_class,
        "control_plane": run.control_plane, "priority": run.priority, "options": options,
        "on_host_lost": run.on_host_lost, "at_most_once": run.at_most_once,
        "requires": map(run.requires), "resources": map(run.resources), "labels": map(run.labels),
    });
    let spec = VmSpec::from_value(entry).map_err(|fault| Usage(fault.to_string()))?;
    let (api, progress) =
        (ApiClient::connect(global)?, Progress::start(&format!("placing {}", spec.name)));
    let path = if run.dry_run { "vms?dry_run=true" } else { "vms?wait=placed" };
    let answer = api.call(Method::POST, path, Some(&spec.to_value())).await?;
    drop(progress);
    let mut results = Results::new(global, run.dry_run);
    results.add("created", answer)?;
    results.finish(false)
}

/// Stops or starts a VM. `verb` is `stop` or `start`.
pub(super) async fn stop_or_start(global: &Global, vm: &Name, verb: &str) -> Result<()> {
    let answer =
        ApiClient::connect(global)?.call(Method::POST, &format!("vms/{vm}/{verb}"), None).await?;
    let text = match answer.header(OUTCOME_HEADER) {
        "unchanged" => format!("vm {vm} unchanged: {}", situation(&answer.read()?)),
        _ => format!("vm {vm} will {verb}{}", loss_lines(&losses_of(&answer.value), false)),
    };
    if verb == "stop" {
        note_owner(&answer.read()?, "starts it again");
    }
    crate::output::report(global, &answer, text)
}

/// If the VM is a replica, warns that its owner will undo the change.
fn note_owner(Vm { spec, status, .. }: &Vm, deed: &str) {
    let task = status.task.as_ref().map(|name| ("task", name));
    if let Some((kind, owner)) = task.or(status.pool.as_ref().map(|name| ("pool", name))) {
        note(format!("note: {} belongs to the {kind} {owner}, which {deed}", spec.name));
    }
}

pub(super) async fn scale(global: &Global, options: &Scale) -> Result<()> {
    let (pool, replicas) = options.read()?;
    let Scale { force, dry_run, .. } = *options;
    let path = format!("pools/{pool}/scale?force={force}&dry_run={dry_run}");
    let body = json!({ "replicas": replicas });
    let answer = ApiClient::connect(global)?.call(Method::POST, &path, Some(&body)).await?;
    let (tense, count) = (if dry_run { "would be" } else { "is" }, plural(replicas, "VM"));
    let losses = loss_lines(&losses_of(&answer.value), dry_run);
    crate::output::report(global, &answer, format!("pool {pool} {tense} scaled to {count}{losses}"))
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

    pub(super) fn add(&mut self, verb: &str, reply: Reply) -> Result<()> {
        let unfit = reply.value["status"]["unplaceable"].as_str().filter(|_| verb != "deleted");
        if let Some((name, cause)) = reply.value["name"].as_str().zip(unfit) {
            note(format!("warning: no host can take a member of {name} for now: {cause}"));
        }
        if verb == "updated" && reply.value["template"]["power"] == "stopped" {
            let members = reply.value["status"]["vms"].as_array().into_iter().flatten();
            let running = members.filter(|vm| vm["phase"] == "running");
            let names: Vec<_> = running.filter_map(|vm| vm["name"].as_str()).collect();
            if !names.is_empty() {
                note(format!("note: `power` stops {} at once, busy or not", names.join(", ")));
            }
        }
        let line = match reply.value["kind"] == "vm" && self.format == Format::Table {
            true => self.vm_line(verb, &reply.read()?),
            false => plain(&self.object_line(verb, &reply.value)),
        };
        let mut losses = losses_of(&reply.value);
        if verb == "deleted" {
            // The "deleted" line above the losses already gives the reason.
            losses.iter_mut().for_each(|loss| loss.reason.clear());
        }
        self.add_line(line + &loss_lines(&losses, self.dry_run), reply)
    }

    pub(super) fn add_line(&mut self, line: String, reply: Reply) -> Result<()> {
        self.on_one_disk |= reply.is_on_one_disk();
        match self.format {
            Format::Json => self.values.push(reply.value),
            Format::Table => print(line)?,
        }
        Ok(())
    }

    fn vm_line(&self, verb: &str, vm: &Vm) -> String {
        match verb {
            "deleted" => note_owner(vm, "makes another"),
            "updated" => note_owner(vm, "changes it back"),
            _ => {}
        }
        let (name, status) = (&vm.spec.name, &vm.status);
        let resize = status.pending_resize().filter(|_| verb != "deleted");
        let resize = resize.map(|condition| format!(": {}", condition.message)).unwrap_or_default();
        // A `ttl` counts from the VM's placement, so a new one may be nearly up.
        if let Some((ttl, at)) = vm.spec.ttl.zip(status.scheduled_at).filter(|_| verb == "updated")
        {
            let left = at.plus(ttl.0).since(SystemTime::now().into()).as_secs();
            let left = format_duration(Duration::from_secs(left));
            note(format!("note: the ttl of {name} deletes it, with its disk, in {left}"));
        }
        match verb {
            "created" if self.dry_run && status.policy.is_some() => {
                format!("vm {name} would be created and {}", status.message)
            }
            "created" if self.dry_run => format!("vm {name} would be created: {}", situation(vm)),
            "created" => format!("vm {name} created: {}", situation(vm)),
            _ if self.dry_run => format!("vm {name} would be {verb}{resize}"),
            "deleted" if matches!(status.reason, Reason::HostUnreachable | Reason::HostLost) => {
                format!("vm {name} deleted; its host is unreachable, and removes it on return")
            }
            _ => format!("vm {name} {verb}{resize}"),
        }
    }

    /// Describes a write to any object other than a VM.
    fn object_line(&self, verb: &str, object: &Value) -> String {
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
