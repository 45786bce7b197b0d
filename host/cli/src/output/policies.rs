//! The policy, its history, its decisions, and how another compares.

use serde_json::{Map, Value};
use shoal_model::decision::{Explanation, HostOutcome};
use shoal_model::policy::{PolicyChoice, PolicyInUse};
use shoal_model::swap::{Comparison, Difference, Policy, Revision, Shadow, Simulation};
use shoal_model::{Digest, Name, Rule, clip, plural};

use super::age;
use super::details::FieldList;
use super::tables::{headed, or_dash, sections, short};

/// The most differences that a table shows. `-o json` lists them all.
const LISTED_DIFFERENCES: usize = 40;

fn settings(settings: &Map<String, Value>) -> Option<String> {
    let pair = |(key, value): (_, &Value)| match value {
        Value::String(text) if serde_json::from_str::<Value>(text).is_err() => {
            format!("{key}={text}")
        }
        _ => format!("{key}={value}"),
    };
    settings.iter().map(pair).reduce(|all, next| format!("{all} {next}"))
}

fn code(digest: Option<Digest>) -> String {
    digest.map_or_else(|| "built in".into(), |digest| digest.to_string())
}

fn add_policy<'a>(fields: &'a mut FieldList, policy: &PolicyInUse) -> &'a mut FieldList {
    let origin = if policy.builtin { " (built in)" } else { "" };
    fields
        .add("Policy", [format!("{}{origin}", policy.name)])
        .add("Code", [policy.digest])
        .add("Settings", settings(&policy.settings))
}

fn names(names: &[Name]) -> [String; 1] {
    [names.join(", ")]
}

pub(crate) fn status(Policy { choice, generation, created_at, status, .. }: &Policy) -> String {
    let set = status.set_by.as_ref().zip(*created_at);
    let facts = FieldList::default()
        .add("Policy", [&choice.name])
        .add("Code", [code(choice.digest)])
        .add("Settings", settings(&choice.settings))
        .add(
            "Set",
            set.map(|(by, at)| format!("by {by}, {} ago, as generation {generation}", age(at))),
        )
        .add("Shadow", &status.shadow)
        .finish();
    let rows = status.agents.iter().map(|agent| {
        [
            agent.agent.to_string(),
            agent.state.to_string(),
            or_dash(agent.policy.as_ref()),
            or_dash(agent.digest.map(short)),
            if agent.current { "yes" } else { "no" }.into(),
            agent.message.clone().unwrap_or_default(),
        ]
    });
    sections([facts, headed(["AGENT", "STATE", "POLICY", "CODE", "CURRENT", "MESSAGE"], rows)])
}

pub(crate) fn choice(PolicyChoice { name, digest, settings: given }: &PolicyChoice) -> String {
    let given = settings(given).map(|text| format!(", with {text}"));
    format!("{name} ({}){}", code(*digest), given.unwrap_or_default())
}

pub(crate) fn history(revisions: &[Revision]) -> String {
    let row = |Revision { generation, policy, set_at, set_by, agent, restores }: &Revision| {
        let back = restores.map(|to| format!(" (back to {to})")).unwrap_or_default();
        [
            format!("{generation}{back}"),
            set_at.to_string(),
            format!("{set_by} at {agent}"),
            policy.name.to_string(),
            short(policy.digest),
            clip(or_dash(settings(&policy.settings)), 80),
        ]
    };
    headed(["GENERATION", "WHEN", "WHO", "POLICY", "CODE", "SETTINGS"], revisions.iter().map(row))
}

/// Formats a score to six significant digits, enough to tell two hosts apart at a glance.
fn score(score: f64) -> String {
    let rounded: f64 = format!("{score:.5e}").parse().unwrap_or(score);
    match rounded.abs() {
        0.0 | 1e-4..1e12 => (rounded + 0.0).to_string(),
        _ => format!("{rounded:e}"),
    }
}

