//! Calls to and from members that are outbound only, by way of those that listen.
//!
//! A call crosses two relays at most: the caller's own, and then its target's. Each agent on the
//! way watches only the next, so a slow link is waited for wherever it is, and a dead one is not.
//! Two members that listen never use a relay.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;
use shoal_membership::rank_keepers;
use shoal_model::MemberId;
use tokio::time::timeout;

use super::Peers;
use super::call::answer_within;
use super::messages::{Request, Response, encode};
use super::payloads::RelayedCall;
use super::relays::RELAYS;
use crate::error::Result;
use crate::runtime::instant;
use crate::world::{Contact, Silence};

/// What is known of how to reach one peer. A *hop* is the next agent that a call goes to, which is
/// the peer itself or a relay.
#[derive(Default)]
pub(super) struct Route {
    /// When the peer last answered on its own link to this agent, and not through a relay.
    pub(super) link_answered_at: Option<Instant>,
    /// A running mean of how long the peer takes to answer a ping, or a call that a placement
    /// waits for.
    pub(super) round_trip: Option<Duration>,
    /// The peer's relays, as it last gossiped them.
    pub(super) relays: Vec<MemberId>,
    /// The hop that last carried a call, in either direction.
    last_hop: Option<MemberId>,
    /// Hops that have failed since they last worked, with the latest failure last.
    failed_hops: Vec<MemberId>,
}

impl Route {
    pub(super) fn note_round_trip(&mut self, took: Duration) {
        self.round_trip = Some(self.round_trip.map_or(took, |mean| (mean * 3 + took) / 4));
    }

    pub(super) fn note_success(&mut self, hop: MemberId) {
        self.failed_hops.retain(|other| *other != hop);
        self.last_hop = Some(hop);
    }

    fn note_failure(&mut self, hop: MemberId) {
        self.failed_hops.retain(|other| *other != hop);
        self.failed_hops.push(hop);
    }
}

/// Why a call did not get through.
enum RouteError {
    /// This hop leads nowhere, and another may.
    NoWay(String),
    /// The target has been waited for, and trying each hop would multiply that wait.
    Silent(String),
}

impl From<RouteError> for Silence {
    fn from((RouteError::NoWay(cause) | RouteError::Silent(cause)): RouteError) -> Self {
        Self(cause)
    }
}

fn raw_json(json: Vec<u8>) -> Option<Box<RawValue>> {
    RawValue::from_string(String::from_utf8(json).ok()?).ok()
}

impl Peers {
    /// The agent to which a stream for `to` must be opened: `to` itself, or a relay. If `may_pass`
    /// is false, only a direct link will do. A relay sets it only if that relay is outbound only.
    pub async fn next_hop_to(
        self: &Arc<Self>,
        to: MemberId,
        may_pass: bool,
    ) -> Result<Contact, Silence> {
        let mut hop = to;
        if self.is_routed(to) {
            // A ping goes first, since a stream would not notice that a NAT has dropped its link.
            let ping =
                self.forward(RelayedCall { may_pass, ..self.wrap_for_relay(to, &Request::Ping) });
            hop = answer_within(Request::Ping.time_limit(), async { Ok(ping.await?.0) }).await?;
        }
        self.link_to(hop)
    }

    /// Whether calls between this agent and a peer may need a relay.
    pub(super) fn is_routed(&self, peer: MemberId) -> bool {
        self.is_outbound_only() || !self.ledger.index().fleet.listens(peer)
    }

    pub(super) fn wrap_for_relay(&self, to: MemberId, request: &Request) -> RelayedCall {
        let call = raw_json(encode(request)).expect("it was just encoded as JSON");
        let seconds = request.time_limit().as_secs();
        RelayedCall { from: self.rt.me, to, call, seconds, may_pass: true }
    }

    /// Sends a call by way of relays, and returns the reply as its target wrote it.
    pub(super) async fn send_routed(
        self: &Arc<Self>,
        envelope: RelayedCall,
    ) -> Result<Vec<u8>, Silence> {
        Ok(self.forward(envelope).await?.1)
    }

    /// Answers a call that came through a relay, or passes it on.
    pub(super) async fn relay(
        self: &Arc<Self>,
        neighbour: MemberId,
        envelope: RelayedCall,
    ) -> Response {
        let outcome = if envelope.to == self.rt.me {
            let reply = self.answer(envelope.from, neighbour, envelope.call.get().as_bytes()).await;
            reply.ok_or_else(|| RouteError::Silent("the call is malformed".into()))
        } else if self.is_listed(envelope.to) {
            let limit = Duration::from_secs(envelope.seconds);
            match timeout(limit, self.forward(envelope)).await {
                Ok(outcome) => outcome.map(|(_, reply)| reply),
                Err(_) => Err(RouteError::Silent("it took too long".into())),
            }
        } else {
            Err(RouteError::NoWay(format!("{} does not know it", self.rt.name())))
        };
        match outcome.map(raw_json) {
            Ok(Some(reply)) => Response::Relayed(reply),
            Ok(None) => Response::Failed("its answer is not JSON".into()),
            Err(RouteError::NoWay(cause)) => Response::NoWay(cause),
            Err(RouteError::Silent(cause)) => Response::Failed(cause),
        }
    }

