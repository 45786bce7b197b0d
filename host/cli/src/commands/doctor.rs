//! `doctor`.

use anyhow::{Result, ensure};
use serde_json::Value;
use shoal_agent::Dir;
use shoal_model::checkup::{Checkup, Grade};
use shoal_model::plural;

use crate::RELEASE;
use crate::api_client::{ApiClient, read};
use crate::args::{Format, Global};
use crate::output::{Progress, checkup::checkup, note, print, print_json};

pub(super) async fn run(global: Global) -> Result<()> {
    let (format, progress) = (global.output, Progress::start("checking"));
    let value = examine(global).await?;
    drop(progress);
    let found: Checkup = read(&value)?;
    let printed = if format == Format::Json { print_json(&value) } else { print(checkup(&found)) };
    let faults = found.checks.iter().filter(|check| check.verdict == Grade::Fault).count();
    // Check for faults first: closed output counts as success, and must not hide a fault.
    ensure!(faults == 0, "found {}", plural(faults, "fault"));
    printed
}

/// Warns of set-up problems that would stop a Mac's guests, while the user is still watching.
pub(super) fn warn_of_mac(dir: &Dir) {
    let mut checks = shoal_agent::check_mac_set_up(dir, RELEASE);
    checks.retain(|check| check.verdict != Grade::Ok);
    if !checks.is_empty() {
        checkup(&checks.into()).lines().for_each(note);
    }
}

/// Runs the checks on this machine, unless the user named another agent.
async fn examine(mut global: Global) -> Result<Value> {
    let ask = async |target| anyhow::Ok(ApiClient::of(target)?.get("doctor").await?.value);
    if let Some(target) = global.named_agent()? {
        return ask(target).await;
    }
    let dir = global.dir()?;
    global.dir = Some(dir.root().into());
    let mut silence = None;
    if dir.has_running_agent() {
        match async { ask(global.target()?).await }.await {
            Ok(value) => return Ok(value),
            Err(error) => silence = Some(format!("{error:#}")),
        }
    }
    Ok(serde_json::to_value(shoal_agent::examine(&dir, RELEASE, silence).await)?)
}
