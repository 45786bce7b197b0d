//! When a silent member is lost, and whether this agent is fit to judge that.
//!
//! Each agent keeps its own count, in memory. Silence counts only while this agent runs and sees
//! at least half of the members that listen, so one that is frozen or cut off blames nobody on its
//! return. The others are left out, since any number of them may be away for days. Of an even
//! split, only the half with the oldest of those members acts on a loss.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::{Pulse, Write, rank_keepers};
use shoal_model::api::HostState;
use shoal_model::{Event, MemberId, Subject, format_duration};

use super::Peers;
use crate::Node;
use crate::node::{State, instant};

/// Ticks further apart than this mean that the process was frozen.
const LONGEST_TICK: Duration = Duration::from_secs(3);
const LEVELLING_PATIENCE: Duration = Duration::from_secs(5);
/// A member that speaks another protocol counts as alive for this long after each meeting. That
/// spans several probes, and several dials of one that is outbound only.
const OTHER_PROTOCOL_TIMEOUT: Duration = Duration::from_secs(30);
/// So that a restart makes no event.
const TICKS_BEFORE_TELLING: u32 = 5;

/// How far this agent can trust what it knows.
#[derive(Default)]
pub(super) struct Footing {
    sees_half: bool,
    /// It sees more than half, or just half with the oldest member among them.
    has_quorum: bool,
    /// It has repaired since it was last away.
    is_level: bool,
    /// Counts its absences, so that a repair which began before the last one proves nothing.
    absences: u64,
    last_tick: Option<Instant>,
    /// Who is responsible for which VM may have changed.
    must_review: bool,
}

/// One member's time out of sight.
#[derive(Default)]
pub(super) struct Absence {
    ticks: u32,
    counted: Option<Duration>,
    beat: (u64, u64),
    is_lost: bool,
    /// When it last showed that it runs, though with another protocol.
    other_protocol_at: Option<Instant>,
}

impl Absence {
    /// It has answered, however briefly.
    pub(super) fn end(&mut self) {
        (self.counted, self.is_lost) = (None, false);
    }
}

impl Footing {
    fn slip(&mut self) {
        self.is_level = false;
        self.absences += 1;
    }
}

impl Peers {
    pub(crate) fn sees_half(&self) -> bool {
        self.footing.sees_half
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.footing.has_quorum
    }
}

impl State {
    /// Whether this agent may place queued VMs, take over others' and replace them.
    pub(crate) fn may_judge(&self) -> bool {
        let footing = &self.peers.footing;
        footing.sees_half
            && footing.is_level
            && footing.last_tick.is_some_and(|at| instant() <= at + LONGEST_TICK)
    }

    /// One that is outbound only may be content with relays of its own release, and never dial here.
    fn may_speak_other_protocol(&self, member: MemberId) -> bool {
        let does = |peer: &super::Peer| {
            peer.absence.other_protocol_at.is_some_and(|at| instant() < at + OTHER_PROTOCOL_TIMEOUT)
        };
        match self.index.fleet.listens(member) {
            true => self.peers.known.get(&member).is_some_and(does),
            false => self.peers.known.values().any(|peer| !peer.in_sight && does(peer)),
        }
    }

    pub(crate) fn is_lost(&self, member: MemberId) -> bool {
        self.peers.known.get(&member).is_some_and(|peer| peer.absence.is_lost)
    }

    /// Lost by the timer of the side that acts on that, or forgotten by an operator.
    pub(crate) fn is_gone(&self, member: MemberId) -> bool {
        (self.is_lost(member) && self.peers.has_quorum()) || self.index.fleet.is_forgotten(member)
    }
}

impl Node {
    /// Waits a little, if this agent is catching up after an absence.
    pub async fn await_level(&self) {
        let is_behind = || {
            let state = self.state.lock();
            state.peers.sees_half() && !state.may_judge()
        };
        let began = instant();
        while is_behind() && instant() < began + LEVELLING_PATIENCE {
            tokio::time::sleep(LEVELLING_PATIENCE / 200).await;
        }
    }

    /// A member has shown its key, and shares no protocol with this agent. It runs its VMs all the
    /// same, so nothing of its is replaced.
    pub fn note_other_protocol(&self, member: MemberId) {
        let mut state = self.state.lock();
        let absence = &mut state.peers.peer(member).absence;
        absence.end();
        absence.other_protocol_at = Some(instant());
    }

    pub(crate) fn state_of(&self, state: &State, agent: MemberId) -> HostState {
        match (self.sees(state, agent), state.is_lost(agent)) {
            (true, _) => HostState::Up,
            (false, false) => HostState::Unreachable,
            (false, true) => HostState::Lost,
        }
    }

    /// Call after any change to who is a member, or in sight.
    pub(crate) fn count_heads(&self, state: &mut State) {
        let (seen, all) = self.count_listeners(state);
        let sees_half = seen > 0 && seen * 2 >= all;
        let sees_oldest =
            || state.index.fleet.oldest_listener().is_some_and(|it| self.sees(state, it));
        let has_quorum = sees_half && (seen * 2 > all || sees_oldest());
        let footing = &mut state.peers.footing;
        footing.has_quorum = has_quorum;
        if std::mem::replace(&mut footing.sees_half, sees_half) && !sees_half {
            tracing::warn!(
                "fewer than half of the members are in sight, so VMs that were queued wait; new ones are still placed"
            );
            footing.slip();
        }
        footing.must_review = true;
        self.retry_queue(state);
    }

