//! Agents that are killed, frozen and started again.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, SIM, assert_has, eventually, sim_with_cpus, slow_relay};

const AGENTS: [&str; 3] = ["ash", "birch", "cedar"];

#[test]
fn the_last_agent_standing_places_work_and_the_others_catch_up() {
    let mut cluster = Cluster::of(&AGENTS, SIM);
    let cedar = cluster.at("cedar");
    for name in ["kept", "doomed", "forced"] {
        cedar.place(&format!("{name} --host ash"));
        cedar.wait(name, "running");
    }
    let started_at = cedar.wait("kept", "running")["started_at"].take();
    cluster.kill("ash");
    cluster.kill("birch");

    let reply = cluster.http("cedar", "POST vms?wait=placed", json!({ "name": "new" }));
    assert_eq!(reply.body["status"]["host"], "cedar");
    assert_has(&reply.head, "shoal-copies: 1");
    assert_eq!(cedar.wait("kept", "unknown")["reason"], "host-unreachable");
    cedar.fails("logs kept", "kept is on ash, which is unreachable");
    assert_eq!(cedar.create("waiting --host ash")["reason"], "host-unreachable");
    cedar.ok("delete vm doomed");
    cedar.ok("delete vm forced --force");
    assert_eq!(cedar.json("get vm doomed")["status"]["phase"], "deleting");
    cedar.fails("get vm forced", "there is no VM named forced");

    // A restart empties what cedar had waiting for them, so only repair can bring them level.
    cluster.restart("cedar");
    cluster.start("birch");
    cluster.start("ash");
    for agent in AGENTS {
        eventually("all agree", || {
            let vms = cluster.at(agent).list("vms");
            let seen: Vec<_> =
                vms.iter().map(|vm| json!([vm["name"], vm["status"]["phase"]])).collect();
            (json!(seen)
                == json!([["kept", "running"], ["new", "running"], ["waiting", "running"]]))
            .then_some(())
        });
    }
    assert_eq!(cedar.wait("kept", "running")["started_at"], started_at);
    eventually("the deleted VMs are removed", || {
        (cluster["ash"].simulated().len() == 2).then_some(())
    });
}

#[test]
fn a_stop_and_start_that_a_host_missed_still_boot_the_vm_again() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    let (ash, manifest) = (cluster.at("ash"), |power| {
        format!("[[vm]]\nname = 'vm'\nhost = 'birch'\npower = '{power}'")
    });
    ash.apply(&manifest("running"));
    let first = ash.wait("vm", "running")["started_at"].take();
    cluster.kill("birch");
    ash.apply(&manifest("stopped"));
    ash.apply(&manifest("running"));
    cluster.start("birch");
    eventually("it has booted again", || {
        (ash.wait("vm", "running")["started_at"] != first).then_some(())
    });
}

#[test]
fn an_acknowledged_write_outlives_the_agent_that_took_it() {
    let mut cluster = Cluster::of(&AGENTS, SIM);
    let reply = cluster.http("ash", "POST vms", json!({ "name": "vm", "host": "cedar" }));
    cluster.kill("ash");
    assert_has(&reply.head, "shoal-copies: 3");
    assert_eq!(cluster.at("birch").wait("vm", "running")["host"], "cedar");
}

#[test]
fn placement_and_the_command_line_pass_over_a_frozen_agent() {
    let cluster = Cluster::of(&AGENTS, &sim_with_cpus(50));
    cluster["ash"].signal(Signal::STOP);
    let shoal = cluster.through(&AGENTS.map(|agent| cluster[agent].url()).join(","));
    assert_ne!(shoal.place("first"), "ash");
    for number in 0..5 {
        assert_ne!(cluster.at("cedar").place(&format!("vm-{number}")), "ash");
    }
    cluster["ash"].signal(Signal::CONT);
    eventually("ash has caught up", || (cluster.at("ash").list("vms").len() == 6).then_some(()));
    cluster.at("birch").ok("wait host ash --for up");
    assert_eq!(cluster.at("birch").place("last"), "ash");
}

fn pair_on_a_slow_link() -> Cluster {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    for name in ["ash", "birch"] {
        cluster[name]
            .configure(&format!("advertise = '{}'\n{SIM}", slow_relay(cluster[name].port.number)));
        cluster.restart(name);
    }
    cluster
}

fn bulky(name: &str) -> Value {
    json!({ "name": name, "annotations": { "bulk": "x".repeat(200_000) } })
}

