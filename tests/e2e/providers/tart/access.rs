//! Scripts, commands and ports, by SSH and by `tart exec`, through an agent that is not the Mac's.

use serde_json::json;

use super::{MACOS, StandIn, await_message, one_mac, running, vm};
use crate::harness::{AWKWARD, Cluster, Shoal, Sshd, assert_has, eventually, serve_http};

/// With no password, SSH is not tried.
const NO_PASSWORD: &str = "login.username = 'admin'\n";

/// The Mac `ash`, and a client of `birch`.
fn mac_and_neighbour() -> (StandIn, Cluster, Shoal) {
    let (tart, mut cluster, _) = one_mac();
    cluster.add("birch", "");
    let shoal = cluster.at("birch");
    (tart, cluster, shoal)
}

/// The manifest of a VM whose image runs this server.
fn with_ssh(tart: &StandIn, sshd: &Sshd, name: &str, keys: &str) -> String {
    let image = format!("registry.example/{name}:1");
    tart.publish(json!({ "name": image, "os": "darwin", "daemon": sshd.as_daemon() }));
    vm(name, &image, &format!("options.tart.ssh_port = {}\n{keys}", sshd.port.number))
}

fn script(last_line: &str, then: &str) -> String {
    let text =
        format!("printf '%s|%s|%s\\n' \"$SHOAL_VM_NAME\" $SHOAL_HOST \"$GIVEN\"\n{last_line}");
    let (text, given) = (json!(text), json!(AWKWARD));
    format!("startup = {{ script = {text}, env.GIVEN = {given}, then = '{then}' }}")
}

/// `manifest` takes a VM's name and its `startup`.
fn assert_scripts_run(tart: &StandIn, shoal: &Shoal, manifest: impl Fn(&str, &str) -> String) {
    shoal.apply(&manifest("passes", &script("true", "stop")));
    shoal.apply(&manifest("fails", &script("exit 3", "delete")));
    for (name, phase, code) in [("passes", "succeeded", 0), ("fails", "failed", 3)] {
        assert_eq!(shoal.wait(name, phase)["exit_code"], code);
        assert_has(
            shoal.ok(&format!("logs {name} --only script")),
            &format!("{name}|ash|{AWKWARD}\n"),
        );
    }
    let mut states = Vec::from_iter(tart.vms().iter().map(|name| tart.state(name)));
    states.sort();
    assert_eq!(states, ["running", "stopped"]);
    assert!(!tart.read("stand-in/calls.jsonl").contains("`id`"), "a variable is on a command line");
}

#[test]
fn scripts_commands_and_ports_go_to_the_guest_s_address() {
    let (passes, fails) = (Sshd::new(), Sshd::new());
    let (tart, _cluster, shoal) = mac_and_neighbour();
    assert_scripts_run(&tart, &shoal, |name, startup| {
        let sshd = if name == "passes" { &passes } else { &fails };
        with_ssh(&tart, sshd, name, &(sshd.login() + startup))
    });
    shoal.assert_runs_commands("fails");
    assert_has(shoal.clone().input("echo $((6 * 7))").ok("ssh fails"), "42\n");
    // The guest's address is loopback, so this server is at one of its ports.
    let web = serve_http();
    shoal.assert_forwards_http("fails", web.rsplit_once(':').unwrap().1.parse().unwrap());
    assert_eq!(tart.lines("exec"), [""; 0]);
}

#[test]
fn a_wrong_password_is_named_and_the_vm_is_not_ready() {
    let sshd = Sshd::new();
    let (tart, _cluster, shoal) = one_mac();
    shoal.apply(&with_ssh(&tart, &sshd, "db", "login = { username = 'admin', password = 'no' }"));
    let status = await_message(&shoal, "db", "SSH refuses the password of admin");
    assert_eq!(status["conditions"][0]["status"], false);
}

#[test]
fn with_no_password_scripts_and_commands_go_through_tart_exec() {
    let (tart, _cluster, shoal) = mac_and_neighbour();
    assert_scripts_run(&tart, &shoal, |name, startup| {
        vm(name, MACOS, &format!("{NO_PASSWORD}{startup}"))
    });
    shoal.assert_runs_commands("fails");
    assert!(tart.lines("exec").last().unwrap().ends_with(" cat"));
    shoal.fails("exec fails --tty -- true", "terminal");
    tart.steer("no-guest-agent", "");
    shoal.fails("exec fails -- true", "tart's guest agent does not answer");
}

#[test]
fn v3_vms_that_ask_to_be_restarted_come_back_with_their_host_and_run_their_scripts_once() {
    let sshd = Sshd::new();
    let (tart, mut cluster, shoal) = mac_and_neighbour();
    // A guest's files are in its VM's folder, so they last as its disk does.
    let done = "restart = 'always'\nstartup.script = 'echo ran >>runs'";
    shoal.apply(&vm("idle", MACOS, &format!("{NO_PASSWORD}{done}")));
    let endless_at_first = "restart = 'on-failure'\n\
        startup.script = 'echo ran >>runs; [ $(wc -l <runs) -gt 1 ] || sleep 3600'";
    shoal.apply(&with_ssh(&tart, &sshd, "busy", &(sshd.login() + endless_at_first)));
    let disks = ["idle", "busy"].map(|name| running(&shoal, name));
    let configs = disks.each_ref().map(|disk| tart.config(disk));
    shoal.await_script("idle", 0);
    eventually("the other script waits", || {
        (shoal.run("exec busy -- cat runs").stdout == "ran\n").then_some(())
    });

    cluster.reboot("ash");
    for (name, disk) in ["idle", "busy"].iter().zip(&disks) {
        assert_eq!(shoal.await_script(name, 1)["details"]["tart_name"], *disk);
    }
    // An agent that restarts alone boots and runs nothing.
    cluster.restart("ash");
    for ((name, disk), config) in ["idle", "busy"].iter().zip(&disks).zip(configs) {
        shoal.await_script(name, 1);
        assert_eq!(shoal.ok(&format!("exec {name} -- cat runs")), "ran\nran\n");
        assert_eq!((tart.history(disk), tart.config(disk)), (vec!["booted".into(); 2], config));
    }
    assert_eq!(tart.calls("clone").len(), 2);
}
