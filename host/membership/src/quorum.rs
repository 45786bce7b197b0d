//! Whether this agent knows enough to act on behalf of others.
//!
//! Only listeners are counted, since any number of outbound-only members may be away for days.

use std::time::{Duration, Instant};

/// Ticks that are further apart than this mean that the process was frozen.
const LONGEST_TICK: Duration = Duration::from_secs(3);

/// Whether this agent sees enough listeners, and has repaired its ledger since it was away.
#[derive(Default)]
pub(crate) struct QuorumState {
    pub(crate) sees_half: bool,
    /// This agent sees more than half of the listeners, or exactly half with the oldest among them.
    pub(crate) has_quorum: bool,
    /// This agent has repaired its ledger since it was last cut off or frozen.
    has_repaired: bool,
    /// How often this agent has been cut off or frozen.
    interruptions: u64,
    sees_majority: bool,
    /// This agent has repaired its ledger since it last saw no more than half of the listeners.
    has_repaired_with_majority: bool,
    /// How often `sees_majority` has changed.
    majority_changes: u64,
    last_tick: Option<Instant>,
}

/// Identifies one catch-up, which proves nothing if the agent was cut off again while it ran.
#[derive(Clone, Copy, Debug)]
pub struct CatchUp {
    interruptions: u64,
    majority_changes: u64,
}

impl QuorumState {
    pub(crate) fn is_caught_up(&self, now: Instant) -> bool {
        self.sees_half
            && self.has_repaired
            && self.last_tick.is_some_and(|at| now <= at + LONGEST_TICK)
    }

    pub(crate) fn is_caught_up_with_majority(&self, now: Instant) -> bool {
        self.has_repaired_with_majority && self.is_caught_up(now)
    }

    /// Takes in how many listeners are in sight. Returns whether this agent has just fallen into a
    /// minority.
    pub(crate) fn recount(&mut self, seen: usize, all: usize, sees_oldest: bool) -> bool {
        let sees_half = seen > 0 && seen * 2 >= all;
        let sees_majority = seen * 2 > all;
        if std::mem::replace(&mut self.sees_majority, sees_majority) != sees_majority {
            self.has_repaired_with_majority = false;
            self.majority_changes += 1;
        }
        self.has_quorum = sees_half && (sees_majority || sees_oldest);
        let has_fallen = std::mem::replace(&mut self.sees_half, sees_half) && !sees_half;
        if has_fallen {
            self.interrupt();
        }
        has_fallen
    }

    pub(crate) fn start(&mut self, has_repaired: bool, now: Instant) {
        self.has_repaired = self.sees_half && has_repaired;
        self.has_repaired_with_majority = self.sees_majority && has_repaired;
        self.last_tick = Some(now);
    }

    /// Returns how much of the time since the last tick counts as others' silence.
    pub(crate) fn tick(&mut self, now: Instant) -> Option<Duration> {
        let mut elapsed = self.last_tick.replace(now).map_or(Duration::ZERO, |last| now - last);
        if elapsed > LONGEST_TICK {
            self.interrupt();
            elapsed = Duration::ZERO;
        }
        self.sees_half.then_some(elapsed)
    }

    pub(crate) fn needed_catch_up(&self) -> Option<CatchUp> {
        let Self { interruptions, majority_changes, .. } = *self;
        let is_due = (self.sees_half && !self.has_repaired)
            || (self.sees_majority && !self.has_repaired_with_majority);
        is_due.then_some(CatchUp { interruptions, majority_changes })
    }

    pub(crate) fn finish_catch_up(&mut self, catch_up: CatchUp) -> bool {
        let counts = catch_up.interruptions == self.interruptions;
        self.has_repaired |= counts;
        self.has_repaired_with_majority |=
            counts && self.sees_majority && catch_up.majority_changes == self.majority_changes;
        counts
    }

    fn interrupt(&mut self) {
        self.has_repaired = false;
        self.interruptions += 1;
    }
}
