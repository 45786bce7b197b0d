//! The `wait` command. It polls, so it can carry on with another agent if the first one stops.

use std::time::Duration;

use anyhow::{Result, bail};
use shoal_model::api::{Host, Vm};
use shoal_model::{Condition, Name, Phase};
use tokio::time::{Instant, sleep, timeout_at};

use crate::api_client::{ApiClient, Reply, is_not_found, is_transient, read};
use crate::args::{Format, Global, Kind, Usage};
use crate::output::{Progress, plain, print, print_json, situation};

const FIRST_GAP: Duration = Duration::from_millis(20);
const LONGEST_GAP: Duration = Duration::from_millis(500);
/// The least time allowed for the first request, so that `--timeout 0s` still checks once.
const FIRST_LOOK: Duration = Duration::from_secs(3);

const TASK_STATES: [&str; 11] = [
    "waiting",
    "running",
    "failed",
    "deleting",
    "prepared",
    "online",
    "distributed",
    "available",
    "cleaned",
    "ready",
    "deleted",
];

/// What one poll found: that the state is reached, or else how the object stands.
enum PollOutcome {
    Done(Option<Reply>),
    NotYet(String),
}

pub(super) async fn wait(
    global: &Global,
    kind: Kind,
    name: &Name,
    state: &str,
    patience: Duration,
) -> Result<()> {
    let (noun, states): (_, Vec<String>) = match kind {
        Kind::Vm => (
            "vm",
            Phase::ALL
                .iter()
                .map(Phase::to_string)
                .chain(["ready", "placed", "finished", "deleted"].map(String::from))
                .collect(),
        ),
        Kind::Pool => ("pool", ["ready", "updated", "healthy", "deleted"].map(String::from).into()),
        Kind::Task => ("task", TASK_STATES.map(String::from).into()),
        Kind::Offer => ("offer", super::offer::STATES.map(String::from).into()),
        Kind::Host => ("host", vec!["up".into(), "unreachable".into(), "lost".into()]),
        _ => {
            return Err(Usage(
                "only a VM, a pool, a task, an offer or a host can be waited for".into(),
            )
            .into());
        }
    };
    let state = state.trim().to_lowercase();
    if !states.contains(&state) {
        return Err(Usage(format!("--for takes one of {}", states.join(", "))).into());
    }
    let (api, progress) =
        (ApiClient::connect(global)?, Progress::start(&format!("waiting for {name}")));
    let (began, mut gap, mut latest) = (Instant::now(), FIRST_GAP, "no agent answered".to_owned());
    while let Ok(outcome) =
        timeout_at(began + patience.max(FIRST_LOOK), poll(&api, kind, name, &state)).await
    {
        match outcome? {
            PollOutcome::NotYet(now) => latest = now,
            PollOutcome::Done(answer) => {
                drop(progress);
                return match global.output {
                    Format::Json => answer.map_or(Ok(()), |answer| print_json(&answer.value)),
                    Format::Table => {
                        let code = answer.and_then(|it| it.value["status"]["exit_code"].as_i64());
                        let code = code.map(|code| format!(", with exit code {code}"));
                        print(format!("{noun} {name} is {state}{}", code.unwrap_or_default()))
                    }
                };
            }
        }
        let Some(left) = patience.checked_sub(began.elapsed()) else { break };
        progress.report(&format!("{name}: {latest}"));
        sleep(gap.min(left)).await;
        gap = (gap * 3 / 2).min(LONGEST_GAP);
    }
    bail!("{noun} {name} is not {state} after {patience:?}: {latest}")
}

