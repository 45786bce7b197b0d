//! `apply`. Every entry is checked, here and with the cluster, before any is applied.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use http::Method;
use serde_json::Value;
use shoal_convert::{Conversion, Foreign};
use shoal_model::api::{Host, OUTCOME_HEADER, Page};
use shoal_model::document::{FileError, Invalid, MAX_DOCUMENT_BYTES};
use shoal_model::manifest::{Entry, Manifest};
use shoal_model::object::ASSUMED_IMAGES_KEY;

use super::change::Results;
use super::convert;
use crate::api_client::{ApiClient, Refusal, Reply};
use crate::args::Global;
use crate::output::{Progress, loss_lines, losses_of, note, prompt};

/// A manifest, or other systems' files once converted. It traces an entry's fault to its file.
pub(super) enum Source {
    Own(Manifest),
    Converted(Box<Conversion>),
}

impl Source {
    pub(super) fn entries(&self) -> &[Entry] {
        match self {
            Self::Own(manifest) => manifest.entries(),
            Self::Converted(conversion) => conversion.entries(),
        }
    }

    fn blame(&self, entry: &Entry, invalid: Invalid) -> FileError {
        match self {
            Self::Own(manifest) => manifest.blame(entry, invalid),
            Self::Converted(conversion) => conversion.blame(entry, invalid),
        }
    }
}

pub(super) async fn apply(
    global: &Global,
    files: &[PathBuf],
    dry_run: bool,
    yes: bool,
) -> Result<()> {
    let manifests = read_all(global, files).await?;
    let mut entries: Vec<_> = manifests
        .iter()
        .flat_map(|file| file.entries().iter().map(move |entry| (file, entry)))
        .collect();
    let mut names = HashSet::new();
    if let Some((file, entry)) =
        entries.iter().find(|(_, one)| !names.insert((one.kind, &one.name)))
    {
        let cause = format!(
            "an earlier file has a {} of this name too; rename one",
            entry.kind.replace("vm", "VM")
        );
        bail!(file.blame(entry, Invalid::at(["name"], cause)));
    }
    // Images go first, because the other entries may refer to them.
    entries.sort_by_key(|(_, entry)| entry.kind != "image");
    let images = entries.iter().map(|(_, entry)| *entry).filter(|entry| entry.kind == "image");
    let images: BTreeMap<_, _> = images.map(|image| (&*image.name, &image.value)).collect();
    let (api, progress) = (ApiClient::connect(global)?, Progress::start("checking"));
    let (mut plans, mut faults) = (Vec::new(), Vec::new());
    for (file, entry) in &entries {
        progress.show(&format!("checking {}", entry.name));
        match put(&api, file, entry, &with_assumed_images(&images, entry), "dry_run=true").await {
            Ok(plan) => plans.push(plan),
            Err(error) if error.is::<FileError>() => faults.push(error.to_string()),
            Err(error) => return Err(error),
        }
        if faults.len() == Manifest::MAX_FAULTS {
            break;
        }
    }
    if !faults.is_empty() {
        bail!(faults.join("\n"));
    }
    drop(progress);
    if !dry_run && !yes && prompt::can_ask() {
        confirm_losses(&plans)?;
    }
    let progress = Progress::start("applying");
    let (mut results, count) = (Results::new(global, dry_run), entries.len());
    for (done, ((file, entry), plan)) in entries.iter().zip(plans).enumerate() {
        progress.show(&format!("applying {} ({} of {count})", entry.name, done + 1));
        let stopped = || format!("stopped after {done} of {count}; apply it again to finish");
        let query = if entry.kind == "vm" { "wait=placed" } else { "" };
        let answer = match dry_run {
            true => plan,
            false => put(&api, file, entry, &entry.value, query).await.with_context(stopped)?,
        };
        let verb = answer.header(OUTCOME_HEADER).to_owned();
        progress.aside(|| results.add(&verb, answer))?;
    }
    drop(progress);
    if dry_run && count > images.len() + 1 {
        note("note: each VM was tried alone, so they may not all fit together");
    }
    results.finish(true)
}

