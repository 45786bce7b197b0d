//! The checks of a provider's pulls, server groups and routes.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use shoal_model::format_duration;
use shoal_model::provider::{Goal, ProviderError, State};
use shoal_runtime::Target;

use super::harness::{Harness, pause};

const GROUP: &str = "plugin-test";
/// The one policy that any back end can meet for a single member.
const POLICY: &str = "soft-anti-affinity";

pub(super) async fn check_pull(harness: &mut Harness) -> Result<()> {
    let image = harness.plan.vm.image.clone().unwrap_or_default();
    harness
        .retry(async || harness.plugin.pull("first", &image).await)
        .await
        .context("`pull` failed")?;
    harness.restart().await?;
    let (first, second) =
        (await_pull(harness, "first", &image).await?, await_pull(harness, "second", &image).await?);
    ensure!(first == second, "two pulls of {image} gave {first} and {second}");
    Ok(())
}

/// Follows a pull to its end, and returns the exact image.
async fn await_pull(harness: &Harness, key: &str, image: &str) -> Result<String> {
    let began = Instant::now();
    loop {
        let answer = harness.retry(async || harness.plugin.pull(key, image).await).await;
        let (progress, again) = answer.context("`pull` failed")?;
        if let Some(fqn) = progress.image_fqn {
            return Ok(fqn);
        }
        ensure!(
            began.elapsed() < harness.patience,
            "the pull has not ended after {}; if it is only slow, raise --timeout",
            format_duration(harness.patience)
        );
        pause(Some(again)).await;
    }
}

pub(super) async fn check_groups(harness: &mut Harness) -> Result<()> {
    harness.group = Some(GROUP);
    let id = ensure_group(harness).await?;
    harness.restart().await?;
    ensure!(ensure_group(harness).await? == id, "after a restart, `ensure` made a second group");
    ensure!(has_group(harness).await?, "the list of groups lacks the one that `ensure` made");
    let neighbour = harness.load_neighbour(false).await?;
    let theirs = harness.retry(async || neighbour.list_groups().await).await?;
    ensure!(theirs.is_empty(), "another cluster's list of groups has this one's");

    let mut member = harness.new_vm_in_group(&id);
    harness.reach(&mut member, Goal::Running, State::Running).await?;
    match harness.plugin.remove_group(GROUP).await {
        Err(ProviderError::TryAgain(_)) => {}
        _ => bail!("`remove` should answer `try-again` while the group has a member"),
    }
    harness.reach(&mut member, Goal::Deleted, State::Absent).await?;
    for _ in 0..2 {
        let removed = harness.retry(async || harness.plugin.remove_group(GROUP).await).await;
        removed.context("`remove` failed for a group that is empty or gone")?;
    }
    ensure!(!has_group(harness).await?, "the list of groups still has one that was removed");
    Ok(())
}

async fn ensure_group(harness: &Harness) -> Result<String> {
    harness
        .retry(async || harness.plugin.ensure_group(GROUP, POLICY).await)
        .await
        .context("`ensure` failed")
}

async fn has_group(harness: &Harness) -> Result<bool> {
    let listed = harness.retry(async || harness.plugin.list_groups().await).await;
    Ok(listed.context("the groups could not be listed")?.iter().any(|name| name == GROUP))
}

pub(super) async fn check_route(harness: &mut Harness) -> Result<()> {
    let (vm, port) = (harness.start_new_vm().await?, harness.plan.port.unwrap_or_default());
    // A route must not depend on what the steps left in the cache.
    harness.restart().await?;
    let connect = async || match harness.plugin.route(&vm, Target::Port(port)).await? {
        Some(route) => {
            route.connect().await.map_err(|error| ProviderError::TryAgain(error.to_string()))
        }
        None => Err(ProviderError::Invalid("`find-route` says that there is no route".into())),
    };
    harness.retry(connect).await.map(drop).with_context(|| format!("port {port} was not reached"))
}