    /// The first count, once this agent has tried to catch up and has greeted its peers.
    pub(crate) fn find_footing(&self, state: &mut State, is_level: bool) {
        self.count_heads(state);
        let is_alone = self.peers_in_sight(state).is_empty();
        let footing = &mut state.peers.footing;
        footing.is_level = footing.sees_half && (is_level || is_alone);
        footing.last_tick = Some(instant());
    }

    /// Runs once a tick.
    pub(super) fn weigh_silence(self: &Arc<Self>, pulses: &BTreeMap<MemberId, Pulse>) {
        let (mut guard, now) = (self.state.lock(), instant());
        let state = &mut *guard;
        let footing = &mut state.peers.footing;
        let mut elapsed = footing.last_tick.replace(now).map_or(Duration::ZERO, |last| now - last);
        if elapsed > LONGEST_TICK {
            footing.slip();
            elapsed = Duration::ZERO;
        }
        let counts = footing.sees_half.then_some(elapsed);
        // One that joined again under its name is lost in time too, in case it never starts.
        let replaced = state.index.fleet.departures().filter(|(_, left)| !left.forgotten);
        let members = [self.other_members(state), replaced.map(|(id, _)| id).collect()].concat();
        let events: Vec<_> = members
            .into_iter()
            .filter_map(|member| self.weigh(state, member, counts, pulses.get(&member)))
            .collect();
        if !events.is_empty() {
            let node = self.clone();
            self.spawn(async move { _ = node.publish(Write { events, ..Write::default() }).await });
        }
        self.regain_footing(state);
        if std::mem::take(&mut state.peers.footing.must_review) {
            self.review_all(state);
        }
    }

    /// Returns an event, if there is news and this agent is the one to tell it.
    fn weigh(
        &self,
        state: &mut State,
        member: MemberId,
        counts: Option<Duration>,
        pulse: Option<&Pulse>,
    ) -> Option<Event> {
        let lost_after = state.index.settings.lost_after;
        let is_alive = !state.peers.is_in_sight(member) && state.may_speak_other_protocol(member);
        let peer = state.peers.peer(member);
        let absence = &mut peer.absence;
        let (was_lost, was_told) = (absence.is_lost, absence.ticks >= TICKS_BEFORE_TELLING);
        // A heartbeat that comes by way of others shows that only our own path to it is cut.
        let beat = pulse.map_or(absence.beat, |pulse| pulse.beat.max(absence.beat));
        if std::mem::replace(&mut absence.beat, beat) < beat || peer.in_sight || is_alive {
            absence.counted = None;
        } else if let Some(elapsed) = counts {
            absence.counted = Some(absence.counted.map_or(Duration::ZERO, |time| time + elapsed));
        }
        // From a minority it is this agent that is away.
        absence.ticks =
            if peer.in_sight { 0 } else { absence.ticks.saturating_add(counts.is_some().into()) };
        absence.is_lost = absence.counted.is_some_and(|time| time >= lost_after);
        let (reason, message) = match (absence.is_lost, absence.ticks) {
            (true, _) if !was_lost => {
                ("lost", format!("is lost: silent for {}", format_duration(lost_after)))
            }
            (false, TICKS_BEFORE_TELLING) if !was_told => ("unreachable", "is unreachable".into()),
            (false, 0) if was_told => ("returned", "is back".into()),
            _ => return None,
        };
        absence.ticks += if reason == "lost" { TICKS_BEFORE_TELLING } else { 0 };
        state.peers.footing.must_review = true;
        if reason == "lost" {
            tracing::warn!(%member, "{} {message}", self.name_of(state, member));
        }
        let name = &state.index.fleet.member(member)?.1.name;
        let others = self.listeners_in_sight(state).into_iter().filter(|other| *other != member);
        let is_teller = rank_keepers(name.as_bytes(), others).first() == Some(&self.me);
        let event = if reason == "returned" { Self::event } else { Self::warning };
        (is_teller && state.peers.sees_half())
            .then(|| event(self, Subject::host(name), reason, message))
    }

    /// Repairs after an absence, so as not to act on VMs that others have taken over meanwhile.
    fn regain_footing(self: &Arc<Self>, state: &mut State) {
        let Footing { sees_half, is_level, absences, .. } = state.peers.footing;
        if is_level || !sees_half || std::mem::replace(&mut state.peers.repairing, true) {
            return;
        }
        let (node, mut peers) = (self.clone(), self.peers_in_sight(state));
        // An outbound-only member is the likeliest to have been away too.
        if peers.iter().any(|peer| state.index.fleet.listens(*peer)) {
            peers.retain(|peer| state.index.fleet.listens(*peer));
        }
        self.spawn(async move {
            let is_level = peers.is_empty() || node.catch_up(peers).await;
            let mut state = node.state.lock();
            state.peers.repairing = false;
            if is_level && state.peers.footing.absences == absences {
                state.peers.footing.is_level = true;
                state.placer.note_majority();
                node.review_all(&mut state);
                node.review_found(&mut state);
                node.retry_queue(&mut state);
            }
        });
    }
}
