//! Cordons and drains.

use serde_json::{Value, json};
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::upkeep::Service::{self, Cordoned, Draining, Open};
use shoal_sim::{HostPlan, Sim, minutes, seconds, story, vm};

use crate::pools::{declare, pool, range, uids};
use crate::{TRIO, create, create_on, losses, plain, replaceable, shown, status};

fn is_cordoned(sim: &Sim, through: &str, host: &str) -> bool {
    sim.agent(through).node().queries.hosts.get(&host.parse().unwrap()).unwrap().status.cordoned
}

async fn assert_remaining(sim: &Sim, host: &str, starts: &[&str]) {
    let left = sim.remaining("ash", host).await;
    let agrees = left.iter().zip(starts).all(|(line, start)| line.starts_with(start));
    assert!(agrees && left.len() == starts.len(), "{left:#?}");
}

#[test]
fn a_cordon_reaches_a_host_that_was_away_and_outlasts_its_directory() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 4).await;
        sim.add("cedar", vec![HostPlan::slots(4), HostPlan::slots(4)]).await;
        sim.advance(seconds(3)).await;
        let old = create_on(&sim, "ash", "cedar", "old", replaceable()).await;
        sim.agent("cedar").kill();
        sim.set_cordon_state("ash", "cedar", Cordoned).await;
        sim.set_cordon_state("birch", "cedar-far", Cordoned).await;
        sim.agent("cedar").start().await.unwrap();
        sim.agent("cedar").kill();
        sim.rejoin("cedar").await;
        sim.advance(seconds(10)).await;

        for host in ["cedar", "cedar-far"] {
            assert!(TRIO.iter().all(|agent| is_cordoned(&sim, agent, host)));
            create(&sim, "cedar", host, json!({ "host": host })).await;
            assert_eq!(shown(&sim, "ash", host).await, "pending: cordoned");
        }
        sim.set_cordon_state("birch", "cedar-far", Open).await;
        sim.advance(seconds(2)).await;
        assert_eq!(shown(&sim, "ash", "cedar-far").await, "running: running");
        assert_eq!(shown(&sim, "ash", "cedar").await, "pending: cordoned");
        sim.set_cordon_state("cedar", "cedar", Open).await;
        sim.run_until_quiet().await;
        assert_eq!((sim.count_on("cedar"), sim.times_booted(old)), (2, 1));
    });
}

#[test]
fn a_host_refuses_what_a_placer_sent_before_the_cordon() {
    story(async |sim| {
        sim.hosts(&TRIO, 40).await;
        sim.set_policy("ash", "prefer:cedar").await.unwrap();
        // The cordon comes at each moment of a placement in turn.
        for delay in 0..30 {
            let name = format!("vm-{delay}");
            let cordon = async {
                tokio::time::sleep(seconds(delay) / 1000).await;
                sim.set_cordon_state("cedar", "cedar", Cordoned).await;
            };
            let (created, ()) = tokio::join!(sim.create("ash", vm(&name, plain())), cordon);
            created.unwrap();
            sim.advance(seconds(2)).await;
            assert_eq!(shown(&sim, "ash", &name).await, "running: running");
            sim.set_cordon_state("cedar", "cedar", Open).await;
            sim.advance(seconds(1)).await;
        }
        let refusals = sim.events("ash", "refused").await;
        assert!(!refusals.is_empty() && refusals.iter().all(|why| why.contains("cordoned")));
        sim.run_until_quiet().await;
    });
}

#[test]
fn a_forgotten_hosts_cordon_is_not_left_to_the_next_of_its_name() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.set_cordon_state("ash", "cedar", Draining).await;
        sim.agent("cedar").kill();
        sim.forget("ash", "cedar", false).await.unwrap();
        sim.rejoin("cedar").await;
        sim.advance(seconds(10)).await;
        assert!(!is_cordoned(&sim, "birch", "cedar"));
    });
}

/// Two of three hosts drain at once, and hold four of six members.
fn drains_within(update: Value, fewest: usize, most: usize) {
    story(async |sim| {
        sim.hosts(&TRIO, 8).await;
        declare(&sim, pool(6, "os", json!({ "update": update }))).await;
        assert_eq!(TRIO.map(|host| sim.count_on(host)), [2, 2, 2]);
        let before = uids(&sim).await;
        sim.set_cordon_state("ash", "birch", Draining).await;
        sim.set_cordon_state("birch", "cedar", Draining).await;
        assert_eq!(range(&sim, 60).await, (fewest, most));
        assert_eq!(TRIO.map(|host| sim.count_on(host)), [6, 0, 0]);
        assert_eq!(uids(&sim).await.intersection(&before).count(), 2);
        assert_remaining(&sim, "cedar", &[]).await;
        sim.run_until_quiet().await;
    });
}

