//! Who is in sight.
//!
//! A peer comes into sight by answering, and drops out as soon as a call to it fails or its link
//! closes, so placement never waits for a gossip round. Gossip notices the peers that nobody is
//! calling, and a probe then settles it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::{Database, Gossip, Pulse};
use shoal_model::MemberId;
use shoal_placement::backoff;
use tokio::time::{MissedTickBehavior, interval};

use super::repair::Drift;
use super::{PING_PATIENCE, Request};
use crate::Node;
use crate::error::{NodeError, Result};
use crate::node::{State, instant};
use crate::start::Stage;

const TICK: Duration = Duration::from_secs(1);
/// About how many of the members that come into sight are gossiped with at once.
const MEETINGS: usize = 16;
const TICKS_PER_MINUTE: u64 = 60;
/// Longer than a ping's, because a probe may have to dial.
const PROBE_PATIENCE: Duration = Duration::from_secs(3);
/// A peer that restarts greets us. Probes are for partitions, whose healing nobody announces.
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(8);

impl Node {
    /// False means that the message is malformed, and that its link should end.
    pub fn handle_gossip(&self, from: MemberId, message: &[u8]) -> bool {
        let gossip = self.state.lock().peers.gossip.clone();
        gossip
            .filter(|_| self.is_listed(from))
            .is_none_or(|gossip| gossip.handle_message(from, message))
    }

    /// The last link to a peer has closed.
    pub fn handle_disconnect(self: &Arc<Self>, peer: MemberId) {
        let mut state = self.state.lock();
        if self.is_outbound_only() {
            drop(state);
            self.drop_relay(peer);
        } else if self.is_routed(&state, peer) {
            // It may have other relays.
            self.probe(&mut state, peer);
        } else {
            self.lose_sight(&mut state, peer, "its link closed");
        }
    }

    pub(crate) async fn start_gossip(&self) -> Result<()> {
        let generation = self.store(|database| database.count("starts")).await?;
        let network = self.world.network.clone();
        let gossip =
            Gossip::start(self.me, generation, move |to, message| network.gossip(to, message))
                .await
                .map_err(|error| {
                    NodeError::Unavailable(format!("gossip did not start: {error}"))
                })?;
        self.state.lock().peers.gossip = Some(Arc::new(gossip));
        Ok(())
    }

    pub(crate) fn other_members(&self, state: &State) -> Vec<MemberId> {
        state
            .index
            .fleet
            .members()
            .map(|(member, _)| member)
            .filter(|member| *member != self.me)
            .collect()
    }

    /// Tells every peer that this agent is ready, and so learns which of them are.
    pub(crate) async fn greet_peers(self: &Arc<Self>) {
        let peers = self.other_members(&self.state.lock());
        let (listeners, rest): (Vec<_>, Vec<_>) =
            peers.into_iter().partition(|peer| self.state.lock().index.fleet.listens(*peer));
        let greet = async |peer| {
            if self.exchange_within(PING_PATIENCE, peer, &Request::Hello).await.is_ok() {
                self.sighted(peer);
            }
        };
        join_all(listeners.into_iter().map(&greet)).await;
        // Only by way of those can the rest be reached.
        join_all(rest.into_iter().map(&greet)).await;
    }

    pub(super) fn sighted(self: &Arc<Self>, member: MemberId) {
        let mut state = self.state.lock();
        if member == self.me || state.index.fleet.member(member).is_none() {
            return;
        }
        let peer = state.peers.peer(member);
        peer.note_answer();
        (peer.failed_probes, peer.next_probe) = (0, None);
        if !std::mem::replace(&mut peer.in_sight, true) {
            tracing::info!("{} is in sight", self.name_of(&state, member));
            state.peers.relays.forgive(member);
            self.count_heads(&mut state);
            // It may have the code of a policy that could not be fetched.
            self.policy_changed.notify_one();
        }
        self.flush(&mut state, member);
        // Each meeting carries a line on every member, so a start must not have one with them all.
        let members = state.index.fleet.members().len();
        if (members <= MEETINGS || state.rng.usize(..members) < MEETINGS)
            && let Some(gossip) = &state.peers.gossip
        {
            gossip.meet(member);
        }
    }

    pub(super) fn doubt(self: &Arc<Self>, member: MemberId, cause: &str) {
        self.lose_sight(&mut self.state.lock(), member, cause);
    }

    pub(super) fn lose_sight(self: &Arc<Self>, state: &mut State, member: MemberId, cause: &str) {
        if std::mem::take(&mut state.peers.peer(member).in_sight) {
            tracing::warn!("{} is out of sight: {cause}", self.name_of(state, member));
            self.count_heads(state);
            self.probe(state, member);
        }
    }

    pub(crate) fn name_of(&self, state: &State, member: MemberId) -> String {
        let fleet = &state.index.fleet;
        match fleet.name_of(member) {
            Some(name) if fleet.has_departed(member) => format!("the former {name}"),
            Some(name) => name.to_string(),
            None => member.to_string(),
        }
    }

