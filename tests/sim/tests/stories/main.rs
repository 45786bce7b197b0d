//! Stories of real nodes on a paused clock. The judge checks the guarantees throughout each.

mod backups;
mod broken_providers;
mod busy;
mod clocks;
mod directories;
mod drains;
mod edits;
mod ended;
mod expiry;
mod found_by_seeds;
mod groups;
mod judging;
mod loss;
mod names;
mod nat;
mod overload;
mod pools;
mod queue;
mod readiness;
mod repeats;
mod replacements;
mod replay;
mod resizing;
mod scenarios;
mod stale_views;
mod swaps;
mod tasks;

use serde_json::{Value, json};
use shoal_model::Uid;
use shoal_model::api::VmStatus;
use shoal_model::loss::Loss;
use shoal_sim::{Sim, seconds, vm};

const TRIO: [&str; 3] = ["ash", "birch", "cedar"];

/// Creates a VM, and gives it time to boot.
async fn create(sim: &Sim, through: &str, name: &str, keys: Value) -> Uid {
    let uid = sim.create(through, vm(name, keys)).await.unwrap().value.uid;
    sim.advance(seconds(2)).await;
    uid
}

/// Creates a VM on `host` without tying it to that host.
async fn create_on(sim: &Sim, through: &str, host: &str, name: &str, keys: Value) -> Uid {
    sim.set_policy(through, &format!("prefer:{host}")).await.unwrap();
    let uid = create(sim, through, name, keys).await;
    assert_eq!(sim.hosts_running(uid), [host]);
    uid
}

async fn status(sim: &Sim, through: &str, name: &str) -> VmStatus {
    sim.get(through, name).await.unwrap().status
}

/// A VM's phase and reason, as an agent shows them.
async fn shown(sim: &Sim, through: &str, name: &str) -> String {
    let VmStatus { phase, reason, .. } = status(sim, through, name).await;
    format!("{phase}: {reason}")
}

/// Each as `VM on HOST: WHY`, with `(busy)` before the colon where it finishes first.
fn losses(losses: &[Loss]) -> Vec<String> {
    let line = |Loss { vm, host, reason, busy }: &Loss| {
        format!("{vm} on {host}{}: {reason}", if *busy { " (busy)" } else { "" })
    };
    losses.iter().map(line).collect()
}

fn plain() -> Value {
    json!({})
}

fn replaceable() -> Value {
    json!({ "on_host_lost": "replace" })
}

fn slots(count: u64) -> Value {
    json!({ "resources": { "slots": count } })
}
