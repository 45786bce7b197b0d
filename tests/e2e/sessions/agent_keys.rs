//! The keys that an agent logs in to its guests with.

use std::fs;

use serde_json::Value;
use shoal_cluster::kinds::{Answer, Claim};
use shoal_cluster::{Database, Record, Write};
use shoal_guest::Credentials;
use shoal_model::{Digest, Uid};

use super::{OpenSsh, agent_keys, host_of_servers, start_guest};
use crate::harness::{Cluster, SIM, eventually, text};

fn uid_of(cluster: &Cluster, vm: &str) -> Uid {
    text(&cluster.at("ash").json(&format!("get vm {vm}"))["uid"]).parse().unwrap()
}

/// The keys that release 0.1.0 gave a guest, which any host that ever had the CA's key can work out.
fn keys_from_the_ca(cluster: &Cluster, vm: &str) -> [String; 2] {
    let ca_key = fs::read_to_string(cluster["ash"].dir.join("ca.key")).unwrap();
    let root = Digest::of_parts(&[b"guest keys", ca_key.trim().as_bytes()]);
    let seed = Digest::of_parts(&[&root.0, &uid_of(cluster, vm).to_bytes()]).0;
    Credentials { username: "admin".into(), password: None, seed }.public_keys().map(Option::unwrap)
}

/// Leaves a VM of the stopped agent as release 0.1.0 stored it.
fn remove_key_seed(cluster: &Cluster, uid: Uid) {
    let mut database = Database::open(&cluster["ash"].dir.join("shoal.db")).unwrap();
    let mut local_vm: Value =
        serde_json::from_str(&database.local_vm(uid).unwrap().unwrap()).unwrap();
    local_vm["held"].as_object_mut().unwrap().remove("key_seed").unwrap();
    let mut claim: Claim = Record::find(&database.bundle(uid).unwrap()).unwrap();
    let Answer::Admitted(copy) = &mut claim.answer else { panic!("{claim:?}") };
    copy.key_seed = None;
    claim.sequence += 1;
    let local_vm = Some((uid, Some(local_vm.to_string())));
    database.commit(&[Write { local_vm, ..Write::of([Record::new(uid, &claim)]) }]).unwrap();
}

#[test]
fn a_new_guest_s_keys_are_not_from_the_ca_and_all_keys_outlast_a_rejoin_and_a_restore() {
    let (Some(old), Some(new)) = (OpenSsh::stock(), OpenSsh::stock()) else { return };
    let mut cluster = host_of_servers();
    start_guest(&cluster, &old, "old", "admin");
    old.authorize(&keys_from_the_ca(&cluster, "old").join("\n"));
    let uid = uid_of(&cluster, "old");
    cluster.kill("ash");
    remove_key_seed(&cluster, uid);
    cluster.start("ash");

    start_guest(&cluster, &new, "new", "admin");
    let given = agent_keys(&cluster, "new");
    assert!(keys_from_the_ca(&cluster, "new").iter().all(|key| !given.contains(key)), "{given}");
    let shoal = cluster.at("ash");
    let assert_reachable = || {
        for vm in ["old", "new"] {
            let status = || shoal.json(&format!("get vm {vm}"))["status"].take();
            eventually("it is adopted", || (status()["phase"] == "running").then_some(()));
            assert_eq!(shoal.ok(&format!("exec {vm} -- echo in")), "in\n");
        }
    };
    assert_reachable();

    cluster.add("birch", SIM);
    cluster.kill("ash");
    cluster.at("birch").ok("wait host ash --for unreachable --timeout 2m");
    cluster["ash"].locally().ok(&format!("join --replace {}", cluster.at("birch").ok("invite")));
    cluster.start("ash");
    assert_reachable();

    let saved = cluster.write("saved", "");
    shoal.ok(&format!("backup {saved}"));
    ["ash", "birch"].iter().for_each(|agent| cluster.kill(agent));
    cluster["ash"].locally().ok(&format!("restore {saved} --replace"));
    cluster.start("ash");
    assert_reachable();
}
