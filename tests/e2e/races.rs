//! Creates that race through different agents.

use std::thread;

use serde_json::{Value, json};

use crate::harness::{Cluster, Reply, SIM, eventually, sim_with_cpus};

const AGENTS: [&str; 3] = ["ash", "birch", "cedar"];

/// Sends `count` creates at once, dealt over the agents.
fn race(cluster: &Cluster, count: usize, entry: impl Fn(usize) -> Value + Sync) -> Vec<Reply> {
    let create = |number| cluster.http(AGENTS[number % 3], "POST vms?wait=placed", entry(number));
    thread::scope(|scope| {
        let racers: Vec<_> = (0..count).map(|number| scope.spawn(move || create(number))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

/// Waits until no agent lists a VM, and no provider really has one.
fn await_all_gone(cluster: &Cluster, agents: &[&str]) {
    for &agent in agents {
        eventually("all is gone", || {
            (cluster.at(agent).list("vms").is_empty() && cluster[agent].simulated().is_empty())
                .then_some(())
        });
    }
}

#[test]
fn racing_creates_fill_every_host_and_overcommit_none() {
    let cluster = Cluster::of(&AGENTS, &sim_with_cpus(4));
    // Every placer then wants the same host.
    cluster.at("ash").ok("policy set binpack");
    let replies = race(&cluster, 36, |number| json!({ "name": format!("vm-{number}") }));
    assert!(replies.iter().all(|reply| reply.status == 201), "{replies:#?}");

    for left in [36, 24, 12] {
        let running = eventually("every host is full and the rest are queued", || {
            let really = AGENTS.map(|agent| cluster[agent].simulated().len());
            assert!(really.iter().all(|count| *count <= 4), "{really:?}");
            let vms = cluster.at("ash").list("vms");
            let named = |phase: &str| {
                let in_phase = vms.iter().filter(|vm| vm["status"]["phase"] == phase);
                in_phase.map(|vm| vm["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
            };
            assert!(named("running").len() <= 12);
            let is_settled =
                vms.len() == left && named("pending").len() == left - 12 && really == [4; 3];
            Some(named("running")).filter(|running| is_settled && running.len() == 12)
        });
        cluster.at("birch").ok(&format!("delete vms {}", running.join(" ")));
    }
    await_all_gone(&cluster, &AGENTS);
}

#[test]
fn one_name_has_one_winner() {
    let cluster = Cluster::of(&AGENTS, &sim_with_cpus(100));
    for round in 0..10 {
        let replies = race(&cluster, 6, |_| json!({ "name": format!("vm-{round}") }));
        let mut statuses: Vec<_> = replies.iter().map(|reply| reply.status).collect();
        statuses.sort_unstable();
        assert_eq!(statuses, [201, 409, 409, 409, 409, 409]);
        let winner = replies.iter().find(|reply| reply.status == 201).unwrap();
        for agent in AGENTS {
            assert_eq!(
                cluster.http(agent, &format!("GET vms/vm-{round}"), "").body["uid"],
                winner.body["uid"]
            );
        }
        cluster.at("ash").wait(&format!("vm-{round}"), "running");
    }
    assert_eq!(AGENTS.iter().map(|agent| cluster[agent].simulated().len()).sum::<usize>(), 10);
}

#[test]
fn a_name_can_be_used_again_through_another_agent_as_soon_as_it_is_deleted() {
    // With five, some agents keep the name and some do not.
    let agents = ["a", "b", "c", "d", "e"];
    let cluster = Cluster::of(&agents, SIM);
    for turn in 0..15 {
        let at = |step: usize| agents[(turn + step) % 5];
        assert_eq!(cluster.http(at(0), "POST vms", json!({ "name": "vm" })).status, 201);
        assert_eq!(
            cluster.http(at(1), "PUT vms/vm", json!({ "priority": 1 })).body["generation"],
            2
        );
        assert_eq!(
            cluster.http(at(2), "PUT vms/vm", json!({ "priority": 2 })).body["generation"],
            3
        );
        assert_eq!(cluster.http(at(3), "DELETE vms/vm", "").body["status"]["phase"], "deleting");
    }
    await_all_gone(&cluster, &agents);
}

#[test]
fn a_repeated_create_makes_one_vm() {
    let cluster = Cluster::of(&AGENTS, SIM);
    let token = format!("authorization: Bearer {}", cluster.token());
    let create =
        |agent, key| cluster.http_with(agent, "POST vms", &[&token, key], json!({ "name": "vm" }));
    let (first, again) =
        (create("ash", "idempotency-key: one"), create("birch", "idempotency-key: one"));
    assert_eq!((again.status, &again.body["uid"]), (201, &first.body["uid"]));
    assert_eq!(create("cedar", "idempotency-key: two").status, 409);
    let other = json!({ "name": "vm", "cpu": 5 });
    assert_eq!(
        cluster.http_with("ash", "POST vms", &[&token, "idempotency-key: one"], other).status,
        409
    );
}
