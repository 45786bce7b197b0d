//! `policy` and `explain`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use http::Method;
use serde_json::{Value, json};
use shoal_agent::Builtin;
use shoal_model::api::{HostState, Page};
use shoal_model::decision::{Decisions, Explanation, HostOutcome};
use shoal_model::policy::PolicyChoice;
use shoal_model::swap::{Policy, PolicyRequest, Revision, RollbackRequest};
use shoal_model::{Name, Rule, plugin, plural};

use super::component::Component;
use crate::RELEASE;
use crate::api_client::{ApiClient, Reply, read};
use crate::args::{Candidate, Format, Global, PolicyCommand, Settings, Usage};
use crate::output::{Progress, note, policies, print, print_json, report};

pub(super) async fn run(global: &Global, command: PolicyCommand) -> Result<()> {
    match command {
        PolicyCommand::Set(candidate) => {
            let answer = send(global, Method::PUT, "policy", candidate).await?;
            report_swap(global, &answer)
        }
        PolicyCommand::Simulate { candidate, limit } => {
            let path = format!("policy/simulate?limit={limit}");
            let answer = send(global, Method::POST, &path, candidate).await?;
            report(global, &answer, policies::simulation(&answer.read()?))
        }
        PolicyCommand::Shadow { policy, settings, stop } => {
            run_shadow(global, policy, settings, stop).await
        }
        PolicyCommand::Rollback { to } => roll_back(global, to).await,
        PolicyCommand::Status => show_status(global).await,
        PolicyCommand::History => show_history(global).await,
    }
}

pub(super) async fn explain(global: &Global, vm: &Name) -> Result<()> {
    let answer = ApiClient::connect(global)?.get(&format!("vms/{vm}/decision")).await?;
    report(global, &answer, policies::explanation(&answer.read()?))
}

async fn send(global: &Global, method: Method, path: &str, candidate: Candidate) -> Result<Reply> {
    let Candidate { policy, settings } = candidate;
    let settings = settings.into_map()?;
    let (name, code) = match Component::bare_name(&policy) {
        Some(name) => (name, None),
        None => Component::read(&policy).map(|file| (file.name.clone(), Some(file.to_base64())))?,
    };
    let (is_builtin, file) = (
        Builtin::find(RELEASE.builtins, plugin::Kind::Policy, &name).is_ok(),
        format!("{name}.wasm"),
    );
    if code.is_some() && is_builtin {
        note(format!("note: this file will show as {name}, like the built-in policy"));
    } else if code.is_none() && !is_builtin && Path::new(&*name).is_dir() {
        note(format!("note: {name} means a pushed policy; for the folder here, give ./{name}"));
    } else if code.is_none() && Path::new(&file).is_file() {
        note(format!(
            "note: {name} means a built-in or pushed policy; for the file here, give {file}"
        ));
    }
    let (api, _progress) =
        (ApiClient::connect(global)?, Progress::start(&format!("trying {name}")));
    let request = PolicyRequest { name, code, digest: None, settings };
    api.call(method, path, Some(&json!(request))).await
}

fn report_swap(global: &Global, answer: &Reply) -> Result<()> {
    let Policy { choice, status, .. } = answer.read()?;
    let using = status.agents.iter().filter(|agent| agent.current).count();
    report(
        global,
        answer,
        format!("policy {} is in use on {}", choice.name, plural(using, "agent")),
    )?;
    let behind = status.agents.iter().filter(|agent| !agent.current);
    let (failing, away): (Vec<_>, Vec<_>) = behind.partition(|agent| agent.state == HostState::Up);
    if !away.is_empty() {
        let names = away.iter().map(|agent| &*agent.agent).collect::<Vec<_>>().join(", ");
        note(format!("note: these agents are unreachable, and take it on return: {names}"));
    }
    if status.shadow == Some(choice.name) {
        note("note: a shadow of this name still runs; end it with `shoal policy shadow --stop`");
    }
    if !failing.is_empty() {
        let causes = failing.iter().map(|agent| {
            agent
                .message
                .clone()
                .unwrap_or_else(|| format!("{} has not loaded it yet", agent.agent))
        });
        let causes = causes.collect::<Vec<_>>().join("\n");
        bail!("{causes}\nThey keep trying; `shoal policy rollback` goes back.");
    }
    Ok(())
}

