//! What the guest itself shows: whether it answers, and how its script ended.

use std::sync::Arc;
use std::time::Duration;

use shoal_model::life::{Reach, Then};
use shoal_model::provider::Order;
use shoal_model::{Phase, Power, Reason, Uid};

use crate::vm::{LocalVm, Now};

/// A guest that has not answered after this long is reported. Nothing is done to it, since an
/// emulated guest may yet come up.
pub(crate) const READY_TIMEOUT: Duration = Duration::from_secs(240);

impl LocalVm {
    /// Whether the guest has yet to answer, or its script has yet to end.
    pub fn awaits_guest(&self) -> bool {
        matches!(self.status.reach, Reach::Waiting(_) | Reach::ScriptRuns)
    }

    /// Whether the guest may have begun its work since this record was saved. A script begins only
    /// once its boot is on disk as having run.
    pub fn may_have_begun_work(&self) -> bool {
        self.spec.startup.is_none() || self.status.started_at.is_some() || self.is_adopted
    }

    /// Whether this boot's script may have ended with its exit code still unread.
    pub fn may_have_script_outcome(&self) -> bool {
        self.spec.startup.is_some()
            && self.status.started_at.is_some()
            && self.awaits_guest()
            && self.power == Power::Running
    }

    /// The order for a visit to the guest. A guest that was resumed from suspension has run its
    /// script already, so that order has none.
    pub fn order_to_visit(&self, uid: Uid) -> Order {
        let mut order = self.order(uid);
        let is_resumed = self.status.details.get("resumed").is_some_and(|value| value == "true");
        if is_resumed && self.has_scripted && self.status.reach != Reach::ScriptRuns {
            Arc::make_mut(&mut order.spec).startup = None;
        }
        order
    }

    /// The script's `then`, once the script has returned 0. Until then the VM is kept.
    pub fn after_script(&self) -> Then {
        let startup = self.spec.startup.as_ref().filter(|_| self.status.exit_code == Some(0));
        startup.map_or(Then::Keep, |startup| startup.then)
    }

    /// Takes in how far a visit to the guest got.
    pub fn handle_reach(&mut self, reach: Reach, now: Now) {
        let is_waiting = matches!(reach, Reach::Waiting(_));
        if matches!(self.status.reach, Reach::Waiting(_)) != is_waiting {
            self.status.ready_changed_at = now.wall;
        }
        if let Reach::ScriptEnded { code, message } = &reach {
            self.status.exit_code = *code;
            let end = match (*code, self.after_script()) {
                (Some(0), Then::Delete) => Some((Phase::Succeeded, Reason::Succeeded)),
                (Some(0), _) => None,
                // The guest is left running, so that someone can look into the failure.
                _ => Some((Phase::Failed, Reason::ScriptFailed)),
            };
            if let Some((phase, reason)) = end {
                self.enter(phase, reason, message.clone(), now);
                self.status.ended = true;
            }
        }
        self.status.is_overdue =
            is_waiting && (self.status.is_overdue || self.has_run_for(READY_TIMEOUT, now));
        self.has_scripted |= matches!(reach, Reach::ScriptRuns | Reach::ScriptEnded { .. });
        self.status.reach = reach;
    }
}
