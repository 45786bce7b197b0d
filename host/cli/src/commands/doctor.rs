//! `doctor`.

use anyhow::{Result, ensure};
use serde_json::Value;
use shoal_model::checkup::{Checkup, Grade};
use shoal_model::plural;

use crate::RELEASE;
use crate::args::{Format, Global};
use crate::fleet::{Fleet, read};
use crate::output::{Progress, checkup::checkup, print, print_json};

pub(super) async fn run(global: Global) -> Result<()> {
    let (format, progress) = (global.output, Progress::start("checking"));
    let value = examine(global).await?;
    drop(progress);
    let found: Checkup = read(&value)?;
    let printed = if format == Format::Json { print_json(&value) } else { print(checkup(&found)) };
    let faults = found.checks.iter().filter(|check| check.verdict == Grade::Fault).count();
    // A reader that has stopped must not turn a fault into success.
    ensure!(faults == 0, "found {}", plural(faults, "fault"));
    printed
}

/// It is about this machine if that has an agent's directory, whatever SHOAL_URL says.
async fn examine(mut global: Global) -> Result<Value> {
    let ask =
        async |global: &Global| anyhow::Ok(Fleet::connect(global)?.get("doctor").await?.value);
    let dir = global.dir()?;
    let is_elsewhere = || !dir.config_path().exists() && Fleet::connect(&global).is_ok();
    if global.url.is_some() || global.context.is_some() || is_elsewhere() {
        return ask(&global).await;
    }
    global.dir = Some(dir.root().into());
    let mut silence = None;
    if dir.has_running_agent() {
        match ask(&global).await {
            Ok(value) => return Ok(value),
            Err(error) => silence = Some(format!("{error:#}")),
        }
    }
    Ok(serde_json::to_value(shoal_agent::examine(&dir, RELEASE, silence).await)?)
}
