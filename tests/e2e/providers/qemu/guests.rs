//! A guest's seed, ports, folders and power.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::{Signal, kill_process_group};

use super::mirror::disk;
use super::{Lab, await_console, manifest};
use crate::harness::{Port, assert_has, eventually, text};

fn page(address: &str) -> String {
    let (mut socket, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    socket.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn an_isolated_guest_answers_on_its_ports() {
    let (lab, web) = (Lab::start(), Port::reserve());
    let mut cluster = lab.cluster("ash", "");
    let ports = format!("options.qemu.ports = [22, '{}:80']", web.number);
    cluster.at("ash").apply(&format!("[[vm]]\nname = 'db'\n{}{ports}", lab.vm()));
    await_console(&cluster.at("ash"), "db", "SSH is listening");
    cluster.restart("ash");

    let details = cluster.at("ash").wait("db", "running")["details"].take();
    assert_eq!(details["port.80"], format!("127.0.0.1:{}", web.number));
    assert_has(page(&text(&details["port.80"])), "hello");
    let mut greeting = [0; 7];
    TcpStream::connect(text(&details["port.22"])).unwrap().read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, b"SSH-2.0");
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
    cluster.kill("ash");
    let [(_, group)] = cluster["ash"].jobs()[..] else { panic!("not one job") };
    kill_process_group(group, Signal::KILL).unwrap();
    cluster.start("ash");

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
fn a_host_whose_path_is_too_long_for_a_socket_takes_only_guests_that_need_no_port() {
    let host = "a".repeat(40);
    let cluster = Lab::start().cluster(&host, "");
    let shoal = cluster.at(&host);
    let said = shoal.apply(&manifest("web", "", "options.qemu.ports = [80]"));
    assert_has(said, "move the agent's directory");
    shoal.apply(&manifest("db", "", ""));
    shoal.wait("db", "running");
    shoal.apply(&manifest("db", "", "power = 'stopped'"));
    assert_has(text(&shoal.wait("db", "stopped")["message"]), "its power was cut");
}
