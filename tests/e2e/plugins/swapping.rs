//! Knowing beforehand, going back, and swapping without end.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};
use shoal_model::Digest;

use super::{columns, marked, moody, remotes};
use crate::harness::{Cluster, SIM, assert_has, eventually, plugin, sim_with_cpus, text};

fn counts(comparison: &Value) -> Value {
    json!([comparison["same"], comparison["different"], comparison["failed"]])
}

#[test]
fn simulate_shows_what_would_differ_and_changes_nothing() {
    let cluster = Cluster::of(&["ash", "birch"], &sim_with_cpus(3));
    let (shoal, file) = (cluster.at("ash"), moody(&cluster));
    shoal.ok(&format!("policy set {file} --set favourite=ash"));
    assert_eq!([shoal.place("a"), cluster.at("birch").place("b")], ["ash", "ash"]);
    for vm in ["q1 --cpu 3", "q2 --cpu 3"] {
        assert_eq!(
            shoal.create(&format!("{vm} --host birch --label mood=picky"))["phase"],
            "pending"
        );
    }
    shoal.wait("a", "running");
    shoal.wait("b", "running");
    let state =
        || [json!(shoal.list("vms")), shoal.json("policy history"), shoal.json("get plugins")];
    let before = state();

    let other = shoal.json(&format!("policy simulate {file} --set favourite=birch"));
    assert_eq!(
        [counts(&other["decisions"]), counts(&other["queue"])],
        [json!([0, 2, 0]), json!([2, 0, 0])]
    );
    let rows = |part: &Value| columns(&part["differences"], &["vm", "live", "candidate"]);
    assert_eq!(rows(&other["decisions"]), json!([["b", "ash", "birch"], ["a", "ash", "birch"]]));
    // The first takes the room that the second needs.
    let packed = shoal.json("policy simulate binpack");
    assert_eq!(rows(&packed["queue"]), json!([["q1", null, "birch"]]));
    assert_has(shoal.ok("policy simulate binpack"), "1 the same, 1 different, 0 failed");
    assert_eq!(shoal.json("policy simulate binpack --limit 1")["queue"]["skipped"], 1);
    shoal.fails(&format!("policy simulate {file}"), "failed its trial");
    assert_eq!(state(), before);

    shoal.ok("policy set binpack");
    assert_eq!(shoal.wait("q1", "running")["host"], "birch");
    shoal.wait_for_reason("q2", "no-room");
}

#[test]
fn simulate_frees_the_room_that_a_placed_vm_was_waiting_for() {
    let hosts = [("own", "capacity.cpu = 3\nprices.cpu = 0"), ("dear", "prices.cpu = 9")];
    let cluster = Cluster::of(&["ash"], &remotes(&hosts));
    let shoal = cluster.at("ash");
    shoal.ok("policy set cheapest --set max_price=1");
    assert_eq!(shoal.place("first --cpu 1"), "own");
    for vm in ["large --cpu 3", "behind --cpu 1 --host own"] {
        assert_eq!(shoal.create(vm)["phase"], "pending");
    }
    let queue = &shoal.json("policy simulate spread")["queue"];
    assert_eq!(
        columns(&queue["differences"], &["vm", "candidate"]),
        json!([["large", "dear"], ["behind", "own"]])
    );
    shoal.ok("policy set spread");
    assert_eq!(
        ["large", "behind"].map(|vm| text(&shoal.wait(vm, "running")["host"])),
        ["dear", "own"]
    );
}

