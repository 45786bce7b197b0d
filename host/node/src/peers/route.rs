//! Calls to and from members that are outbound only, by way of those that listen.
//!
//! A call crosses two relays at most: the caller's own, and then its target's. Each agent on the
//! way watches only the next, so a slow link is waited for wherever it is, and a dead one is not.
//! Two members that listen never use a relay.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use shoal_cluster::rank_keepers;
use shoal_model::MemberId;
use tokio::time::timeout;

use super::messages::RelayedCall;
use super::relays::RELAYS;
use super::{Request, Response, encode, within};
use crate::node::State;
use crate::{Contact, Node, Silence};

/// What is known of how to reach one peer. A way is the first agent that a call goes to.
#[derive(Default)]
pub(super) struct Ways {
    /// Its relays, as it last gossiped them.
    pub(super) relays: Vec<MemberId>,
    /// The way that last carried a call, in either direction.
    last: Option<MemberId>,
    /// Ways that have failed since they last worked. The latest is last.
    failed: Vec<MemberId>,
}

impl Ways {
    pub(super) fn note_success(&mut self, way: MemberId) {
        self.failed.retain(|other| *other != way);
        self.last = Some(way);
    }

    fn note_failure(&mut self, way: MemberId) {
        self.failed.retain(|other| *other != way);
        self.failed.push(way);
    }
}

/// Why a call did not get through.
enum Miss {
    /// This way is closed, and another may be open.
    NoWay(String),
    /// Its target has been waited for, and trying each way would multiply that wait.
    Silent(String),
}

impl From<Miss> for Silence {
    fn from((Miss::NoWay(cause) | Miss::Silent(cause)): Miss) -> Self {
        Self(cause)
    }
}

fn raw(json: Vec<u8>) -> Option<Box<RawValue>> {
    RawValue::from_string(String::from_utf8(json).ok()?).ok()
}

impl Node {
    /// Whether calls between this agent and a peer may need a relay.
    pub(super) fn is_routed(&self, state: &State, peer: MemberId) -> bool {
        self.is_outbound_only() || !state.index.fleet.listens(peer)
    }

    /// The best that is not `tried`. Unless it `may_pass`, only this agent's own link will do.
    fn next_way(
        &self,
        RelayedCall { to, may_pass, .. }: &RelayedCall,
        tried: &[MemberId],
    ) -> Option<MemberId> {
        let state = self.state.lock();
        let unknown = Ways::default();
        let Ways { relays: theirs, last, failed } =
            state.peers.known.get(to).map_or(&unknown, |peer| &peer.ways);
        let best = |ways: &[MemberId]| {
            let open = ways.iter().filter(|way| (*may_pass || *way == to) && !tried.contains(way));
            open.min_by_key(|way| failed.iter().position(|other| other == *way)).copied()
        };
        if self.is_outbound_only() {
            let mut ways = rank_keepers(to.0, state.peers.sound_relays());
            ways.sort_by_key(|way| (way != to, !theirs.contains(way)));
            return best(&ways);
        }
        if !self.is_routed(&state, *to) {
            return best(&[*to]);
        }
        let can_relay =
            |way: &MemberId| state.peers.is_in_sight(*way) && state.index.fleet.listens(*way);
        let mut ways = Vec::from_iter(self.world.network.is_linked(*to).then_some(*to));
        ways.extend(last.iter().chain(theirs).copied().filter(can_relay));
        best(&ways).filter(|way| !failed.contains(way)).or_else(|| {
            // Until gossip names its relays, they are most likely those that it dials first.
            let guesses = rank_keepers(to.0, state.index.fleet.listeners().filter(can_relay));
            ways.extend(guesses.into_iter().take(RELAYS));
            best(&ways)
        })
    }

    pub(super) fn envelope(&self, to: MemberId, request: &Request) -> RelayedCall {
        let call = raw(encode(request)).expect("it was just encoded as JSON");
        let seconds = request.time_limit().as_secs();
        RelayedCall { from: self.me, to, call, seconds, may_pass: true }
    }

    /// Returns the reply, as its target wrote it.
    pub(super) async fn send_routed(
        self: &Arc<Self>,
        envelope: RelayedCall,
    ) -> Result<Vec<u8>, Silence> {
        Ok(self.carry(envelope).await?.1)
    }

