//! How the outcome of a provider's step changes a VM's phase.

use shoal_cluster::kinds::Yielded;
use shoal_model::life::Then;
use shoal_model::provider::{Goal, ProviderError, Report, State};
use shoal_model::{Phase, Reason};

use crate::adoption::Adoption;
use crate::eviction::Eviction;
use crate::vm::{LocalVm, Now};

/// Why a step brought no report that can be acted on.
#[derive(Debug)]
pub enum StepError {
    Provider(ProviderError),
    /// The provider said this of the VM, and yet its list has the VM.
    Inconsistent(String),
    /// The provider's list lacks the VM, and may be the list of another back end.
    Missing,
}

impl From<ProviderError> for StepError {
    fn from(error: ProviderError) -> Self {
        Self::Provider(error)
    }
}

impl LocalVm {
    /// Takes in what the provider reported after a step toward `goal`.
    pub fn handle_report(&mut self, goal: Goal, report: Report, now: Now) {
        if let Some((phase, reason)) = self.interpret(goal, &report) {
            let has_run = report.state == State::Running
                || matches!(reason, Reason::ShutDown | Reason::HostShutDown);
            self.enter(phase, reason, report.message, now);
            self.status.ended = report.state != State::Stopping
                && matches!(phase, Phase::Stopped | Phase::Succeeded | Phase::Failed);
            if has_run {
                self.status.has_run = true;
                self.status.started_at.get_or_insert(now.wall);
                // A guest that is being stopped may belong to an earlier boot.
                if goal == Goal::Running {
                    self.finish_resize();
                }
            }
            self.status.ip = report.ip;
            self.status.image_fqn = report.image_fqn.or(self.status.image_fqn.take());
            self.status.details = report.details;
        }
        if self.status.ended {
            self.adoption = self.adoption.and(Some(Adoption::HasEnded));
        }
        self.start_age = self.status.started_at.map(|_| self.start_age.unwrap_or(self.age(now)));
    }

    /// The phase that a report puts the VM in. A VM that is being removed keeps its phase.
    fn interpret(&self, goal: Goal, report: &Report) -> Option<(Phase, Reason)> {
        Some(match (goal, report.state) {
            (Goal::Deleted, _) => return None,
            (_, State::Starting) => (Phase::Starting, Reason::Starting),
            (_, State::Running) => (Phase::Running, Reason::Running),
            (_, State::Stopping) => (self.status.phase, Reason::Stopping),
            // The script has done its work, however the guest then ended.
            (Goal::Stopped, _) if self.after_script() == Then::Stop => {
                (Phase::Succeeded, Reason::Succeeded)
            }
            (_, State::Failed) => (Phase::Failed, Reason::Failed),
            (_, State::Absent) if self.status.has_run => (Phase::Failed, Reason::Vanished),
            (Goal::Stopped, State::Stopped | State::Absent) => (Phase::Stopped, Reason::Stopped),
            (Goal::Running, State::Stopped) if report.went_down_with_host() => {
                let has_work_left = self.spec.startup.is_some() && self.awaits_guest();
                (if has_work_left { Phase::Failed } else { Phase::Stopped }, Reason::HostShutDown)
            }
            (Goal::Running, State::Stopped) => (Phase::Stopped, Reason::ShutDown),
            (Goal::Running, State::Absent) => (Phase::Starting, Reason::Starting),
        })
    }

    /// Takes in that a step toward `goal` failed, or that its report cannot be trusted.
    pub fn handle_error(&mut self, goal: Goal, error: StepError, now: Now) {
        let (provider, name) = (&self.status.provider, &self.spec.name);
        let (reason, message) = match error {
            StepError::Provider(error) => return self.handle_provider_error(goal, error, now),
            StepError::Inconsistent(claim) => (
                Reason::ProviderInconsistent,
                format!(
                    "{provider} says that it {claim}, and still lists it; mend the provider and run \
                     `shoal reload` on its host"
                ),
            ),
            StepError::Missing => (
                Reason::Missing,
                format!(
                    "{provider} does not list it, and may lead to another back end or folder than \
                     before; put that back, or if the VM is gone, run `shoal delete vm {name}`"
                ),
            ),
        };
        self.status.ended = false;
        self.enter(Phase::Unknown, reason, message, now);
    }

    fn handle_provider_error(&mut self, goal: Goal, error: ProviderError, now: Now) {
        let may_have_disk = self.status.has_run || self.is_adopted;
        let (phase, reason) = match (goal, &error) {
            (Goal::Deleted, _) => (self.status.phase, Reason::DeleteFailed),
            (Goal::Running, ProviderError::NoRoom(cause)) if !may_have_disk => {
                self.evict(Eviction::ProviderFull(cause.clone()), now);
                (self.status.yielded, self.status.ended) = (Some(Yielded::Leaving), false);
                return;
            }
            (Goal::Running, ProviderError::Invalid(_)) => (Phase::Failed, Reason::Invalid),
            (Goal::Running, ProviderError::Failed(_)) => (Phase::Failed, Reason::Failed),
            _ if self.status.phase == Phase::Starting => (Phase::Starting, Reason::Retrying),
            // A silent provider may still be running the VM.
            _ => (Phase::Unknown, Reason::ProviderUnavailable),
        };
        self.status.ended = phase == Phase::Failed;
        self.enter(phase, reason, error.to_string(), now);
    }
}
