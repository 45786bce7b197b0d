//! What guests that are not isolated reach. Each test has a network namespace of its own, whose
//! only "outside" is an address on a bridge that leads nowhere.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};

use super::{Lab, ROOM, await_console, root_manifest};
use crate::harness::{Cluster, Port, Shoal, assert_has, eventually, in_sandbox, sh, text};

const OUTSIDE: &str = "198.18.0.254";
/// The host's loopback, as QEMU's user-mode network shows it.
const GATEWAY: &str = "10.0.2.2";
const NEEDS: &str = "ip link add type bridge; ip tuntap add mode tap; mount -t tmpfs none /mnt
    mkdir /mnt/upper /mnt/work
    mount -t overlay -o lowerdir=/etc,upperdir=/mnt/upper,workdir=/mnt/work none /etc";

fn make_bridge() {
    sh(&format!(
        "ip link add br0 type bridge; ip address add {OUTSIDE}/24 dev br0; ip link set br0 up"
    ));
}

/// Lays one file over the machine's own `/etc`, within the sandbox.
fn overlay_etc(file: &str, content: &str) {
    sh(&format!(
        "mount -t tmpfs none /mnt; mkdir -p /mnt/work $(dirname /mnt/upper/{file})
         echo '{content}' >/mnt/upper/{file}
         mount -t overlay -o lowerdir=/etc,upperdir=/mnt/upper,workdir=/mnt/work none /etc"
    ));
}

/// Says `reached` to each connection, on every address of the host.
pub(crate) fn serve_everywhere() -> u16 {
    let listener = TcpListener::bind("0.0.0.0:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            _ = socket.read(&mut [0; 1024]);
            _ = socket.write_all(b"HTTP/1.0 200 OK\r\n\r\nreached");
        }
    });
    port
}

/// The page that the guest gets, or else its complaint.
pub(crate) fn fetch(shoal: &Shoal, vm: &str, address: &str) -> String {
    let (_, page, errors) = shoal.exec(vm, &["wget", "-qO-", &format!("http://{address}/")], b"");
    String::from_utf8(page).unwrap() + &errors
}

/// Has the guest send a question for this name, whether or not anything answers.
fn ask_dns(shoal: &Shoal, vm: &str, name: &str, server: &str) {
    shoal.exec(vm, &["timeout", "2", "nslookup", "-type=a", name, server], b"");
}

/// Everything that has arrived, as text.
fn heard(socket: &UdpSocket) -> String {
    let (mut all, mut packet) = (String::new(), [0; 512]);
    socket.set_nonblocking(true).unwrap();
    while let Ok(length) = socket.recv(&mut packet) {
        all += &String::from_utf8_lossy(&packet[..length]);
    }
    all
}