pub(crate) fn explanation(decision: &Explanation) -> String {
    let Explanation { vm, at, agent, policy, host, failure, hosts, log, .. } = decision;
    let mut fields = FieldList::default();
    let outcome = host.as_ref().map_or_else(|| "queued".into(), |host| format!("sent to {host}"));
    fields
        .add("VM", [&vm.name])
        .add("Outcome", [outcome])
        .add("Failure", failure)
        .add("Decided", [format!("by agent {agent}, {} ago", age(*at))]);
    policy.iter().for_each(|policy| _ = add_policy(&mut fields, policy));
    let chosen = hosts.iter().find(|one| Some(&one.name) == host.as_ref());
    let row = |one: &HostOutcome| {
        let verdict = match (one.score, one.reason) {
            _ if Some(&one.name) == host.as_ref() => "chosen".into(),
            (Some(_), Some(rule)) => format!("declined: {rule}"),
            (Some(_), None) if chosen.is_some_and(|chosen| chosen.score == one.score) => {
                "tied".into()
            }
            (Some(_), None) => "outranked".into(),
            (None, Some(Rule::PolicyRejected)) => "rejected by the policy".into(),
            (None, Some(rule)) => format!("ruled out: {rule}"),
            (None, None) => "not ranked".into(),
        };
        [
            one.name.to_string(),
            or_dash(one.score.map(score)),
            verdict,
            one.message.clone().unwrap_or_default(),
        ]
    };
    let lines = log.iter().map(|line| [line.level.to_string(), line.message.clone()]);
    sections([
        fields.finish(),
        headed(["HOST", "SCORE", "VERDICT", "WHY"], hosts.iter().map(row)),
        headed(["LEVEL", "POLICY'S LOG"], lines),
    ])
}

pub(crate) fn decisions(decisions: &[Explanation]) -> String {
    let row = |Explanation { vm, at, agent, policy, host, .. }: &Explanation| {
        let policy = or_dash(policy.as_ref().map(|policy| &policy.name));
        [age(*at), vm.name.to_string(), or_dash(host.as_ref()), policy, agent.to_string()]
    };
    headed(["AGE", "VM", "HOST", "POLICY", "AGENT"], decisions.iter().map(row))
}

fn counts(Comparison { same, different, failed, skipped, .. }: &Comparison) -> [String; 1] {
    let skipped =
        Some(skipped).filter(|count| **count > 0).map(|count| format!(", {count} skipped"));
    [format!(
        "{same} the same, {different} different, {failed} failed{}",
        skipped.unwrap_or_default()
    )]
}

fn differences(title: &str, all: &[Difference]) -> String {
    let row = |Difference { vm, at, live, candidate, failed, message, .. }: &Difference| {
        let place = |host: &Option<Name>| host.as_deref().unwrap_or("(queued)").to_owned();
        let candidate = if *failed { "(failed)".into() } else { place(candidate) };
        [vm.to_string(), age(*at), place(live), candidate, message.clone()]
    };
    let table = headed(
        [title, "AGE", "LIVE", "CANDIDATE", "WHY"],
        all.iter().take(LISTED_DIFFERENCES).map(row),
    );
    match all.len().saturating_sub(LISTED_DIFFERENCES) {
        0 => table,
        more => format!("{table}\nand {}, which -o json lists", plural(more, "other")),
    }
}

pub(crate) fn simulation(
    Simulation { policy, decisions, queue, silent_agents }: &Simulation,
) -> String {
    let unplaced = decisions.differences.iter().filter(|one| one.candidate.is_none()).count();
    let warning = format!("it would have left {} queued", plural(unplaced, "recent VM"));
    let facts = add_policy(&mut FieldList::default(), policy)
        .add("Recent decisions", counts(decisions))
        .add("Queued VMs", counts(queue))
        .add("Warning", (unplaced > 0).then_some(warning))
        .add("No answer from", names(silent_agents))
        .finish();
    sections([
        facts,
        differences("RECENT VM", &decisions.differences),
        differences("QUEUED VM", &queue.differences),
    ])
}

pub(crate) fn shadow(
    Shadow { choice, created_at, status, .. }: &Shadow,
    is_stopped: bool,
) -> String {
    let facts = FieldList::default()
        .add(
            "Shadow",
            [format!("{}{}", choice.name, if is_stopped { " (now stopped)" } else { "" })],
        )
        .add("Code", [code(choice.digest)])
        .add("Settings", settings(&choice.settings))
        .add("Started", [format!("by {}, {} ago", status.set_by, age(*created_at))])
        .add("Decisions", counts(&status.comparison))
        .add("Faults", &status.faults)
        .add("No answer from", names(&status.silent_agents))
        .finish();
    sections([facts, differences("VM", &status.comparison.differences)])
}