async fn poll(api: &ApiClient, kind: Kind, name: &Name, state: &str) -> Result<PollOutcome> {
    let answer = match api.get(&format!("{}/{name}", kind.route())).await {
        Ok(answer) => answer,
        Err(error) if is_not_found(&error) && kind == Kind::Vm => {
            return poll_ended_vm(api, name, state, error).await;
        }
        Err(error) if is_not_found(&error) && ["deleted", "cleaned"].contains(&state) => {
            return Ok(PollOutcome::Done(None));
        }
        Err(error) if is_not_found(&error) && kind == Kind::Host => {
            return Ok(PollOutcome::NotYet("it has not started in this cluster".into()));
        }
        Err(error) if is_transient(&error) => return Ok(PollOutcome::NotYet(error.to_string())),
        Err(error) => return Err(error),
    };
    if kind == Kind::Host {
        let now = answer.read::<Host>()?.status.state.to_string();
        let is_there = now == state || (now == "lost" && state == "unreachable");
        return Ok(if is_there {
            PollOutcome::Done(Some(answer))
        } else {
            PollOutcome::NotYet(now)
        });
    }
    if kind == Kind::Offer {
        return Ok(super::offer::unmet_state(&answer, state)?
            .map_or(PollOutcome::Done(Some(answer)), PollOutcome::NotYet));
    }
    if kind != Kind::Vm {
        return check_owner(answer, state);
    }
    let vm: Vm = answer.read()?;
    let (status, phase) = (&vm.status, vm.status.phase);
    let is_there = phase.to_string() == state
        || (state == "succeeded" && phase == Phase::Deleting && status.exit_code == Some(0))
        || (state == "finished" && has_finished(&vm))
        || (state == "placed" && status.host.is_some())
        || status.conditions.iter().any(|condition| condition.kind == state && condition.status);
    let is_leaving = ["deleted", "deleting", "stopped", "finished"].contains(&state);
    if !is_there
        && !is_leaving
        && matches!(phase, Phase::Failed | Phase::Succeeded | Phase::Deleting)
    {
        bail!("vm {name} will not be {state}: it is {}", situation(&vm));
    }
    Ok(if is_there { PollOutcome::Done(Some(answer)) } else { PollOutcome::NotYet(situation(&vm)) })
}

/// Whether the VM's script has returned, or its guest has ended.
fn has_finished(Vm { status, .. }: &Vm) -> bool {
    status.exit_code.is_some()
        || matches!(status.phase, Phase::Stopped | Phase::Succeeded | Phase::Failed)
}

/// Checks the last VM that had this name, for when no current VM has it.
async fn poll_ended_vm(
    api: &ApiClient,
    name: &Name,
    state: &str,
    not_found: anyhow::Error,
) -> Result<PollOutcome> {
    let answer = match api.get(&format!("vms/{name}/ended")).await {
        Ok(answer) => answer,
        Err(_) if state == "deleted" && !is_only_an_owner(api, name).await => {
            return Ok(PollOutcome::Done(None));
        }
        Err(error) if is_transient(&error) => return Ok(PollOutcome::NotYet(error.to_string())),
        Err(_) => return Err(not_found),
    };
    let vm: Vm = answer.read()?;
    let status = &vm.status;
    let is_there = match state {
        "deleted" | "finished" => true,
        "succeeded" => status.exit_code == Some(0),
        "failed" | "stopped" => status.phase.to_string() == state,
        _ => false,
    };
    if !is_there {
        let how = status.ended.as_ref().map_or("deleted", |ending| &ending.message);
        bail!(
            "vm {name} will not be {state}: it is gone ({}), and was {}",
            plain(how),
            situation(&vm)
        );
    }
    Ok(PollOutcome::Done(Some(answer)))
}

/// Whether the name is a pool's or a task's, and no VM is known to have had it.
async fn is_only_an_owner(api: &ApiClient, name: &Name) -> bool {
    let has = async |route: &str| api.get(&format!("{route}/{name}")).await.is_ok();
    let is_unheard_of = async || {
        let events = api.list(&format!("events?kind=vm&name={name}")).await;
        events.is_ok_and(|events| events["items"][0].is_null())
    };
    (has("pools").await || has("tasks").await) && is_unheard_of().await
}

/// Checks whether a pool or a task has reached `state`.
fn check_owner(answer: Reply, state: &str) -> Result<PollOutcome> {
    let status = &answer.value["status"];
    let conditions: Vec<Condition> = read(&status["conditions"])?;
    let holds = |kind: &str| conditions.iter().any(|one| one.kind == kind && one.status);
    let phase = if state == "ready" { "running" } else { state };
    if holds(state) || status["phase"] == phase {
        return Ok(PollOutcome::Done(Some(answer)));
    }
    let is_deleting = status["phase"] == "deleting" || status["deleting"] == true;
    if is_deleting && !["deleted", "cleaned"].contains(&state) {
        bail!("it will not be {state}: it is being deleted");
    }
    let unmet = conditions.iter().find(|one| one.kind == state && !one.message.is_empty());
    let message = unmet.map(|one| &*one.message).or(status["message"].as_str());
    Ok(PollOutcome::NotYet(plain(
        message.filter(|it| !it.is_empty()).unwrap_or("nothing is changing"),
    )))
}
