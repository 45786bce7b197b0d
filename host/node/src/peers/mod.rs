//! Talking to other agents.

mod canvass;
mod dial_back;
mod introduce;
mod keep;
mod loss;
mod membership;
mod messages;
mod relays;
mod repair;
mod route;
mod serve;
mod spread;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use shoal_cluster::kinds::Departure;
use shoal_cluster::repair::Inventory;
use shoal_cluster::{Fleet, Gossip};
use shoal_model::{Digest, MemberId, Name, Timestamp};
use tokio::time::{sleep, timeout};

use crate::node::{State, instant};
use crate::{Contact, Halt, Node, Silence};
use canvass::Canvassed;
pub use dial_back::{DialBack, Echo};
pub(crate) use keep::Taken;
use loss::{Absence, Footing};
pub(crate) use messages::{Request, Response, encode};
use relays::Relays;
use route::Ways;
use spread::Outbox;

/// A call that takes longer is checked on with a ping, which touches no disk. So a slow peer is
/// waited for and a frozen one is not, and agents under load still agree on who is in sight.
const PING_AFTER: Duration = Duration::from_millis(200);
const PING_PATIENCE: Duration = Duration::from_secs(1);
/// The same where a placement waits, and the cluster can spare the peer. A few of its usual round
/// trips are added.
const BRISK_PING_AFTER: Duration = Duration::from_millis(40);
const BRISK_PING_PATIENCE: Duration = Duration::from_millis(140);
const NO_ANSWER: &str = "it does not answer";

#[derive(Default)]
pub(crate) struct Peers {
    known: BTreeMap<MemberId, Peer>,
    pub(crate) gossip: Option<Arc<Gossip>>,
    /// Serves the rounds of peers' comparisons, until the next tick drops it.
    inventory: Option<(u64, Arc<Inventory>)>,
    repairing: bool,
    footing: Footing,
    relays: Relays,
    canvassed: Canvassed,
}

#[derive(Default)]
struct Peer {
    /// It answered, and no call to it has failed since.
    in_sight: bool,
    answered_at: Option<Instant>,
    /// The same, but not by way of a relay.
    link_answered_at: Option<Instant>,
    /// A running mean of how long it takes to answer a ping, or a call that a placement waits for.
    round_trip: Option<Duration>,
    ways: Ways,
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

    /// When a host's agent last answered this one, if it has since this one started.
    pub fn last_seen(&self, host: &Name) -> Option<Timestamp> {
        let state = self.state.lock();
        let agent = state.index.fleet.hosts().get(host)?.agent;
        let silence = match self.sees(&state, agent) {
            true => Duration::ZERO,
            false => instant() - state.peers.known.get(&agent)?.answered_at?,
        };
        Some(Timestamp(self.now().0 - i64::try_from(silence.as_millis()).ok()?))
    }

    /// The members in sight, this one among them.
    pub(crate) fn in_sight(&self, state: &State) -> Vec<MemberId> {
        let members = state.index.fleet.members().map(|(member, _)| member);
        members.filter(|member| self.sees(state, *member)).collect()
    }

    pub(crate) fn peers_in_sight(&self, state: &State) -> Vec<MemberId> {
        self.in_sight(state).into_iter().filter(|member| *member != self.me).collect()
    }

    pub fn is_outbound_only(&self) -> bool {
        self.config.address.is_none()
    }

    /// Whether a member has said that it is outbound only.
    pub fn is_outbound_peer(&self, peer: MemberId) -> bool {
        self.state.lock().index.fleet.advert(peer).is_some_and(|advert| advert.address.is_none())
    }

    /// This agent goes by its settings, which its advert may not show yet.
    fn listens(&self, state: &State, member: MemberId) -> bool {
        if member == self.me { !self.is_outbound_only() } else { state.index.fleet.listens(member) }
    }

    /// Those that may keep a name, inherit a VM or tell of a loss. There may be none.
    pub(crate) fn listeners_in_sight(&self, state: &State) -> Vec<MemberId> {
        self.in_sight(state).into_iter().filter(|member| self.listens(state, *member)).collect()
    }

    pub(crate) fn other_listeners(&self, state: &State) -> Vec<MemberId> {
        state.index.fleet.listeners().filter(|member| *member != self.me).collect()
    }

