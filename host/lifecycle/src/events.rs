//! The events that a change of a VM's state is worth.

use shoal_cluster::kinds::{CopyStatus, Yielded};
use shoal_model::life::Reach;
use shoal_model::{Name, Phase, Reason, Severity, format_duration};

use crate::guest::READY_TIMEOUT;
use crate::vm::LocalVm;

/// An event about a VM, before the host adds its subject and its time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmEvent {
    pub severity: Severity,
    pub reason: String,
    pub message: String,
}

fn new_event(severity: Severity, reason: impl ToString, message: String) -> Option<VmEvent> {
    Some(VmEvent { severity, reason: reason.to_string(), message })
}

/// What users are told of a guest that is overdue. `cause` is why the last login failed.
pub fn describe_overdue(vm: &Name, cause: &str) -> String {
    let limit = format_duration(READY_TIMEOUT);
    format!("the guest has not come up in {limit}; see its console with `shoal logs {vm}`: {cause}")
}

impl LocalVm {
    /// The events for all that has changed since the VM was `saved`.
    pub fn events_since(&self, saved: &Self) -> impl Iterator<Item = VmEvent> {
        let all = [Self::phase_event, Self::overdue_event, Self::resize_event, Self::yield_event];
        all.into_iter().filter_map(|event| event(self, saved))
    }

    fn phase_event(&self, saved: &Self) -> Option<VmEvent> {
        let CopyStatus { phase, reason, message, .. } = &self.status;
        let is_trouble = matches!(phase, Phase::Failed | Phase::Unknown)
            || matches!(reason, Reason::DeleteFailed | Reason::BackOff);
        if *reason == saved.status.reason || !(is_trouble || *phase != saved.status.phase) {
            return None;
        }
        let separator = if message.is_empty() { "" } else { ": " };
        let severity = if is_trouble { Severity::Warning } else { Severity::Normal };
        new_event(severity, reason, format!("{phase} on {}{separator}{message}", self.host))
    }

    fn overdue_event(&self, saved: &Self) -> Option<VmEvent> {
        match (saved.status.is_overdue, self.status.is_overdue, &self.status.reach) {
            (false, true, Reach::Waiting(cause)) => {
                let message = describe_overdue(&self.spec.name, cause);
                new_event(Severity::Warning, Reason::GuestOverdue, message)
            }
            (true, false, reach) if !matches!(reach, Reach::Waiting(_)) => {
                new_event(Severity::Normal, "guest-ready", "the guest has come up".into())
            }
            _ => None,
        }
    }

    fn resize_event(&self, saved: &Self) -> Option<VmEvent> {
        let (before, given) = (saved.spec.sizing(), self.spec.sizing());
        if before != given {
            let message = format!("boots with {}", before.describe_change(given));
            return new_event(Severity::Normal, "resized", message);
        }
        let next = self.status.next_size().filter(|next| saved.status.next_size() != Some(next))?;
        let (change, obstacle) = (given.describe_change(next.sizing), next.obstacle(&self.host)?);
        new_event(Severity::Warning, "resize-blocked", format!("{change} waits: {obstacle}"))
    }

    /// The event for a copy that has just given way to another. An evicted VM has no such event,
    /// since no other host has it yet.
    fn yield_event(&self, saved: &Self) -> Option<VmEvent> {
        let is_news = self.status.yielded != saved.status.yielded && self.eviction.is_none();
        let (reason, fate) = match self.status.yielded.filter(|_| is_news)? {
            Yielded::Leaving => ("copy-removed", "is removed"),
            Yielded::Kept => ("copy-kept", "is stopped, and its disk is kept"),
        };
        let message = format!("another host has it now, so the copy on {} {fate}", self.host);
        new_event(Severity::Warning, reason, message)
    }
}
