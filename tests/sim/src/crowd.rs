//! A full cluster, and what it costs each member: at rest, through restarts, and when nearly full.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::json;
use shoal_model::api::HostState;
use shoal_node::Node;
use tokio::time::sleep;

use crate::determinism::simulate;
use crate::world::process::ProcessState;
use crate::{Agent, HostPlan, Sim, seconds, trace, vm};

const LOOK_GAP: Duration = Duration::from_millis(250);
const DETECTION_LOOK_GAP: Duration = Duration::from_millis(10);
/// The most batches in a rolling restart, whatever the cluster's size.
const RESTART_STEPS: usize = 20;

/// Runs a large cluster, and prints its figures on standard error, beside the trace. Returns the
/// judge's complaint, if any.
pub fn run_crowd(members: usize) -> Option<String> {
    simulate(1, async || {
        trace::allow_polls_of(members);
        let sim = Sim::default();
        eprintln!("| Phase | Simulated s | Sent by each agent, KiB/s | CPU of each, % of a core |");
        eprintln!("|---|---|---|---|");
        measure_phase(&sim, "Joining one by one", form(&sim, members)).await;
        measure_phase(&sim, "At rest", sleep(seconds(10))).await;
        let refusals = measure_phase(&sim, "Filling up", fill(&sim)).await;
        measure_phase(&sim, "A rolling restart", restart_in_batches(&sim)).await;
        measure_phase(&sim, "A mass start", restart(&sim, &sim.agents())).await;
        let killed =
            measure_phase(&sim, "A kill", time_detection(&sim, 1, ProcessState::Killed)).await;
        let silenced =
            measure_phase(&sim, "A power cut", time_detection(&sim, 2, ProcessState::Silenced))
                .await;
        eprintln!(
            "\nAll knew of the kill in {killed:.1?}, and of the power cut in {silenced:.1?}."
        );
        eprintln!("Refusals for each placement at 90% full: {refusals:.2}.");
        if let Err(refusal) = sim.enlist_absent("one-more").await {
            eprintln!("One more that asks to join is told: {refusal}");
        }
        sim.judge.verdict()
    })
}

/// Runs `work` and prints its row of the table. All agents share this thread with the stand-ins and
/// the judge, so real time is an upper bound on their CPU time.
async fn measure_phase<T>(sim: &Sim, title: &str, work: impl Future<Output = T>) -> T {
    let (began, real, sent) = (trace::now(), Instant::now(), sim.network.sent_bytes.load(Relaxed));
    let outcome = work.await;
    let took = (trace::now() - began).as_secs_f64();
    let shares = took * sim.agents().len() as f64;
    let kib = (sim.network.sent_bytes.load(Relaxed) - sent) as f64 / 1024.0 / shares;
    let percent = real.elapsed().as_secs_f64() * 100.0 / shares;
    eprintln!("| {title} | {took:.1} | {kib:.1} | {percent:.2} |");
    outcome
}

/// Waits until `holds` is true of each agent in turn, checking every `gap`.
async fn await_each(agents: &[Arc<Agent>], gap: Duration, holds: impl Fn(&Agent) -> bool) {
    for agent in agents {
        while !holds(agent) {
            sleep(gap).await;
        }
    }
}

async fn await_full_sight(sim: &Sim) {
    let agents = sim.agents();
    let sees_all = |agent: &Agent| {
        agent
            .serving()
            .is_some_and(|(_, node)| node.queries.cluster.get().status.in_sight == agents.len())
    };
    await_each(&agents, LOOK_GAP, sees_all).await;
}

async fn form(sim: &Sim, members: usize) {
    for number in 0..members {
        sim.add(&format!("host{number}"), vec![HostPlan::slots(1)]).await;
    }
    await_full_sight(sim).await;
}

async fn restart(sim: &Sim, agents: &[Arc<Agent>]) {
    agents.iter().for_each(|agent| agent.kill());
    sleep(LOOK_GAP).await;
    agents.iter().for_each(Agent::spawn);
    await_full_sight(sim).await;
}

async fn restart_in_batches(sim: &Sim) {
    let agents = sim.agents();
    for batch in agents.chunks(agents.len().div_ceil(RESTART_STEPS)) {
        restart(sim, batch).await;
    }
}

/// Fills the cluster in batches, in each of which a twentieth of the members place a VM at once.
/// Returns the refusals per placement between 85% and 95% full.
async fn fill(sim: &Sim) -> f64 {
    let agents = sim.agents();
    let (batch, mut before) = (agents.len().div_ceil(20), 0);
    let refusals = || sim.network.refusals.load(Relaxed);
    for (step, placers) in agents.chunks(batch).take(19).enumerate() {
        before = if step == 17 { refusals() } else { before };
        let create = |placer: &Arc<Agent>| {
            let spec = vm(&format!("by-{}", placer.name), json!({}));
            let through = placer.name.clone();
            async move { sim.create(&through, spec).await.unwrap().value.status.host.unwrap() }
        };
        join_all(placers.iter().map(create)).await;
    }
    sleep(seconds(2)).await;
    (refusals() - before) as f64 / (2 * batch) as f64
}

/// Puts one agent in `state`, and returns how long it takes until every other agent shows it as
/// unreachable.
async fn time_detection(sim: &Sim, victim: usize, state: ProcessState) -> Duration {
    let (agents, began) = (sim.agents(), trace::now());
    agents[victim].set_state(state);
    let state =
        |node: Arc<Node>| node.queries.hosts.get(&agents[victim].name).unwrap().status.state;
    let is_told =
        |agent: &Agent| agent.serving().is_none_or(|(_, node)| state(node) != HostState::Up);
    await_each(&agents, DETECTION_LOOK_GAP, is_told).await;
    trace::now() - began
}
