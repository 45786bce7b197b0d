//! The checks of a provider's pulls, server groups and routes.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use shoal_model::format_duration;
use shoal_model::provider::{Goal, ProviderError, State};
use shoal_runtime::Target;

use super::rig::{Rig, pause};

const GROUP: &str = "plugin-test";
/// The one policy that any back end can meet for a single member.
const POLICY: &str = "soft-anti-affinity";

pub(super) async fn pull(rig: &mut Rig) -> Result<()> {
    let image = rig.plan.vm.image.clone().unwrap_or_default();
    rig.retry(async || rig.plugin.pull("first", &image).await).await.context("`pull` failed")?;
    rig.restart().await?;
    let (first, second) =
        (pulled(rig, "first", &image).await?, pulled(rig, "second", &image).await?);
    ensure!(first == second, "two pulls of {image} gave {first} and {second}");
    Ok(())
}

/// Follows a pull to its end, and returns the exact image.
async fn pulled(rig: &Rig, key: &str, image: &str) -> Result<String> {
    let began = Instant::now();
    loop {
        let answer = rig.retry(async || rig.plugin.pull(key, image).await).await;
        let (progress, again) = answer.context("`pull` failed")?;
        if let Some(fqn) = progress.image_fqn {
            return Ok(fqn);
        }
        ensure!(
            began.elapsed() < rig.patience,
            "the pull has not ended after {}; if it is only slow, raise --timeout",
            format_duration(rig.patience)
        );
        pause(Some(again)).await;
    }
}

pub(super) async fn groups(rig: &mut Rig) -> Result<()> {
    rig.group = Some(GROUP);
    let id = ensure_group(rig).await?;
    rig.restart().await?;
    ensure!(ensure_group(rig).await? == id, "after a restart, `ensure` made a second group");
    ensure!(has_group(rig).await?, "the list of groups lacks the one that `ensure` made");
    let neighbour = rig.neighbour(false).await?;
    let theirs = rig.retry(async || neighbour.list_groups().await).await?;
    ensure!(theirs.is_empty(), "another cluster's list of groups has this one's");

    let mut member = rig.member_of(&id);
    rig.reach(&mut member, Goal::Running, State::Running).await?;
    match rig.plugin.remove_group(GROUP).await {
        Err(ProviderError::TryAgain(_)) => {}
        _ => bail!("`remove` should answer `try-again` while the group has a member"),
    }
    rig.reach(&mut member, Goal::Deleted, State::Absent).await?;
    for _ in 0..2 {
        let removed = rig.retry(async || rig.plugin.remove_group(GROUP).await).await;
        removed.context("`remove` failed for a group that is empty or gone")?;
    }
    ensure!(!has_group(rig).await?, "the list of groups still has one that was removed");
    Ok(())
}

async fn ensure_group(rig: &Rig) -> Result<String> {
    rig.retry(async || rig.plugin.ensure_group(GROUP, POLICY).await)
        .await
        .context("`ensure` failed")
}

async fn has_group(rig: &Rig) -> Result<bool> {
    let listed = rig.retry(async || rig.plugin.list_groups().await).await;
    Ok(listed.context("the groups could not be listed")?.iter().any(|name| name == GROUP))
}

pub(super) async fn route(rig: &mut Rig) -> Result<()> {
    let (vm, port) = (rig.running().await?, rig.plan.port.unwrap_or_default());
    // A route must not depend on what the steps left in the cache.
    rig.restart().await?;
    let connect = async || match rig.plugin.route(&vm, Target::Port(port)).await? {
        Some(route) => {
            route.connect().await.map_err(|error| ProviderError::TryAgain(error.to_string()))
        }
        None => Err(ProviderError::Invalid("`find-route` says that there is no route".into())),
    };
    rig.retry(connect).await.map(drop).with_context(|| format!("port {port} was not reached"))
}
