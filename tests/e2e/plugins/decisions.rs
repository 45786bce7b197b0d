//! `explain`.

use serde_json::json;
use shoal_model::Digest;

use super::{columns, moody, remotes};
use crate::harness::{Cluster, SIM, assert_has, plugin, sim_with_cpus, text};

#[test]
fn explain_gives_each_host_its_score_or_its_reason_through_any_agent() {
    let keys = "labels.rack = 'a'";
    let hosts = [("plain", keys), ("bare", ""), ("tiny", "labels.rack = 'a'\ncapacity.cpu = 1")];
    let mut cluster = Cluster::of(&["ash"], &remotes(&hosts));
    cluster.write("probe.wasm", plugin("probe"));
    cluster.add("birch", &format!("{keys}\ncapacity.cpu = 8\ncapacity.memory = '64GiB'\n[providers.probe]\nplugin = '../probe.wasm'"));
    let shoal = cluster.at("ash");
    shoal.ok(&format!("policy set {} --set favourite=birch", moody(&cluster)));
    assert_eq!(shoal.place("web --require rack=a"), "plain");

    let decision = cluster.at("birch").json("explain web");
    assert_eq!(
        columns(&decision["hosts"], &["name", "score", "reason"]),
        json!([
            ["birch", 1.0, "invalid"],
            ["plain", 0.0, null],
            ["tiny", null, "too-large"],
            ["bare", null, "missing-label"],
            ["ash", null, "no-provider"],
        ])
    );
    let digest = Digest::of(plugin("moody"));
    let policy = json!({ "name": "moody", "digest": digest, "builtin": false, "settings": { "favourite": "birch" } });
    assert_eq!(
        json!([decision["policy"], decision["agent"], decision["host"]]),
        json!([policy, "ash", "plain"])
    );
    assert_eq!(decision["log"], json!([{ "level": "info", "message": "the favourite is birch" }]));

    cluster.restart("ash");
    let words =
        cluster.at("birch").ok("explain web").split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        &format!("Policy: moody Code: {digest} Settings: favourite=birch"),
        "birch 1 declined: invalid probe:",
        "plain 0 chosen",
        "bare - ruled out: missing-label lacks the label rack=a",
        "info the favourite is birch",
    ] {
        assert_has(&words, part);
    }
    shoal.fails("explain nobody", "there is no VM named nobody");
}

#[test]
fn explain_follows_a_queued_vm_to_its_host() {
    let cluster = Cluster::of(&["ash"], SIM);
    let shoal = cluster.at("ash");
    shoal.ok(&format!("policy set {} --set favourite=ash", moody(&cluster)));
    for vm in ["picky", "panic", "chatty"] {
        shoal.create(&format!("{vm} --label mood={vm}"));
    }
    let picky = shoal.json("explain picky");
    assert_eq!(
        columns(&picky["hosts"], &["reason", "message"]),
        json!([["policy-rejected", "not good enough"]])
    );
    assert_has(shoal.ok("explain picky"), "queued");
    assert_has(shoal.ok("doctor"), "moody keeps picky queued");
    assert_has(text(&shoal.json("explain panic")["failure"]), "the policy moody crashed");
    let log = shoal.json("explain chatty")["log"].take();
    assert_eq!(
        json!([log[99]["message"], log[100]["message"], log[101]]),
        json!(["line 100", "(50 more lines not kept)", null])
    );

    shoal.ok("policy set spread");
    shoal.wait("picky", "running");
    let placed = shoal.json("explain picky");
    assert_eq!(
        json!([placed["host"], placed["policy"]["name"], placed["policy"]["builtin"]]),
        json!(["ash", "spread", true])
    );
    assert_eq!(placed["policy"]["digest"], shoal.json("plugin inspect spread")["digest"]);
}

#[test]
fn a_dry_run_or_a_refused_create_is_no_decision() {
    let cluster = Cluster::of(&["ash"], SIM);
    let shoal = cluster.at("ash");
    shoal.place("real");
    shoal.ok("run pretended --dry-run");
    shoal.fails("run real", "exists");
    shoal.fails("run wrong --option sim.typo=1", "unknown field");
    shoal.remove("real");
    let names: Vec<_> =
        shoal.list("decisions").iter().map(|one| text(&one["vm"]["name"])).collect();
    assert_eq!(names, ["real"]);
}

#[test]
fn doctor_sees_a_rejection_behind_a_full_host() {
    let cluster = Cluster::of(&["ash", "birch"], &sim_with_cpus(1));
    let shoal = cluster.at("ash");
    shoal.ok(&format!("policy set {} --set favourite=ash", moody(&cluster)));
    assert_eq!(shoal.place("filler --cpu 1"), "ash");
    assert_eq!(shoal.create("picky --cpu 1 --label mood=picky")["reason"], "no-room");
    assert_has(shoal.ok("doctor"), "moody keeps picky queued");
}
