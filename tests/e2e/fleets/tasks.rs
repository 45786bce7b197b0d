//! Tasks. The simulation has their faults.

use serde_json::json;

use super::{each, example, wait};
use crate::harness::{Cluster, SIM, assert_has};

#[test]
fn a_task_waits_for_its_host_to_run_and_to_go() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    let shoal = cluster.at("ash");
    let report = shoal.ok(&format!("apply -f {}", example("task")));
    assert_eq!(
        report,
        "task store-17 created; it waits, since there is no host named edge-17 yet\n"
    );
    cluster.add("edge-17", SIM);
    let status = wait(&shoal, "task store-17", "running");
    let members = status["members"].as_array().unwrap().iter();
    assert_eq!(
        json!(Vec::from_iter(members.map(|one| [
            &one["kind"],
            &one["name"],
            &one["images"],
            &one["ready"]
        ]))),
        json!([["vm", "till", ["pos-3"], true], ["pool", "screens", ["signage-8"], true]])
    );
    assert_eq!(
        each(&shoal, "/name"),
        ["store-17.screens-0", "store-17.screens-1", "store-17.till"]
    );
    assert_eq!(each(&shoal, "/status/task"), ["store-17"; 3]);
    assert_has(
        shoal.run("stop store-17.till").stderr,
        "belongs to the task store-17, which starts it again",
    );
    wait(&shoal, "task store-17", "running");

    cluster.kill("edge-17");
    shoal.ok("wait host edge-17 --for unreachable --timeout 2m");
    assert_has(shoal.ok("delete task store-17"), "it waits, since edge-17 is unreachable");
    shoal.fails(
        "wait task store-17 --for cleaned --timeout 0s",
        "shoal delete task store-17 --force",
    );
    cluster.start("edge-17");
    shoal.ok("wait task store-17 --for cleaned --timeout 2m");
    assert_eq!((shoal.list("tasks").len(), cluster["edge-17"].simulated().len()), (0, 0));
}
