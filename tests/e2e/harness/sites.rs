//! A cluster whose agents each have a network namespace, some of them as if behind NAT.

use std::net::TcpStream;

use super::{Cluster, Network, Shoal, in_sandbox};

const AGENTS: usize = 4;

pub(crate) struct Sites {
    pub(crate) cluster: Cluster,
    network: Network,
}

impl Sites {
    /// The body of a `#[test]`, with room for four agents. The first must listen.
    pub(crate) fn test(body: impl FnOnce(Self)) {
        in_sandbox(Network::NEEDS, || {
            body(Self { cluster: Cluster::empty(), network: Network::new(AGENTS) });
        });
    }

    fn number(&self, name: &str) -> usize {
        self.cluster.agents.iter().position(|agent| agent.name == name).unwrap()
    }

    fn prepare(&mut self, name: &str, keys: &str) -> usize {
        self.cluster.prepare(name, "");
        let (number, agent) = (self.number(name), self.cluster.agent_mut(name));
        (agent.ip, agent.launcher) = (Network::ip(number), self.network.launcher(number));
        agent.configure(keys);
        number
    }

    pub(crate) fn add_listener(&mut self, name: &str, keys: &str) {
        let number = self.prepare(name, keys);
        let first = &self.cluster.agents[0].name;
        match number {
            0 => self.at(name).ok("init"),
            _ => self.at(name).ok(&format!("join {}", self.at(first).ok("invite"))),
        };
        self.start(name);
    }

    /// Joins an outbound-only agent, whose namespace drops every connection that comes from outside.
    pub(crate) fn add_outbound(&mut self, name: &str, keys: &str) {
        let all: Vec<_> = self.cluster.agents.iter().map(|agent| agent.name.clone()).collect();
        self.add_outbound_via(name, keys, &Vec::from_iter(all.iter().map(String::as_str)));
    }

    /// The same, for one that can dial only these members. It joins through the first.
    pub(crate) fn add_outbound_via(&mut self, name: &str, keys: &str, members: &[&str]) {
        let number = self.prepare(name, &format!("outbound_only = true\n{keys}"));
        let reachable: Vec<_> = members.iter().map(|member| self.number(member)).collect();
        self.network.hide(number, &reachable);
        let invitation = self.at(members[0]).ok("invite");
        self.at(name).ok(&format!("join {invitation}"));
        self.start(name);
    }

    /// Returns once this agent and every other that runs see each other.
    pub(crate) fn start(&mut self, name: &str) {
        self.cluster.spawn(name);
        for other in self.cluster.agents.iter().filter(|agent| agent.process.is_some()) {
            self.at(name).ok(&format!("wait host {} --for up --timeout 2m", other.name));
            self.at(&other.name).ok(&format!("wait host {name} --for up --timeout 2m"));
        }
    }

    /// The binary, run on this agent's own machine.
    pub(crate) fn at(&self, name: &str) -> Shoal {
        self.cluster[name].locally().through(&self.cluster[name].launcher)
    }

    pub(crate) fn can_be_dialled(&self, name: &str) -> bool {
        let agent = &self.cluster[name];
        let address = format!("{}:{}", agent.ip, agent.port.number).parse().unwrap();
        TcpStream::connect_timeout(&address, std::time::Duration::from_millis(300)).is_ok()
    }

    /// Nothing passes either way, until [`reconnect`](Self::reconnect).
    pub(crate) fn cut_off(&self, name: &str) {
        self.network.unplug(self.number(name));
    }

    pub(crate) fn reconnect(&self, name: &str) {
        self.network.plug_in(self.number(name));
    }

    /// Its present connections die, and neither end is told. New ones work.
    pub(crate) fn drop_mappings(&self, name: &str) {
        self.network.drop_connections(self.number(name));
    }
}