#[test]
fn two_drains_together_overlap_one_member_at_a_time_and_take_down_none() {
    drains_within(json!({}), 6, 7);
}

#[test]
fn a_drain_takes_down_no_member_of_a_pool_that_surges() {
    drains_within(json!({ "max_surge": 1, "max_unavailable": 0 }), 6, 7);
}

fn drains_its_only_member(at_most_once: bool, fewest: usize, most: usize) {
    story(async move |sim| {
        sim.hosts(&TRIO, 1).await;
        sim.set_policy("ash", "prefer:cedar").await.unwrap();
        let mut entry = pool(1, "os", plain());
        entry["template"]["at_most_once"] = at_most_once.into();
        declare(&sim, entry).await;
        sim.set_cordon_state("ash", "cedar", Draining).await;
        assert_eq!(range(&sim, 20).await, (fewest, most));
        assert_eq!((sim.count_on("cedar"), sim.count_on("ash") + sim.count_on("birch")), (0, 1));
    });
}

#[test]
fn the_new_member_is_ready_before_the_only_one_leaves() {
    drains_its_only_member(false, 1, 2);
}

#[test]
fn a_member_with_at_most_once_leaves_before_its_successor_comes() {
    drains_its_only_member(true, 0, 1);
}

#[test]
fn nothing_leaves_until_another_host_has_room() {
    story(async |sim| {
        sim.hosts(&["ash"], 3).await;
        declare(&sim, pool(2, "os", plain())).await;
        let web = create(&sim, "ash", "web", replaceable()).await;
        let before = uids(&sim).await;
        sim.set_cordon_state("ash", "ash", Draining).await;
        sim.run_until_quiet().await;
        assert_eq!((uids(&sim).await, sim.times_booted(web)), (before, 1));
        let blocked = ["ci-0", "ci-1", "web"].map(|vm| format!("{vm} blocked: no other host"));
        assert_remaining(&sim, "ash", &blocked.each_ref().map(|line| &**line)).await;

        sim.agent("ash").kill();
        sim.agent("ash").start().await.unwrap();
        sim.hosts(&["birch"], 3).await;
        sim.run_until_quiet().await;
        assert_eq!((sim.count_on("ash"), sim.count_on("birch")), (0, 3));
        assert_eq!(sim.hosts_running(web), ["birch"]);
    });
}

#[test]
fn a_drain_names_what_it_cannot_move_and_leaves_it_as_it_is() {
    story(async |sim| {
        sim.hosts(&TRIO, 8).await;
        let db = create_on(&sim, "ash", "cedar", "db", plain()).await;
        let single = json!({ "on_host_lost": "replace", "at_most_once": true });
        let web = create(&sim, "birch", "web", single).await;
        create(&sim, "ash", "pinned", json!({ "on_host_lost": "replace", "host": "cedar" })).await;
        let idle = create(&sim, "ash", "idle", replaceable()).await;
        let stopped = json!({ "on_host_lost": "replace", "power": "stopped" });
        sim.apply("ash", vm("idle", stopped)).await.unwrap();
        let task = json!({ "name": "site", "host": "cedar", "vm": [vm("till", plain())] });
        sim.declare::<TaskSpec>("ash", task).await.unwrap();
        sim.advance(seconds(5)).await;

        sim.set_cordon_state("ash", "cedar", Draining).await;
        sim.run_until_quiet().await;
        let stay = [
            "db staying: its `on_host_lost` is `wait`",
            "idle staying: it is stopped",
            "pinned staying: its `host`",
            "site.till staying: its task",
        ];
        assert_remaining(&sim, "cedar", &stay).await;
        assert_eq!((sim.count_on("cedar"), sim.times_booted(web)), (4, 2));
        assert_eq!(sim.hosts_with_disk(idle), ["cedar"]);
        assert!(status(&sim, "birch", "db").await.message.starts_with("cedar is being drained"));

        let advice = &sim.remaining("ash", "cedar").await[0];
        assert!(advice.contains("with `replace`, its disk is destroyed"), "{advice}");
        assert_eq!(status(&sim, "birch", "db").await.destroys, []);

        let (stored, _) = sim.apply("ash", vm("db", replaceable())).await.unwrap();
        assert_eq!(
            losses(&stored.value.status.destroys),
            ["db on cedar: its host is being drained"]
        );
        sim.run_until_quiet().await;
        assert_ne!(sim.hosts_running(db), ["cedar"]);
        assert_remaining(&sim, "cedar", &stay[1..]).await;
    });
}