    pub(super) fn probe(self: &Arc<Self>, state: &mut State, member: MemberId) {
        if !self.has_reached(Stage::Answering)
            || std::mem::replace(&mut state.peers.peer(member).probing, true)
        {
            return;
        }
        let node = self.clone();
        self.spawn(async move {
            let began = instant();
            let outcome = node.exchange_within(PROBE_PATIENCE, member, &Request::Hello).await;
            let greeted_since = {
                let mut state = node.state.lock();
                let peer = state.peers.peer(member);
                peer.next_probe =
                    Some(instant() + backoff(TICK / 2, peer.failed_probes, LONGEST_PROBE_GAP));
                peer.failed_probes += 1;
                peer.probing = false;
                peer.in_sight && peer.answered_at > Some(began)
            };
            match outcome {
                Ok(_) => node.sighted(member),
                Err(_) if greeted_since => {}
                Err(silence) => node.doubt(member, &silence.0),
            }
        });
    }

    pub(crate) async fn membership_loop(self: Arc<Self>) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut drift = Drift::default();
        for tick in 0u64.. {
            ticks.tick().await;
            if tick % TICKS_PER_MINUTE == 0 {
                // A VM that joins the line can shift a reservation, and nothing else tells of that.
                self.offer_withheld(&mut self.state.lock());
                let node = self.clone();
                self.spawn(
                    async move { while let Ok(true) = node.store(Database::shrink).await {} },
                );
            }
            self.review_reservations(&mut self.state.lock());
            self.tend_relays();
            self.drop_old_canvasses();
            self.check_disk().await.ok();
            let (gossip, fingerprint, is_stalled, relays) = {
                let state = self.state.lock();
                let is_stalled = !state.peers.sees_half() || state.disk_fault.is_some();
                let relays = Vec::from_iter(state.peers.sound_relays());
                (state.peers.gossip.clone(), state.fingerprint, is_stalled, relays)
            };
            let is_sound = match &gossip {
                Some(gossip) => !gossip.is_spent().await,
                None => false,
            };
            match gossip.filter(|_| is_sound) {
                Some(gossip) => {
                    let alive = gossip.exchange(fingerprint, is_stalled, &relays).await;
                    self.gossip_partner().into_iter().for_each(|partner| gossip.meet(partner));
                    self.heed_gossip(&alive);
                    self.weigh_silence(&alive);
                    self.repair_if_due(&mut drift, &alive);
                }
                None => match self.start_gossip().await {
                    Ok(()) => self.meet_anew(),
                    Err(error) => tracing::error!("{error}"),
                },
            }
        }
    }

    /// A new run of gossip knows nobody.
    fn meet_anew(&self) {
        tracing::warn!("gossip was started again");
        let mut state = self.state.lock();
        let peers = self.peers_in_sight(&state);
        for peer in state.rng.choose_multiple(peers, MEETINGS) {
            state.peers.gossip.iter().for_each(|gossip| gossip.meet(peer));
        }
    }

    /// chitchat picks its partners among all members, and reaches only those that have a link to
    /// this agent. Where some are outbound only that may be few, so each round gets one more.
    fn gossip_partner(&self) -> Option<MemberId> {
        let mut state = self.state.lock();
        let mut partners = Vec::from_iter(state.peers.sound_relays());
        if !self.is_outbound_only()
            && self.count_listeners(&state).1 < state.index.fleet.members().len()
        {
            partners = self.listeners_in_sight(&state);
            partners.retain(|member| *member != self.me);
        }
        state.rng.choice(partners)
    }

    fn heed_gossip(self: &Arc<Self>, alive: &BTreeMap<MemberId, Pulse>) {
        let (mut state, now) = (self.state.lock(), instant());
        for member in self.other_members(&state) {
            let is_stalled = alive.get(&member).is_some_and(|pulse| pulse.is_stalled);
            if std::mem::replace(&mut state.peers.peer(member).is_stalled, is_stalled) != is_stalled
            {
                self.offer_withheld(&mut state);
            }
            // Or each of hundreds of members would ask the relays after each one that is away.
            let is_left_to_gossip =
                self.is_routed(&state, member) && !self.world.network.is_linked(member);
            let peer = state.peers.peer(member);
            if let Some(pulse) = alive.get(&member) {
                peer.ways.relays.clone_from(&pulse.relays);
            }
            let due = match (peer.in_sight, alive.contains_key(&member)) {
                (true, true) => false,
                (true, false) => peer.answered_at.is_none_or(|at| now > at + 2 * TICK),
                (false, true) => true,
                (false, false) => !is_left_to_gossip && peer.next_probe.is_none_or(|at| now >= at),
            };
            if due {
                self.probe(&mut state, member);
            }
        }
    }
}
