//! What a policy sees, and how a swap spreads.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::{Cluster, SIM, assert_has, plugin};

const AGENTS: [&str; 3] = ["ash", "birch", "cedar"];

#[test]
fn spread_spreads_whatever_the_sizes_and_binpack_packs() {
    let remotes = "[remotes.huge]\nplugin = 'sim'\ncapacity = { cpu = 9999, memory = '99TiB' }\n[remotes.other]\nplugin = 'sim'\ncapacity.cpu = 128\n";
    let cluster = Cluster::of(&["ash"], &format!("{SIM}{remotes}"));
    let shoal = cluster.at("ash");
    let hosts = |prefix: &str| {
        (0..3).map(|number| shoal.place(&format!("{prefix}{number}"))).collect::<BTreeSet<_>>()
    };
    assert_eq!((hosts("a").len(), hosts("b").len()), (3, 3));
    shoal.ok("policy set binpack");
    assert_eq!(hosts("c"), BTreeSet::from(["ash".to_owned()]));
}

#[test]
fn a_swap_reaches_agents_that_are_there_that_return_and_that_join() {
    let mut cluster = Cluster::of(&AGENTS, SIM);
    cluster.kill("cedar");
    let file = cluster.write("my-policy.wasm", plugin("moody"));
    let run = cluster.at("birch").run(&format!("policy set {file} --set favourite=ash"));
    assert_eq!(run.stdout, "policy my-policy is in use on 2 agents\n");
    assert_has(&run.stderr, "take it on return: cedar");
    std::fs::remove_file(file).unwrap();

    cluster.kill("birch");
    cluster.start("cedar");
    cluster.add("dogwood", SIM);
    cluster.restart("ash");
    for agent in ["ash", "cedar", "dogwood"] {
        let status = cluster.at(agent).create(&format!("through-{agent}"));
        assert_eq!(json!([status["host"], status["policy"]]), json!(["ash", "my-policy"]));
        assert_eq!(
            cluster.at(agent).json(&format!("get host {agent}"))["status"]["policy"],
            "my-policy"
        );
    }
}

#[test]
fn a_policy_can_look_up_what_a_host_has_and_had() {
    let keys = "labels = { rack = 'a' }\nprices = { cpu = '0.5', memory = 0.25 }\n\
                capacity = { cpu = 64, memory = '99GiB', gpu = 2 }\n[providers.sim]\nsettings.images = ['base']";
    let cluster = Cluster::of(&["ash"], keys);
    let shoal = cluster.at("ash");
    shoal.ok(&format!(
        "policy set {} --set favourite=ash",
        cluster.write("moody.wasm", plugin("moody"))
    ));
    ["a", "b", "c"].iter().for_each(|name| _ = shoal.place(&format!("{name} --label team=ios")));
    shoal.remove("c");
    assert_eq!(
        shoal.create("vm --image base --label mood=curious")["message"],
        r#"ash: rack=Some("a") gpu=2 image=true peers=2 recent=1 price=Some(4.0)"#
    );
}
