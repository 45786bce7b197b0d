//! Hosts that are lost or forgotten, through the command line.

use serde_json::json;

use crate::harness::{Cluster, SIM, assert_has, eventually, text};

const AGENTS: [&str; 3] = ["ash", "birch", "cedar"];

/// Creates VMs on cedar that are free to move later.
fn fill_cedar(vms: &[&str]) -> Cluster {
    let mut cluster = Cluster::of(&AGENTS[..2], "");
    cluster.add("cedar", SIM);
    for flags in vms {
        assert_eq!(cluster.at("ash").place(flags), "cedar");
        cluster.at("birch").wait(flags.split(' ').next().unwrap(), "running");
    }
    cluster["birch"].configure(SIM);
    cluster.restart("birch");
    cluster
}

#[test]
fn a_lost_host_s_vms_are_replaced_or_waited_for_as_each_asks() {
    let once = "once --on-host-lost replace --at-most-once";
    let mut cluster = fill_cedar(&["db", "web --on-host-lost replace", once]);
    let ash = cluster.at("ash");
    let started_at = ash.wait("db", "running")["started_at"].take();
    cluster.kill("cedar");
    assert_eq!(ash.json("wait host cedar --for unreachable")["status"]["state"], "unreachable");
    assert_has(cluster.at("birch").ok("cluster set lost_after=2s"), "2s");

    ash.ok("wait host cedar --for lost --timeout 2m");
    eventually("web has moved", || (ash.wait("web", "running")["host"] == "birch").then_some(()));
    assert_has(ash.ok("describe vm web"), "cedar: unknown");
    assert_has(text(&ash.wait_for_reason("db", "host-lost")["message"]), "waits for it");
    assert_has(text(&ash.wait_for_reason("once", "host-lost")["message"]), "host forget");

    cluster.start("cedar");
    eventually("the old copy is gone", || (cluster["cedar"].simulated().len() == 2).then_some(()));
    assert_eq!(ash.wait("db", "running")["started_at"], started_at);
    assert_eq!(cluster["birch"].simulated().len(), 1);
}

#[test]
fn forgetting_a_host_asks_first_moves_what_may_move_and_keeps_its_agent_out() {
    let mut cluster = fill_cedar(&["db", "once --on-host-lost replace --at-most-once"]);
    let ash = cluster.at("ash");
    ash.fails("host forget cedar --yes", "cedar is up and has 2 VMs");
    ash.fails("host forget ash --yes", "cannot forget itself");
    ash.fails("host forget oak --yes", "there is no host named oak");
    cluster.kill("cedar");
    let unasked = ash.run("host forget cedar");
    assert_eq!((unasked.code, ash.list("hosts").len()), (Some(2), 3));
    assert_has(unasked.stderr, "1 VM to be placed again; 1 VM left as failed");

    assert_has(ash.ok("host forget cedar --yes"), "forgot host cedar");
    eventually("once has moved", || (cluster["birch"].simulated().len() == 1).then_some(()));
    assert_eq!(ash.wait("db", "failed")["reason"], "host-forgotten");
    cluster.spawn("cedar");
    assert_has(cluster.await_exit("cedar"), "removed from the cluster by `shoal host forget`");
    assert_eq!(
        (cluster.at("birch").list("hosts").len(), cluster["cedar"].simulated().len()),
        (2, 2)
    );

    assert_has(cluster["cedar"].locally().run("agent").stderr, "shoal join --replace");
    cluster["cedar"].locally().fails(&format!("join {}", ash.ok("invite")), "give --replace");
    ash.fails("logs db", "db is gone: cedar was forgotten");
    cluster["cedar"].locally().ok(&format!("join --replace {}", ash.ok("invite")));
    cluster.start("cedar");
    assert_eq!(ash.wait_for_reason("db", "running")["host"], "cedar");
    eventually("its copy of once is gone", || {
        (cluster["cedar"].simulated().len() == 1).then_some(())
    });
}

#[test]
fn settings_are_checked_whole_and_reach_every_agent() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    let (ash, birch) = (cluster.at("ash"), cluster.at("birch"));
    assert_eq!(ash.json("get cluster")["lost_after"], "3m");
    for (keys, cause) in [
        ("lost_afer=1m", "did you mean `lost_after`?"),
        ("lost_after=soon", "is not a duration"),
        ("lost_after=0s", "at least 1s"),
        ("lost_after=1m queue_limit=-1", "whole number"),
    ] {
        let run = ash.run(&format!("cluster set {keys}"));
        assert_eq!(run.code, Some(2));
        assert_has(run.stderr, cause);
    }
    let half_bad =
        cluster.http("ash", "PATCH cluster", json!({ "lost_after": "1m", "queue_limit": "many" }));
    assert_eq!((half_bad.status, &half_bad.body["field"]), (422, &json!(["queue_limit"])));
    assert_eq!(birch.json("get cluster")["lost_after"], "3m");

    ash.ok("cluster set lost_after=90m");
    birch.ok("cluster set queue_limit=7");
    cluster.restart("birch");
    let shown = birch.json("get cluster");
    assert_eq!((&shown["lost_after"], &shown["queue_limit"]), (&json!("1h 30m"), &json!(7)));
    assert_eq!(cluster.http("ash", "PUT cluster", &shown).body["lost_after"], "1h 30m");
}