async fn run_shadow(
    global: &Global,
    policy: Option<PathBuf>,
    settings: Settings,
    stop: bool,
) -> Result<()> {
    let Some(policy) = policy else {
        if !settings.into_map()?.is_empty() {
            return Err(Usage("name the policy that --set is for".into()).into());
        }
        let method = if stop { Method::DELETE } else { Method::GET };
        let answer = ApiClient::connect(global)?.call(method, "policy/shadow", None).await?;
        return report(global, &answer, policies::shadow(&answer.read()?, stop));
    };
    let answer = send(global, Method::PUT, "policy/shadow", Candidate { policy, settings }).await?;
    let PolicyChoice { name, .. } = answer.read()?;
    report(global, &answer, format!("{name} runs beside the live policy, and decides nothing"))?;
    note("`shoal policy shadow` shows how it compares, and --stop ends it");
    Ok(())
}

async fn fetch_revisions(api: &ApiClient) -> Result<(Value, Vec<Revision>)> {
    let list = api.list("policy/history").await?;
    let Page { items, .. } = read(&list)?;
    Ok((list, items))
}

async fn show_history(global: &Global) -> Result<()> {
    match fetch_revisions(&ApiClient::connect(global)?).await? {
        (list, _) if global.output == Format::Json => print_json(&list),
        (_, none) if none.is_empty() => {
            note("No policy has been set, so the cluster uses spread.");
            Ok(())
        }
        (_, revisions) => {
            print(policies::history(&revisions))?;
            note("Generation 0 is spread, which a cluster begins with.");
            Ok(())
        }
    }
}

async fn roll_back(global: &Global, to: Option<u64>) -> Result<()> {
    let (api, progress) = (ApiClient::connect(global)?, Progress::start("rolling back"));
    // Name the generation: a request may be sent twice, and a second "go back" would undo the
    // first.
    let to = match to {
        Some(to) => Some(to),
        None => {
            let plan = api.call(Method::POST, "policy/rollback?dry_run=true", None).await?;
            plan.read::<RollbackRequest>()?.to
        }
    };
    let request = json!(RollbackRequest { to });
    let answer = api.call(Method::POST, "policy/rollback", Some(&request)).await?;
    drop(progress);
    let choice: PolicyChoice = answer.read()?;
    note(format!("Back to generation {}: {}", to.unwrap_or_default(), policies::choice(&choice)));
    report_swap(global, &answer)
}

/// Shows the policy, and warns if it leaves VMs unplaced, as it can even when every agent loads it.
async fn show_status(global: &Global) -> Result<()> {
    let api = ApiClient::connect(global)?;
    let reply = api.get("policy").await?;
    if global.output == Format::Json {
        return print_json(&reply.value);
    }
    let policy: Policy = reply.read()?;
    print(policies::status(&policy))?;
    let since = policy.created_at.unwrap_or_default();
    let Decisions { mut items, .. } = api.get("decisions?limit=100").await?.read()?;
    items.retain(|decision| decision.at >= since);
    let is_rejected = |host: &HostOutcome| host.reason == Some(Rule::PolicyRejected);
    let is_stuck = |one: &&Explanation| {
        one.host.is_none() && (one.failure.is_some() || one.hosts.iter().any(is_rejected))
    };
    let stuck = Vec::from_iter(items.iter().filter(is_stuck));
    if let Some(first) = stuck.first() {
        note(format!(
            "warning: it failed, or rejected every host with room, for {} of the last {}; see `shoal explain {}`",
            stuck.len(),
            plural(items.len(), "VM"),
            first.vm.name
        ));
    }
    Ok(())
}
