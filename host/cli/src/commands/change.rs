//! `apply`, `run` and `delete`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use http::Method;
use serde_json::{Map, Value, json};
use shoal_model::api::{OUTCOME_HEADER, Vm};
use shoal_model::document::{Invalid, MAX_DOCUMENT_BYTES, decode};
use shoal_model::manifest::{Entry, Manifest};
use shoal_model::plugin::Plugin;
use shoal_model::{Name, VmSpec, plural};

use crate::args::{Format, Global, Kind, Run, Usage};
use crate::fleet::{Answer, Fleet, Refusal};
use crate::output::{Progress, note, print, print_json, situation, warn_of_one_disk};

pub(super) async fn apply(global: &Global, files: &[PathBuf], dry_run: bool) -> Result<()> {
    let manifests = files.iter().map(|path| read_manifest(path)).collect::<Result<Vec<_>>>()?;
    let entries: Vec<_> = manifests
        .iter()
        .flat_map(|file| file.entries().iter().map(move |entry| (file, entry)))
        .collect();
    let mut names = HashSet::new();
    if let Some((file, entry)) = entries.iter().find(|(_, entry)| !names.insert(&entry.spec.name)) {
        bail!(file.blame(
            entry,
            Invalid::at(["name"], "an earlier file has a VM of this name too; rename one")
        ));
    }
    let (fleet, progress) = (Fleet::connect(global)?, Progress::start("checking"));
    let (mut plans, mut faults) = (Vec::new(), Vec::new());
    for (file, entry) in &entries {
        progress.show(&format!("checking {}", entry.spec.name));
        match put(&fleet, file, entry, "dry_run=true").await {
            Ok(plan) => plans.push(plan),
            Err(error) if error.is::<shoal_model::document::FileError>() => {
                faults.push(error.to_string())
            }
            Err(error) => return Err(error),
        }
        if faults.len() == Manifest::MAX_FAULTS {
            break;
        }
    }
    if !faults.is_empty() {
        bail!(faults.join("\n"));
    }
    let mut results = Results::new(global, dry_run);
    for (done, ((file, entry), plan)) in entries.iter().zip(plans).enumerate() {
        progress.show(&format!("applying {} ({} of {})", entry.spec.name, done + 1, entries.len()));
        let stopped = || {
            format!(
                "stopped after {} of {}; apply it again to finish",
                done,
                plural(entries.len(), "VM")
            )
        };
        let answer = if dry_run {
            plan
        } else {
            put(&fleet, file, entry, "wait=placed").await.with_context(stopped)?
        };
        let verb = answer.header(OUTCOME_HEADER).to_owned();
        progress.aside(|| results.add(&verb, answer))?;
    }
    drop(progress);
    if dry_run && entries.len() > 1 {
        note("note: each VM was tried alone, so they may not all fit together");
    }
    results.finish(true)
}

fn read_manifest(path: &Path) -> Result<Manifest> {
    let (name, bytes) = super::read_input(path, MAX_DOCUMENT_BYTES)?;
    let beside = |file: &str| {
        let script = path.parent().unwrap_or(Path::new("")).join(file);
        let read = super::read_input(&Path::new(".").join(script), MAX_DOCUMENT_BYTES);
        read.map(|(_, bytes)| bytes).map_err(|error| format!("{error:#}"))
    };
    Manifest::parse_with(&name, &bytes, beside).map_err(|faults| {
        anyhow!(faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
    })
}

/// A fault that the cluster finds in the entry is given its place in the file.
async fn put(fleet: &Fleet, file: &Manifest, entry: &Entry, query: &str) -> Result<Answer> {
    let outcome = fleet
        .call(
            Method::PUT,
            &format!("vms/{}?{query}", entry.spec.name),
            Some(&entry.spec.to_value()),
        )
        .await;
    outcome.map_err(|error| match error.downcast_ref::<Refusal>() {
        Some(Refusal(problem)) if problem.status == 422 => {
            let mut fault = Invalid { path: problem.field.clone(), message: String::new() };
            fault.message = problem
                .detail
                .strip_prefix(&fault.to_string())
                .unwrap_or(&problem.detail)
                .to_owned();
            file.blame(entry, fault).into()
        }
        _ => error,
    })
}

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
        "provider": run.provider, "host": run.host, "storage_class": run.storage_class,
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
    crate::output::report(global, &answer, text)
}

pub(super) async fn delete(global: &Global, kind: Kind, names: &[Name], force: bool) -> Result<()> {
    let (route, query) = match kind {
        Kind::Vm => (kind.route(), format!("?force={force}")),
        Kind::Plugin => (kind.route(), String::new()),
        _ => {
            let limit = "only VMs and plugins can be deleted; for a host, see `shoal host forget`";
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
struct Results {
    format: Format,
    dry_run: bool,
    values: Vec<Value>,
    on_one_disk: bool,
}

impl Results {
    fn new(global: &Global, dry_run: bool) -> Self {
        Self { format: global.output, dry_run, values: Vec::new(), on_one_disk: false }
    }

    fn add(&mut self, verb: &str, answer: Answer) -> Result<()> {
        self.on_one_disk |= answer.is_on_one_disk();
        if self.format == Format::Json {
            self.values.push(answer.value);
            return Ok(());
        }
        if answer.value["kind"] == "plugin" {
            return print(format!("plugin {} {verb}", answer.read::<Plugin>()?.name));
        }
        let vm: Vm = answer.read()?;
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

    fn finish(self, as_list: bool) -> Result<()> {
        if self.on_one_disk {
            warn_of_one_disk();
        }
        match self.format {
            Format::Json if as_list => print_json(&json!({ "items": self.values, "next": null })),
            _ => self.values.iter().try_for_each(print_json),
        }
    }
}