    /// The best hop that is not `tried`. Unless the call `may_pass`, only a direct link will do.
    fn best_hop(
        &self,
        RelayedCall { to, may_pass, .. }: &RelayedCall,
        tried: &[MemberId],
    ) -> Option<MemberId> {
        let (view, mut routes) = (self.view(), self.routes.lock());
        let Route { relays: theirs, last_hop, failed_hops, .. } = routes.entry(*to).or_default();
        let best = |hops: &[MemberId]| {
            let open = hops.iter().filter(|hop| (*may_pass || *hop == to) && !tried.contains(hop));
            open.min_by_key(|hop| failed_hops.iter().position(|other| other == *hop)).copied()
        };
        if self.is_outbound_only() {
            let mut hops = rank_keepers(to.0, self.working_relays().into_iter());
            hops.sort_by_key(|hop| (hop != to, !theirs.contains(hop)));
            return best(&hops);
        }
        let fleet = &view.index.fleet;
        if fleet.listens(*to) {
            return best(&[*to]);
        }
        let can_relay = |hop: &MemberId| *hop != view.me && view.sees(*hop) && fleet.listens(*hop);
        let mut hops = Vec::from_iter(self.network.is_linked(*to).then_some(*to));
        hops.extend(last_hop.iter().chain(&*theirs).copied().filter(can_relay));
        best(&hops).filter(|hop| !failed_hops.contains(hop)).or_else(|| {
            // Until gossip names the peer's relays, they are most likely those that it dials first.
            let guesses = rank_keepers(to.0, fleet.listeners().filter(can_relay));
            hops.extend(guesses.into_iter().take(RELAYS));
            best(&hops)
        })
    }

    /// Tries each hop in turn, and returns the one that led to the target, with the reply.
    async fn forward(
        self: &Arc<Self>,
        envelope: RelayedCall,
    ) -> Result<(MemberId, Vec<u8>), RouteError> {
        let (to, mut tried) = (envelope.to, Vec::new());
        let mut cause = match self.is_outbound_only() {
            true => "this agent has no link to a member that listens",
            false => "it is outbound only, and has no link to a member in sight",
        }
        .to_owned();
        // The hop is chosen anew each time, since other calls may have found a relay dead
        // meanwhile.
        while let Some(hop) = self.best_hop(&envelope, &tried) {
            tried.push(hop);
            match self.send_to_hop(hop, &envelope).await {
                Ok(reply) => {
                    self.with_route(to, |route| route.note_success(hop));
                    self.membership.write().handle_answer(to, instant());
                    return Ok((hop, reply));
                }
                Err(error) => {
                    self.with_route(to, |route| route.note_failure(hop));
                    let RouteError::NoWay(next) = error else { return Err(error) };
                    cause = next;
                }
            }
        }
        Err(RouteError::NoWay(cause))
    }

    async fn send_to_hop(
        self: &Arc<Self>,
        hop: MemberId,
        envelope: &RelayedCall,
    ) -> Result<Vec<u8>, RouteError> {
        let contact = self.link_to(hop).map_err(|silence| RouteError::NoWay(silence.0))?;
        let send = async {
            if (envelope.from, envelope.to) == (self.rt.me, hop) {
                return self.send_on_link(&contact, envelope.call.get().into()).await.map(Ok);
            }
            let onward = RelayedCall { may_pass: self.is_outbound_only(), ..envelope.clone() };
            Ok(match self.exchange_on_link(&contact, &Request::Relay(onward)).await? {
                Response::Relayed(reply) => Ok(reply.get().into()),
                Response::NoWay(cause) => Err(RouteError::NoWay(cause)),
                Response::Failed(cause) => Err(RouteError::Silent(cause)),
                _ => Err(RouteError::NoWay("its relay did not pass the call on".into())),
            })
        };
        let (Silence(cause), was_waited_for) = tokio::select! {
            biased;
            outcome = send => match outcome {
                Ok(outcome) => return outcome,
                Err(silence) => (silence, false),
            },
            silence = self.watch_link(hop, false) => (silence, true),
        };
        self.note_silent_relay(hop);
        if hop != envelope.to {
            self.lose_sight(hop, &cause);
            let relay = self.view().name_of(hop);
            return Err(RouteError::NoWay(format!("its relay {relay} failed: {cause}")));
        }
        Err(if was_waited_for { RouteError::Silent(cause) } else { RouteError::NoWay(cause) })
    }
}
