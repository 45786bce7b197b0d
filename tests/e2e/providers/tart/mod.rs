//! The tart provider, against the stand-in in `tests/stand-ins/tart`.

mod access;
mod devices;
mod images;
mod life;
mod options;
mod ownership;
mod resizing;
mod stand_in;

use serde_json::Value;

use crate::harness::{Cluster, Shoal, assert_has, eventually, shoal, text};
pub(crate) use stand_in::StandIn;

const PLUGIN: &str = "tart";
const SLOTS: &str = "org.cirruslabs.tart-vms";
const MACOS: &str = "registry.example/macos:15";
const LINUX: &str = "registry.example/linux:24";
const ROOM: &str = "capacity = { cpu = 64, memory = '128GiB' }\n";

/// A cluster of one host, `ash`. Bind them in this order, so that the agent ends first.
fn one_mac() -> (StandIn, Cluster, Shoal) {
    let tart = StandIn::new();
    let cluster = Cluster::of(&["ash"], &format!("{ROOM}{}", tart.agent_keys()));
    let shoal = cluster.at("ash");
    (tart, cluster, shoal)
}

fn vm(name: &str, image: &str, keys: &str) -> String {
    format!("[[vm]]\nname = '{name}'\nimage = '{image}'\n{keys}\n")
}

fn status(shoal: &Shoal, name: &str) -> Value {
    shoal.json(&format!("get vm {name}"))["status"].take()
}

#[track_caller]
fn await_message(shoal: &Shoal, name: &str, part: &str) -> Value {
    eventually(&format!("{name} says {part}"), || {
        let says = |status: &Value| status["message"].as_str().is_some_and(|it| it.contains(part));
        Some(status(shoal, name)).filter(says)
    })
}

/// Waits until the VM runs, and returns tart's name for it.
#[track_caller]
fn running(shoal: &Shoal, name: &str) -> String {
    text(&shoal.wait(name, "running")["details"]["tart_name"])
}

#[track_caller]
fn failure(shoal: &Shoal, name: &str) -> String {
    text(&shoal.wait(name, "failed")["message"])
}

fn slots_used(shoal: &Shoal) -> u64 {
    shoal.json("get host ash")["status"]["used"][SLOTS].as_u64().unwrap_or(0)
}

#[test]
fn it_passes_the_conformance_suite() {
    let tart = StandIn::new();
    let report = shoal().input(tart.conformance_plan()).ok(&format!("plugin test {PLUGIN} -f -"));
    assert_has(report, "19 passed, 0 failed, 2 skipped");
    assert_eq!(tart.vms(), [""; 0]);
}

/// launchd gives a daemon no `HOME`, and a `PATH` without Homebrew's folder.
#[test]
fn an_agent_with_no_home_runs_vms() {
    let (tart, mut cluster) = (StandIn::new(), Cluster::empty());
    cluster.prepare("ash", &format!("{ROOM}{}", tart.agent_keys()));
    let launchd = ["env", "-u", "HOME", "PATH=/usr/bin:/bin"];
    cluster.agent_mut("ash").launcher = launchd.map(String::from).into();
    cluster.enrol("ash");
    cluster.at("ash").apply(&vm("db", MACOS, ""));
    running(&cluster.at("ash"), "db");
    assert!(text(&tart.calls("run")[0]["HOME"]).starts_with('/'));
}
