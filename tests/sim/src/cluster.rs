//! A simulated cluster, and what its operator and its network can do to it.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use shoal_cluster::EventQuery;
use shoal_model::api::HostState;
use shoal_model::{Name, Timestamp, Uid, parse_duration};
use shoal_node::{Actor, Node, NodeError, founding_records};
use tokio::time::sleep;

use crate::agent::Directory;
use crate::judge::Judge;
use crate::world::network::SimNetwork;
use crate::{Agent, HostPlan, MessageFaults, seconds, trace};

#[derive(Clone, Default)]
pub struct Sim(Arc<SimState>);

/// The state that all clones of a [`Sim`] share.
#[derive(Default)]
pub struct SimState {
    pub(crate) network: Arc<SimNetwork>,
    pub(crate) judge: Arc<Judge>,
}

impl Deref for Sim {
    type Target = SimState;

    fn deref(&self) -> &SimState {
        &self.0
    }
}

pub(crate) fn name(text: &str) -> Name {
    text.parse().unwrap()
}

impl Sim {
    /// Adds agents that have `slots` slots each, and waits until all see each other.
    pub async fn hosts(&self, names: &[&str], slots: u64) {
        for name in names {
            self.add(name, vec![HostPlan::slots(slots)]).await;
        }
        sleep(seconds(3)).await;
    }

    /// Like `hosts`, but the agents are outbound only, as if behind NAT.
    pub async fn outbound_hosts(&self, names: &[&str], slots: u64) {
        for name in names {
            self.add_as(name, vec![HostPlan::slots(slots)], true).await;
        }
        sleep(seconds(3)).await;
    }

    /// Founds the cluster or joins it. A second plan is for a remote, named `NAME-far`.
    pub async fn add(&self, name: &str, plans: Vec<HostPlan>) -> Arc<Agent> {
        self.add_as(name, plans, false).await
    }

    pub(crate) async fn add_as(
        &self,
        name: &str,
        plans: Vec<HostPlan>,
        is_outbound_only: bool,
    ) -> Arc<Agent> {
        let agent = Agent::new(name, plans, &self.network, &self.judge);
        agent.set_outbound_only(is_outbound_only);
        if self.agents().is_empty() {
            let founder = agent.join_request(false);
            let records = founding_records(1, &founder, agent.name.clone(), "token", Timestamp(0));
            *agent.directory.lock() = Directory::new(founder.key, records);
        } else {
            self.enrol(&agent, false).await;
        }
        self.judge.enlist(&agent);
        agent.start().await.unwrap();
        agent
    }

    /// Runs `shoal join --replace` on an agent's machine until it succeeds, and starts it.
    pub async fn rejoin(&self, name: &str) {
        let agent = self.agent(name);
        self.judge.note_disk_loss(&agent.name);
        self.enrol(&agent, true).await;
        self.judge.enlist(&agent);
        self.judge.note_rejoin(&agent.name);
        agent.spawn();
    }

    async fn enrol(&self, agent: &Agent, replace: bool) {
        let request = agent.join_request(replace);
        loop {
            let (secret, applicant) = (fastrand::u64(..).to_string(), request.clone());
            let through = fastrand::choice(self.agents()).unwrap().name.clone();
            let join = async move |node: Arc<Node>| {
                node.admission.members.invite(Actor::Agent, &secret, 1, seconds(3600)).await?;
                node.admission.members.join(&secret, &secret, applicant).await
            };
            if replace {
                self.judge.note_departure(&agent.name, false);
            }
            match self.ask(&through, join).await {
                Ok(welcome) => {
                    trace::say(
                        "operator",
                        format_args!("{} has joined through {through}", agent.name),
                    );
                    return *agent.directory.lock() = Directory::new(request.key, welcome.records);
                }
                Err(_) => sleep(seconds(2)).await,
            }
        }
    }

