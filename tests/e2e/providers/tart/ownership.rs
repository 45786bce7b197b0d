//! Adoption, and other people's VMs.

use std::fs;

use super::{MACOS, ROOM, one_mac, running, slots_used, status, vm};
use crate::harness::{Cluster, assert_has, eventually};

#[test]
fn a_vm_outlives_its_agent_and_even_the_providers_folder() {
    let (tart, mut cluster, shoal) = one_mac();
    shoal.apply(&vm("db", MACOS, ""));
    let name = running(&shoal, "db");
    cluster.restart("ash");
    assert_has(shoal.ok("get events ash"), "adopted 1 VM");

    cluster.kill("ash");
    fs::remove_dir_all(cluster["ash"].dir.join("providers")).unwrap();
    tart.steer("ip", "127.0.0.9");
    cluster.start("ash");
    eventually("it is seen anew", || (status(&shoal, "db")["ip"] == "127.0.0.9").then_some(()));
    assert_eq!((tart.history(&name), slots_used(&shoal)), (vec!["booted".into()], 1));

    shoal.apply(&vm("db", MACOS, "power = 'stopped'"));
    shoal.wait("db", "stopped");
    assert_eq!(tart.state(&name), "stopped");
}

#[test]
fn a_vm_that_somebody_ran_by_hand_can_be_deleted() {
    let (tart, _cluster, shoal) = one_mac();
    shoal.apply(&vm("db", MACOS, ""));
    let name = running(&shoal, "db");
    shoal.apply(&vm("db", MACOS, "power = 'stopped'"));
    shoal.wait("db", "stopped");

    let mut by_hand = tart.run_by_hand(&name);
    eventually("it boots", || (tart.history(&name).len() == 2).then_some(()));
    shoal.remove("db");
    assert!(by_hand.wait().unwrap().success());
    assert_eq!(tart.vms(), [""; 0]);
}

#[test]
fn the_vms_of_the_macs_owner_and_of_another_cluster_are_left_alone() {
    let (tart, mut cluster, shoal) = one_mac();
    tart.ok(&format!("clone {MACOS} db"));
    let before = tart.config("db");
    let other = Cluster::of(&["ash"], &format!("{ROOM}{}", tart.agent_keys()));
    other.at("ash").apply(&vm("db", MACOS, ""));
    let theirs = running(&other.at("ash"), "db");

    shoal.fails(&format!("run copy --image {theirs}"), "is another VM's disk");
    shoal.apply(&vm("db", "db", "cpu = 2"));
    running(&shoal, "db");
    cluster.restart("ash");
    assert_eq!(slots_used(&shoal), 1);
    shoal.remove("db");

    assert_eq!(tart.vms(), ["db", &theirs]);
    assert_eq!((tart.config("db"), tart.history("db")), (before, vec![]));
    assert_eq!(tart.state(&theirs), "running");
}
