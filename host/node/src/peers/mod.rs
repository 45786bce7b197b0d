//! Talking to other agents.

mod introduce;
mod keep;
mod loss;
mod membership;
mod messages;
mod repair;
mod serve;
mod spread;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use shoal_cluster::kinds::Departure;
use shoal_cluster::repair::Inventory;
use shoal_cluster::{Fleet, Gossip};
use shoal_model::{Digest, MemberId, Name};
use tokio::time::{sleep, timeout};

use crate::node::{State, instant};
use crate::{Contact, Halt, Node, Silence};
pub(crate) use keep::Taken;
use loss::{Absence, Footing};
pub(crate) use messages::{Request, Response, encode};
use spread::Outbox;

/// A call that takes longer is checked on with a ping, which touches no disk. So a slow peer is
/// waited for and a frozen one is not, and agents under load still agree on who is in sight.
const PING_AFTER: Duration = Duration::from_millis(200);
const PING_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Peers {
    known: BTreeMap<MemberId, Peer>,
    pub(crate) gossip: Option<Arc<Gossip>>,
    /// Serves the rounds of peers' comparisons, until the next tick drops it.
    inventory: Option<(u64, Arc<Inventory>)>,
    repairing: bool,
    footing: Footing,
}

#[derive(Default)]
struct Peer {
    /// It answered, and no call to it has failed since.
    in_sight: bool,
    answered_at: Option<Instant>,
    is_stalled: bool,
    probing: bool,
    failed_probes: u64,
    next_probe: Option<Instant>,
    absence: Absence,
    outbox: Outbox,
}

impl Peer {
    /// Even "still starting" shows that it is not lost.
    fn note_answer(&mut self) {
        self.answered_at = Some(instant());
        self.absence.end();
    }
}

impl Peers {
    pub(crate) fn is_in_sight(&self, member: MemberId) -> bool {
        self.known.get(&member).is_some_and(|peer| peer.in_sight)
    }

    /// Whether a peer can be expected to place its queued VMs when there is room for them.
    pub(crate) fn is_placing(&self, member: MemberId) -> bool {
        self.known.get(&member).is_some_and(|peer| peer.in_sight && !peer.is_stalled)
    }

    pub(crate) fn drop_departed(&mut self, fleet: &Fleet) {
        for (member, _) in fleet.departures() {
            let peer = self.peer(member);
            peer.in_sight = false;
            peer.outbox.clear();
        }
    }

    fn peer(&mut self, member: MemberId) -> &mut Peer {
        self.known.entry(member).or_default()
    }
}

impl Node {
    pub(crate) fn sees(&self, state: &State, member: MemberId) -> bool {
        member == self.me || state.peers.is_in_sight(member)
    }

    /// The members in sight, this one among them.
    pub(crate) fn in_sight(&self, state: &State) -> Vec<MemberId> {
        let members = state.index.fleet.members().map(|(member, _)| member);
        members.filter(|member| self.sees(state, *member)).collect()
    }

    pub(crate) fn peers_in_sight(&self, state: &State) -> Vec<MemberId> {
        self.in_sight(state).into_iter().filter(|member| *member != self.me).collect()
    }

    /// Whether a key is on the member list.
    pub fn is_member(&self, key: &Digest) -> bool {
        let fleet = &self.state.lock().index.fleet;
        fleet.member(MemberId::of_key(key)).is_some_and(|(_, member)| member.key == *key)
    }

    /// Whether the other end of a link is a member. Nothing else may be served to it.
    pub fn is_listed(&self, peer: MemberId) -> bool {
        self.state.lock().index.fleet.member(peer).is_some()
    }

    pub(crate) fn contact(&self, member: MemberId) -> Option<Contact> {
        let fleet = &self.state.lock().index.fleet;
        Some(Contact {
            member,
            key: fleet.member(member)?.1.key,
            address: fleet.advert(member)?.address.clone(),
        })
    }

    /// Asks a member, which may be this one. A peer that does not answer drops out of sight.
    pub(crate) async fn call(
        self: &Arc<Self>,
        to: MemberId,
        request: Request,
    ) -> Result<Response, Silence> {
        let limit = request.time_limit();
        let answer = async {
            if to == self.me {
                return Ok(self.serve(to, request).await);
            }
            let outcome = tokio::select! {
                biased;
                outcome = self.exchange(to, &request) => outcome,
                silence = self.await_silence(to) => Err(silence),
            };
            outcome.inspect_err(|silence| self.doubt(to, &silence.0))
        };
        match timeout(limit, answer).await.map_err(|_| Silence("it took too long".into()))?? {
            Response::Failed(cause) => Err(Silence(cause)),
            response => Ok(response),
        }
    }

    /// The answers of the members in sight, this one among them.
    pub(crate) async fn ask_everyone(
        self: &Arc<Self>,
        request: Request,
    ) -> Vec<(MemberId, Response)> {
        let agents = self.in_sight(&self.state.lock());
        let ask = async |agent| Some((agent, self.call(agent, request.clone()).await.ok()?));
        join_all(agents.into_iter().map(&ask)).await.into_iter().flatten().collect()
    }

    pub(crate) fn members_except(&self, heard: &[MemberId]) -> Vec<Name> {
        let fleet = &self.state.lock().index.fleet;
        let others = fleet.members().filter(|(id, _)| !heard.contains(id));
        let mut names: Vec<_> = others.map(|(_, member)| member.name.clone()).collect();
        names.sort();
        names
    }

    async fn exchange(&self, to: MemberId, request: &Request) -> Result<Response, Silence> {
        let contact = self.contact(to).ok_or_else(|| Silence("it is not a member".into()))?;
        let send = async |request: &Request| {
            let reply = self.world.network.call(&contact, encode(request)).await?;
            self.state.lock().peers.peer(to).note_answer();
            Ok::<_, Silence>(serde_json::from_slice(&reply))
        };
        let mut response = send(request).await?;
        if let Ok(Response::Stranger) = response
            && let Ok(introduction) = self.introduction().await
            && let Ok(Response::Done) = send(&introduction).await?
        {
            response = send(request).await?;
        }
        match response {
            Ok(Response::Stranger) => Err(Silence("it does not know this agent".into())),
            Ok(Response::Starting) => Err(Silence("it is still starting".into())),
            Ok(Response::Departed(record)) => {
                let forgotten = record.read().is_none_or(|left: Departure| left.forgotten);
                // On disk, so that it stays stopped when no peer is there to tell it.
                self.absorb(vec![record], Vec::new()).await.ok();
                Err(Silence(self.halt(Halt::of_departure(forgotten)).to_string()))
            }
            Ok(response) => Ok(response),
            Err(_) => Ok(Response::Failed("its answer is not understood by this release".into())),
        }
    }

    async fn exchange_within(
        &self,
        patience: Duration,
        to: MemberId,
        request: &Request,
    ) -> Result<Response, Silence> {
        let outcome = timeout(patience, self.exchange(to, request)).await;
        outcome.map_err(|_| Silence("it does not answer".into()))?
    }

    /// Returns once the peer has stopped answering altogether.
    async fn await_silence(&self, peer: MemberId) -> Silence {
        loop {
            let since = instant();
            sleep(PING_AFTER).await;
            let has_answered = || self.state.lock().peers.peer(peer).answered_at >= Some(since);
            if !has_answered()
                && let Err(silence) =
                    self.exchange_within(PING_PATIENCE, peer, &Request::Ping).await
                && !has_answered()
                && self.world.network.heard_at(peer) < Some(since + PING_AFTER)
            {
                return silence;
            }
        }
    }
}
