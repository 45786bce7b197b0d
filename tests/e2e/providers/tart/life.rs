//! Stops, restarts and Apple's limit.

use rustix::process::{Pid, test_kill_process};

use super::{
    LINUX, MACOS, ROOM, SLOTS, StandIn, await_message, failure, one_mac, running, slots_used,
    status, vm,
};
use crate::harness::{Cluster, as_launchd, assert_has, eventually, sh, text};

#[test]
fn a_run_that_ignores_sigint_is_killed_and_keeps_its_slot_until_then() {
    let (tart, _cluster, shoal) = one_mac();
    shoal.apply(&(vm("deaf", MACOS, "") + &vm("other", MACOS, "")));
    let (deaf, _) = (running(&shoal, "deaf"), running(&shoal, "other"));
    shoal.apply(&vm("third", MACOS, ""));
    assert_eq!(await_message(&shoal, "third", SLOTS)["phase"], "pending");

    tart.steer("ignore-sigint", "");
    shoal.ok("delete vm deaf");
    eventually("the slot is handed on", || status(&shoal, "third")["host"].as_str().map(drop));
    assert!(!tart.vms().contains(&deaf));
    running(&shoal, "third");
    assert_eq!(tart.calls("run").len(), 3, "macOS refused a boot, so the slot was not yet free");
}

#[test]
fn after_the_machine_restarts_the_same_disk_boots_again() {
    let (tart, mut cluster, shoal) = one_mac();
    shoal.apply(&vm("db", MACOS, ""));
    let name = running(&shoal, "db");
    let config = tart.config(&name);

    cluster.reboot("ash");
    assert_has(failure(&shoal, "db"), "as when the machine restarts");

    shoal.apply(&vm("db", MACOS, "power = 'stopped'"));
    shoal.wait("db", "stopped");
    shoal.apply(&vm("db", MACOS, ""));
    assert_eq!(running(&shoal, "db"), name);
    assert_eq!(tart.history(&name), ["booted", "booted"]);
    assert_eq!((tart.config(&name), tart.calls("clone").len()), (config, 1));
}

#[test]
fn each_kind_of_guest_goes_down_with_its_mac_and_none_with_the_service() {
    let (tart, mut cluster, shoal) = one_mac();
    shoal.apply(&vm("mac", MACOS, ""));
    shoal.apply(&vm("linux", LINUX, "options.tart.os = 'linux'"));
    shoal.apply(&vm("sleeper", MACOS, "options.tart.suspendable = true\nrestart = 'on-failure'"));
    let names = ["mac", "linux", "sleeper"].map(|name| running(&shoal, name));
    cluster.end_guests_job("ash", &cluster.path("uninstalled.plist"), as_launchd);
    let as_killall = |job: Pid| sh(&format!("kill {}", job.as_raw_nonzero()));
    cluster.end_guests_job("ash", &cluster["ash"].dir.join("agent.toml"), as_killall);
    assert_eq!(names.clone().map(|name| tart.state(&name)), ["running"; 3]);

    cluster.shut_down("ash");
    cluster.start("ash");
    for name in ["mac", "linux"] {
        assert_has(text(&shoal.wait_for_reason(name, "host-shut-down")["message"]), "cleanly");
        assert_has(shoal.ok(&format!("logs {name}")), "guest has stopped the virtual machine");
    }
    eventually("it resumes", || (tart.history(&names[2]) == ["booted", "resumed"]).then_some(()));
}

#[test]
fn a_stop_ends_the_process_and_a_lost_disk_is_never_made_anew() {
    let (tart, _cluster, shoal) = one_mac();
    shoal.apply(&vm("db", MACOS, ""));
    let name = running(&shoal, "db");
    shoal.apply(&vm("db", MACOS, "power = 'stopped'"));
    assert!(shoal.wait("db", "stopped")["ip"].is_null());
    assert!(test_kill_process(tart.last_run()).is_err());
    assert_has(shoal.ok("logs db"), "guest has stopped the virtual machine");

    tart.ok(&format!("delete {name}"));
    shoal.apply(&vm("db", MACOS, ""));
    assert_has(failure(&shoal, "db"), "the VM's disk is gone");
    assert_eq!(tart.vms(), [""; 0]);
}