/// Asks before an update destroys a VM or a task's replica. A pool's replicas are meant to be
/// replaced, so they need no confirmation.
fn confirm_losses(plans: &[Reply]) -> Result<()> {
    let changes = plans.iter().filter(|plan| plan.header(OUTCOME_HEADER) == "updated");
    let lasting = changes.filter(|plan| plan.value["kind"] == "task" || plan.value["kind"] == "vm");
    let losses: Vec<_> = lasting.flat_map(|plan| losses_of(&plan.value)).collect();
    if losses.is_empty() {
        return Ok(());
    }
    format!("This manifest{}", loss_lines(&losses, true)).lines().for_each(note);
    if !prompt::confirm("Apply it?")? {
        bail!("nothing was applied");
    }
    Ok(())
}

/// Returns the entry with the manifests' images that it names attached, for a dry run. If the named
/// version is missing, the image's other versions are attached, so that the refusal can list them.
fn with_assumed_images(images: &BTreeMap<&str, &Value>, entry: &Entry) -> Value {
    let mut named = BTreeMap::new();
    for image in images_in(&entry.value) {
        let stem = format!("{}:", image.split(':').next().unwrap_or(image));
        let versions = images
            .range::<str, _>((Bound::Included(&*stem), Bound::Unbounded))
            .take_while(|(name, _)| name.starts_with(&stem));
        match images.get_key_value(image) {
            Some(exact) => named.extend([exact].map(|(name, value)| (*name, *value))),
            None => named.extend(versions.map(|(name, value)| (*name, *value))),
        }
    }
    let mut value = entry.value.clone();
    if !named.is_empty() {
        value[ASSUMED_IMAGES_KEY] = named.into_values().cloned().collect();
    }
    value
}

/// Returns the images that a VM, a pool's template or a task's members name.
fn images_in(entry: &Value) -> Vec<&str> {
    let members = ["vm", "pool"].into_iter().filter_map(|key| entry[key].as_array()).flatten();
    let inner = members.chain(entry.get("template")).flat_map(images_in);
    entry["image"].as_str().into_iter().chain(inner).collect()
}

/// Reads every file. Other systems' files are converted together, as they may refer to each other.
pub(super) async fn read_all(global: &Global, paths: &[PathBuf]) -> Result<Vec<Source>> {
    let (mut sources, mut foreign) = (Vec::new(), Vec::new());
    for path in paths {
        let (name, bytes) = super::read_input(path, MAX_DOCUMENT_BYTES)?;
        match read_manifest(path, &name, &bytes) {
            Ok(manifest) => sources.push(Source::Own(manifest)),
            Err(faults) => foreign.push(Foreign::parse(&name, &bytes).map_err(|_| faults)?),
        }
    }
    if !foreign.is_empty() {
        let has_tart = foreign.iter().any(Foreign::depends_on_tart) && has_tart(global).await?;
        let conversion = convert::convert_and_print_notes(&foreign, has_tart)?;
        match convert::remotes_advice(&conversion) {
            Some(advice) if sources.is_empty() && conversion.entries().is_empty() => {
                bail!("there is nothing to apply: {advice}")
            }
            Some(advice) => note(format!("note: {advice}")),
            None => {}
        }
        sources.push(Source::Converted(Box::new(conversion)));
    }
    Ok(sources)
}

async fn has_tart(global: &Global) -> Result<bool> {
    let hosts: Page<Host> =
        crate::api_client::read(&ApiClient::connect(global)?.list("hosts").await?)?;
    Ok(hosts.items.iter().any(shoal_orchard::has_tart))
}

fn read_manifest(path: &Path, name: &str, bytes: &[u8]) -> Result<Manifest> {
    let beside = |file: &str| {
        let script = path.parent().unwrap_or(Path::new("")).join(file);
        let read = super::read_input(&Path::new(".").join(script), MAX_DOCUMENT_BYTES);
        read.map(|(_, bytes)| bytes).map_err(|error| format!("{error:#}"))
    };
    Manifest::parse_with(name, bytes, beside).map_err(|faults| {
        anyhow!(faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
    })
}

/// Sends one entry. If the cluster finds it invalid, the error points to the place in the file.
async fn put(
    api: &ApiClient,
    file: &Source,
    entry: &Entry,
    body: &Value,
    query: &str,
) -> Result<Reply> {
    let path = format!("{}s/{}?{query}", entry.kind, entry.name);
    api.call(Method::PUT, &path, Some(body)).await.map_err(|error| {
        match error.downcast_ref::<Refusal>() {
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
        }
    })
}