#[test]
fn busy_vms_finish_first() {
    story(async |sim| {
        sim.hosts(&TRIO, 8).await;
        let scripted = json!({ "on_host_lost": "replace", "startup": { "script": "work" } });
        let web = create_on(&sim, "ash", "cedar", "web", scripted).await;
        declare(&sim, pool(1, "os", json!({ "update": { "strategy": "on-finish" } }))).await;
        let mut jobs = pool(1, "os", json!({ "name": "jobs" }));
        jobs["template"]["startup"] = json!({ "script": "work", "then": "delete" });
        sim.declare::<PoolSpec>("ash", jobs).await.unwrap();
        sim.advance(seconds(3)).await;
        let before = uids(&sim).await;

        sim.set_cordon_state("ash", "cedar", Draining).await;
        sim.advance(seconds(45)).await;
        assert_remaining(&sim, "cedar", &["ci-0 busy", "jobs-0 busy", "web busy"]).await;
        assert_eq!((uids(&sim).await, sim.times_booted(web)), (before, 1));
        sim.advance(seconds(30)).await;
        assert_remaining(&sim, "cedar", &["ci-0 busy"]).await;
        // Its host and its pool both remove a job that has ended, and either may be first.
        let has_ended = |why: &String| why.contains("script is done") || why.contains("finished");
        let deletions = sim.events("ash", "deleted").await;
        assert!(!deletions.is_empty() && deletions.iter().all(has_ended), "{deletions:?}");
        sim.delete("ash", "ci-0").await.unwrap();
        sim.advance(seconds(5)).await;
        assert_eq!((sim.count_on("cedar"), sim.count_on("ash") + sim.count_on("birch")), (0, 3));
    });
}

#[test]
fn a_vm_is_not_given_up_while_its_placer_is_away() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let web = create_on(&sim, "birch", "cedar", "web", replaceable()).await;
        sim.agent("birch").kill();
        sim.advance(seconds(5)).await;
        sim.set_cordon_state("ash", "cedar", Draining).await;
        sim.advance(minutes(1)).await;
        assert_remaining(&sim, "cedar", &["web blocked: its placer, birch, is away"]).await;
        assert_eq!(sim.hosts_running(web), ["cedar"]);
        sim.advance(minutes(3)).await;
        assert_eq!(sim.hosts_running(web), ["ash"]);
    });
}

#[test]
fn an_uncordon_ends_a_drain() {
    story(async |sim| {
        sim.hosts(&TRIO, 8).await;
        sim.set_policy("ash", "prefer:cedar").await.unwrap();
        declare(&sim, pool(6, "os", plain())).await;
        sim.set_cordon_state("ash", "cedar", Draining).await;
        sim.advance(seconds(8)).await;
        sim.set_cordon_state("birch", "cedar", Open).await;
        sim.advance(seconds(1)).await;
        let (left, members) = (sim.count_on("cedar"), uids(&sim).await);
        assert!((1..6).contains(&left), "{left}");
        sim.run_until_quiet().await;
        assert_eq!((sim.count_on("cedar"), uids(&sim).await), (left, members));
    });
}

#[test]
fn an_affinity_group_leaves_for_one_host() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, pool(3, "os", json!({ "server_group": { "policy": "affinity" } }))).await;
        let home = TRIO.into_iter().find(|host| sim.count_on(host) == 3).unwrap();
        sim.set_cordon_state("ash", home, Draining).await;
        assert_eq!(range(&sim, 40).await, (3, 4));
        sim.run_until_quiet().await;
        assert_eq!(sim.count_on(home), 0);
        assert!(TRIO.iter().any(|host| sim.count_on(host) == 3));
    });
}

fn comes_together_one_by_one(service: Service) {
    story(async move |sim| {
        sim.hosts(&TRIO, 8).await;
        declare(&sim, pool(6, "os", json!({ "server_group": { "policy": "affinity" } }))).await;
        let home = TRIO.into_iter().find(|host| sim.count_on(host) == 6).unwrap();
        sim.set_cordon_state("ash", home, Draining).await;
        while sim.count_on(home) > 3 {
            sim.advance(seconds(1)).await;
        }
        sim.advance(seconds(3)).await;
        sim.set_cordon_state("ash", home, service).await;
        let (fewest, most) = range(&sim, 60).await;
        assert!(fewest >= 5 && most == 6, "{fewest} to {most}");
        sim.run_until_quiet().await;
        assert!(TRIO.iter().any(|host| sim.count_on(host) == 6));
    });
}

#[test]
fn an_affinity_group_comes_together_when_an_uncordon_ends_its_drain() {
    comes_together_one_by_one(Open);
}

#[test]
fn an_affinity_group_comes_together_when_a_cordon_ends_its_drain() {
    comes_together_one_by_one(Cordoned);
}