    /// Lets in a host that never starts, through the first agent.
    pub async fn enlist_absent(&self, name: &str) -> Result<(), NodeError> {
        let absent = Agent::new(name, vec![HostPlan::slots(1)], &self.network, &self.judge);
        let join = async move |node: Arc<Node>| {
            node.admission.members.invite(Actor::Agent, name, 1, seconds(3600)).await?;
            node.admission.members.join(name, name, absent.join_request(false)).await.map(drop)
        };
        self.ask(&self.agents()[0].name, join).await
    }

    /// Starts a copy of a running agent's directory at another address.
    pub fn clone_agent(&self, original: &str) -> Arc<Agent> {
        let copy = Agent::new(original, vec![HostPlan::slots(0)], &self.network, &self.judge);
        *copy.directory.lock() = self.agent(original).back_up();
        *copy.address.lock() = format!("{original}-copy");
        self.judge.excuse_halt(&copy.name);
        copy
    }

    pub fn agents(&self) -> Vec<Arc<Agent>> {
        self.judge.agents()
    }

    pub fn agent(&self, name: &str) -> Arc<Agent> {
        self.agents().into_iter().find(|agent| *agent.name == *name).unwrap()
    }

    /// Runs a request inside an agent's process.
    pub async fn ask<T, F: Future<Output = Result<T, NodeError>>>(
        &self,
        agent: &str,
        request: impl FnOnce(Arc<Node>) -> F,
    ) -> Result<T, NodeError> {
        let silence = || NodeError::Unavailable("the agent did not answer".into());
        let (process, node) = self.agent(agent).serving().ok_or_else(silence)?;
        process.run(request(node)).await.ok_or_else(silence)?
    }

    pub async fn set(&self, through: &str, key: &str, value: Value) -> Result<(), NodeError> {
        if let Some(time) = value.as_str().filter(|_| key == "lost_after") {
            self.judge.note_lost_after(parse_duration(time).unwrap());
        }
        let keys = [(key.to_owned(), value)].into_iter().collect();
        self.ask(through, async |node| {
            node.admission.settings.set_cluster(Actor::Agent, keys).await
        })
        .await
        .map(drop)
    }

    pub async fn forget(&self, through: &str, host: &str, force: bool) -> Result<(), NodeError> {
        trace::say("operator", format_args!("forgets {host} through {through}"));
        let plan = async |node: Arc<Node>| {
            node.admission.members.forget(Actor::Agent, name(host), force, true).await
        };
        self.ask(through, plan).await?;
        self.judge.note_departure(&name(host), true);
        let forget = async |node: Arc<Node>| {
            node.admission.members.forget(Actor::Agent, name(host), force, false).await
        };
        self.ask(through, forget).await.map(drop)
    }

    /// Destroys a machine for good, with its disk and its VMs.
    pub fn destroy(&self, name: &str) {
        let agent = self.agent(name);
        agent.set_state(crate::world::process::ProcessState::Silenced);
        agent.backends.iter().for_each(|backend| backend.machines.lock().clear());
        self.judge.note_disk_loss(&agent.name);
        *agent.is_in_repair.lock() = true;
    }

    /// Cuts what `from` sends to `to`, or takes that cut away.
    pub fn set_cut(&self, from: &[Name], to: &[Name], is_cut: bool) {
        let list = |names: &[Name]| names.iter().map(|name| &**name).collect::<Vec<_>>().join(",");
        let verb = if is_cut { "cut" } else { "mended" };
        trace::say("network", format_args!("{verb}: {} -> {}", list(from), list(to)));
        self.judge.note_rewiring();
        for (one, other) in from.iter().flat_map(|one| to.iter().map(move |other| (one, other))) {
            self.network.set_cut(one, other, is_cut);
        }
    }

    /// Cuts two groups off from each other.
    pub fn part(&self, left: &[&str], right: &[&str]) {
        let [left, right] =
            [left, right].map(|side| side.iter().map(|one| name(one)).collect::<Vec<_>>());
        self.set_cut(&left, &right, true);
        self.set_cut(&right, &left, true);
    }

