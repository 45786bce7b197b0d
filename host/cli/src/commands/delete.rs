//! `delete`.

use anyhow::{Result, bail};
use http::Method;
use serde::Deserialize;
use shoal_model::Uid;

use super::apply::{Source, read_all};
use super::change::Results;
use crate::api_client::{ApiClient, Reply, is_not_found};
use crate::args::{Delete, Global, Kind, Usage};
use crate::output::note;

pub(super) async fn run(global: &Global, options: &Delete) -> Result<()> {
    match options.kind {
        Some(kind) => delete_by_name(global, kind, options).await,
        None => delete_from_manifests(global, options).await,
    }
}

async fn delete_by_name(global: &Global, kind: Kind, options: &Delete) -> Result<()> {
    match kind {
        Kind::Vm | Kind::Pool | Kind::Task | Kind::Offer => {}
        Kind::Plugin | Kind::Image | Kind::Account if options.force => {
            return Err(Usage("that waits for no host, so it takes no --force".into()).into());
        }
        Kind::Plugin | Kind::Image | Kind::Account => {}
        _ => {
            let limit = "only VMs, pools, tasks, images, offers, plugins and accounts can be deleted; for a host, see `shoal host forget`";
            return Err(Usage(limit.into()).into());
        }
    }
    let objects = options.names.iter().map(|name| (kind.route().to_owned(), &**name));
    let absent = delete(global, objects.collect(), options.names.len() > 1, options).await?;
    if absent.is_empty() { Ok(()) } else { bail!(absent.join("\n")) }
}

/// Deletes the entries of manifests, having read all of them first.
async fn delete_from_manifests(global: &Global, options: &Delete) -> Result<()> {
    let sources = read_all(global, &options.files).await?;
    let mut entries = Vec::new();
    for source in &sources {
        for entry in source.entries() {
            match source {
                // A converted file only refers to the image, which other objects may use too.
                Source::Converted(_) if entry.kind == "image" => {
                    note(format!("note: the image {} stays in the catalogue", entry.name));
                }
                _ => entries.push(entry),
            }
        }
    }
    // Offers go first: they need the highest role, so a refusal comes before anything is lost.
    // Images go last, because the other entries may use them.
    entries.sort_by_key(|entry| (entry.kind != "offer", entry.kind == "image"));
    let objects = entries.iter().map(|entry| (format!("{}s", entry.kind), &*entry.name));
    // A missing object is no error, so that the command can be repeated, like `apply`.
    let absent = delete(global, objects.collect(), true, options).await?;
    absent.iter().for_each(|cause| note(format!("note: {cause}")));
    Ok(())
}

async fn delete_one(api: &ApiClient, route: &str, name: &str, options: &Delete) -> Result<Reply> {
    let (path, Delete { force, dry_run, .. }) = (format!("{route}/{name}"), options);
    // Plugins and accounts have no VMs to lose, so a dry run only checks that they exist.
    if ["plugins", "accounts"].contains(&route) {
        return api.call(if *dry_run { Method::GET } else { Method::DELETE }, &path, None).await;
    }
    let plan =
        api.call(Method::DELETE, &format!("{path}?force={force}&dry_run=true"), None).await?;
    if *dry_run {
        return Ok(plan);
    }
    // Delete by uid, so that a retry after a lost reply cannot delete a new object of that name.
    let uid = Uid::deserialize(&plan.value["uid"])?;
    api.call(Method::DELETE, &format!("{path}?force={force}&uid={uid}"), None).await
}

/// Deletes objects, each given as a route and a name. Returns the errors for those not found.
async fn delete(
    global: &Global,
    objects: Vec<(String, &str)>,
    as_list: bool,
    options: &Delete,
) -> Result<Vec<String>> {
    let (api, mut results, mut absent) =
        (ApiClient::connect(global)?, Results::new(global, options.dry_run), Vec::new());
    for (done, (route, name)) in objects.iter().enumerate() {
        match delete_one(&api, route, name, options).await {
            Ok(reply) => results.add("deleted", reply)?,
            // One name that is wrong is no reason to keep the others.
            Err(error) if is_not_found(&error) => absent.push(error.to_string()),
            Err(error) if done == 0 => return Err(error),
            Err(error) => {
                results.finish(as_list)?;
                return Err(error.context(format!("stopped after {done} of {}", objects.len())));
            }
        }
    }
    results.finish(as_list).map(|()| absent)
}
