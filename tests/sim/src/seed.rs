//! One run from one seed: a cluster, a storm, healing, and then the death of agent after agent.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use shoal_model::Phase;
use shoal_node::NodeError;
use tokio::time::{sleep, timeout};

use crate::determinism::simulate;
use crate::faults::{Fault, LASTING, PASSING, fit_victim};
use crate::workload::Workload;
use crate::world::process::ProcessState;
use crate::{HostPlan, Sim, chance, minutes, seconds, sleep_up_to_ms, trace, vm};

const NAMES: [&str; 9] = ["ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "oak", "pine"];
const STORM_MILLIS: u64 = 90_000;
/// A silent agent delays a create by 1.2 s as a host and 1.2 s as a keeper, until it is noticed.
const PLACEMENT_TIMEOUT: Duration = seconds(3);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub violation: Option<String>,
    /// A hash of every line of the trace and every message, with their times.
    pub digest: u64,
    /// How often each kind of thing happened.
    pub tally: BTreeMap<String, u64>,
}

/// The faults and outcomes that a set of seeds must include, or it has tested too little.
pub fn must_occur() -> impl Iterator<Item = &'static str> {
    let recoveries = [
        "unsynced work lost",
        "take-over",
        "replacement",
        "name conflict",
        "second copy",
        "relayed call",
    ];
    let lives = ["restart", "expiry", "member replaced", "pool at rest", "task at rest"];
    let edits = [
        "concurrent edits merged",
        "concurrent edit overruled",
        "resize",
        "scale",
        "drain",
        "repeated request",
        "repeat after a crash or a timeout",
    ];
    let mistakes =
        ["mistyped host", "mistyped image", "size that fits nowhere", "ttl shorter than the age"];
    let outcomes = [
        "script",
        "busy member spared",
        "surplus member removed",
        "member updated",
        "update blocked",
        "loss named beforehand",
        "moved by a drain",
        "even split",
    ];
    let work = lives.into_iter().chain(edits).chain(mistakes).chain(outcomes);
    PASSING.into_iter().chain(LASTING).chain(recoveries).chain(work)
}

/// Runs one seed and prints its trace. Call this only once in a process.
pub fn run_seed(seed: u64) -> Report {
    simulate(seed, async || {
        let sim = Sim::default();
        let broken = async {
            while sim.judge.verdict().is_none() {
                sim.advance(seconds(1)).await;
            }
        };
        tokio::select! {
            biased;
            () = broken => {}
            outcome = timeout(minutes(40), run(&sim)) => {
                sim.judge.require(outcome.is_ok(), "G5", "a request or a start never ends");
            }
        }
        sim.judge.verdict().inspect(|verdict| crate::evidence::show(&sim, verdict));
        let tally = sim.judge.tally().into_iter().map(|(what, count)| (what.into(), count));
        Report { violation: sim.judge.verdict(), digest: trace::digest(), tally: tally.collect() }
    })
}

async fn run(sim: &Sim) {
    // Small hosts exercise the queue, and large hosts leave room for replacements to boot.
    let slots = if chance(50) { 2..9 } else { 6..24 };
    let percent_outbound = if chance(40) { 50 } else { 0 };
    // Take the smaller of two draws, since small clusters find more bugs for their cost.
    for name in &NAMES[..fastrand::usize(2..=9).min(fastrand::usize(3..=12))] {
        let plan = |_| HostPlan {
            slots: fastrand::u64(slots.clone()),
            rack: if chance(50) { "a" } else { "b" },
        };
        let plans = (0..if chance(20) { 2 } else { 1 }).map(plan).collect();
        sim.add_as(name, plans, *name != NAMES[0] && chance(percent_outbound)).await;
    }
    sleep(seconds(3)).await;
    sim.set("ash", "lost_after", json!(format!("{}s", fastrand::u8(4..20)))).await.unwrap();
    tokio::select! {
        () = async { run_storm(sim).await; settle(sim).await } => {}
        () = rejoin_the_halted(sim) => {}
    }
    sim.judge.check_healed().await;
    if sim.judge.verdict().is_none() {
        thin_out(sim).await;
    }
}

async fn run_storm(sim: &Sim) {
    let workload = Workload::new(sim);
    let mut tasks = Vec::new();
    for _ in 0..fastrand::u8(50..100) {
        let workload = workload.clone();
        tasks.push(tokio::spawn(async move {
            sleep_up_to_ms(STORM_MILLIS).await;
            workload.act(None).await;
        }));
    }
    // Each run draws from its own subset of faults, so that some runs repeat one kind often.
    let menu = fastrand::choose_multiple(PASSING, fastrand::usize(3..=PASSING.len()));
    let kinds = (0..fastrand::u8(5..20)).map(|_| *fastrand::choice(&menu).unwrap());
    let usual = ["partition", "crash"].into_iter().filter(|_| chance(70));
    for kind in kinds.chain(usual).chain(fastrand::choice(LASTING).filter(|_| chance(40))) {
        let (agent, longest) =
            (fastrand::choice(sim.agents()).unwrap(), if chance(60) { 50_000 } else { 5000 });
        let agent = fit_victim(sim, kind, agent);
        let lasts = Duration::from_millis(fastrand::u64(100..longest));
        let fault = Fault { sim: sim.clone(), workload: workload.clone(), agent, lasts };
        tasks.push(tokio::spawn(async move {
            sleep_up_to_ms(STORM_MILLIS).await;
            fault.strike(kind).await;
        }));
    }
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    trace::say("fault", "all have ended");
}

