//! The state of every peer, and the questions that the rest of the agent asks about it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use shoal_model::api::HostState;
use shoal_model::{MemberId, backoff};

use crate::keepers::rank_keepers;
use crate::loss::{Heartbeat, Observation, Transition};
use crate::peer::Peer;
use crate::quorum::{CatchUp, QuorumState};
use crate::roster::Roster;

/// How often [`Membership::handle_tick`] is to be called.
pub const TICK: Duration = Duration::from_secs(1);
/// The longest wait between probes of a peer. A peer that restarts greets this agent. Probes are
/// for partitions, whose end nobody announces.
const LONGEST_PROBE_INTERVAL: Duration = Duration::from_secs(8);

/// One agent's view of which peers are in sight, and which are lost.
///
/// A peer comes into sight by answering a greeting, and drops out as soon as a call to it fails.
///
/// Call [`recount`](Self::recount) after any change to who is a member or in sight,
/// [`start`](Self::start) once the peers have been greeted, and then
/// [`handle_tick`](Self::handle_tick) every [`TICK`].
pub struct Membership {
    me: MemberId,
    /// Whether this agent is a listener. It comes from the agent's settings, which the member list
    /// may not show yet.
    listens: bool,
    peers: BTreeMap<MemberId, Peer>,
    quorum: QuorumState,
    /// Responsibility for some VMs may have moved since [`poll_changed`](Self::poll_changed).
    has_changed: bool,
}

/// Questions.
impl Membership {
    pub fn new(me: MemberId, listens: bool) -> Self {
        let (peers, quorum) = Default::default();
        Self { me, listens, peers, quorum, has_changed: false }
    }

    /// Whether a member is in sight. This agent always is.
    pub fn sees(&self, member: MemberId) -> bool {
        member == self.me || self.peers.get(&member).is_some_and(|peer| peer.in_sight)
    }

    /// Whether a member can be expected to place its queued VMs when there is room for them.
    pub fn is_placing(&self, member: MemberId) -> bool {
        member == self.me
            || self.peers.get(&member).is_some_and(|peer| peer.in_sight && !peer.is_stalled)
    }

    pub fn answered_at(&self, peer: MemberId) -> Option<Instant> {
        self.peers.get(&peer)?.answered_at
    }

    /// Whether a member has been silent for `lost_after`.
    pub fn is_lost(&self, member: MemberId) -> bool {
        self.peers.get(&member).is_some_and(|peer| peer.absence.is_lost)
    }

    /// Whether a member's work may be taken over: it is lost and this side has quorum, or an
    /// operator has forgotten it.
    pub fn is_gone(&self, roster: &impl Roster, member: MemberId) -> bool {
        (self.is_lost(member) && self.has_quorum()) || roster.is_forgotten(member)
    }

    pub fn state_of(&self, member: MemberId) -> HostState {
        match (self.sees(member), self.is_lost(member)) {
            (true, _) => HostState::Up,
            (false, false) => HostState::Unreachable,
            (false, true) => HostState::Lost,
        }
    }

    /// Whether at least half of the listeners are in sight.
    pub fn sees_half(&self) -> bool {
        self.quorum.sees_half
    }

    /// Like [`sees_half`](Self::sees_half), but true of only one side of an even split.
    pub fn has_quorum(&self) -> bool {
        self.quorum.has_quorum
    }

    /// Whether this agent sees half of the listeners, and has repaired its ledger since it was
    /// last away. Only then may it place queued VMs, take over others' and replace them.
    pub fn is_caught_up(&self, now: Instant) -> bool {
        self.quorum.is_caught_up(now)
    }

    /// Like [`is_caught_up`](Self::is_caught_up), but with more than half of the listeners. Only
    /// then can no other side of a partition have taken over this agent's VMs unheard.
    pub fn is_caught_up_with_majority(&self, now: Instant) -> bool {
        self.quorum.is_caught_up_with_majority(now)
    }

    pub fn listens(&self, roster: &impl Roster, member: MemberId) -> bool {
        if member == self.me { self.listens } else { roster.listens(member) }
    }

