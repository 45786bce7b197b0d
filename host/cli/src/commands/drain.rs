//! `host cordon`, `host uncordon` and `host drain`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use http::Method;
use shoal_model::api::Host;
use shoal_model::upkeep::{Drain, Fate, Remaining};
use shoal_model::{Name, format_duration, plural};

use super::change::Results;
use crate::api_client::{ApiClient, Reply, Unanswered};
use crate::args::{Format, Global};
use crate::output::{
    Progress, loss_lines, note, plain, print, print_json, report, warn_of_one_disk,
};

const FIRST_GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_secs(1);
/// How long to wait on blocked VMs. A placement in flight may hold the last room, then free it.
const BLOCKED_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the agent may be silent. A drain can take hours, and must outlast an agent's restart.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// Cordons or uncordons hosts. `verb` is `cordon` or `uncordon`.
pub(super) async fn cordon_or_uncordon(global: &Global, names: &[Name], verb: &str) -> Result<()> {
    let (api, mut results) = (ApiClient::connect(global)?, Results::new(global, false));
    // Read every host first, so that a wrong name changes nothing.
    let mut hosts: Vec<Host> = Vec::new();
    for name in names {
        hosts.push(api.get(&format!("hosts/{name}")).await?.read()?);
    }
    for Host { name, status, .. } in hosts {
        let reply = api.call(Method::POST, &format!("hosts/{name}/{verb}"), None).await?;
        let now = reply.read::<Host>()?.status;
        // A cordon usually ends a drain, but the host of an offer that is ending goes on draining.
        if verb == "cordon" && status.draining && !now.draining {
            note(format!(
                "note: this ends the drain of {name}; `shoal host drain {name}` resumes it"
            ));
        }
        if verb == "uncordon" && now.cordoned {
            note(format!(
                "note: its offer still keeps it closed; see `shoal describe offer {name}`"
            ));
        }
        results.add_line(format!("host {name} {verb}ed"), reply)?;
    }
    results.finish(names.len() > 1)
}

/// Says what a drain would do.
pub(super) async fn rehearse(global: &Global, name: &Name) -> Result<()> {
    let answer = ApiClient::connect(global)?.get(&format!("hosts/{name}/drain")).await?;
    let Drain { vms, destroys, .. } = answer.read()?;
    let held_up = vms.iter().filter(|vm| matches!(vm.fate, Fate::Staying | Fate::Blocked));
    let held_up: String = held_up.map(|vm| format!("\n  {}", plain(&describe_fate(vm)))).collect();
    let losses = loss_lines(&destroys, true);
    report(global, &answer, format!("host {name} would be drained{losses}{held_up}"))
}

pub(super) async fn drain(global: &Global, name: &Name, timeout: Option<Duration>) -> Result<()> {
    let (api, path) = (ApiClient::connect(global)?, format!("hosts/{name}/drain"));
    let first = api.call(Method::POST, &path, None).await?;
    if first.is_on_one_disk() {
        warn_of_one_disk();
    }
    let Drain { vms: at_first, destroys, .. } = first.read()?;
    if !destroys.is_empty() {
        format!("draining {name}{}", loss_lines(&destroys, false)).lines().for_each(note);
    }
    let (answer, is_late) = follow(&api, &path, first, timeout).await?;
    note_loose_ends(&api, name, &at_first).await.ok();
    let Drain { vms, .. } = answer.read()?;
    match global.output {
        Format::Json => print_json(&answer.value)?,
        Format::Table if vms.is_empty() => print(format!("host {name} drained"))?,
        Format::Table => {}
    }
    if vms.is_empty() {
        return Ok(());
    }
    vms.iter().for_each(|vm| note(describe_fate(vm)));
    let after = timeout.filter(|_| is_late).map(|time| format!(" after {}", format_duration(time)));
    bail!(
        "{name} still has {}{}. It stays cordoned, and the drain goes on until `shoal host uncordon {name}`",
        plural(vms.len(), "VM"),
        after.unwrap_or_default()
    )
}

/// Notes what "drained" would hide: VMs that left but are queued, and unknown VMs that remain.
async fn note_loose_ends(api: &ApiClient, name: &Name, at_first: &[Remaining]) -> Result<()> {
    for Remaining { name: vm, .. } in at_first {
        let now = api.get(&format!("vms/{vm}")).await;
        if now.is_ok_and(|now| now.value["status"]["phase"] == "pending") {
            note(format!("note: {vm} has left, and is queued; see `shoal describe vm {vm}`"));
        }
    }
    let host: Host = api.get(&format!("hosts/{name}")).await?.read()?;
    for vm in host.status.unknown_vms {
        note(format!("note: {vm} stays in its back end, since the cluster does not know it"));
    }
    Ok(())
}

/// Polls the drain until waiting would change nothing, or until `timeout`. Returns the last reply,
/// and whether the time ran out.
async fn follow(
    api: &ApiClient,
    path: &str,
    mut answer: Reply,
    timeout: Option<Duration>,
) -> Result<(Reply, bool)> {
    let (progress, began) = (Progress::start("draining"), Instant::now());
    let (mut told, mut gap) = (BTreeMap::<Name, Fate>::new(), FIRST_GAP);
    let (mut heard_at, mut lively_at) = (began, began);
    loop {
        let Drain { host, draining, vms, .. } = answer.read()?;
        ensure!(draining, "the drain of {host} was called off by a cordon or an uncordon");
        let earlier = std::mem::take(&mut told);
        told.extend(vms.iter().map(|vm| (vm.name.clone(), vm.fate)));
        for name in earlier.keys().filter(|name| !told.contains_key(*name)) {
            progress.aside(|| note(format!("{name} has left")));
        }
        let lively = || vms.iter().filter(|vm| matches!(vm.fate, Fate::Moving | Fate::Busy));
        for vm in lively().filter(|vm| earlier.get(&vm.name) != Some(&vm.fate)) {
            progress.aside(|| note(describe_fate(vm)));
        }
        progress.show(&format!("draining {host}: {} left", plural(vms.len(), "VM")));
        let is_blocked = vms.iter().any(|vm| vm.fate == Fate::Blocked);
        if lively().next().is_some() {
            lively_at = Instant::now();
        } else if !is_blocked || lively_at.elapsed() >= BLOCKED_TIMEOUT {
            return Ok((answer, false));
        }
        if timeout.is_some_and(|limit| began.elapsed() >= limit) {
            return Ok((answer, true));
        }
        tokio::time::sleep(gap).await;
        gap = (gap * 2).min(LONGEST_GAP);
        match api.get(path).await {
            Ok(next) => (answer, heard_at) = (next, Instant::now()),
            Err(error) if error.is::<Unanswered>() && heard_at.elapsed() < SILENCE_TIMEOUT => {}
            Err(error) => return Err(error),
        }
    }
}

fn describe_fate(Remaining { name, fate, message }: &Remaining) -> String {
    format!("{name} is {fate}: {message}")
}