    /// How many of the members that listen are in sight, and how many there are.
    pub(crate) fn count_listeners(&self, state: &State) -> (usize, usize) {
        let (others, own) = (self.other_listeners(state), usize::from(!self.is_outbound_only()));
        let seen = others.iter().filter(|member| state.peers.is_in_sight(**member)).count();
        (seen + own, others.len() + own)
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
            address: fleet.advert(member).and_then(|advert| advert.address.clone()),
        })
    }

    /// For this agent's own link to a peer. One that is outbound only dials just to gain a relay.
    pub(crate) fn link_to(&self, member: MemberId) -> Result<Contact, Silence> {
        let contact = self.contact(member).ok_or_else(|| Silence("it is not a member".into()))?;
        Ok(Contact { address: contact.address.filter(|_| !self.is_outbound_only()), ..contact })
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
            // A routed call is watched at each hop.
            let is_routed = self.is_routed(&self.state.lock(), to);
            let outcome = tokio::select! {
                biased;
                outcome = self.exchange(to, &request) => outcome,
                silence = self.await_silence(to, request.holds_up_placing()), if !is_routed => Err(silence),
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

    async fn exchange(
        self: &Arc<Self>,
        to: MemberId,
        request: &Request,
    ) -> Result<Response, Silence> {
        let contact = self.link_to(to)?;
        if !self.is_routed(&self.state.lock(), to) {
            return self.exchange_on_link(&contact, request).await;
        }
        let send = |request: &Request| self.send_routed(self.envelope(to, request));
        Box::pin(self.converse(request, send)).await
    }

    async fn exchange_on_link(&self, to: &Contact, request: &Request) -> Result<Response, Silence> {
        let began = instant();
        let response =
            self.converse(request, |request| self.send_on_link(to, encode(request))).await?;
        if request.holds_up_placing() || matches!(request, Request::Ping | Request::Hello) {
            let (mut state, took) = (self.state.lock(), instant() - began);
            let mean = &mut state.peers.peer(to.member).round_trip;
            *mean = Some(mean.map_or(took, |mean| (mean * 3 + took) / 4));
        }
        Ok(response)
    }

    async fn send_on_link(&self, to: &Contact, request: Vec<u8>) -> Result<Vec<u8>, Silence> {
        let reply = self.world.network.call(to, request).await?;
        let mut state = self.state.lock();
        let peer = state.peers.peer(to.member);
        peer.note_answer();
        peer.link_answered_at = peer.answered_at;
        Ok(reply)
    }

    /// Makes a call, and first introduces this agent if the peer does not know it.
    async fn converse<F: Future<Output = Result<Vec<u8>, Silence>>>(
        &self,
        request: &Request,
        send: impl Fn(&Request) -> F,
    ) -> Result<Response, Silence> {
        let mut response = serde_json::from_slice(&send(request).await?);
        if let Ok(Response::Stranger) = response
            && let Ok(introduction) = Box::pin(self.introduction()).await
            && let Ok(Response::Done) = serde_json::from_slice(&send(&introduction).await?)
        {
            response = serde_json::from_slice(&send(request).await?);
        }
        match response {
            Ok(Response::Stranger) => Err(Silence("it does not know this agent".into())),
            Ok(Response::Starting) => Err(Silence("it is still starting".into())),
            Ok(Response::Departed(record)) => {
                let forgotten = record.read().is_none_or(|left: Departure| left.forgotten);
                // On disk, so that it stays stopped when no peer is there to tell it.
                Box::pin(self.absorb(vec![record], Vec::new())).await.ok();
                Err(Silence(self.halt(Halt::of_departure(forgotten)).to_string()))
            }
            Ok(response) => Ok(response),
            Err(_) => Ok(Response::Failed("its answer is not understood by this release".into())),
        }
    }

    async fn exchange_within(
        self: &Arc<Self>,
        patience: Duration,
        to: MemberId,
        request: &Request,
    ) -> Result<Response, Silence> {
        within(patience, self.exchange(to, request)).await
    }

    /// How long a ping may take before a placement goes on without the peer. None unless most members
    /// would still be in sight, since a peer that is only slow is else worth waiting for.
    fn brisk_patience(&self, state: &State, peer: MemberId) -> Option<Duration> {
        let (seen, all) = self.count_listeners(state);
        let others = seen.saturating_sub(self.sees(state, peer).into());
        let round_trip = state.peers.known.get(&peer)?.round_trip?;
        (others * 2 > all && self.listens(state, peer))
            .then(|| PING_PATIENCE.min(BRISK_PING_PATIENCE + 4 * round_trip))
    }

    /// Returns once the peer has stopped answering altogether on its link to this agent.
    async fn await_silence(self: &Arc<Self>, peer: MemberId, is_brisk: bool) -> Silence {
        let gap = if is_brisk { BRISK_PING_AFTER } else { PING_AFTER };
        loop {
            let since = instant();
            sleep(gap).await;
            let has_answered = || {
                let mut state = self.state.lock();
                let is_routed = self.is_routed(&state, peer);
                let peer = state.peers.peer(peer);
                (if is_routed { peer.link_answered_at } else { peer.answered_at }) >= Some(since)
            };
            if has_answered() {
                continue;
            }
            let is_silent =
                || !has_answered() && self.world.network.heard_at(peer) < Some(since + gap);
            let ping = async { self.exchange_on_link(&self.link_to(peer)?, &Request::Ping).await };
            tokio::select! {
                biased;
                outcome = Box::pin(within(PING_AFTER + PING_PATIENCE - gap, ping)) => {
                    if let Some(silence) = outcome.err().filter(|_| is_silent()) {
                        return silence;
                    }
                }
                Some(silence) = self.spare(peer, is_silent), if is_brisk => return silence,
            }
        }
    }

    /// Drops a peer that is still silent after its brisk patience. They go one at a time, so an
    /// agent whose own network has stalled does not take every peer for the one that can be spared.
    async fn spare(
        self: &Arc<Self>,
        peer: MemberId,
        is_silent: impl Fn() -> bool,
    ) -> Option<Silence> {
        let patience = self.brisk_patience(&self.state.lock(), peer)?;
        sleep(patience).await;
        let silence = is_silent().then(|| Silence(NO_ANSWER.into()))?;
        let mut state = self.state.lock();
        self.brisk_patience(&state, peer)?;
        self.lose_sight(&mut state, peer, &silence.0);
        Some(silence)
    }
}

async fn within<T>(
    patience: Duration,
    call: impl Future<Output = Result<T, Silence>>,
) -> Result<T, Silence> {
    timeout(patience, call).await.map_err(|_| Silence(NO_ANSWER.into()))?
}
