//! What a real lent guest reaches, in a network namespace that leads nowhere.

use super::HOME;
use super::guests::lend_qemu;
use crate::harness::{assert_has, in_sandbox, sh};
use crate::providers::{fetch, serve_everywhere};

#[test]
fn a_lent_guest_reaches_the_internet_and_none_of_its_lenders_networks() {
    in_sandbox("ip link add type bridge", || {
        // The sandbox answers for all three, and has an interface on only the first.
        sh("ip link add br0 type bridge; ip address add 198.18.0.254/24 dev br0; ip link set br0 up
            ip route add local 192.168.77.0/24 dev lo; ip route add local 198.19.0.0/24 dev lo");
        let ((_lender, cluster), port) = (lend_qemu("isolated = false"), serve_everywhere());
        let home = cluster.at(HOME);
        home.apply("[[vm]]\nname = 'web'\ncpu = 1\nmemory = '128MiB'\nlogin.username = 'admin'");
        home.wait("web", "ready");
        assert_eq!(fetch(&home, "web", &format!("198.19.0.7:{port}")), "reached");
        for closed in ["198.18.0.254", "192.168.77.7", "10.0.2.2"] {
            assert_has(fetch(&home, "web", &format!("{closed}:{port}")), "refused");
        }
    });
}
