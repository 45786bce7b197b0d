//! Five real agents, each in a network namespace, under load and faults.
//!
//! The clients' history and the providers' own files are then held against the guarantees.
//! `SHOAL_CHAOS_SECONDS` says for how long, and `SHOAL_CHAOS_SEED` repeats a choice of faults.

mod clients;
mod verdict;
mod watcher;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use crate::harness::{Cluster, Network, eventually, in_sandbox, sim_with_cpus};
use clients::Api;

const AGENTS: [&str; 5] = ["ash", "birch", "cedar", "elm", "fir"];
const CPUS: u32 = 12;
const CLIENTS: u64 = 4;

/// A time in which an agent was killed or stopped.
struct Outage {
    agent: usize,
    from: Instant,
    until: Instant,
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a whole number"))
}

/// Half of them outlast `lost_after`.
fn spell(rng: &mut Rng) -> Duration {
    Duration::from_millis(if rng.bool() { rng.u64(200..3000) } else { rng.u64(11_000..15_000) })
}

/// Kills and stops agents in turn, and has done both when it returns.
fn trouble_processes(cluster: &Mutex<Cluster>, mut rng: Rng, end: Instant) -> Vec<Outage> {
    let mut outages = Vec::new();
    while outages.len() < 2 || Instant::now() < end {
        sleep(Duration::from_millis(rng.u64(500..4000)));
        let (agent, is_kill, from) =
            (rng.usize(..AGENTS.len()), outages.len() % 2 == 0, Instant::now());
        let name = AGENTS[agent];
        match is_kill {
            true => cluster.lock().unwrap().kill(name),
            false => cluster.lock().unwrap()[name].signal(Signal::STOP),
        }
        sleep(spell(&mut rng));
        match is_kill {
            true => cluster.lock().unwrap().spawn(name),
            false => cluster.lock().unwrap()[name].signal(Signal::CONT),
        }
        let shoal = cluster.lock().unwrap().at(name);
        shoal.ok(&format!("wait host {name} --for up --timeout 2m"));
        outages.push(Outage { agent, from, until: Instant::now() });
    }
    outages
}

/// Goes through each kind of network fault at least once, and returns how many there were.
fn trouble_network(
    network: &Network,
    cluster: &Mutex<Cluster>,
    mut rng: Rng,
    end: Instant,
) -> usize {
    let mut faults = 0;
    while faults < 4 || Instant::now() < end {
        sleep(Duration::from_millis(rng.u64(500..4000)));
        let mut agents: Vec<_> = (0..AGENTS.len()).collect();
        rng.shuffle(&mut agents);
        let (few, rest) = agents.split_at(if faults == 0 { 1 } else { rng.usize(1..=2) });
        match faults % 4 {
            0 => network.part(few, rest),
            1 => {
                agents.iter().for_each(|agent| network.drop_packets(*agent, &agents, rng.u8(5..30)))
            }
            // One way only.
            2 => few.iter().for_each(|agent| network.drop_packets(*agent, rest, 100)),
            // One agent still hears both sides.
            _ => network.part(few, &rest[1..]),
        }
        // So that even a short run has a loss. The rest are still half with one of them down.
        if faults == 0 {
            let log = |agent| cluster.lock().unwrap()[agent].log();
            eventually("a host is lost", || {
                AGENTS.map(log).concat().contains(" is lost").then_some(())
            });
        }
        sleep(spell(&mut rng));
        network.heal();
        faults += 1;
    }
    faults
}

#[test]
fn the_guarantees_hold_on_real_processes() {
    in_sandbox(Network::NEEDS, || {
        let seed = setting("SHOAL_CHAOS_SEED").unwrap_or_else(|| fastrand::u64(..1 << 32));
        eprintln!("SHOAL_CHAOS_SEED={seed}");
        let (mut rng, network, mut cluster) =
            (Rng::with_seed(seed), Network::new(AGENTS.len()), Cluster::empty());
        for (number, name) in AGENTS.into_iter().enumerate() {
            cluster.prepare(name, "");
            let agent = cluster.agent_mut(name);
            (agent.ip, agent.launcher) = (Network::ip(number), network.launcher(number));
            agent.configure(&sim_with_cpus(CPUS));
            cluster.enrol(name);
        }
        cluster.at("ash").ok("cluster set lost_after=4s");

        let (api, folders) = (Api::of(&cluster), AGENTS.map(|name| cluster[name].sim_folder()));
        let (cluster, is_over) = (Mutex::new(cluster), AtomicBool::new(false));
        let length = setting("SHOAL_CHAOS_SECONDS").unwrap_or(30);
        let end = Instant::now() + Duration::from_secs(length);
        let (history, outages, cuts, sightings) = scope(|scope| {
            let watcher = scope.spawn(|| watcher::watch(&folders, &is_over));
            let clients: Vec<_> = (0..CLIENTS)
                .map(|number| (number, rng.fork(), &api))
                .map(|(number, rng, api)| scope.spawn(move || clients::work(api, number, rng, end)))
                .collect();
            let (for_processes, for_network) = (rng.fork(), rng.fork());
            let processes = scope.spawn(|| trouble_processes(&cluster, for_processes, end));
            let cuts = scope.spawn(|| trouble_network(&network, &cluster, for_network, end));
            let history: Vec<_> = clients.into_iter().map(|client| client.join()).collect();
            let (outages, cuts) = (processes.join(), cuts.join());
            let rest = scope.spawn(|| verdict::await_rest(&cluster.lock().unwrap())).join();
            // Before any failure is raised, or the scope would wait for the watcher for ever.
            is_over.store(true, Relaxed);
            rest.unwrap();
            let history: Vec<_> = history.into_iter().flat_map(Result::unwrap).collect();
            (history, outages.unwrap(), cuts.unwrap(), watcher.join().unwrap())
        });

        let mut cluster = cluster.into_inner().unwrap();
        println!(
            "  seed {seed}: {length} s, {} kills and stops, {cuts} network faults",
            outages.len()
        );
        verdict::check(&cluster, &history, &outages, &sightings);
        verdict::check_last_agent(&mut cluster);
    });
}