async fn settle(sim: &Sim) {
    tokio::select! {
        biased;
        () = sim.judge.await_quiet() => {}
        () = crate::fleets::calm_down(sim) => {}
    }
}

/// Rejoins each agent that has halted, as its message tells the operator to.
async fn rejoin_the_halted(sim: &Sim) {
    loop {
        sleep(seconds(5)).await;
        for agent in sim.agents().iter().filter(|agent| agent.halted().is_some()) {
            *agent.is_in_repair.lock() = true;
            sim.rejoin(&agent.name).await;
            *agent.is_in_repair.lock() = false;
        }
    }
}

/// Kills all agents one by one, checking G4 and G5 as they go. Then restarts them and checks G6.
async fn thin_out(sim: &Sim) {
    let mut agents = sim.agents();
    agents.retain(|agent| agent.serving().is_some());
    fastrand::shuffle(&mut agents);
    // Outbound-only agents need a listener to meet, so a listener dies last or next to last.
    let listener = agents.iter().position(|agent| !agent.is_outbound_only()).unwrap();
    agents.swap(listener.min(1), listener);
    let (judge, tiny) =
        (&sim.judge, |name: String| vm(&name, json!({ "resources": {}, "priority": 9 })));
    sim.set(&agents[0].name, "lost_after", json!("1h")).await.unwrap();
    sim.set_policy(&agents[0].name, "random").await.unwrap();
    let running = |vms: Vec<shoal_model::api::Vm>| {
        vms.into_iter().filter(|vm| vm.status.phase == Phase::Running).map(|vm| vm.uid)
    };
    let mut before = sim.list(&agents[0].name).await.unwrap();
    // Skip VMs whose update was held back, since the update may now go on and replace them.
    before.retain(|vm| !judge.is_held_back(vm.uid));
    // Note every host that runs each VM, since a busy second copy may still be finishing.
    let before: Vec<_> = running(before).map(|uid| (uid, sim.hosts_running(uid))).collect();
    for alive in (1..=agents.len()).rev() {
        if let Some(victim) = agents.get(alive) {
            victim.set_state(if chance(50) {
                ProcessState::Killed
            } else {
                ProcessState::Silenced
            });
        }
        let through = &fastrand::choice(&agents[..alive]).unwrap().name;
        let placed =
            timeout(PLACEMENT_TIMEOUT, sim.create(through, tiny(format!("canary{alive}")))).await;
        let copies = placed.ok().and_then(Result::ok).filter(|vm| vm.value.status.host.is_some());
        judge.require(
            copies.is_some(),
            "G5",
            format_args!("{through} placed nothing with {alive} alive"),
        );
        let on_one = format_args!("a write is on one disk with {alive} alive");
        judge.require(copies.is_none_or(|stored| stored.copies >= alive.min(2)), "G2", on_one);

        while agents[..alive]
            .iter()
            .any(|agent| agent.node().queries.cluster.get().status.in_sight != alive)
        {
            sleep(seconds(1)).await;
        }
        let contest = agents[..alive].iter().map(async |agent| {
            sleep_up_to_ms(3).await;
            sim.create(&agent.name, tiny(format!("contested{alive}"))).await
        });
        let replies = join_all(contest).await;
        let refusals = replies.iter().filter(|reply| matches!(reply, Err(NodeError::Conflict(_))));
        let winners = replies.iter().filter(|reply| reply.is_ok()).count();
        let unfair = format_args!("{winners} of {alive} creates of one name succeeded");
        judge.require((winners, refusals.count()) == (1, alive - 1), "G4", unfair);
    }
    agents[0].kill();
    join_all(agents.iter().map(|agent| agent.start())).await;
    sleep(seconds(10)).await;
    let after: Vec<_> = running(sim.list(&agents[0].name).await.unwrap()).collect();
    let vms = sim.list(&agents[0].name).await.unwrap();
    let contested = vms.iter().filter(|vm| vm.spec.name.starts_with("contested")).count();
    judge.require(contested == agents.len(), "G4", "a create that was refused has left a VM");
    for (uid, hosts) in before {
        let is_adopted = after.contains(&uid) && sim.hosts_running(uid) == hosts;
        judge.require(is_adopted, "G6", format_args!("{uid} did not outlast its agent"));
    }
}
