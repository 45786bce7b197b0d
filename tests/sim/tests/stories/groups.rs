//! Server groups, under a policy that wants the opposite.

use serde_json::{Value, json};
use shoal_model::pool::PoolSpec;
use shoal_model::upkeep::Service;
use shoal_sim::{BackendHealth, HostPlan, Sim, minutes, seconds, story};

use crate::TRIO;
use crate::pools::{declare, pool, status, uids};

fn grouped(replicas: u64, policy: &str) -> Value {
    pool(replicas, "os", json!({ "server_group": { "policy": policy } }))
}

fn spread(sim: &Sim) -> [usize; 3] {
    let mut counts = TRIO.map(|host| sim.count_on(host));
    counts.sort_unstable();
    counts
}

fn holds(group: &str, policy: &str, replicas: u64, counts: [usize; 3]) {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.set_policy("ash", policy).await.unwrap();
        declare(&sim, grouped(replicas, group)).await;
        sim.run_until_quiet().await;
        assert_eq!(spread(&sim), counts, "{group}");
        let message = status(&sim).await.message;
        assert_eq!(
            message.contains(&format!("its {group} group")),
            !group.starts_with("soft"),
            "{message}"
        );
    });
}

#[test]
fn anti_affinity_leaves_a_fourth_member_waiting() {
    holds("anti-affinity", "binpack", 4, [1, 1, 1]);
}

#[test]
fn soft_anti_affinity_spreads_and_runs_all() {
    holds("soft-anti-affinity", "binpack", 4, [1, 1, 2]);
}

#[test]
fn affinity_leaves_waiting_what_its_host_cannot_take() {
    holds("affinity", "spread", 6, [0, 0, 4]);
}

#[test]
fn soft_affinity_fills_a_host_and_goes_on_to_the_next() {
    holds("soft-affinity", "spread", 6, [0, 2, 4]);
}

#[test]
fn a_waiting_member_takes_the_next_host_that_joins() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, grouped(4, "anti-affinity")).await;
        sim.hosts(&["dogwood"], 4).await;
        assert_eq!((status(&sim).await.ready, sim.count_on("dogwood")), (4, 1));
    });
}

#[test]
fn an_affinity_group_leaves_a_lost_host_together() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.set_policy("ash", "prefer:cedar").await.unwrap();
        declare(&sim, grouped(3, "affinity")).await;
        sim.set_policy("ash", "spread").await.unwrap();
        sim.agent("cedar").kill();
        sim.advance(minutes(5)).await;
        sim.agent("cedar").start().await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!((spread(&sim), sim.count_on("cedar")), ([0, 0, 3], 0));
    });
}

#[test]
fn a_back_end_s_group_is_found_again_replaced_with_its_policy_and_removed() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 0).await;
        sim.add("cedar", vec![HostPlan::slots(0), HostPlan::slots(8)]).await;
        sim.advance(seconds(3)).await;
        declare(&sim, grouped(3, "anti-affinity")).await;
        let (before, first) = (uids(&sim).await, sim.groups_on("cedar-far"));
        assert_eq!((sim.count_on("cedar-far"), first.len()), (3, 1));

        sim.agent("cedar").kill();
        sim.rejoin("cedar").await;
        sim.advance(seconds(20)).await;
        declare(&sim, grouped(4, "anti-affinity")).await;
        assert!(uids(&sim).await.is_superset(&before));
        assert_eq!(
            Vec::from_iter(status(&sim).await.server_groups.into_iter().map(|one| one.id)),
            first
        );

        declare(&sim, grouped(4, "soft-affinity")).await;
        sim.run_until_quiet().await;
        let second = sim.groups_on("cedar-far");
        assert!(second.len() == 1 && second != first && uids(&sim).await.is_disjoint(&before));

        sim.retire::<PoolSpec>("ash", "ci", false).await.unwrap();
        sim.advance(seconds(3)).await;
        assert_eq!(sim.groups_on("cedar-far"), [""; 0]);
    });
}

#[test]
fn an_affinity_group_follows_its_template_to_another_host() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        for host in ["birch", "cedar"] {
            let mut entry = grouped(3, "affinity");
            entry["template"]["host"] = host.into();
            declare(&sim, entry).await;
            sim.run_until_quiet().await;
            assert_eq!((spread(&sim), sim.count_on(host)), ([0, 0, 3], 3));
        }
    });
}

#[test]
fn a_rejoined_host_that_has_yet_to_catch_up_takes_no_member_beside_one_that_it_has() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, grouped(3, "anti-affinity")).await;
        sim.agent("cedar").kill();
        sim.isolate(&["cedar"]);
        sim.rejoin("cedar").await;
        sim.advance(seconds(10)).await;
        declare(&sim, grouped(4, "anti-affinity")).await;
        sim.agent("cedar").set_disk_latency(400);
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(sim.count_on("cedar"), 1);
    });
}

#[test]
fn a_split_affinity_group_that_surges_comes_together_and_rests() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.set_policy("ash", "prefer:birch").await.unwrap();
        let mut entry = grouped(2, "affinity");
        entry["update"] = json!({ "max_surge": 1, "max_unavailable": 0 });
        declare(&sim, entry).await;
        TRIO.iter().for_each(|name| sim.agent(name).set_health(BackendHealth::Slow));
        // A drain that is called off half-way splits it.
        sim.set_cordon_state("ash", "birch", Service::Draining).await;
        while sim.events("ash", "deleted").await.is_empty() {
            sim.advance(seconds(1) / 100).await;
        }
        sim.set_cordon_state("ash", "birch", Service::Open).await;
        sim.run_until_quiet().await;
        assert_eq!(spread(&sim), [0, 0, 2]);
        assert_eq!(sim.events("ash", "deleted").await.len(), 2);
    });
}
