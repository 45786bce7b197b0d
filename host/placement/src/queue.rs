//! The VMs that one agent has yet to place, and when each is worth another try.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use shoal_model::{Timestamp, Uid};

/// Doubles from `first` with each failure, up to `longest`.
pub fn backoff(first: Duration, failures: u64, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.min(20)).min(longest)
}

/// What to wait for after a try that found no host.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// The queue's epoch when the try began. Any later change is worth another.
    pub epoch: u64,
    /// Set where the obstacle may go away unannounced.
    pub at: Option<Instant>,
}

type Turn = (Reverse<i32>, Timestamp, Uid);

/// Ordered by priority, then oldest first.
#[derive(Debug, Default)]
pub struct Queue {
    waiting: BTreeMap<Turn, Option<Retry>>,
    turns: HashMap<Uid, Turn>,
    epoch: u64,
}

impl Queue {
    /// Adds a VM, due at once, or moves it to the place of its new priority.
    pub fn insert(&mut self, uid: Uid, priority: i32, created_at: Timestamp) {
        let turn = (Reverse(priority), created_at, uid);
        let retry = self.turns.insert(uid, turn).and_then(|old| self.waiting.remove(&old));
        self.waiting.insert(turn, retry.flatten());
    }

    pub fn remove(&mut self, uid: Uid) {
        if let Some(turn) = self.turns.remove(&uid) {
            self.waiting.remove(&turn);
        }
    }

    /// Says when a VM is next due; none is at once.
    pub fn schedule(&mut self, uid: Uid, retry: Option<Retry>) {
        if let Some(slot) = self.turns.get(&uid).and_then(|turn| self.waiting.get_mut(turn)) {
            *slot = retry;
        }
    }

    /// Makes every VM due: a host, its free room or the policy has changed.
    pub fn note_change(&mut self) {
        self.epoch += 1;
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn contains(&self, uid: Uid) -> bool {
        self.turns.contains_key(&uid)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The VMs to try now, in order.
    pub fn due(&self, now: Instant) -> Vec<Uid> {
        let is_due =
            |retry: &Retry| retry.epoch < self.epoch || retry.at.is_some_and(|at| at <= now);
        let due = self.waiting.iter().filter(|(_, retry)| retry.as_ref().is_none_or(is_due));
        due.map(|((.., uid), _)| *uid).collect()
    }

    /// When the next VM falls due with no change to prompt it.
    pub fn next_timer(&self) -> Option<Instant> {
        self.waiting.values().filter_map(|retry| retry.as_ref()?.at).min()
    }
}
