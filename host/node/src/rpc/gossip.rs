//! Gossip, which notices the peers that nobody is calling. A probe then settles each doubt.

use std::collections::BTreeMap;
use std::sync::Arc;

use shoal_cluster::{Gossip, Pulse};
use shoal_model::MemberId;

use super::Peers;
use crate::error::{NodeError, Result};
use crate::runtime::instant;

/// Each exchange carries a line on every member. So when many peers come into sight at once, this
/// agent gossips with only about this many of them.
const FIRST_EXCHANGES: usize = 16;

impl Peers {
    /// Takes in a peer's gossip. False means that the message is malformed, and that its link
    /// should end.
    pub fn handle_gossip(&self, from: MemberId, message: &[u8]) -> bool {
        let gossip = self.gossip().filter(|_| self.is_listed(from));
        gossip.is_none_or(|gossip| gossip.handle_message(from, message))
    }

    pub(crate) async fn start_gossip(&self) -> Result<()> {
        let generation = self.ledger.with_database(|database| database.count("starts")).await?;
        let network = self.network.clone();
        let started =
            Gossip::start(self.rt.me, generation, move |to, message| network.gossip(to, message));
        let gossip = started
            .await
            .map_err(|error| NodeError::Unavailable(format!("gossip did not start: {error}")))?;
        *self.gossip.lock() = Some(Arc::new(gossip));
        Ok(())
    }

    pub(crate) fn stop_gossip(&self) {
        *self.gossip.lock() = None;
    }

    /// Publishes this agent's state, and returns that of each member which gossip shows alive.
    /// None if gossip had to be started again.
    pub(crate) async fn gossip_round(self: &Arc<Self>) -> Option<BTreeMap<MemberId, Pulse>> {
        let is_stalled = !self.membership.read().sees_half() || self.ledger.disk_fault().is_some();
        let (fingerprint, relays) = (self.ledger.fingerprint(), self.working_relays());
        match self.gossip() {
            Some(gossip) if !gossip.is_spent().await => {
                let pulses = gossip.exchange(fingerprint, is_stalled, &relays).await;
                self.extra_partner().into_iter().for_each(|partner| gossip.meet(partner));
                self.probe_doubted(&pulses);
                return Some(pulses);
            }
            _ => {}
        }
        match self.start_gossip().await {
            Ok(()) => self.gossip_after_restart(),
            Err(error) => tracing::error!("{error}"),
        }
        None
    }

    pub(super) fn gossip_with_newcomer(&self, member: MemberId) {
        let members = self.ledger.index().fleet.members().len();
        if members <= FIRST_EXCHANGES || self.rt.rng().usize(..members) < FIRST_EXCHANGES {
            self.gossip().inspect(|gossip| gossip.meet(member));
        }
    }

    fn gossip(&self) -> Option<Arc<Gossip>> {
        self.gossip.lock().clone()
    }

    /// Introduces some peers to gossip that has just restarted. A new run of gossip knows nobody,
    /// so it is shown some peers.
    fn gossip_after_restart(&self) {
        tracing::warn!("gossip was started again");
        let peers = self.rt.rng().choose_multiple(self.view().peers_in_sight(), FIRST_EXCHANGES);
        self.gossip().inspect(|gossip| peers.into_iter().for_each(|peer| gossip.meet(peer)));
    }

    /// Picks one more peer to gossip with. chitchat picks its partners among all members, and
    /// reaches only those that have a link to this agent. Where some are outbound only that may be
    /// few, so each round gets one more.
    fn extra_partner(&self) -> Option<MemberId> {
        let (view, mut partners) = (self.view(), self.working_relays());
        if !self.is_outbound_only() && view.count_listeners().1 < view.index.fleet.members().len() {
            partners = view.membership.listeners_in_sight(&view.index.fleet);
            partners.retain(|member| *member != self.rt.me);
        }
        self.rt.rng().choice(partners)
    }

    /// Probes each peer about which gossip and this agent's own sight disagree.
    fn probe_doubted(self: &Arc<Self>, pulses: &BTreeMap<MemberId, Pulse>) {
        let (members, now) = (self.view().other_members(), instant());
        for member in members {
            let pulse = pulses.get(&member);
            let is_stalled = pulse.is_some_and(|pulse| pulse.is_stalled);
            if self.membership.write().handle_stall(member, is_stalled) {
                self.signals.stall_changed.emit(&());
            }
            if let Some(pulse) = pulse {
                self.with_route(member, |route| route.relays.clone_from(&pulse.relays));
            }
            // Otherwise hundreds of members would each ask the relays after every absent peer.
            let waits_for_gossip = self.is_routed(member) && !self.network.is_linked(member);
            if self.membership.read().is_probe_due(member, pulse.is_some(), waits_for_gossip, now) {
                self.probe(member);
            }
        }
    }
}
