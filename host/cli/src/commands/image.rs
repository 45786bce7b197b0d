//! `image pull`, `image prune` and `get images`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use http::Method;
use serde_json::{Value, json};
use shoal_model::Name;
use shoal_model::image_cache::{ImageCache, ImageCaches, PruneRequest};
use shoal_model::pull::{HostPull, Pull, PullRequest, PullState};

use super::read::tabulate;
use crate::api_client::ApiClient;
use crate::args::{Format, Global, Kind};
use crate::output::{Progress, images, note, plain, print, print_json};

const FIRST_GAP: Duration = Duration::from_millis(20);
const LONGEST_GAP: Duration = Duration::from_millis(500);

pub(super) async fn pull(
    global: &Global,
    image: String,
    hosts: Vec<Name>,
    provider: Option<Name>,
) -> Result<()> {
    let (api, progress) =
        (ApiClient::connect(global)?, Progress::start(&format!("pulling {image}")));
    let mut request = PullRequest { image, hosts, provider, id: None };
    let (mut told, mut gap) = (BTreeMap::new(), FIRST_GAP);
    let (answer, pull) = loop {
        let answer = api.call(Method::POST, "pulls", Some(&json!(request))).await?;
        let pull: Pull = answer.read()?;
        if pull.done {
            break (answer, pull);
        }
        let pulling = pull.hosts.iter().filter(|one| one.progress.state == PullState::Pulling);
        let lines: Vec<_> = pulling
            .map(|one| ((one.host.clone(), one.provider.clone()), describe_pull(one)))
            .collect();
        progress.show(&Vec::from_iter(lines.iter().map(|(_, line)| &**line)).join("; "));
        for (place, line) in lines {
            if told.insert(place, line.clone()).as_ref() != Some(&line) {
                progress.log(&line);
            }
        }
        request.id = Some(pull.id);
        tokio::time::sleep(gap).await;
        gap = (gap * 2).min(LONGEST_GAP);
    };
    drop(progress);
    let having = |state| pull.hosts.iter().filter(move |one| one.progress.state == state);
    match global.output {
        Format::Json => print_json(&answer.value)?,
        Format::Table => {
            having(PullState::Done).try_for_each(|one| print(plain(&describe_pull(one))))?
        }
    }
    // An image reference seldom suits every provider, so a refusal is only a note if some host
    // pulled the image and the user named no hosts.
    let mut faults: Vec<_> = having(PullState::Failed).map(describe_pull).collect();
    match having(PullState::Done).next() {
        Some(_) if request.hosts.is_empty() => having(PullState::Refused)
            .for_each(|one| note(format!("note: passed over {}", describe_pull(one)))),
        _ => faults.extend(having(PullState::Refused).map(describe_pull)),
    }
    if faults.is_empty() { Ok(()) } else { bail!(faults.join("\n")) }
}

fn describe_pull(HostPull { host, provider, progress }: &HostPull) -> String {
    let message = &progress.message;
    let percent = progress.percent.filter(|_| !message.contains('%'));
    match (&progress.image_fqn, percent) {
        (Some(fqn), _) => format!("{host} ({provider}) has {fqn}"),
        (None, Some(percent)) => format!("{host} ({provider}): {message}, {percent}%"),
        (None, None) => format!("{host} ({provider}): {message}"),
    }
}

/// Prints the catalogue, and then what each host has.
pub(super) async fn list(global: &Global, api: &ApiClient, mut catalogue: Value) -> Result<()> {
    let answer = api.get("image-caches").await?;
    let ImageCaches { caches } = answer.read()?;
    cache_faults(&caches).for_each(|fault| note(format!("note: images are missing from {fault}")));
    if global.output == Format::Json {
        catalogue["caches"] = answer.value["caches"].clone();
        return print_json(&catalogue);
    }
    let mut tables = vec![tabulate(Kind::Image, &catalogue)?, images::caches(&caches)];
    tables.retain(|table| !table.is_empty());
    if tables.is_empty() {
        note("There are no images.");
        return Ok(());
    }
    print(tables.join("\n\n"))
}

pub(super) async fn prune(global: &Global, hosts: Vec<Name>, dry_run: bool) -> Result<()> {
    let request = json!(PruneRequest { hosts, dry_run });
    let answer = ApiClient::connect(global)?
        .call(Method::POST, "image-caches/prune", Some(&request))
        .await?;
    let ImageCaches { caches } = answer.read()?;
    let faults: Vec<_> = cache_faults(&caches).collect();
    match (global.output, images::pruned(&caches, dry_run)) {
        (Format::Json, _) => print_json(&answer.value)?,
        (Format::Table, Some(report)) => print(report)?,
        (Format::Table, None) if caches.is_empty() => {
            note("No host has a provider that can prune images.")
        }
        (Format::Table, None) if faults.is_empty() => note("There are no unused images."),
        (Format::Table, None) => {}
    }
    if faults.is_empty() { Ok(()) } else { bail!(faults.join("\n")) }
}

fn cache_faults(caches: &[ImageCache]) -> impl Iterator<Item = String> {
    caches.iter().filter_map(|cache| {
        Some(format!("{}: {}", images::cache_label(cache), cache.error.as_ref()?))
    })
}
