//! What a host is to do next for a VM.

use std::time::Duration;

use shoal_model::Power;
use shoal_model::life::{Then, Ttl};
use shoal_model::provider::Goal;

use crate::desired::DesiredState;
use crate::vm::{AGE_SAVE_INTERVAL, LocalVm, Now};

/// What a host is to do next for a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Have the provider take a step toward this goal.
    Step(Goal),
    /// Do nothing for this long, or until the desired state changes.
    Wait(Option<Duration>),
}

/// Whether a VM's own spec now asks for its deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// Its script has returned 0, and `then` is `delete`.
    ScriptDone,
    TtlUp(Ttl),
    /// Ask again after this long, if at all.
    NotYet(Option<Duration>),
}

impl LocalVm {
    pub fn next_action(&self, desired: &DesiredState, now: Now) -> Action {
        match (self.power, self.back_off_left(now)) {
            _ if desired.is_removed() => Action::Step(Goal::Deleted),
            _ if self.status.ended => Action::Wait(None),
            (Power::Running, _) if self.after_script() == Then::Stop => Action::Step(Goal::Stopped),
            (Power::Running, None) => Action::Step(Goal::Running),
            (Power::Running, left) => Action::Wait(left),
            (Power::Stopped, _) => Action::Step(Goal::Stopped),
        }
    }

    /// Marks a pool's VM whose `ttl` is up. The pool then ends it, so that not all go at once.
    pub fn mark_if_outlived(&mut self, desired: &DesiredState, now: Now) {
        self.status.outlived =
            desired.ttl.filter(|ttl| desired.is_pooled && self.age(now) >= ttl.0);
    }

    /// Works out whether the VM's `ttl` or its script now calls for its deletion.
    pub fn expiry(&self, desired: &DesiredState, now: Now) -> Expiry {
        // A copy that has been replaced has no say over the VM.
        if desired.power.is_none() || !desired.is_assigned_here {
            return Expiry::NotYet(None);
        }
        match desired.ttl.map(|ttl| (ttl, ttl.0.saturating_sub(self.age(now)))) {
            _ if self.after_script() == Then::Delete => Expiry::ScriptDone,
            // If the time ran out during this round, the next round marks the VM for its pool.
            Some((_, Duration::ZERO)) if desired.is_pooled => {
                Expiry::NotYet(self.status.outlived.is_none().then_some(Duration::ZERO))
            }
            Some((ttl, Duration::ZERO)) => Expiry::TtlUp(ttl),
            // The host wakes sooner to save the age, and because timers stop while it sleeps.
            left => Expiry::NotYet(left.map(|(_, left)| left.min(AGE_SAVE_INTERVAL))),
        }
    }

    /// Whether the guest has stopped or failed, and is about to be neither booted nor removed.
    pub fn is_at_rest(&self, desired: &DesiredState, now: Now) -> bool {
        // The end of a boot is saved before the next boot begins, so this looks one round ahead.
        let mut next = self.clone();
        next.handle_desired(desired, now);
        next.restart_if_due(desired, now);
        next.status.ended && !desired.is_removed() && next.after_script() != Then::Delete
    }
}