#[test]
fn a_guest_reaches_the_outside_and_only_with_host_access_its_hosts_loopback() {
    in_sandbox(NEEDS, || {
        make_bridge();
        let (lab, published, mut cluster) = (Lab::start(), Port::reserve(), Cluster::empty());
        overlay_etc("resolv.conf", "nameserver 127.0.0.53");
        cluster.add("ash", &format!("{ROOM}{}", lab.provider()));
        let (shoal, port) = (cluster.at("ash"), serve_everywhere());
        let web = format!(
            "options.qemu.isolated = true\noptions.qemu.ports = ['{}:80']",
            published.number
        );
        for (name, keys) in
            [("closed", ""), ("open", "options.qemu.host_access = true"), ("web", &web)]
        {
            shoal.apply(&root_manifest(name, "", keys));
        }
        ["closed", "open", "web"].iter().for_each(|vm| await_console(&shoal, vm, "admin is root"));
        // The supervisor does the filtering, so it must outlast the agent.
        cluster.restart("ash");

        for vm in ["closed", "open"] {
            assert_eq!(fetch(&shoal, vm, &format!("{OUTSIDE}:{port}")), "reached");
            assert_has(fetch(&shoal, vm, &format!("{GATEWAY}:{}", published.number)), "refused");
        }
        assert_has(fetch(&shoal, "web", &format!("{OUTSIDE}:{port}")), "refused");
        assert_has(fetch(&shoal, "closed", &format!("{GATEWAY}:{port}")), "refused");
        assert_eq!(fetch(&shoal, "open", &format!("{GATEWAY}:{port}")), "reached");

        let [resolver, other] =
            ["127.0.0.53:53", "127.0.0.1:53"].map(|at| UdpSocket::bind(at).unwrap());
        for vm in ["closed", "open"] {
            ask_dns(&shoal, vm, &format!("{vm}.example"), GATEWAY);
            ask_dns(&shoal, vm, &format!("{vm}.example"), "10.0.2.3");
            assert_has(heard(&resolver), vm);
            assert_eq!(heard(&other).contains(vm), vm == "open");
        }

        // A guest's root can also put the loopback's own address on the wire.
        let reroute = "ip address flush dev lo; sysctl -w net.ipv4.conf.all.route_localnet=1";
        for (vm, expected) in [("closed", "refused"), ("open", "reached")] {
            assert_eq!(shoal.exec(vm, &["sh", "-ec", reroute], b"").0, Some(0));
            assert_has(fetch(&shoal, vm, &format!("127.0.0.1:{port}")), expected);
        }
    });
}

#[test]
fn guests_on_a_bridge_have_addresses_of_their_own_and_reach_each_other() {
    // A QEMU that was only unpacked does not find its helper.
    let helper = "ls /usr/lib/qemu/qemu-bridge-helper || ls /usr/libexec/qemu-bridge-helper";
    in_sandbox(&format!("{NEEDS}; {helper}"), || {
        make_bridge();
        let mut cluster = Cluster::empty();
        overlay_etc("qemu/bridge.conf", "allow br0");
        let provider = Lab::start().provider().replace("'127.0.0.1:*'", "'198.18.0.0/24:*'");
        cluster.add("ash", &format!("{ROOM}{provider}settings.bridges = ['br0', 'br1']"));
        let shoal = cluster.at("ash");
        let on = |bridge: &str| format!("options.qemu.bridge = '{bridge}'");
        let unlisted = root_manifest("lost", "", &on("br2"));
        shoal.clone().input(unlisted).fails("apply -f -", "this host offers br0, br1");
        shoal.apply(&root_manifest("lost", "", &on("br1")));
        eventually("QEMU's own refusal is shown", || {
            shoal.ok("describe vm lost").contains("access denied by acl file").then_some(())
        });
        shoal.remove("lost");

        let serve = format!(
            "ip address flush dev eth0; ip address add 198.18.0.10/24 dev eth0; ping -c1 {OUTSIDE}; \
             printf '%s\\n' 'start 198.18.0.20' 'end 198.18.0.20' 'lease_file /tmp/l' >/tmp/c; udhcpd /tmp/c"
        );
        let ask = "ip address flush dev eth0; chmod +x $(f=/tmp/s; echo $f; \
                   printf '%s\\n' '#!/bin/sh' 'ip address add $ip/24 dev eth0' >$f); udhcpc -T1 -A1 -s /tmp/s";
        shoal.apply(&root_manifest("server", &serve, &on("br0")));
        shoal.apply(&root_manifest("client", ask, &on("br0")));
        let macs = [("server", "198.18.0.10"), ("client", "198.18.0.20")].map(|(vm, ip)| {
            await_console(&shoal, vm, "admin is root");
            eventually(&format!("{vm} has {ip}"), || {
                let status = shoal.json(&format!("get vm {vm}"))["status"].take();
                (status["ip"] == ip).then(|| text(&status["details"]["mac"]))
            })
        });
        assert_ne!(macs[0], macs[1]);
        cluster.restart("ash");
        assert_eq!(fetch(&shoal, "client", "198.18.0.10"), "hello\n");
        assert_eq!(fetch(&shoal, "server", "198.18.0.20"), "hello\n");
        shoal.assert_forwards_http("client", 80);
    });
}
