//! The delays that a provider has asked for along with a `try-again`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use shoal_model::Uid;
use shoal_model::provider::{Goal, Order};

/// Caps a requested delay, so that a back end which asks for a day cannot block deletes that long.
pub const LONGEST_DELAY: Duration = Duration::from_secs(15 * 60);

/// What one call asked for.
#[derive(Clone, Copy)]
pub(crate) enum RetryAfter {
    Vm(Duration),
    Backend(Duration),
}

/// Identifies the step that a delay applies to. A new goal or boot is not held up by an old delay.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Step {
    uid: Uid,
    goal: Goal,
    boot: u32,
}

impl Step {
    pub(super) fn of(order: &Order, goal: Goal) -> Self {
        Self { uid: order.uid, goal, boot: order.boot }
    }
}

#[derive(Clone)]
pub(super) struct Delay {
    pub(super) until: Instant,
    /// The `try-again` that is repeated in place of each call meanwhile.
    pub(super) cause: String,
}

#[derive(Default)]
pub(super) struct Delays {
    backend: Option<Delay>,
    vms: HashMap<Uid, (Step, Delay)>,
}

impl Delays {
    pub(super) fn add(&mut self, asked: RetryAfter, step: Option<Step>, cause: &str, now: Instant) {
        let (RetryAfter::Vm(length) | RetryAfter::Backend(length)) = asked;
        let delay = Delay { until: now + length.min(LONGEST_DELAY), cause: cause.to_owned() };
        match (asked, step) {
            (RetryAfter::Backend(_), _) => {
                let both = self.backend.take().into_iter().chain([delay]);
                self.backend = both.max_by_key(|delay| delay.until);
            }
            (RetryAfter::Vm(_), Some(step)) => drop(self.vms.insert(step.uid, (step, delay))),
            (RetryAfter::Vm(_), None) => {}
        }
    }

    /// The delay that a call must wait for, if any.
    pub(super) fn current(&self, step: Option<Step>, now: Instant) -> Option<&Delay> {
        let own = step.and_then(|step| self.vms.get(&step.uid).filter(|(of, _)| *of == step));
        let both = self.backend.iter().chain(own.map(|(_, delay)| delay));
        both.filter(|delay| delay.until > now).max_by_key(|delay| delay.until)
    }

    /// Drops the VM's delay. Call this for every step, so that no entry outlives its VM.
    pub(super) fn forget(&mut self, step: Step) {
        self.vms.remove(&step.uid);
    }
}