    /// Cuts these agents off from all others.
    pub fn isolate(&self, side: &[&str]) {
        let agents = self.agents();
        let names = agents.iter().map(|agent| &*agent.name);
        self.part(side, &names.filter(|name| !side.contains(name)).collect::<Vec<_>>());
    }

    /// Makes an agent's NAT forget its links, without telling either end.
    pub fn drop_mappings(&self, agent: &str) {
        trace::say("network", format_args!("the NAT of {agent} forgets its links"));
        self.network.nat.forget(&name(agent));
    }

    /// The other ends of an agent's links through NAT.
    pub fn links_of(&self, agent: &str) -> Vec<String> {
        let peers = self.network.nat.peers_of(&self.agent(agent).living().unwrap());
        peers.iter().map(Name::to_string).collect()
    }

    pub fn set_message_faults(&self, message_faults: MessageFaults) {
        trace::say("network", format_args!("{message_faults:?}"));
        *self.network.message_faults.lock() = message_faults;
    }

    pub fn heal(&self) {
        trace::say("network", "healed");
        self.judge.note_rewiring();
        self.network.mend();
    }

    pub async fn advance(&self, time: Duration) {
        let until = trace::now() + time;
        while trace::now() < until {
            sleep(seconds(1).min(until - trace::now())).await;
            self.judge.note_known_placements();
            self.judge.watch_splits(&self.network);
        }
    }

    /// Runs until nothing happens any more, then checks all that must hold after healing.
    pub async fn run_until_quiet(&self) {
        self.judge.await_quiet().await;
        self.judge.check_healed().await;
    }

    /// The violation that the judge has found, if any, which it then forgets.
    pub fn take_verdict(&self) -> Option<String> {
        self.judge.take_verdict()
    }

    pub fn state_of(&self, host: &str, seen_by: &str) -> HostState {
        self.agent(seen_by).node().queries.hosts.get(&name(host)).unwrap().status.state
    }

    /// The message of each event with this reason, once for each time that it happened.
    pub async fn events(&self, through: &str, reason: &str) -> Vec<String> {
        let all = EventQuery { limit: u32::MAX, ..EventQuery::default() };
        let events = self.agent(through).node().ledger.list_events(all).await.unwrap();
        let matching = events.into_iter().filter(|event| event.reason == reason);
        matching.flat_map(|event| (0..event.count).map(move |_| event.message.clone())).collect()
    }

    /// The hosts where a VM really runs.
    pub fn hosts_running(&self, uid: Uid) -> Vec<String> {
        let copies = self.judge.copies(uid).into_iter().filter(|(_, machine)| machine.is_on());
        copies.map(|(backend, _)| backend.host.to_string()).collect()
    }

    /// The hosts that have a VM's disk.
    pub fn hosts_with_disk(&self, uid: Uid) -> Vec<String> {
        self.judge.copies(uid).into_iter().map(|(backend, _)| backend.host.to_string()).collect()
    }

    /// The size that a VM's only copy really has.
    pub fn size_of(&self, uid: Uid) -> shoal_model::Resources {
        let [(_, machine)] = &self.judge.copies(uid)[..] else { panic!("{uid} has no one copy") };
        machine.size.clone()
    }

    pub fn times_booted(&self, uid: Uid) -> u32 {
        self.judge.boots(uid)
    }

    /// How often a host's provider has been asked for its list.
    pub fn lists_on(&self, host: &str) -> u64 {
        *self.judge.backends().iter().find(|one| *one.host == *host).unwrap().lists.lock()
    }

    /// How many VMs a host really has.
    pub fn count_on(&self, host: &str) -> usize {
        self.judge.backends().iter().find(|one| *one.host == *host).unwrap().inventory().len()
    }
}