#[test]
fn a_shadow_counts_differences_and_failures_and_decides_nothing() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    let (shoal, file) = (cluster.at("ash"), moody(&cluster));
    shoal.fails("policy shadow", "no policy is shadowed");
    shoal.fails(&format!("policy shadow {file}"), "failed its trial");
    shoal.ok("policy set binpack");
    shoal.place("first --host ash");
    shoal.ok(&format!("policy shadow {file} --set favourite=birch"));
    assert_eq!(shoal.json("policy status")["status"]["shadow"], "moody");

    for (agent, vm) in
        [("ash", "same --host ash"), ("birch", "other"), ("birch", "stuck --label mood=loop")]
    {
        let status = cluster.at(agent).create(vm);
        assert_eq!(json!([status["host"], status["policy"]]), json!(["ash", "binpack"]));
    }
    let tally = eventually("the shadow catches up", || {
        Some(shoal.json("policy shadow")["status"].take())
            .filter(|tally| counts(tally) == json!([1, 1, 1]))
    });
    assert_eq!(
        columns(&tally["differences"], &["vm", "live", "candidate", "message"]),
        json!([
            ["stuck", "ash", null, "the policy moody ran past its deadline of 1s"],
            ["other", "ash", "birch", ""]
        ])
    );

    cluster.kill("birch");
    assert_eq!(shoal.json("policy shadow")["status"]["silent_agents"], json!(["birch"]));
    cluster.start("birch");
    cluster.at("birch").place("later");
    eventually("it runs after a restart", || {
        (shoal.json("policy shadow")["status"]["different"] == 1).then_some(())
    });
    assert_has(cluster.at("birch").ok("policy shadow --stop"), "moody (now stopped)");
    shoal.fails("policy shadow", "no policy is shadowed");
}

#[test]
fn the_history_says_who_set_what_and_a_rollback_restores_code_and_settings() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let (shoal, file) = (cluster.at("ash"), moody(&cluster));
    shoal.fails("policy rollback", "no other policy to go back to");
    shoal.ok(&format!("policy set {file} --set favourite=birch"));
    std::fs::remove_file(file).unwrap();
    cluster["birch"].locally().ok("policy set binpack");
    shoal.ok("policy set binpack");

    let run = shoal.run("policy rollback");
    assert_eq!(run.stdout, "policy moody is in use on 2 agents\n");
    assert_has(run.stderr, "Back to generation 1: moody");
    assert_eq!(cluster.at("birch").place("vm"), "birch");
    let (history, digest) =
        (cluster.at("birch").json("policy history")["items"].take(), Digest::of(plugin("moody")));
    assert_eq!(
        columns(&history, &["generation", "name", "set_by", "agent", "restores"]),
        json!([
            [4, "moody", "admin", "ash", 1],
            [3, "binpack", "admin", "ash", null],
            [2, "binpack", "local", "birch", null],
            [1, "moody", "admin", "ash", null],
        ])
    );
    assert_eq!(history[0]["digest"], json!(digest));
    assert!(text(&history[0]["set_at"]) > text(&history[3]["set_at"]));
    assert_has(shoal.ok("policy history"), "4 (back to 1)");
    let agents = &shoal.json("policy status")["status"]["agents"];
    assert_eq!(
        columns(agents, &["agent", "digest", "current"]),
        json!([["ash", digest, true], ["birch", digest, true]])
    );

    let page = cluster.http("ash", "GET policy/history?limit=3", "").body;
    let rest =
        cluster.http("ash", &format!("GET policy/history?cursor={}", text(&page["next"])), "").body;
    assert_eq!(columns(&rest["items"], &["generation"]), json!([[1]]));
    shoal.fails("policy rollback --to 9", "the history has no generation 9");
    assert_eq!(shoal.json("policy rollback --to 0")["name"], "spread");
}

