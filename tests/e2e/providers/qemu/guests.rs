//! A guest's seed, ports, folders and power.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use super::mirror::disk;
use super::{Lab, ROOM, await_console, manifest};
use crate::harness::{Cluster, Port, assert_has, eventually, text};

fn page(address: &str) -> String {
    let (mut socket, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    socket.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn an_isolated_guest_takes_its_keys_from_the_seed_and_answers_on_its_ports() {
    let lab = Lab::start();
    let mut cluster = lab.cluster("ash", "");
    let (key, web) = (cluster.path("key"), Port::reserve());
    let made =
        Command::new("ssh-keygen").args(["-qt", "ed25519", "-N", "", "-f"]).arg(&key).status();
    assert!(made.unwrap().success());
    let public = std::fs::read_to_string(key.with_extension("pub")).unwrap();
    cluster.at("ash").apply(&format!(
        "[[vm]]\nname = 'db'\n{}options.qemu.ports = [22, '{}:80']\n\
         login = {{ username = 'admin', ssh_keys = ['{}'] }}\nuser_data = 'sesame'",
        lab.vm(),
        web.number,
        public.trim()
    ));
    await_console(&cluster.at("ash"), "db", "SSH is listening");
    cluster.restart("ash");

    let details = cluster.at("ash").wait("db", "running")["details"].take();
    assert_eq!(details["port.80"], format!("127.0.0.1:{}", web.number));
    assert_has(page(&text(&details["port.80"])), "hello");
    let mut ssh = Command::new("ssh");
    ssh.args(["-F", "/dev/null", "-i"]).arg(key);
    for option in [
        "BatchMode=yes",
        "IdentityAgent=none",
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
    ] {
        ssh.args(["-o", option]);
    }
    ssh.arg(format!("ssh://admin@{}", text(&details["port.22"])));
    let output = ssh.arg("cat /seed/user-data").output().unwrap();
    assert_eq!(output.stdout, b"sesame", "{output:?}");
    assert!(!cluster["ash"].log().contains("sesame"));
}

#[test]
fn a_guest_whose_port_is_taken_waits_for_it() {
    let (lab, port) = (Lab::start(), Port::reserve());
    let (cluster, squatter) = (lab.cluster("ash", ""), port.occupy());
    let shoal = cluster.at("ash");
    shoal.apply(&manifest("web", "", &format!("options.qemu.ports = ['{}:80']", port.number)));
    let cause = format!("QEMU cannot listen on 127.0.0.1:{}", port.number);
    eventually("the port is named", || shoal.ok("describe vm web").contains(&cause).then_some(()));
    drop(squatter);
    shoal.wait("web", "running");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_stop_lets_the_guest_shut_down() {
    let cluster = Lab::start().cluster("ash", "");
    let shoal = cluster.at("ash");
    shoal.apply(&manifest("db", "", ""));
    // It is still booting, so it misses the first press.
    shoal.wait("db", "running");
    shoal.apply(&manifest("db", "", "power = 'stopped'"));
    assert_eq!(shoal.wait("db", "stopped")["reason"], "stopped");
    assert_has(shoal.ok("logs db"), "the power button was pressed");
}

#[test]
fn a_guest_that_ignores_the_button_loses_its_power() {
    let cluster = Lab::start().cluster("ash", "settings.stop_grace_seconds = 1");
    let shoal = cluster.at("ash");
    shoal.apply(&manifest("db", "rdinit=/absent", ""));
    shoal.wait("db", "running");
    shoal.apply(&manifest("db", "rdinit=/absent", "power = 'stopped'"));
    assert_has(text(&shoal.wait("db", "stopped")["message"]), "its power was cut");
}

#[test]
fn after_its_host_restarts_a_guest_boots_the_same_disk() {
    let lab = Lab::start();
    let mut cluster = lab.cluster("ash", "");
    let image = lab.mirror.publish("os.img", disk("virgin!"));
    let db = |power| {
        manifest(
            "db",
            "",
            &format!("image = '{image}'\npower = '{power}'\noptions.qemu.ports = [80]"),
        )
    };
    cluster.at("ash").apply(&db("running"));
    await_console(&cluster.at("ash"), "db", "began with virgin!");
    assert_eq!(cluster["ash"].jobs().len(), 1);
    cluster.reboot("ash");

    let shoal = cluster.at("ash");
    shoal.wait("db", "failed");
    shoal.apply(&db("stopped"));
    shoal.wait("db", "stopped");
    shoal.apply(&db("running"));
    await_console(&shoal, "db", "began with written");
    assert_has(text(&shoal.wait("db", "running")["details"]["port.80"]), "127.0.0.1:");
    assert_eq!(lab.mirror.times_asked("os.img"), 1);
}

#[test]
fn v3_a_guest_that_asks_to_be_restarted_comes_back_with_its_host() {
    let lab = Lab::start();
    let mut cluster = lab.cluster("ash", "");
    let (shoal, image) = (cluster.at("ash"), lab.mirror.publish("os.img", disk("virgin!")));
    let keys = format!(
        "image = '{image}'\nrestart = 'on-failure'\nstartup.script = 'echo ran >>/tmp/runs'"
    );
    shoal.apply(&manifest("db", "ssh=yes", &keys));
    shoal.await_script("db", 0);
    assert_has(shoal.ok("logs db"), "began with virgin!");

    cluster.reboot("ash");
    shoal.await_script("db", 1);
    assert_has(shoal.ok("logs db"), "began with written");
    // The guest's /tmp is in its memory.
    assert_eq!(shoal.ok("exec db -- cat /tmp/runs"), "ran\n");
}

#[test]
fn qemu_takes_folders_of_the_host_whatever_their_names() {
    let mut cluster = Cluster::empty();
    let folder = cluster.path("cache, etc");
    std::fs::create_dir(&folder).unwrap();
    let rule = format!("host_dirs = [{{ prefix = '{}', read_only = false }}]", folder.display());
    cluster.add("ash", &format!("{ROOM}{rule}\n{}", Lab::start().provider()));
    let dir = |name, read_only| {
        format!("{{ name = '{name}', path = '{}', read_only = {read_only} }}", folder.display())
    };
    let keys = format!("host_dirs = [{}, {}]", dir("in", true), dir("out", false));
    cluster.at("ash").apply(&manifest("db", "", &keys));
    await_console(&cluster.at("ash"), "db", "hello from");
}

#[test]
fn a_host_whose_path_is_too_long_for_a_socket_still_has_ports_and_the_power_button() {
    let host = "a".repeat(60);
    let cluster = Lab::start().cluster(&host, "");
    assert!(cluster[&host].dir.join("providers").join(&host).as_os_str().len() > 108);
    let shoal = cluster.at(&host);
    shoal.apply(&manifest("web", "ssh=yes", "options.qemu.ports = [80]"));
    await_console(&shoal, "web", "SSH is listening");
    assert_has(page(&text(&shoal.wait("web", "running")["details"]["port.80"])), "hello");
    shoal.assert_forwards_http("web", 80);
    if cfg!(target_arch = "x86_64") {
        shoal.ok("stop web");
        shoal.wait("web", "stopped");
        assert_has(shoal.ok("logs web"), "the power button was pressed");
    }
}
