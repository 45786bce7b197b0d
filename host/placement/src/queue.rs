//! The VMs that one agent has yet to place, and when each is worth another try.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use shoal_model::{Name, Timestamp, Uid, VmSpec};

/// Counts the changes that a queue has been told of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epoch {
    fleet: u64,
    room: u64,
}

/// What to wait for after a try that found no host. A change to the fleet always counts.
#[derive(Clone, Debug)]
pub struct Retry {
    /// The queue's epoch from before the try, so that a change during the try is not missed.
    pub epoch: Epoch,
    /// When to try again. Set if the obstacle may go away without any notification.
    pub at: Option<Instant>,
    /// The VM's spec. Set if room that is freed on a host may let the VM be placed.
    pub room_for: Option<Arc<VmSpec>>,
}

/// A place in the queue: by priority, then oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    priority: Reverse<i32>,
    created_at: Timestamp,
    pub uid: Uid,
}

impl Turn {
    pub fn new(uid: Uid, priority: i32, created_at: Timestamp) -> Self {
        Self { priority: Reverse(priority), created_at, uid }
    }
}

/// One placer's queued VMs. A waiting VM costs no work until something changes for it.
#[derive(Debug, Default)]
pub struct Queue {
    entries: HashMap<Uid, (Turn, Option<Instant>)>,
    due: BTreeSet<Turn>,
    timers: BTreeSet<(Instant, Turn)>,
    wanting_room: BTreeMap<Turn, Arc<VmSpec>>,
    /// Hosts with newly freed room. The VMs in `wanting_room` up to `offered` have been offered it.
    freed: BTreeSet<Name>,
    offered: Option<Turn>,
    epoch: Epoch,
}

impl Queue {
    /// Adds a VM, due at once. A VM that is already queued becomes due only if its priority
    /// changed.
    pub fn insert(&mut self, turn: Turn) {
        let uid = turn.uid;
        if self.entries.get(&uid).is_none_or(|(known, _)| *known != turn) {
            self.remove(uid);
            self.entries.insert(uid, (turn, None));
            self.due.insert(turn);
        }
    }

    pub fn remove(&mut self, uid: Uid) {
        if let Some((turn, timer)) = self.entries.remove(&uid) {
            self.due.remove(&turn);
            self.wanting_room.remove(&turn);
            timer.map(|at| self.timers.remove(&(at, turn)));
        }
    }

    /// Lets a VM that was just inserted wait, unless what it waits for has already happened.
    pub fn rest(&mut self, uid: Uid, Retry { epoch, at, room_for }: Retry) {
        let Some((turn, timer)) = self.entries.get_mut(&uid) else { return };
        if epoch.fleet < self.epoch.fleet || (room_for.is_some() && epoch.room < self.epoch.room) {
            return;
        }
        self.due.remove(turn);
        self.timers.extend(at.map(|at| (at, *turn)));
        self.wanting_room.extend(room_for.map(|spec| (*turn, spec)));
        *timer = at;
    }

    /// Makes one VM due.
    pub fn wake(&mut self, uid: Uid) {
        self.due.extend(self.entries.get(&uid).map(|(turn, _)| *turn));
    }

    /// A host or the policy has changed, so every VM is due.
    pub fn note_change(&mut self) {
        self.epoch.fleet += 1;
        self.due.extend(self.entries.values().map(|(turn, _)| *turn));
    }

    /// A host has more room, which is offered from the head of the queue again.
    pub fn note_room(&mut self, host: Name) {
        self.epoch.room += 1;
        if !self.wanting_room.is_empty() {
            self.freed.insert(host);
            self.offered = None;
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the first VM that is due, which stays due until it is removed. `fits` says whether a
    /// host could take a given VM now.
    pub fn first(
        &mut self,
        now: Instant,
        mut fits: impl FnMut(Turn, &VmSpec, &Name) -> bool,
    ) -> Option<Uid> {
        while self.next_timer().is_some_and(|at| at <= now) {
            self.due.extend(self.timers.pop_first().map(|(_, turn)| turn));
        }
        if !self.freed.is_empty() {
            let after = self.offered.map_or(Bound::Unbounded, Bound::Excluded);
            let mut rest = self.wanting_room.range((after, Bound::Unbounded));
            let is_ahead = |turn: &Turn| self.due.first().is_none_or(|first| turn < first);
            // Offer the room only as far as the first VM that is due, since that VM may take it.
            match rest.find(|(turn, spec)| {
                !is_ahead(turn) || self.freed.iter().any(|host| fits(**turn, spec, host))
            }) {
                Some((turn, _)) if is_ahead(turn) => {
                    self.offered = Some(*turn);
                    self.due.insert(*turn);
                }
                Some(_) => self.offered = self.offered.max(self.due.first().copied()),
                None => self.freed.clear(),
            }
        }
        self.due.first().map(|turn| turn.uid)
    }

    /// When the next VM falls due with no change to prompt it.
    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }
}
