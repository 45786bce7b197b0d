//! A member list, and an agent that calls [`Membership`] in the documented order.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use shoal_membership::{Heartbeat, Membership, Roster, TICK, Transition};
use shoal_model::MemberId;

pub(crate) const ASH: MemberId = member(1);
pub(crate) const BIRCH: MemberId = member(2);
pub(crate) const CEDAR: MemberId = member(3);
pub(crate) const DOGWOOD: MemberId = member(4);
pub(crate) const ELM: MemberId = member(5);

pub(crate) const fn member(number: u8) -> MemberId {
    MemberId([number; 6])
}

#[derive(Clone, Default)]
pub(crate) struct Members {
    /// In the order in which they joined.
    pub(crate) listeners: Vec<MemberId>,
    pub(crate) outbound_only: Vec<MemberId>,
    pub(crate) replaced: Vec<MemberId>,
    pub(crate) forgotten: Vec<MemberId>,
}

impl Members {
    pub(crate) fn new(listeners: &[MemberId], outbound_only: &[MemberId]) -> Self {
        Self { listeners: listeners.into(), outbound_only: outbound_only.into(), ..Self::default() }
    }
}

impl Roster for Members {
    fn member_ids(&self) -> impl Iterator<Item = MemberId> {
        self.listeners.iter().chain(&self.outbound_only).copied()
    }

    fn listeners(&self) -> impl Iterator<Item = MemberId> {
        self.listeners.iter().copied()
    }

    fn listens(&self, member: MemberId) -> bool {
        self.listeners.contains(&member)
    }

    fn oldest_listener(&self) -> Option<MemberId> {
        self.listeners.first().copied()
    }

    fn replaced(&self) -> impl Iterator<Item = MemberId> {
        self.replaced.iter().copied()
    }

    fn is_forgotten(&self, member: MemberId) -> bool {
        self.forgotten.contains(&member)
    }
}

pub(crate) struct Agent {
    pub(crate) view: Membership,
    pub(crate) members: Members,
    pub(crate) heartbeats: BTreeMap<MemberId, Heartbeat>,
    pub(crate) lost_after: Duration,
    pub(crate) now: Instant,
}

impl Agent {
    /// An agent that has greeted `peers`, and has yet to start.
    pub(crate) fn unstarted(me: MemberId, members: Members, peers: &[MemberId]) -> Self {
        let mut agent = Self {
            view: Membership::new(me, members.listens(me)),
            members,
            heartbeats: BTreeMap::new(),
            lost_after: Duration::from_secs(180),
            now: Instant::now(),
        };
        agent.greet(peers);
        agent
    }

    /// A running agent that sees every member and is caught up.
    pub(crate) fn new(me: MemberId, members: Members) -> Self {
        let peers = Vec::from_iter(members.member_ids().filter(|member| *member != me));
        let mut agent = Self::unstarted(me, members, &peers);
        agent.start(true);
        agent
    }

    pub(crate) fn among(me: MemberId, listeners: &[MemberId]) -> Self {
        Self::new(me, Members::new(listeners, &[]))
    }

    pub(crate) fn start(&mut self, has_repaired: bool) {
        self.view.start(&self.members, has_repaired, self.now);
    }

    pub(crate) fn greet(&mut self, peers: &[MemberId]) {
        for peer in peers {
            self.view.handle_greeting(*peer, self.now);
        }
        self.view.recount(&self.members);
    }

    /// Returns whether the agent has just fallen into a minority.
    pub(crate) fn cut(&mut self, peers: &[MemberId]) -> bool {
        for peer in peers {
            self.view.handle_failure(*peer);
        }
        self.view.recount(&self.members)
    }

    pub(crate) fn tick_after(&mut self, gap: Duration) -> Vec<(MemberId, Transition)> {
        self.now += gap;
        let heartbeat_of = |member| self.heartbeats.get(&member).copied();
        self.view.handle_tick(&self.members, heartbeat_of, self.lost_after, self.now)
    }

    /// Returns each transition with the number of its tick, from 1. A silence is timed from the
    /// first tick that finds it, so 180 s of silence end at tick 181.
    pub(crate) fn run(&mut self, ticks: u32) -> Vec<(u32, MemberId, Transition)> {
        let mut transitions = Vec::new();
        for tick in 1..=ticks {
            let changes = self.tick_after(TICK);
            transitions.extend(changes.into_iter().map(|(member, change)| (tick, member, change)));
        }
        transitions
    }

    pub(crate) fn lost(&self) -> Vec<MemberId> {
        self.members.member_ids().filter(|member| self.view.is_lost(*member)).collect()
    }

    /// The members whose VMs this agent may take over.
    pub(crate) fn gone(&self) -> Vec<MemberId> {
        let is_gone = |member: &MemberId| self.view.is_gone(&self.members, *member);
        self.members.member_ids().filter(is_gone).collect()
    }

    pub(crate) fn is_caught_up(&self) -> bool {
        self.view.is_caught_up(self.now)
    }
}
