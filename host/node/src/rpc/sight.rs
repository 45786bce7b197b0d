//! Keeps [`Membership`] up to date with greetings, failed calls and probes.
//!
//! A peer drops out of sight as soon as a call to it fails or its link closes, so placement never
//! waits for a round of gossip.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::Pulse;
use shoal_membership::{CatchUp, Transition};
use shoal_model::MemberId;

use super::Peers;
use super::call::PING_TIMEOUT;
use super::messages::Request;
use crate::runtime::{Stage, instant};

/// How long a probe may take. This is longer than a ping's timeout, because a probe may have to
/// dial.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

impl Peers {
    /// The last link to a peer has closed.
    pub fn handle_disconnect(self: &Arc<Self>, peer: MemberId) {
        if self.is_outbound_only() {
            self.drop_relay(peer);
        } else if self.is_routed(peer) {
            // The peer may still be reached through its other relays.
            self.probe(peer);
        } else {
            self.lose_sight(peer, "its link closed");
        }
    }

    /// A member has shown its key, and shares no protocol with this agent.
    pub fn handle_other_protocol(&self, member: MemberId) {
        self.membership.write().handle_other_protocol(member, instant());
    }

    /// Tells every peer that this agent is ready, and so learns which of them are.
    pub(crate) async fn greet_all(self: &Arc<Self>) {
        let (listeners, outbound): (Vec<_>, Vec<_>) = {
            let view = self.view();
            view.other_members().into_iter().partition(|peer| view.index.fleet.listens(*peer))
        };
        let greet = async |peer| {
            if self.exchange_within(PING_TIMEOUT, peer, &Request::Hello).await.is_ok() {
                self.handle_greeting(peer);
            }
        };
        // Listeners come first, since the others can be reached only through them.
        join_all(listeners.into_iter().map(&greet)).await;
        join_all(outbound.into_iter().map(&greet)).await;
    }

    /// Begins to count peers' silence. `has_repaired` says whether the agent caught up with some
    /// peer as it started.
    pub(crate) fn start_counting(&self, has_repaired: bool) {
        self.recount();
        self.membership.write().start(&self.ledger.index().fleet, has_repaired, instant());
    }

    /// Counts the members again. Call it after any change to who is a member, or in sight.
    pub(crate) fn recount(&self) {
        if self.membership.write().recount(&self.ledger.index().fleet) {
            tracing::warn!(
                "fewer than half of the members are in sight, so VMs that were queued wait; new ones are still placed"
            );
        }
        self.signals.recounted.emit(&());
    }

    /// Takes the members that have left the cluster out of sight.
    pub(crate) fn drop_departed(&self) {
        for (member, _) in self.ledger.index().fleet.departures() {
            self.membership.write().handle_failure(member);
        }
        self.recount();
    }

    /// Advances each peer's timer by one tick, and returns the peers whose state has changed.
    pub(crate) fn count_silence(
        &self,
        pulses: &BTreeMap<MemberId, Pulse>,
    ) -> Vec<(MemberId, Transition)> {
        let index = self.ledger.index();
        let heartbeat_of = |member| pulses.get(&member).map(|pulse| pulse.beat);
        let lost_after = index.settings.lost_after;
        self.membership.write().handle_tick(&index.fleet, heartbeat_of, lost_after, instant())
    }

    /// See [`Membership::poll_changed`].
    pub(crate) fn poll_changed(&self) -> bool {
        self.membership.write().poll_changed()
    }

    /// See [`Membership::handle_catch_up`].
    pub(crate) fn handle_catch_up(&self, catch_up: CatchUp) -> bool {
        self.membership.write().handle_catch_up(catch_up)
    }

    pub(super) fn handle_greeting(self: &Arc<Self>, member: MemberId) {
        if member == self.rt.me || !self.is_listed(member) {
            return;
        }
        if self.membership.write().handle_greeting(member, instant()) {
            tracing::info!("{} is in sight", self.view().name_of(member));
            self.relays.lock().clear_back_off(member);
            self.recount();
            self.signals.came_into_sight.emit(&member);
        }
        self.signals.greeted.emit(&member);
        self.gossip_with_newcomer(member);
    }

    pub(super) fn lose_sight(self: &Arc<Self>, member: MemberId, cause: &str) {
        if self.membership.write().handle_failure(member) {
            tracing::warn!("{} is out of sight: {cause}", self.view().name_of(member));
            self.recount();
            self.probe(member);
        }
    }

    /// Greets a peer in the background, to settle whether it is there.
    pub(super) fn probe(self: &Arc<Self>, member: MemberId) {
        if !self.rt.has_reached(Stage::Answering) || !self.membership.write().begin_probe(member) {
            return;
        }
        let peers = self.clone();
        self.rt.spawn(async move {
            let began = instant();
            let outcome = peers.exchange_within(PROBE_TIMEOUT, member, &Request::Hello).await;
            let has_answered_since = peers.membership.write().end_probe(member, began, instant());
            match outcome {
                Ok(_) => peers.handle_greeting(member),
                Err(_) if has_answered_since => {}
                Err(silence) => peers.lose_sight(member, &silence.0),
            }
        });
    }
}