#[test]
fn an_agent_that_is_told_to_stop_finishes_the_change_under_way() {
    let cluster = pair_on_a_slow_link();
    let mut entry = bulky("vm");
    entry["host"] = "ash".into();
    assert_eq!(cluster.http("ash", "POST vms", entry).status, 201);
    cluster.at("ash").wait("vm", "running");
    std::thread::scope(|scope| {
        let delete = scope.spawn(|| cluster.http("ash", "DELETE vms/vm", ""));
        // The VM goes while the deletion is still on its way to birch.
        eventually("the VM is removed", || cluster["ash"].simulated().is_empty().then_some(()));
        cluster["ash"].signal(Signal::TERM);
        assert_eq!(delete.join().unwrap().status, 200);
    });
}

#[test]
fn an_agent_stops_cleanly_while_it_waits_for_an_absent_member() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster.kill("birch");
    let pool = |replicas| {
        let startup = json!({ "script": "work", "then": "delete" });
        let template = json!({ "requires": { "rack": "none" }, "startup": startup });
        json!({ "name": "ci", "replicas": replicas, "template": template })
    };
    assert_eq!(cluster.http("ash", "PUT pools/ci", pool(1)).status, 201);
    eventually("the member is made", || cluster.at("ash").list("vms").pop());
    assert_eq!(cluster.http("ash", "PUT pools/ci", pool(0)).status, 200);
    // birch may have started the member, so ash keeps asking before it forgets it.
    eventually("the member is being deleted", || {
        let vm = cluster.at("ash").list("vms").pop()?;
        (vm["status"]["phase"] == "deleting").then_some(())
    });
    cluster.terminate("ash");
}

#[test]
fn repair_finishes_over_a_link_so_slow_that_pings_wait_behind_it() {
    let mut cluster = pair_on_a_slow_link();
    cluster.kill("birch");
    for number in 0..6 {
        assert_eq!(cluster.http("ash", "POST vms", bulky(&format!("vm-{number}"))).status, 201);
    }
    cluster.restart("ash");
    cluster.start("birch");
    eventually("birch has caught up", || {
        (cluster.at("birch").list("vms").len() == 6).then_some(())
    });
}

#[test]
fn an_idle_cluster_notices_a_frozen_agent_by_gossip() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster["birch"].signal(Signal::STOP);
    assert_eq!(
        cluster.at("ash").json("wait host birch --for unreachable --timeout 2m")["status"]["state"],
        "unreachable"
    );
    cluster["birch"].signal(Signal::CONT);
    assert_eq!(
        cluster.at("ash").json("wait host birch --for up --timeout 2m")["status"]["state"],
        "up"
    );
}

#[test]
fn two_sides_that_never_met_both_keep_their_vm_of_one_name() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster.kill("birch");
    cluster.at("ash").place("db");
    cluster.at("ash").wait("db", "running");
    cluster.kill("ash");
    cluster.start("birch");
    cluster.at("birch").place("db");
    cluster.at("birch").wait("db", "running");
    cluster.start("ash");
    for agent in ["ash", "birch"] {
        assert_eq!(cluster.at(agent).list("vms").len(), 2);
        assert_eq!(cluster.at(agent).json("get vm db")["status"]["host"], "ash");
        assert_eq!(cluster[agent].simulated().len(), 1);
    }
    let (shoal, alias) = (cluster.at("ash"), |vm: &Value| vm["name"] != "db");
    let younger = shoal.list("vms").into_iter().find(alias).unwrap();
    assert_has(shoal.ok("get vms"), "an older VM has its name, db");
    assert_has(shoal.apply(&younger.to_string()), "unchanged");
    shoal.remove(younger["name"].as_str().unwrap());
    assert_eq!(["ash", "birch"].map(|agent| cluster[agent].simulated().len()), [1, 0]);
}

#[test]
fn damaged_compiled_code_is_made_again_and_sound_code_is_reused() {
    use std::os::unix::fs::MetadataExt;
    let mut cluster = Cluster::of(&["ash"], SIM);
    cluster.kill("ash");
    let files = std::fs::read_dir(cluster["ash"].dir.join("compiled"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let compiled: Vec<_> = files.filter(|path| path.extension().unwrap() == "cwasm").collect();
    let [damaged, sound] = &compiled[..] else { panic!("{compiled:?}") };
    let (original, inode) = (std::fs::read(damaged).unwrap(), sound.metadata().unwrap().ino());
    std::fs::write(damaged, [&original[..8192], &vec![0xcc; original.len() - 8192]].concat())
        .unwrap();

    cluster.start("ash");
    assert_eq!(cluster.at("ash").place("vm"), "ash");
    assert!(std::fs::read(damaged).unwrap() == original);
    assert_eq!(sound.metadata().unwrap().ino(), inode);
}
