//! One network namespace for each agent, on a bridge inside the test's own sandbox.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use super::sh;

/// Faults go in `in` and `out`, and what lasts in `wall`.
const TABLE: &str = "add table ip chaos; \
    add chain ip chaos in { type filter hook input priority 0; }; \
    add chain ip chaos out { type filter hook output priority 0; }; \
    add chain ip chaos wall { type filter hook input priority 1; }";
/// As `/proc/net/tcp` writes it.
const ESTABLISHED: &str = "01";

/// A namespace lasts while its holder does, which is until its input closes.
pub(crate) struct Network(Vec<Child>);

impl Network {
    pub(crate) const NEEDS: &str = "ip link add type veth; ip link add type bridge; nsenter --version; \
        nft 'add table ip t; add chain ip t c; add rule ip t c numgen random mod 2 < 1 drop'";

    pub(crate) fn new(agents: usize) -> Self {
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

    pub(crate) fn ip(agent: usize) -> String {
        format!("198.18.0.{}", agent + 1)
    }

    pub(crate) fn launcher(&self, agent: usize) -> Vec<String> {
        vec!["nsenter".into(), format!("--net=/proc/{}/ns/net", self.0[agent].id())]
    }

    fn nft(&self, agent: usize, script: &str) {
        sh(&format!("{} nft '{script}'", self.launcher(agent).join(" ")));
    }

    /// Clients are outside the faults, so they can use both sides of a partition.
    pub(crate) fn drop_packets(&self, at: usize, from: &[usize], percent: u8) {
        let sources: Vec<_> = from.iter().map(|agent| Self::ip(*agent)).collect();
        let odds = format!("numgen random mod 100 <= {}", percent - 1);
        self.nft(
            at,
            &format!("add rule ip chaos in ip saddr {{ {} }} {odds} drop", sources.join(", ")),
        );
    }

    pub(crate) fn part(&self, left: &[usize], right: &[usize]) {
        left.iter().for_each(|agent| self.drop_packets(*agent, right, 100));
        right.iter().for_each(|agent| self.drop_packets(*agent, left, 100));
    }

    /// Drops each connection that comes from outside, and all from agents that are not `reachable`.
    pub(crate) fn hide(&self, agent: usize, reachable: &[usize]) {
        let sources: Vec<_> = reachable.iter().map(|other| Self::ip(*other)).collect();
        let rule = "add rule ip chaos wall iifname eth0";
        self.nft(agent, &format!("{rule} tcp flags & (syn | ack) == syn drop"));
        self.nft(agent, &format!("{rule} ip saddr != {{ {} }} drop", sources.join(", ")));
    }

    pub(crate) fn unplug(&self, agent: usize) {
        self.nft(agent, "add rule ip chaos in iifname eth0 drop");
        self.nft(agent, "add rule ip chaos out oifname eth0 drop");
    }

    pub(crate) fn plug_in(&self, agent: usize) {
        self.nft(agent, "flush chain ip chaos in; flush chain ip chaos out");
    }

    /// Drops the packets of the connections that an agent now has to others, and of no later one.
    pub(crate) fn drop_connections(&self, agent: usize) {
        let table = std::fs::read_to_string(format!("/proc/{}/net/tcp", self.0[agent].id()));
        for line in table.unwrap().lines().skip(1) {
            let words: Vec<_> = line.split([' ', ':']).filter(|word| !word.is_empty()).collect();
            let [_, near, port, far, _, state, ..] = words[..] else { panic!("{line}") };
            if state == ESTABLISHED && near != far {
                self.nft(agent, &format!("add rule ip chaos in tcp dport 0x{port} drop"));
                self.nft(agent, &format!("add rule ip chaos out tcp sport 0x{port} drop"));
            }
        }
    }

    pub(crate) fn heal(&self) {
        (0..self.0.len()).for_each(|agent| self.plug_in(agent));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.0.iter_mut().for_each(|holder| drop(holder.wait()));
    }
}
