//! Workers, cluster settings and the controller.

use serde_json::{Value, json};

use super::{Client, names};
use crate::harness::{Cluster, SIM, text};

#[test]
fn a_paused_worker_is_a_cordoned_host() {
    let mut cluster = Cluster::of(&["ash", "birch"], &format!("labels.rack = 'a'\n{SIM}"));
    let ash = Client::admin(&cluster, "ash");
    assert_eq!(names(&ash.get("workers")), ["ash", "birch"]);
    let mut birch = ash.get("workers/birch");
    let resources =
        json!({ "org.cirruslabs.logical-cores": 64, "org.cirruslabs.memory-mib": 131_072 });
    assert_eq!([&birch["resources"], &birch["labels"]], [&resources, &json!({ "rack": "a" })]);
    assert_eq!([&birch["defaultCPU"], &birch["defaultMemory"]], [4, 8192]);

    birch["scheduling_paused"] = true.into();
    assert_eq!(ash.ok("PUT workers/birch", &birch)["scheduling_paused"], true);
    assert_eq!(cluster.at("birch").json("get host birch")["status"]["cordoned"], true);
    for name in ["one", "two"] {
        ash.create(name, json!({}));
        assert_eq!(ash.wait(name, "running")["worker"], "ash");
    }
    cluster.at("ash").ok("host drain birch");
    ash.ok("PUT workers/birch", &birch);
    assert_eq!(cluster.at("ash").json("get host birch")["status"]["draining"], true);
    birch.as_object_mut().unwrap().remove("scheduling_paused");
    assert_eq!(ash.ok("PUT workers/birch", &birch).get("scheduling_paused"), None);
    ash.create("three", json!({}));
    assert_eq!(ash.wait("three", "running")["worker"], "birch");

    ash.refused("PUT workers/cedar", &birch, 404, "cedar");
    ash.refused("PUT workers/birch", &json!({}), 404, "send the worker back whole");
    ash.refused("DELETE workers/birch", &Value::Null, 412, "shoal host forget birch");
    ash.ok("DELETE workers/cedar", &Value::Null);

    cluster.kill("birch");
    cluster.at("ash").ok("wait host birch --for unreachable --timeout 2m");
    let ash = Client::admin(&cluster, "ash");
    let seen = ["birch", "ash"].map(|name| text(&ash.get(&format!("workers/{name}"))["last_seen"]));
    assert!(text(&birch["createdAt"]) < seen[0] && seen[0] < seen[1], "{seen:?}");
    assert_eq!(ash.get("vms/three")["status"], "running");
    ash.refused("GET vms/three/ip", &Value::Null, 503, "birch is unreachable");
}

#[test]
fn the_scheduler_profiles_are_two_policies() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let (ash, birch) = (Client::admin(&cluster, "ash"), Client::admin(&cluster, "birch"));
    assert_eq!(ash.get("cluster-settings"), json!({ "schedulerProfile": "distribute-load" }));
    for (profile, policy) in [("optimize-utilization", "binpack"), ("distribute-load", "spread")] {
        let settings = json!({ "schedulerProfile": profile });
        assert_eq!(ash.ok("PUT cluster-settings", &settings), settings);
        assert_eq!(birch.get("cluster-settings"), settings);
        assert_eq!(cluster.at("birch").json("get policy")["name"], policy);
    }
    let both = json!({
        "schedulerProfile": "optimize-utilization", "hostDirPolicies": [{ "pathPrefix": "/src" }],
    });
    ash.refused("PUT cluster-settings", &both, 400, "`host_dirs` in its agent.toml");
    ash.refused(
        "PUT cluster-settings",
        &json!({ "schedulerProfile": "x" }),
        400,
        "distribute-load",
    );
    assert_eq!(cluster.at("ash").json("get policy")["generation"], 2);
    assert_eq!(ash.get("controller/info")["version"], env!("CARGO_PKG_VERSION"));
}