    pub fn other_members(&self, roster: &impl Roster) -> Vec<MemberId> {
        roster.member_ids().filter(|member| *member != self.me).collect()
    }

    pub fn other_listeners(&self, roster: &impl Roster) -> Vec<MemberId> {
        roster.listeners().filter(|member| *member != self.me).collect()
    }

    /// The members in sight, this agent among them.
    pub fn in_sight(&self, roster: &impl Roster) -> Vec<MemberId> {
        roster.member_ids().filter(|member| self.sees(*member)).collect()
    }

    pub fn peers_in_sight(&self, roster: &impl Roster) -> Vec<MemberId> {
        roster.member_ids().filter(|member| *member != self.me && self.sees(*member)).collect()
    }

    /// The listeners in sight, including this agent if it listens. An outbound-only agent that is
    /// cut off sees none.
    pub fn listeners_in_sight(&self, roster: &impl Roster) -> Vec<MemberId> {
        let counts = |member: &MemberId| self.sees(*member) && self.listens(roster, *member);
        roster.member_ids().filter(counts).collect()
    }

    /// How many listeners are in sight, and how many there are.
    pub fn count_listeners(&self, roster: &impl Roster) -> (usize, usize) {
        let (others, own) = (self.other_listeners(roster), usize::from(self.listens));
        let seen = others.iter().filter(|member| self.sees(**member)).count();
        (seen + own, others.len() + own)
    }

    /// The listeners in sight, in the order in which they are responsible for a key.
    pub fn keepers(&self, roster: &impl Roster, key: impl AsRef<[u8]>) -> Vec<MemberId> {
        rank_keepers(key, self.listeners_in_sight(roster).into_iter())
    }

    /// Whether work on a key falls to this agent. While agents disagree about who is in sight, it
    /// may fall to several of them, so such work must be safe to do twice.
    pub fn is_first_keeper(&self, roster: &impl Roster, key: impl AsRef<[u8]>) -> bool {
        self.keepers(roster, key).first() == Some(&self.me)
    }
}

/// Inputs.
impl Membership {
    /// A peer has answered any call. Even "still starting" shows that it is not lost.
    pub fn handle_answer(&mut self, peer: MemberId, now: Instant) {
        let peer = self.peer(peer);
        peer.answered_at = Some(now);
        peer.absence.end();
    }

    /// A peer has said that it is ready. Returns whether it has just come into sight.
    pub fn handle_greeting(&mut self, peer: MemberId, now: Instant) -> bool {
        self.handle_answer(peer, now);
        let peer = self.peer(peer);
        (peer.failed_probes, peer.next_probe) = (0, None);
        !std::mem::replace(&mut peer.in_sight, true)
    }

    /// A call to a peer has failed, or it has left. Returns whether it was in sight until now.
    pub fn handle_failure(&mut self, peer: MemberId) -> bool {
        std::mem::take(&mut self.peer(peer).in_sight)
    }

    /// A member has shown its key, but shares no protocol with this agent. It runs its VMs all the
    /// same, so it is not lost.
    pub fn handle_other_protocol(&mut self, member: MemberId, now: Instant) {
        self.peer(member).absence.note_other_protocol(now);
    }

    /// Takes in whether a peer gossips that it cannot place VMs. Returns whether that is a change.
    pub fn handle_stall(&mut self, peer: MemberId, is_stalled: bool) -> bool {
        std::mem::replace(&mut self.peer(peer).is_stalled, is_stalled) != is_stalled
    }

    /// Counts the listeners in sight. Returns whether this agent has just fallen into a minority.
    pub fn recount(&mut self, roster: &impl Roster) -> bool {
        let (seen, all) = self.count_listeners(roster);
        let sees_oldest = roster.oldest_listener().is_some_and(|oldest| self.sees(oldest));
        self.has_changed = true;
        self.quorum.recount(seen, all, sees_oldest)
    }

    /// Starts the count of time between ticks. `has_repaired` says whether the agent caught up with
    /// some peer as it started.
    pub fn start(&mut self, roster: &impl Roster, has_repaired: bool, now: Instant) {
        let is_alone = self.peers_in_sight(roster).is_empty();
        self.quorum.start(has_repaired || is_alone, now);
    }