    /// The agent to which a stream for `to` must be opened: that one itself, or a relay.
    /// A relay gives `may_pass` only for an agent that is outbound only.
    pub async fn way_to(
        self: &Arc<Self>,
        to: MemberId,
        may_pass: bool,
    ) -> Result<Contact, Silence> {
        let is_routed = self.is_routed(&self.state.lock(), to);
        let mut way = to;
        if is_routed {
            // A stream would not notice that a NAT has dropped its link.
            let ping = self.carry(RelayedCall { may_pass, ..self.envelope(to, &Request::Ping) });
            way = within(Request::Ping.time_limit(), async { Ok(ping.await?.0) }).await?;
        }
        self.link_to(way)
    }

    /// Answers a call that came through a relay, or passes it on.
    pub(super) async fn relay(
        self: &Arc<Self>,
        neighbour: MemberId,
        envelope: RelayedCall,
    ) -> Response {
        let outcome = if envelope.to == self.me {
            let reply = self.answer(envelope.from, neighbour, envelope.call.get().as_bytes()).await;
            reply.ok_or_else(|| Miss::Silent("the call is malformed".into()))
        } else if self.is_listed(envelope.to) {
            let limit = Duration::from_secs(envelope.seconds);
            let outcome = timeout(limit, self.carry(envelope)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(Miss::Silent("it took too long".into())));
            outcome.map(|(_, reply)| reply)
        } else {
            Err(Miss::NoWay(format!("{} does not know it", self.name())))
        };
        match outcome.map(raw) {
            Ok(Some(reply)) => Response::Relayed(reply),
            Ok(None) => Response::Failed("its answer is not JSON".into()),
            Err(Miss::NoWay(cause)) => Response::NoWay(cause),
            Err(Miss::Silent(cause)) => Response::Failed(cause),
        }
    }

    /// Tries each way in turn, and returns the one that led there, with the reply.
    async fn carry(self: &Arc<Self>, envelope: RelayedCall) -> Result<(MemberId, Vec<u8>), Miss> {
        let (to, mut tried) = (envelope.to, Vec::new());
        let mut cause = match self.is_outbound_only() {
            true => "this agent has no link to a member that listens",
            false => "it is outbound only, and has no link to a member in sight",
        }
        .to_owned();
        // Asked for anew each time, since other calls may have found a relay dead meanwhile.
        while let Some(way) = self.next_way(&envelope, &tried) {
            tried.push(way);
            let outcome = self.hop(way, &envelope).await;
            let mut state = self.state.lock();
            let peer = state.peers.peer(to);
            match outcome {
                Ok(reply) => {
                    peer.ways.note_success(way);
                    peer.note_answer();
                    return Ok((way, reply));
                }
                Err(miss) => {
                    peer.ways.note_failure(way);
                    let Miss::NoWay(next) = miss else { return Err(miss) };
                    cause = next;
                }
            }
        }
        Err(Miss::NoWay(cause))
    }

    async fn hop(self: &Arc<Self>, way: MemberId, envelope: &RelayedCall) -> Result<Vec<u8>, Miss> {
        let contact = self.link_to(way).map_err(|silence| Miss::NoWay(silence.0))?;
        let send = async {
            if (envelope.from, envelope.to) == (self.me, way) {
                return self.send_on_link(&contact, envelope.call.get().into()).await.map(Ok);
            }
            let onward = RelayedCall { may_pass: self.is_outbound_only(), ..envelope.clone() };
            Ok(match self.exchange_on_link(&contact, &Request::Relay(onward)).await? {
                Response::Relayed(reply) => Ok(reply.get().into()),
                Response::NoWay(cause) => Err(Miss::NoWay(cause)),
                Response::Failed(cause) => Err(Miss::Silent(cause)),
                _ => Err(Miss::NoWay("its relay did not pass the call on".into())),
            })
        };
        let (Silence(cause), was_awaited) = tokio::select! {
            biased;
            outcome = send => match outcome {
                Ok(outcome) => return outcome,
                Err(silence) => (silence, false),
            },
            silence = self.await_silence(way, false) => (silence, true),
        };
        self.note_silent_relay(way);
        if way != envelope.to {
            self.doubt(way, &cause);
            let relay = self.name_of(&self.state.lock(), way);
            return Err(Miss::NoWay(format!("its relay {relay} failed: {cause}")));
        }
        Err(if was_awaited { Miss::Silent(cause) } else { Miss::NoWay(cause) })
    }
}