#[test]
fn cheapest_goes_by_prices_and_warm_by_images_and_labels() {
    let hosts = [
        ("dear", "prices.cpu = 0.5\nsettings.images = ['xcode']"),
        ("cheap", "prices.cpu = 0.1\ncapacity.cpu = 4"),
        ("own", ""),
    ];
    let cluster = Cluster::of(&["ash"], &remotes(&hosts));
    let shoal = cluster.at("ash");
    shoal.ok("policy set cheapest");
    assert_eq!(shoal.place("a --label repo=app"), "own");
    shoal.ok("policy set cheapest --set unpriced=reject --set max_price=1");
    assert_eq!(shoal.place("b"), "cheap");
    assert_has(text(&shoal.create("c")["message"]), "dear: costs 2 an hour, and `max_price` is 1");
    shoal.fails("policy set cheapest --set max_price=-1", "give 0 or more");

    shoal.remove("c");
    shoal.ok("policy set warm");
    shoal.place("d --host own");
    shoal.remove("a");
    assert_eq!(shoal.place("e --label repo=app"), "own");
    assert_eq!(["f", "g", "h"].map(|vm| shoal.place(&format!("{vm} --image xcode"))), ["dear"; 3]);
}

#[test]
fn a_hundred_swaps_under_load_fail_no_placement_and_leak_no_memory() {
    const AGENTS: [&str; 2] = ["ash", "birch"];
    let cluster = Cluster::of(&AGENTS, &sim_with_cpus(100_000).replace("1TiB", "999TiB"));
    let (swapping, mut memory) = (AtomicBool::new(true), Vec::new());
    let swap = |turn: u8| {
        // Every other one is code that no agent has seen.
        let file = cluster.write("moody.wasm", marked(plugin("moody"), turn));
        let (name, choice) = match turn % 4 {
            0 => ("binpack", "binpack".into()),
            2 => ("warm", format!("warm --set image_weight={turn}")),
            _ => ("moody", format!("{file} --set favourite=ash")),
        };
        cluster.at(AGENTS[usize::from(turn / 4 % 2)]).ok(&format!("policy set {choice}"));
        for shoal in AGENTS.map(|agent| cluster.at(agent)) {
            assert_eq!(shoal.create("after")["policy"], name);
            shoal.ok("delete vm after");
        }
    };
    let placed: usize = thread::scope(|scope| {
        let load = AGENTS.map(|agent| {
            let (shoal, swapping) = (cluster.at(agent), &swapping);
            scope.spawn(move || {
                let numbers = (0..20_000).take_while(|_| swapping.load(Relaxed));
                let churn = |number| {
                    shoal.place(&format!("{agent}-{number} --label job={number}"));
                    shoal.ok(&format!("delete vm {agent}-{number}"));
                };
                numbers.map(churn).count()
            })
        });
        let swaps = scope.spawn(|| {
            for turn in 1..=100 {
                swap(turn);
                memory.extend(
                    [10, 100]
                        .contains(&turn)
                        .then(|| AGENTS.map(|agent| cluster[agent].memory_kib())),
                );
            }
        });
        let outcome = swaps.join();
        swapping.store(false, Relaxed);
        outcome.unwrap();
        load.into_iter().map(|placer| placer.join().unwrap()).sum()
    });
    eprintln!("{placed} placements; KiB after the tenth and the last swap: {memory:?}");
    assert!(placed >= 100, "only {placed} placements were made meanwhile");
    for (tenth, last) in memory[0].into_iter().zip(memory[1]) {
        assert!(last * 10 <= tenth * 11, "{tenth} KiB grew to {last}");
    }
}

#[test]
fn a_policy_that_loads_and_places_nothing_is_pointed_out() {
    let cluster = Cluster::of(&["ash"], SIM);
    let (shoal, path) = (cluster.at("ash"), moody(&cluster) + " --set favourite=ash");
    shoal.place("before --label mood=panic");
    assert_has(shoal.ok(&format!("policy simulate {path}")), "would have left 1 recent VM queued");
    shoal.ok(&format!("policy set {path}"));
    shoal.place("fine");
    assert_eq!(shoal.run("policy status").stderr, "");
    shoal.create("after --label mood=panic");
    eventually("its decision is kept", || {
        shoal
            .run("policy status")
            .stderr
            .contains("1 of the last 2 VMs; see `shoal explain after`")
            .then_some(())
    });
}
