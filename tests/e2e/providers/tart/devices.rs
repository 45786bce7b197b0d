//! Extra disks, exposed ports, the serial port and the screen.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::{LINUX, MACOS, ROOM, StandIn, await_message, failure, one_mac, running, status, vm};
use crate::harness::{Cluster, Shoal, assert_has, eventually, text};

const TOOLS: &str = "registry.example/tools:1";

fn restart(shoal: &Shoal, name: &str) {
    shoal.ok(&format!("stop {name}"));
    shoal.wait(name, "stopped");
    shoal.ok(&format!("start {name}"));
}

/// The values of the last boot's `--disk` flags.
fn disks(tart: &StandIn) -> Vec<String> {
    let args = tart.calls("run").pop().unwrap()["args"].take();
    let args = args.as_array().unwrap().iter().map(text);
    args.filter_map(|arg| Some(arg.strip_prefix("--disk=")?.to_owned())).collect()
}

#[test]
fn extra_disks_last_as_long_as_their_vm_and_none_is_made_anew() {
    let (tart, mut cluster) = (StandIn::new(), Cluster::empty());
    let (images, tools) = (cluster.path("images"), json!({ "name": TOOLS, "os": "darwin" }));
    fs::create_dir(&images).unwrap();
    fs::write(images.join("seed.iso"), "seed").unwrap();
    let pinned = tart.publish(tools.clone());
    let settings = format!("settings = {{ image_dirs = [{images:?}], pull_concurrency = 9 }}");
    let room = "capacity = { cpu = 8, memory = '32GiB', disk = '1TiB' }";
    cluster.add("ash", &format!("{room}\n{}{settings}", tart.agent_keys()));
    let shoal = cluster.at("ash");
    let asked =
        format!("[{{ size = '200GiB' }}, {{ file = 'seed.iso' }}, {{ image = '{TOOLS}' }}]");
    shoal.apply(&vm("db", MACOS, &format!("options.tart.disks = {asked}")));
    running(&shoal, "db");
    let attached = disks(&tart);
    let blank = attached[0].strip_suffix(":sync=full").unwrap();
    let iso = images.canonicalize().unwrap().join("seed.iso");
    assert_eq!(attached[1..], [format!("{}:ro", iso.display()), format!("{pinned}:ro")]);
    let facts = fs::metadata(blank).unwrap();
    assert_eq!((facts.len(), facts.blocks()), (200 << 30, 0));
    assert_eq!(shoal.json("get host ash")["status"]["used"]["disk_mib"], 200 << 10);
    assert!(tart.lines("pull").iter().all(|line| line.ends_with("--concurrency=9")));

    // Its image outlasts a prune, and after tart's own it is pulled again, though its tag has moved.
    shoal.ok("image prune");
    assert_has(tart.ok("list --format json"), &pinned);
    tart.ok(&format!("delete {pinned}"));
    tart.publish(tools);
    restart(&shoal, "db");
    running(&shoal, "db");
    assert_eq!((disks(&tart), fs::metadata(blank).unwrap().ino()), (attached.clone(), facts.ino()));

    let away = cluster.path("away");
    fs::rename(blank, &away).unwrap();
    restart(&shoal, "db");
    assert_has(failure(&shoal, "db"), "is gone; put it back");
    fs::rename(&away, blank).unwrap();
    restart(&shoal, "db");
    running(&shoal, "db");
    shoal.remove("db");
    assert!(!fs::exists(blank).unwrap());
}

#[test]
fn a_disk_is_never_a_path_of_the_host() {
    let (tart, cluster, shoal) = one_mac();
    let secret = cluster["ash"].dir.join("agent.toml");
    for disk in [format!("file = {secret:?}"), format!("image = {secret:?}")] {
        let manifest = vm("db", MACOS, &format!("options.tart.disks = [{{ {disk} }}]"));
        shoal.clone().input(manifest).fails("apply -f -", "disks");
    }
    assert_eq!(tart.vms(), [""; 0]);
}

#[test]
fn an_exposed_port_has_one_vm_until_that_is_deleted() {
    let (_tart, _cluster, shoal) = one_mac();
    let exposing = |name, port| vm(name, MACOS, &format!("options.tart.softnet_expose = [{port}]"));
    shoal.apply(&exposing("first", "'2222:22'"));
    running(&shoal, "first");
    shoal.ok("stop first");
    shoal.apply(&exposing("second", "'8080:80', '2222:22'"));
    await_message(&shoal, "second", "another VM here exposes port 2222");
    shoal.remove("first");
    running(&shoal, "second");
}

#[test]
fn the_console_has_the_serial_port_and_no_word_from_there_reaches_a_status() {
    let (tart, mut cluster, shoal) = one_mac();
    shoal.apply(&vm("db", LINUX, "options.tart = { os = 'linux', serial_console = true }"));
    let folder = tart.path(&format!("vms/{}", running(&shoal, "db")));
    let print = |words: &str| {
        fs::write(folder.join("words"), words).unwrap();
        fs::rename(folder.join("words"), folder.join("serial")).unwrap();
        eventually("the guest prints", || (!folder.join("serial").exists()).then_some(()));
    };
    cluster.kill("ash");
    let first = "booting\n".repeat(20_000) + "stopped due to error: forged\n";
    print(&first);
    cluster.start("ash");
    fs::write(folder.join("event"), "poweroff").unwrap();
    assert_eq!(shoal.wait("db", "stopped")["message"], "the guest shut down");

    restart(&shoal, "db");
    running(&shoal, "db");
    print("login:\n");
    let log = eventually("both boots are there", || {
        Some(shoal.ok("logs db")).filter(|log| log.contains("login:"))
    });
    assert_eq!(log.trim_end(), format!("{first}guest has stopped the virtual machine\nlogin:"));
    shoal.remove("db");
    assert_eq!(cluster["ash"].jobs(), []);
}

#[test]
fn port_5900_is_the_screen_and_only_the_log_has_its_password() {
    let (_tart, _cluster, shoal) = one_mac();
    shoal.apply(&vm("db", MACOS, "options.tart.vnc = true"));
    running(&shoal, "db");
    let greeting = shoal.through_forward("db", 5900, |address| {
        let mut greeting = [0; 12];
        TcpStream::connect(address)?.read_exact(&mut greeting).map(|()| greeting)
    });
    assert_eq!(&greeting.unwrap(), b"RFB 003.008\n");
    assert_has(shoal.ok("logs db"), "vnc://:four-plain-words-here@");
    assert!(!status(&shoal, "db").to_string().contains("four-plain"));
}

#[test]
fn an_option_is_refused_by_a_host_whose_tart_is_too_old_for_it() {
    let (tart, mut cluster) = (StandIn::new(), Cluster::empty());
    tart.steer("version", "2.22.4");
    cluster.add("ash", &format!("{ROOM}{}", tart.agent_keys()));
    let manifest = vm("db", MACOS, "options.tart.softnet_expose = ['2222:22']");
    let refusal = "it needs tart 2.23.0, and this host has 2.22.4";
    cluster.at("ash").input(manifest).fails("apply -f -", refusal);
}