    /// Advances each peer's timer, and returns the peers whose state has changed.
    pub fn handle_tick(
        &mut self,
        roster: &impl Roster,
        heartbeat_of: impl Fn(MemberId) -> Option<Heartbeat>,
        lost_after: Duration,
        now: Instant,
    ) -> Vec<(MemberId, Transition)> {
        let elapsed = self.quorum.tick(now);
        let mut transitions = Vec::new();
        // A replaced member is lost in time too, in case its successor never starts.
        for member in self.other_members(roster).into_iter().chain(roster.replaced()) {
            let in_sight = self.peer(member).in_sight;
            let speaks_other_protocol =
                !in_sight && self.may_speak_other_protocol(roster, member, now);
            let heartbeat = heartbeat_of(member);
            let seen = Observation { in_sight, speaks_other_protocol, heartbeat, elapsed };
            let transition = self.peer(member).absence.tick(seen, lost_after);
            transitions.extend(transition.map(|transition| (member, transition)));
        }
        self.has_changed |= !transitions.is_empty();
        transitions
    }

    /// Whether responsibility for some VMs may have moved since this was last called.
    pub fn poll_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// The catch-up that is due, if this agent is back from an absence.
    pub fn needed_catch_up(&self) -> Option<CatchUp> {
        self.quorum.needed_catch_up()
    }

    /// A catch-up has succeeded. Returns false if this agent was away again while it ran.
    pub fn handle_catch_up(&mut self, catch_up: CatchUp) -> bool {
        self.quorum.finish_catch_up(catch_up)
    }

    /// Whether a member may be out of sight only because it speaks another protocol. An
    /// outbound-only member may be content with relays of its own release, and never dial this
    /// agent. So it is given the benefit of any absent member that speaks another protocol.
    fn may_speak_other_protocol(
        &self,
        roster: &impl Roster,
        member: MemberId,
        now: Instant,
    ) -> bool {
        let does = |peer: &Peer| peer.absence.speaks_other_protocol(now);
        match roster.listens(member) {
            true => self.peers.get(&member).is_some_and(does),
            false => self.peers.values().any(|peer| !peer.in_sight && does(peer)),
        }
    }

    fn peer(&mut self, member: MemberId) -> &mut Peer {
        self.peers.entry(member).or_default()
    }
}

/// Probes, which are greetings that settle whether a peer is there.
impl Membership {
    /// Whether a peer should be probed now. Gossip only raises doubts, and a probe settles them.
    /// With `waits_for_gossip`, a peer that is out of sight is probed only once gossip shows it
    /// alive.
    pub fn is_probe_due(
        &self,
        peer: MemberId,
        is_gossiping: bool,
        waits_for_gossip: bool,
        now: Instant,
    ) -> bool {
        let unknown = Peer::default();
        let peer = self.peers.get(&peer).unwrap_or(&unknown);
        match (peer.in_sight, is_gossiping) {
            (true, true) => false,
            (true, false) => peer.answered_at.is_none_or(|at| now > at + 2 * TICK),
            (false, true) => true,
            (false, false) => !waits_for_gossip && peer.next_probe.is_none_or(|at| now >= at),
        }
    }

    /// Notes that a probe has begun. Returns false if a probe of this peer is under way already.
    pub fn begin_probe(&mut self, peer: MemberId) -> bool {
        !std::mem::replace(&mut self.peer(peer).is_being_probed, true)
    }

    /// Notes that a probe has ended, and schedules the next. Returns whether the peer has answered
    /// since the probe `began`, and is in sight. The probe's own failure then means nothing.
    pub fn end_probe(&mut self, peer: MemberId, began: Instant, now: Instant) -> bool {
        let peer = self.peer(peer);
        peer.next_probe = Some(now + backoff(TICK / 2, peer.failed_probes, LONGEST_PROBE_INTERVAL));
        peer.failed_probes += 1;
        peer.is_being_probed = false;
        peer.in_sight && peer.answered_at > Some(began)
    }
}
