//! One network namespace for each agent, on a bridge inside the test's own sandbox.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use crate::harness::sh;

const TABLE: &str =
    "add table ip chaos; add chain ip chaos in { type filter hook input priority 0; }";

/// A namespace lasts while its holder does, which is until its input closes.
pub(super) struct Network(Vec<Child>);

impl Network {
    pub(super) const NEEDS: &str = "ip link add type veth; ip link add type bridge; nsenter --version; \
        nft 'add table ip t; add chain ip t c; add rule ip t c numgen random mod 2 < 1 drop'";

    pub(super) fn new(agents: usize) -> Self {
        sh(
            "ip link add fleet type bridge; ip address add 198.18.0.254/24 dev fleet; ip link set fleet up",
        );
        let hold = |_| {
            let mut holder = Command::new("unshare");
            holder.args(["--net", "sh", "-c", "echo; exec cat"]);
            let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            // It speaks once it is in its namespace.
            holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            holder
        };
        let network = Self((0..agents).map(hold).collect());
        for (agent, holder) in network.0.iter().enumerate() {
            let (pid, ip, inside) =
                (holder.id(), Self::ip(agent), network.launcher(agent).join(" "));
            sh(&format!(
                "ip link add port{agent} type veth peer name eth0 netns {pid}
                 ip link set port{agent} master fleet up
                 {inside} sh -ec 'ip address add {ip}/24 dev eth0; ip link set eth0 up; ip link set lo up'"
            ));
            network.nft(agent, TABLE);
        }
        network
    }

    pub(super) fn ip(agent: usize) -> String {
        format!("198.18.0.{}", agent + 1)
    }

    pub(super) fn launcher(&self, agent: usize) -> Vec<String> {
        vec!["nsenter".into(), format!("--net=/proc/{}/ns/net", self.0[agent].id())]
    }

    fn nft(&self, agent: usize, script: &str) {
        sh(&format!("{} nft '{script}'", self.launcher(agent).join(" ")));
    }

    /// Clients are outside the faults, so they can use both sides of a partition.
    pub(super) fn drop_packets(&self, at: usize, from: &[usize], percent: u8) {
        let sources: Vec<_> = from.iter().map(|agent| Self::ip(*agent)).collect();
        let odds = format!("numgen random mod 100 <= {}", percent - 1);
        self.nft(
            at,
            &format!("add rule ip chaos in ip saddr {{ {} }} {odds} drop", sources.join(", ")),
        );
    }

    pub(super) fn part(&self, left: &[usize], right: &[usize]) {
        left.iter().for_each(|agent| self.drop_packets(*agent, right, 100));
        right.iter().for_each(|agent| self.drop_packets(*agent, left, 100));
    }

    pub(super) fn heal(&self) {
        (0..self.0.len()).for_each(|agent| self.nft(agent, "flush chain ip chaos in"));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.0.iter_mut().for_each(|holder| drop(holder.wait()));
    }
}
