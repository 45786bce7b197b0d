//! Guests' addresses, and the ways into them. No test grants these addresses, so none is dialled.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use super::{Flintlockd, ROOM, VM_KEYS, host_of, manifest, says, status};
use crate::harness::{Cluster, assert_has, eventually, text};

fn pool(name: &str, replicas: u32, address: &str) -> String {
    format!(
        "[[pool]]\nname = '{name}'\nreplicas = {replicas}\n[pool.template]\n{VM_KEYS}\
         options.flintlock.interfaces = [{{ address = '{address}' }}]\n"
    )
}

/// Those of all the daemons' guests, in order.
fn addresses(daemons: &[&Flintlockd]) -> Vec<String> {
    let records = daemons.iter().flat_map(|daemon| daemon.records());
    let mut all = Vec::from_iter(
        records.map(|one| text(&one["spec"]["interfaces"][1]["address"]["address"])),
    );
    all.sort();
    all
}

#[test]
fn a_pools_members_take_different_addresses_from_its_range_on_any_host() {
    let (one, other) = (Flintlockd::start(), Flintlockd::start());
    let room = "capacity = { cpu = 4, memory = '8GiB' }\n";
    let remotes =
        format!("[remotes.one]\n{room}{}[remotes.other]\n{room}{}", one.keys(), other.keys());
    let cluster = Cluster::of(&["ash"], &remotes);
    let ash = cluster.at("ash");
    ash.apply(&pool("web", 3, "192.0.2.10-192.0.2.12/24"));
    for number in 0..3 {
        assert_eq!(
            ash.wait(&format!("web-{number}"), "running")["ip"],
            format!("192.0.2.1{number}")
        );
    }
    let expected = ["192.0.2.10/24", "192.0.2.11/24", "192.0.2.12/24"];
    assert_eq!(addresses(&[&one, &other]), expected);

    ash.fails("scale web 4", "member 3 is beyond the range's 3 addresses");
    for (address, cause) in [
        ("192.0.2.10-192.0.2.11/24", "member 2 is beyond the range's 2 addresses"),
        ("192.0.2.10/24", "cannot share one address"),
    ] {
        ash.clone().input(pool("web", 3, address)).fails("apply -f -", cause);
    }
    assert_eq!(addresses(&[&one, &other]), expected);
    assert_eq!(one.calls("DeleteMicroVM") + other.calls("DeleteMicroVM"), 0);
}

#[test]
fn a_member_s_address_is_not_given_out_again_until_its_guest_is_gone() {
    let (one, other) = (Flintlockd::start(), Flintlockd::start());
    let remotes =
        format!("[remotes.one]\n{ROOM}{}[remotes.other]\n{ROOM}{}", one.keys(), other.keys());
    let cluster = Cluster::of(&["ash"], &remotes);
    let ash = cluster.at("ash");
    ash.ok("host cordon other");
    ash.apply(
        &(pool("web", 1, "192.0.2.10/24") + "[pool.update]\nmax_surge = 0\nmax_unavailable = 1"),
    );
    ash.wait("web-0", "running");
    ash.ok("host uncordon other");
    ash.ok("host cordon one");

    one.tell("stop");
    ash.ok("delete vm web-0");
    eventually("the pool says what it waits for", || {
        ash.ok("describe pool web").contains("the last web-0 must be gone first").then_some(())
    });
    assert_eq!(addresses(&[&other]), [""; 0]);
    one.tell("start");
    eventually("the successor is made", || (other.records().len() == 1).then_some(()));
    assert_eq!(addresses(&[&one, &other]), ["192.0.2.10/24"]);
}

#[test]
fn a_vm_waits_for_an_address_that_another_has_on_the_same_bridge() {
    let daemon = Flintlockd::start();
    let (_cluster, ash) = host_of(&daemon);
    let on = |name, bridge| {
        let interface = format!("{{ address = '192.0.2.5/24', bridge = '{bridge}' }}");
        manifest(name) + &format!("options.flintlock.interfaces = [{interface}]\n")
    };
    for (name, bridge) in [("first", "br0"), ("apart", "br1")] {
        ash.apply(&on(name, bridge));
        ash.wait(name, "running");
    }
    ash.apply(&on("second", "br0"));
    says(&ash, "second", "another VM here has 192.0.2.5");
    assert_eq!(daemon.records().len(), 2);
}

#[test]
fn a_member_waits_for_an_address_that_another_pool_has() {
    let daemon = Flintlockd::start();
    let (_cluster, ash) = host_of(&daemon);
    ash.apply(&pool("web", 1, "192.0.2.10-192.0.2.19/24"));
    ash.wait("web-0", "running");
    ash.apply(&pool("db", 1, "192.0.2.10-192.0.2.19/24"));
    eventually("the member is made", || (ash.list("vms").len() == 2).then_some(()));
    says(&ash, "db-0", "another VM here has 192.0.2.10");
    ash.ok("delete pool web");
    ash.wait("db-0", "running");
    assert_eq!(addresses(&[&daemon]), ["192.0.2.10/24"]);
}

#[test]
fn a_daemon_with_no_bridge_fails_a_vm_soon_and_the_flag_is_named() {
    let daemon = Flintlockd::with(false, &["-bridge-name=", "-maximum-retry=10000"]);
    let (_cluster, ash) = host_of(&daemon);
    ash.apply(&manifest("db"));
    assert_has(
        text(&ash.wait("db", "failed")["message"]),
        "tap for eth1; run it with a --bridge-name",
    );
    eventually("its record goes", || daemon.records().is_empty().then_some(()));
    ash.apply(&(manifest("web") + "options.flintlock.interfaces = [{ bridge = 'br7' }]"));
    ash.wait("web", "running");
}

#[test]
fn a_guest_agent_is_the_way_in_and_shows_that_the_hypervisor_has_ended() {
    let state = tempfile::tempdir_in("/tmp").unwrap();
    let folder = state.path().to_str().unwrap();
    let daemon = Flintlockd::with(false, &["-state-dir", folder]);
    let keys = format!("{ROOM}{}allow.sockets = ['{folder}/vm/*']\n", daemon.provider());
    let cluster = Cluster::of(&["ash"], &keys);
    let ash = cluster.at("ash");
    ash.apply(&(manifest("db") + "options.flintlock.guest_agent = true"));
    ash.wait("db", "running");

    let path = PathBuf::from(text(&daemon.only_record()["status"]["vsock_path"]));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let hypervisor = UnixListener::bind(&path).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            ash.fails("exec db -- true", "nothing in the guest listens at vsock port 1025")
        });
        let (mut was_probed, mut was_entered) = (false, false);
        hypervisor.set_nonblocking(true).unwrap();
        eventually("the provider probes the socket, and a session asks for the SSH port", || {
            let (stream, _) = hypervisor.accept().ok()?;
            let mut line = String::new();
            stream.set_nonblocking(false).unwrap();
            BufReader::new(&stream).read_line(&mut line).unwrap();
            was_probed |= line.is_empty();
            was_entered |= line == "CONNECT 1025\n";
            (was_probed && was_entered).then_some(())
        });
    });
    assert_eq!(status(&ash, "db")["phase"], "running");

    drop(hypervisor);
    assert_has(text(&ash.wait("db", "unknown")["message"]), "its hypervisor has ended");
    fs::remove_file(&path).unwrap();
    let _relaunched = UnixListener::bind(&path).unwrap();
    ash.wait("db", "running");
}