#[test]
fn c17_a_stop_asks_the_guest_first_and_says_when_it_cut_the_power() {
    let (tart, mut cluster) = (StandIn::new(), Cluster::empty());
    let keys = |grace| format!("{ROOM}{}settings.stop_grace_seconds = {grace}", tart.agent_keys());
    cluster.add("ash", &keys(600));
    let shoal = cluster.at("ash");
    shoal.apply(&(vm("mac", MACOS, "") + &vm("linux", LINUX, "options.tart.os = 'linux'")));
    let stop = |name: &str| {
        shoal.ok(&format!("start {name}"));
        running(&shoal, name);
        shoal.ok(&format!("stop {name}"));
        shoal.wait(name, "stopped")["message"].as_str().unwrap_or_default().to_owned()
    };
    for name in ["mac", "linux"] {
        assert_eq!(stop(name), "");
        assert_has(shoal.ok(&format!("logs {name}")), "guest has stopped the virtual machine");
    }
    tart.steer("no-guest-agent", "");
    assert_has(stop("mac"), "its power was cut, since the guest could not be asked");

    tart.steer("ignore-shutdown", "");
    cluster["ash"].configure(&keys(1));
    cluster["ash"].locally().ok("reload");
    assert_has(stop("linux"), "its power was cut, since the guest did not shut down in time");
}

#[test]
fn a_suspendable_vm_resumes_or_says_why_it_will_not() {
    let (tart, _cluster, shoal) = one_mac();
    let power = |power: &str| {
        shoal.apply(&vm(
            "db",
            MACOS,
            &format!("power = '{power}'\noptions.tart.suspendable = true"),
        ));
        shoal.wait("db", power)
    };
    let name = text(&power("running")["details"]["tart_name"]);
    assert_eq!(power("stopped")["message"], "suspended");
    power("running");

    tart.steer("suspend-error", "the disk is full");
    let message = text(&power("stopped")["message"]);
    assert_has(message, "a fresh boot: Failed to suspend the VM: the disk is full");
    power("running");
    assert_eq!(tart.history(&name), ["booted", "resumed", "booted"]);
}

#[test]
fn each_way_that_a_guest_ends_is_told_apart() {
    let (tart, _cluster, shoal) = one_mac();
    for (event, phase, part) in [
        ("poweroff", "stopped", "the guest shut down"),
        ("crash", "failed", "due to error"),
        ("unplug", "failed", "disconnected"),
    ] {
        shoal.apply(&vm(event, LINUX, "options.tart.os = 'linux'"));
        std::fs::write(tart.path(&format!("vms/{}/event", running(&shoal, event))), event).unwrap();
        assert_has(text(&shoal.wait(event, phase)["message"]), part);
    }
    assert_eq!(slots_used(&shoal), 0);
}

#[test]
fn a_mac_that_others_have_filled_has_no_room_except_for_linux() {
    let (tart, _cluster, shoal) = one_mac();
    let [mut first, mut second] = ["first", "second"].map(|name| {
        tart.ok(&format!("clone {MACOS} {name}"));
        let process = tart.run_by_hand(name);
        tart.ok(&format!("ip {name} --wait 120"));
        process
    });
    shoal.apply(&(vm("db", MACOS, "") + &vm("web", LINUX, "options.tart.os = 'linux'")));
    running(&shoal, "web");
    eventually("db goes back to the queue", || {
        let status = status(&shoal, "db");
        assert!(status["started_at"].is_null() && status["phase"] != "failed", "{status:#}");
        let is_told = status["message"].to_string().contains("exceeds the system limit");
        (status["phase"] == "pending" && is_told).then_some(())
    });

    first.kill().and_then(|()| first.wait()).unwrap();
    running(&shoal, "db");
    assert_eq!((tart.state("second"), slots_used(&shoal)), ("running".into(), 1));
    second.kill().and_then(|()| second.wait()).unwrap();
}
