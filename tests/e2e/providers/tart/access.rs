//! Scripts, commands and ports, by SSH and by `tart exec`, through an agent that is not the Mac's.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rustix::process::{Pid, test_kill_process};
use serde_json::json;

use super::{MACOS, ROOM, StandIn, await_message, one_mac, running, vm};
use crate::harness::{AWKWARD, Cluster, Shoal, Sshd, assert_has, eventually, serve_http, text};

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
    // Only to shut down the guest whose script has passed.
    assert!(tart.calls("exec").iter().all(|call| call["args"][2] == "sudo"));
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
    shoal.remove("fails");
    // tart may be quoting the guest, so a status has none of its words.
    shoal.apply(&vm("mute", MACOS, NO_PASSWORD));
    let cause = "cannot run a command in it; `shoal exec mute -- true`";
    assert!(!await_message(&shoal, "mute", cause).to_string().contains("guest agent"));
}

#[test]
fn c15_a_script_that_leaves_a_server_running_ends_and_the_server_goes_on_printing() {
    let (tart, _cluster, shoal) = one_mac();
    // It prints far more than a pipe holds, and ends when the test's folder goes.
    let server = "until [ -e go ] || [ ! -e config.json ]; do sleep 0.1; done; \
                  seq 200000 && touch served";
    let script = format!("({server}) & seq 30000; exit 7");
    shoal.apply(&vm("db", MACOS, &format!("{NO_PASSWORD}startup.script = '{script}'")));
    let status = shoal.wait("db", "failed");
    assert_eq!(status["exit_code"], 7);
    let printed: String = (1..=30000).map(|number| format!("{number}\n")).collect();
    assert_eq!(shoal.ok("logs db --only script").trim_end(), printed.trim_end());

    let folder = tart.path(&format!("vms/{}", tart.vms()[0]));
    std::fs::write(folder.join("go"), "").unwrap();
    eventually("the server is done", || folder.join("served").exists().then_some(()));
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

#[test]
fn a_guest_that_resumes_does_not_run_its_script_again() {
    let (_tart, _cluster, shoal) = one_mac();
    let keys = "options.tart.suspendable = true\nstartup.script = 'echo ran >>runs'";
    shoal.apply(&vm("db", MACOS, &format!("{NO_PASSWORD}{keys}")));
    shoal.await_script("db", 0);
    shoal.ok("stop db");
    shoal.wait("db", "stopped");
    shoal.ok("start db");
    let status = shoal.wait("db", "ready");
    assert_eq!(json!([status["reason"], status["exit_code"]]), json!(["running", null]));
    assert_eq!(shoal.ok("exec db -- cat runs"), "ran\n");
}

#[test]
fn a_script_that_ends_while_its_agent_is_away_counts_though_the_host_then_restarts() {
    let (tart, mut cluster, shoal) = one_mac();
    let script = "touch began; until [ -e go ]; do sleep 0.1; done";
    let keys =
        format!("restart = 'on-failure'\nstartup = {{ script = '{script}', then = 'stop' }}");
    shoal.apply(&vm("job", MACOS, &format!("{NO_PASSWORD}{keys}")));
    let disk = running(&shoal, "job");
    eventually("it begins", || tart.path(&format!("vms/{disk}/began")).exists().then_some(()));
    cluster.kill("ash");
    std::fs::write(tart.path(&format!("vms/{disk}/go")), "").unwrap();
    let has_ended = |(job, _): &(PathBuf, _)| {
        job.to_string_lossy().contains("_scripts") && job.join("exit.json").exists()
    };
    eventually("it ends", || cluster["ash"].jobs().iter().any(has_ended).then_some(()));
    cluster.reboot("ash");
    let status = shoal.wait("job", "succeeded");
    assert_eq!(json!([status["exit_code"], status["restart_count"]]), json!([0, 0]));
}

#[test]
fn a_session_ends_with_its_client_even_if_its_input_is_stuck() {
    let (tart, _cluster, shoal) = mac_and_neighbour();
    shoal.apply(&vm("db", MACOS, NO_PASSWORD));
    shoal.wait("db", "ready");
    let zeros = std::fs::File::open("/dev/zero").unwrap();
    let mut client = shoal.command("exec db -- sleep 150").stdin(zeros).spawn().unwrap();
    let call = eventually("it runs", || {
        tart.calls("exec").pop().filter(|call| call["args"].to_string().contains("sleep"))
    });
    let pid = Pid::from_raw(call["pid"].as_i64().unwrap().try_into().unwrap()).unwrap();
    client.kill().and_then(|()| client.wait()).unwrap();
    eventually("the session ends", || test_kill_process(pid).err());
}

#[test]
fn s5_a_pool_of_runners_gives_each_job_a_fresh_clone_and_counts_no_failure() {
    let (tart, mut cluster) = (StandIn::new(), Cluster::empty());
    let hook = "hooks.token = ['sh', '-c', 'echo TOKEN=$SHOAL_VM_UID']\n";
    cluster.add("ash", &format!("{ROOM}{hook}{}", tart.agent_keys()));
    let (shoal, log) = (cluster.at("ash"), cluster.path("jobs"));
    let script = json!(format!("[ ! -e used ]; touch used; echo $TOKEN >>{log:?}"));
    shoal.apply(&format!(
        "[[pool]]\nname = 'ci'\nreplicas = 2\n[pool.template]\nimage = '{MACOS}'\n{NO_PASSWORD}\
         startup = {{ script = {script}, env_from = 'token', then = 'delete' }}"
    ));
    let jobs = eventually("five jobs have run", || {
        std::fs::read_to_string(&log).ok().filter(|jobs| jobs.lines().count() >= 5)
    });
    assert_eq!(BTreeSet::from_iter(jobs.lines()).len(), jobs.lines().count());
    let events = shoal.list("events");
    assert!(events.iter().filter(|event| event["reason"] == "succeeded").count() >= 3);
    assert!(!events.iter().any(|event| text(&event["reason"]).contains("failed")), "{events:#?}");
    shoal.ok("delete pool ci");
    shoal.ok("wait pool ci --for deleted --timeout 2m");
    assert_eq!((tart.vms(), cluster["ash"].jobs()), (vec![], vec![]));
}
