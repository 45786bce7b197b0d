//! `policy set`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use serde_json::{Value, json};
use shoal_model::api::{HostState, MAX_PLUGIN_BYTES, Policy, PolicyRequest};
use shoal_model::plural;
use shoal_runtime::{LoadError, read_plugin};

use crate::args::{Format, Global};
use crate::fleet::Fleet;
use crate::output::{Progress, note, print, print_json, warn_of_one_disk};

pub(super) async fn set(
    global: &Global,
    policy: &Path,
    settings: Vec<(String, Value)>,
) -> Result<()> {
    // By its form alone, so that a file lying about cannot stand in for a built-in.
    let is_file = policy.extension().is_some() || policy.components().count() > 1;
    let code = is_file
        .then(|| read_plugin(policy).with_context(|| format!("cannot read {}", policy.display())))
        .transpose()?;
    ensure!(
        code.as_ref().is_none_or(|code| code.len() <= MAX_PLUGIN_BYTES),
        "{} {}",
        policy.display(),
        LoadError::TooLarge
    );
    let name = policy.file_stem().unwrap_or_default().to_string_lossy().parse();
    let name = name.map_err(|cause| anyhow!("a policy is named after its file, and {cause}"))?;
    let code = code.map(|code| BASE64_STANDARD.encode(code));
    let request =
        PolicyRequest { name, code, digest: None, settings: settings.into_iter().collect() };

    let (fleet, progress) = (
        Fleet::connect(global)?,
        Progress::start(&format!("loading {} on every agent", request.name)),
    );
    let answer = fleet.call(Method::PUT, "policy", Some(&json!(request))).await?;
    drop(progress);
    let Policy { choice, status, .. } = answer.read()?;
    let behind = |is_up| {
        let agents = status
            .agents
            .iter()
            .filter(|agent| !agent.current && (agent.state == HostState::Up) == is_up);
        agents.map(|agent| &*agent.agent).collect::<Vec<_>>().join(", ")
    };
    let (away, failing) = (behind(false), behind(true));
    let using = status.agents.iter().filter(|agent| agent.current).count();
    match global.output {
        Format::Json => print_json(&answer.value)?,
        Format::Table => {
            print(format!("policy {} is in use on {}", choice.name, plural(using, "agent")))?
        }
    }
    if answer.is_on_one_disk() {
        warn_of_one_disk();
    }
    if !away.is_empty() {
        note(format!("note: these agents are unreachable, and take it on return: {away}"));
    }
    ensure!(
        failing.is_empty(),
        "these agents have not loaded it yet, and keep trying; see their logs: {failing}"
    );
    Ok(())
}
