//! The built-in policies, swapping, and policies that misbehave.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;

use crate::harness::{Cluster, SIM, assert_has, plugin, sim_with_cpus, text};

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
fn swaps_under_load_fail_no_placement() {
    let cluster = Cluster::of(&AGENTS, &sim_with_cpus(100_000).replace("1TiB", "999TiB"));
    let file = cluster.write("moody.wasm", plugin("moody"));
    let swapping = AtomicBool::new(true);
    let policies: BTreeSet<_> = thread::scope(|scope| {
        let load = AGENTS.map(|agent| {
            let (cluster, swapping) = (&cluster, &swapping);
            scope.spawn(move || {
                let numbers = (0..2000).take_while(|_| swapping.load(Ordering::Relaxed));
                numbers
                    .map(|number| cluster.at(agent).create(&format!("{agent}-{number}")))
                    .collect::<Vec<_>>()
            })
        });
        let choices = [
            ("binpack", "binpack".to_owned()),
            ("moody", format!("{file} --set favourite=ash")),
            ("spread", "spread".to_owned()),
        ];
        for (turn, (name, choice)) in choices.iter().cycle().take(12).enumerate() {
            cluster.at(AGENTS[turn / 2 % 3]).ok(&format!("policy set {choice}"));
            for agent in AGENTS {
                assert_eq!(
                    cluster.at(agent).create(&format!("after-{turn}-{agent}"))["policy"],
                    *name
                );
            }
        }
        swapping.store(false, Ordering::Relaxed);
        let statuses = load.into_iter().flat_map(|placer| placer.join().unwrap());
        statuses
            .inspect(|status| assert!(status["host"].is_string(), "{status}"))
            .map(|status| text(&status["policy"]))
            .collect()
    });
    assert!(policies.len() > 1, "{policies:?}");
}

#[test]
fn a_broken_policy_is_refused_and_the_old_one_goes_on() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let (shoal, moody) = (cluster.at("ash"), plugin("moody"));
    shoal.ok("policy set binpack");
    let mut later = moody.to_vec();
    let name = b"ranking@1.0.0";
    while let Some(at) = later.windows(name.len()).position(|window| window == name) {
        later[at..at + name.len()].copy_from_slice(b"ranking@2.0.0");
    }
    for (code, cause) in [
        (&b"hello"[..], "is not WebAssembly"),
        (&moody[..moody.len() / 2], "is damaged or cut short"),
        (b"\0asm\x01\0\0\0", "is a core module"),
        (b"\0asm\x0d\0\x01\0", "is not a shoal plugin"),
        (plugin("probe"), "is a provider, and a policy is needed"),
        (&later, "was built for interface 2.0.0, and this agent has 1.0.0"),
        (&vec![0; 65 << 20], "is larger than 64MiB"),
        (moody, "failed its trial: it said: settings: missing field `favourite`"),
    ] {
        shoal.fails(&format!("policy set {}", cluster.write("bad.wasm", code)), cause);
    }
    shoal.fails("policy set spred", "there is no built-in policy named spred");
    shoal.fails("policy set spread --set x=1", "unknown field `x`");
    shoal.fails("policy set missing.wasm", "cannot read missing.wasm");
    assert_eq!(cluster.at("birch").create("vm")["policy"], "binpack");
    assert_eq!(shoal.json("get policy")["generation"], 1);
}

#[test]
fn a_policy_that_fails_for_one_vm_queues_only_that_one() {
    let cluster = Cluster::of(&["ash"], SIM);
    let shoal = cluster.at("ash");
    shoal.ok(&format!(
        "policy set {} --set favourite=ash",
        cluster.write("moody.wasm", plugin("moody"))
    ));
    let moods = [
        ("panic", "policy-failed", "in no mood for panic"),
        ("greedy", "policy-failed", "the policy moody asked for more than 256MiB of memory"),
        ("nan", "policy-failed", "the policy moody returned the score NaN"),
        ("terse", "policy-failed", "the policy moody returned 0 verdicts for 1 host"),
        ("picky", "policy-rejected", "ash: not good enough"),
        ("loop", "policy-failed", "the policy moody ran past its deadline"),
    ];
    for (mood, reason, message) in moods {
        let status = shoal.create(&format!("{mood} --label mood={mood}"));
        assert_eq!(status["reason"], reason);
        assert_has(text(&status["message"]), message);
        assert_eq!(shoal.place(&format!("after-{mood}")), "ash");
    }
    shoal.ok("policy set spread");
    moods.iter().for_each(|(mood, ..)| assert_eq!(shoal.wait(mood, "running")["policy"], "spread"));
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
