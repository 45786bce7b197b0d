//! Another size for the same copy, and a copy that tart no longer shows.

use serde_json::json;

use super::{LINUX, MACOS, ROOM, StandIn, failure, one_mac, running, vm};
use crate::harness::{Shoal, assert_has, eventually};

fn reboot(shoal: &Shoal) {
    shoal.ok("stop db");
    shoal.wait("db", "stopped");
    shoal.ok("start db");
}

#[test]
fn the_same_copy_boots_at_a_new_size_with_its_old_mac() {
    let (tart, _cluster, shoal) = one_mac();
    let entry = |keys: &str| vm("db", MACOS, keys);
    shoal.apply(&entry("cpu = 2\nmemory = '4GiB'"));
    let name = running(&shoal, "db");
    let mut config = tart.config(&name);
    shoal.clone().input(entry("disk = '1GiB'")).fails("apply -f -", "a disk cannot shrink");

    shoal.apply(&entry("cpu = 6\nmemory = '12GiB'\ndisk = '200GiB'"));
    assert_eq!(tart.config(&name), config);
    reboot(&shoal);
    shoal.wait("db", "running");
    (config["cpuCount"], config["memorySize"], config["diskGB"]) =
        (json!(6), json!(12_u64 << 30), json!(215));
    assert_eq!(tart.config(&name), config);

    // Only `tart set` knows what an image needs at least.
    shoal.apply(&entry("cpu = 1\nmemory = '12GiB'\ndisk = '200GiB'"));
    reboot(&shoal);
    assert_has(failure(&shoal, "db"), "cpu: it is too small for the image");
    shoal.apply(&entry("cpu = 2\nmemory = '12GiB'\ndisk = '200GiB'"));
    shoal.ok("start db");
    shoal.wait_for_reason("db", "running");
    assert_eq!(tart.config(&name)["cpuCount"], 2);
    assert_eq!((tart.history(&name).len(), tart.calls("clone").len()), (3, 1));
}

#[test]
fn a_suspendable_vm_is_not_resized_at_the_cost_of_its_saved_state() {
    let (_tart, _cluster, shoal) = one_mac();
    let entry = |cpu| vm("db", MACOS, &format!("cpu = {cpu}\noptions.tart.suspendable = true"));
    shoal.apply(&entry(2));
    running(&shoal, "db");
    shoal.clone().input(entry(4)).fails("apply -f -", "fits only the size that it had");
}

#[test]
fn a_vm_waits_while_a_reload_has_tart_look_in_another_folder() {
    let ((tart, cluster, shoal), empty) = (one_mac(), StandIn::new());
    shoal.apply(&vm("db", MACOS, ""));
    let name = running(&shoal, "db");
    shoal.ok("stop db");
    shoal.wait("db", "stopped");
    let agent = &cluster["ash"];
    agent.configure(&format!("{ROOM}{}", empty.agent_keys()));
    assert_has(agent.locally().run("reload").stderr, "does not list 1 VM");
    agent.locally().ok("reload --force");
    shoal.ok("start db");
    assert_eq!(shoal.wait_for_reason("db", "missing")["phase"], "unknown");
    assert_eq!(empty.vms(), [""; 0]);

    agent.configure(&format!("{ROOM}{}", tart.agent_keys()));
    agent.locally().ok("reload");
    assert_eq!(running(&shoal, "db"), name);
    assert_eq!(tart.history(&name), ["booted", "booted"]);
}

#[test]
fn a_guest_that_runs_on_does_not_vouch_for_another_folder() {
    let ((tart, cluster, shoal), empty) = (one_mac(), StandIn::new());
    shoal.apply(&format!(
        "[[task]]\nname = 'cache'\nhost = 'ash'\n\
         [[task.vm]]\nname = 'db'\nimage = '{LINUX}'\noptions.tart.os = 'linux'\nrestart = 'always'\n"
    ));
    let name = running(&shoal, "cache.db");
    let agent = &cluster["ash"];
    agent.configure(&format!("{ROOM}{}", empty.agent_keys()));
    assert_has(agent.locally().run("reload").stderr, "does not list 1 VM");
    agent.locally().ok("reload --force");
    shoal.wait("cache.db", "unknown");
    std::fs::write(tart.path(&format!("vms/{name}/event")), "poweroff").unwrap();
    eventually("the guest is off", || (tart.state(&name) == "stopped").then_some(()));
    shoal.wait_for_reason("cache.db", "missing");

    agent.configure(&format!("{ROOM}{}", tart.agent_keys()));
    agent.locally().ok("reload");
    assert_eq!(running(&shoal, "cache.db"), name);
    assert_eq!(empty.vms(), [""; 0]);
}
