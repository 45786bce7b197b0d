//! Keeps the cluster's line of waiting VMs up to date, and this agent's reservations moving.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::time::{Duration, Instant};

use shoal_cluster::{Index, Standing};
use shoal_model::policy::Load;
use shoal_model::{MemberId, Name, Uid, Want};
use shoal_placement::{Line, Plan, Room, Shape, Turn, Waiter, backoff};

use crate::Node;
use crate::node::{State, instant};
use crate::peers::Peers;

/// Longer than most CI jobs, since each move throws away what was waited for. It then doubles.
const FIRST_STAY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Reservations {
    stays: BTreeMap<Uid, Stay>,
    /// When a VM last left each host.
    left_at: BTreeMap<Name, Instant>,
    /// Hosts whose free room one of this agent's VMs had to leave to others.
    pub(super) withheld: BTreeSet<Name>,
    /// What each host that was to be emptied for a VM has said of it. Its provider or the policy
    /// may not take the VM there at all.
    pub(super) vetted: BTreeMap<Uid, BTreeMap<Name, Vetting>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Vetting {
    Due,
    Fits,
    Never,
}

/// One VM's wait for a host to empty.
struct Stay {
    since: Instant,
    /// The hosts that it has left, longest ago first.
    tried: Vec<Name>,
    moves: u64,
    moved_to: Option<Name>,
}

impl Reservations {
    pub(super) fn moved_to(&self, uid: Uid) -> Option<Name> {
        self.stays.get(&uid)?.moved_to.clone()
    }
}

/// The room that belongs to the VMs in `turns`.
pub(super) fn plan(
    line: &Line,
    view: (&Index, &Peers, MemberId),
    turns: impl RangeBounds<Turn> + Clone,
) -> Plan {
    plan_with(line, view, turns, |host| view.0.load(host))
}

pub(super) fn plan_with(
    line: &Line,
    (index, peers, me): (&Index, &Peers, MemberId),
    turns: impl RangeBounds<Turn> + Clone,
    load_of: impl Fn(&Name) -> Load,
) -> Plan {
    let sees = |member| member == me || peers.is_in_sight(member);
    let room = |name: &Name| {
        let fronted = index.fleet.hosts().get(name).filter(|fronted| sees(fronted.agent))?;
        let mut used = load_of(name).used;
        used += &fronted.host.unclaimed;
        Some(Room { capacity: &fronted.host.capacity, used })
    };
    // Nothing queued is placed from a minority, so nothing there holds up new work.
    line.plan(turns, |placer| peers.sees_half() && (placer == me || peers.is_placing(placer)), room)
}

impl Node {
    pub(super) fn plan(&self, state: &State, turns: impl RangeBounds<Turn> + Clone) -> Plan {
        plan(&state.placer.line, (&state.index, &state.peers, self.me), turns)
    }

    pub(super) fn review_line(&self, state: &mut State, uid: Uid) {
        let waiter = state.index.vm(uid).and_then(|entry| {
            let is_queued = !entry.deleting && matches!(entry.standing(), Standing::Queued);
            let (head, waiting) = (entry.head.as_ref()?, entry.waiting.as_ref()?);
            let shape = Shape { placer: entry.assignment?.placer, wants: waiting.wants.clone() };
            let turn = Turn::new(uid, head.priority, head.created_at);
            is_queued.then(|| Waiter { turn, shape, reserves: waiting.reserves.clone() })
        });
        if state.placer.line.put(uid, waiter) {
            self.offer_withheld(state);
        }
    }

    /// VMs have come to hosts or left them.
    pub(crate) fn note_moves(&self, state: &mut State, freed: Vec<Name>) {
        self.offer_withheld(state);
        for host in freed {
            state.placer.reservations.left_at.insert(host.clone(), instant());
            self.offer_room(state, host);
        }
    }

    pub(crate) fn offer_withheld(&self, state: &mut State) {
        for host in std::mem::take(&mut state.placer.reservations.withheld) {
            self.offer_room(state, host);
        }
    }

    /// Has each new reservation vetted. Moves one that has waited long to a host where VMs have been
    /// seen to end, since those on its own host may never end.
    pub(crate) fn review_reservations(&self, state: &mut State) {
        let (now, plan) = (instant(), self.plan(state, ..));
        let State { index, placer, .. } = state;
        let Reservations { stays, left_at, vetted, .. } = &mut placer.reservations;
        left_at.retain(|host, _| index.fleet.hosts().contains_key(host));
        vetted.retain(|uid, _| index.vm(*uid).is_some_and(|entry| entry.target.is_none()));
        let mut earlier = std::mem::take(stays);
        for (uid, host) in plan.reservations {
            let own =
                index.vm(uid).filter(|vm| vm.assignment.is_some_and(|id| id.placer == self.me));
            let Some(waiting) = own.and_then(|entry| entry.waiting.as_ref()) else { continue };
            let vetting =
                vetted.entry(uid).or_default().entry(host.clone()).or_insert(Vetting::Due);
            if *vetting == Vetting::Due {
                placer.queue.wake(uid);
                self.queue_changed.notify_one();
            }
            let fresh = || Stay { since: now, tried: Vec::new(), moves: 0, moved_to: None };
            let stay = stays.entry(uid).or_insert(earlier.remove(&uid).unwrap_or_else(fresh));
            let lively = Want::each(&waiting.wants).map(|(other, _)| other).filter(|other| {
                **other != host && left_at.get(*other).is_some_and(|at| *at > stay.since)
            });
            let next =
                lively.min_by_key(|other| stay.tried.iter().position(|tried| tried == *other));
            if let Some(next) = next.cloned()
                && now - stay.since >= backoff(FIRST_STAY, stay.moves, Duration::MAX)
            {
                stay.tried.retain(|tried| *tried != host);
                stay.tried.push(host);
                (stay.since, stay.moves, stay.moved_to) = (now, stay.moves + 1, Some(next));
                placer.queue.wake(uid);
                self.queue_changed.notify_one();
            }
        }
    }
}
