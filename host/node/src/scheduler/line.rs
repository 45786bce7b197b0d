//! The cluster's line of waiting VMs, and the hosts that are reserved for them.
//!
//! Each placer works out what the VMs ahead of its own will take, and leaves that room alone. So
//! the order holds with no messages between placers. A VM at the head of the line that fits nowhere
//! reserves a host, which then takes no smaller VMs until it has room.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::time::{Duration, Instant};

use shoal_cluster::{Index, PlacementState};
use shoal_model::{Name, Uid, Want, backoff};
use shoal_placement::{Line, Plan, Room, Shape, Turn, Waiter};

use super::in_flight::InFlight;
use super::{Scheduler, State};
use crate::runtime::instant;
use crate::view::ClusterView;

/// How long a reservation stays on one host at first. That is longer than most CI jobs, since each
/// move throws away the room that was waited for. It doubles with each move.
const FIRST_RESERVATION: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Reservations {
    by_vm: BTreeMap<Uid, Reservation>,
    /// When a VM last left each host.
    pub(super) left_at: BTreeMap<Name, Instant>,
    /// Hosts whose free room one of this agent's VMs had to leave to VMs ahead of it.
    pub(super) withheld: BTreeSet<Name>,
    /// Whether each host that was reserved for a VM would take it once empty. Its provider or the
    /// policy may not take the VM there at all.
    pub(super) vetted: BTreeMap<Uid, BTreeMap<Name, ReservationCheck>>,
}

/// Whether a reserved host would take the VM once it is empty, or has yet to be asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReservationCheck {
    Due,
    Fits,
    Never,
}

/// One VM's wait for a host to empty.
struct Reservation {
    since: Instant,
    /// The hosts that the reservation has left, longest ago first.
    tried: Vec<Name>,
    moves: u64,
    moved_to: Option<Name>,
}

impl Reservations {
    pub(super) fn moved_to(&self, uid: Uid) -> Option<Name> {
        self.by_vm.get(&uid)?.moved_to.clone()
    }
}

/// Works out the room that belongs to the VMs in `turns`.
pub(super) fn plan_line(
    line: &Line,
    view: &ClusterView<'_>,
    in_flight: &InFlight,
    turns: impl RangeBounds<Turn> + Clone,
) -> Plan {
    let room = |name: &Name| {
        let advertised = view.index.fleet.hosts().get(name).filter(|it| view.sees(it.agent))?;
        let mut used = in_flight.add_to_used(name, view.index.load(name));
        used += &advertised.host.unclaimed;
        Some(Room { capacity: &advertised.host.capacity, used })
    };
    // No queued VM is placed from a minority, so none there holds up new work.
    let counts = |placer| view.membership.sees_half() && view.membership.is_placing(placer);
    line.plan(turns, counts, room)
}

impl Scheduler {
    /// Puts a VM in the line or takes it out, as its entry in the index says.
    pub(crate) fn update_line(&self, index: &Index, uid: Uid) {
        let waiter = index.vm(uid).and_then(|entry| {
            let is_queued =
                !entry.deleting && matches!(entry.placement_state(), PlacementState::Queued);
            let (head, waiting) = (entry.head.as_ref()?, entry.waiting.as_ref()?);
            let (placer, wants) = (entry.assignment?.placer, waiting.wants.clone());
            let (turn, shape) =
                (Turn::new(uid, head.priority, head.created_at), Shape { placer, wants });
            is_queued.then(|| Waiter { turn, shape, reserves: waiting.reserves.clone() })
        });
        let mut state = self.state.lock();
        if state.line.put(uid, waiter) {
            state.offer_withheld();
        }
    }

    /// Takes a VM that has found a host out of the line. It is in flight now, and would otherwise
    /// count twice against the VMs behind it.
    pub(crate) fn leave_line(&self, uid: Uid) {
        self.state.lock().line.put(uid, None);
    }

    /// Has each new reservation vetted. A reservation that has waited long moves to a host where
    /// VMs have been seen to end, since those on its own host may never end. Call it once a tick.
    pub(crate) fn review_reservations(&self) {
        let (view, mut state, now) = (self.peers.view(), self.state.lock(), instant());
        let (plan, index) = (plan_line(&state.line, &view, &state.in_flight, ..), &view.index);
        let State { queue, queue_changed, reservations, .. } = &mut *state;
        let Reservations { by_vm, left_at, vetted, .. } = reservations;
        left_at.retain(|host, _| index.fleet.hosts().contains_key(host));
        vetted.retain(|uid, _| index.vm(*uid).is_some_and(|entry| entry.target.is_none()));
        let mut earlier = std::mem::take(by_vm);
        let mut retry = |uid| {
            queue.wake(uid);
            queue_changed.notify_one();
        };
        for (uid, host) in plan.reservations {
            let own =
                index.vm(uid).filter(|vm| vm.assignment.is_some_and(|id| id.placer == view.me));
            let Some(waiting) = own.and_then(|entry| entry.waiting.as_ref()) else { continue };
            let vetting =
                vetted.entry(uid).or_default().entry(host.clone()).or_insert(ReservationCheck::Due);
            if *vetting == ReservationCheck::Due {
                retry(uid);
            }
            let fresh = || Reservation { since: now, tried: Vec::new(), moves: 0, moved_to: None };
            let reservation =
                by_vm.entry(uid).or_insert(earlier.remove(&uid).unwrap_or_else(fresh));
            let Reservation { since, tried, moves, moved_to } = reservation;
            let with_turnover =
                Want::each(&waiting.wants).map(|(other, _)| other).filter(|other| {
                    **other != host && left_at.get(*other).is_some_and(|at| at > since)
                });
            let next = with_turnover.min_by_key(|other| tried.iter().position(|it| it == *other));
            if let Some(next) = next.cloned()
                && now - *since >= backoff(FIRST_RESERVATION, *moves, Duration::MAX)
            {
                tried.retain(|tried| *tried != host);
                tried.push(host);
                (*since, *moves, *moved_to) = (now, *moves + 1, Some(next));
                retry(uid);
            }
        }
    }
}
