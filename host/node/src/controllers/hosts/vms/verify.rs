//! Checks a provider's steps against its own list, so that a broken provider destroys nothing.
//!
//! Invariant: a VM that nobody deleted is gone only if the list agrees, and one that has run only
//! if this load of the provider had it before. Until then the VM is `unknown`, keeps its room, and
//! is not made anew. Deletes are checked against the list too, but on a host with many VMs only a
//! sample is.

use std::time::Duration;

use shoal_lifecycle::{DesiredState, LocalVm, StepError};
use shoal_model::provider::{Goal, ProviderError, Report, State};
use shoal_model::{Power, Reason, Uid};

use super::worker::VmWorker;
use crate::controllers::hosts::inventory::{ListingState, ProviderInventory};
use crate::controllers::hosts::local::Backend;
use crate::error::Result;

/// A list may lag a moment behind a delete, so it is asked for this many more times before a
/// report.
const QUIET_RELISTS: u8 = 2;
const RELIST_INTERVAL: Duration = Duration::from_millis(500);

fn bare_report(state: State, message: String, again: Option<Duration>) -> Report {
    let (ip, image_fqn, details) = Default::default();
    Report { state, message, ip, image_fqn, details, again }
}

/// Turns a list's error into a step's. A list's error says nothing about any one VM, whatever its
/// kind.
fn list_error_to_step_error(error: ProviderError) -> StepError {
    ProviderError::TryAgain(error.to_string()).into()
}

impl VmWorker {
    /// Steps a VM, and returns the report unless there is cause to doubt it.
    pub(super) async fn step_and_verify(
        &mut self,
        vm: &mut LocalVm,
        goal: Goal,
        inventory: &ProviderInventory,
    ) -> Result<Report, StepError> {
        let uid = self.uid;
        let found = self.check_disk_exists(vm, goal, inventory).await;
        vm.was_listed |= inventory.has_listed(uid);
        if let Some(report) = found? {
            return Ok(report);
        }
        if goal != Goal::Deleted {
            self.vms.groups.join(vm, &*inventory.provider).await?;
        }
        let outcome = match inventory.provider.step(&vm.order(uid), goal).await {
            Ok(report) if report.state == State::Absent => {
                return self.verify_absence(vm, goal, inventory, report).await;
            }
            outcome => outcome,
        };
        if goal == Goal::Running {
            verify_ending(uid, vm, inventory, &outcome).await?;
        }
        let report = outcome?;
        // A list now lets the VM's next boot tell a disk that has gone from a list that never had
        // it.
        let may_boot_again = matches!(report.state, State::Stopped | State::Failed);
        let is_unlisted = vm.status.has_run && inventory.listing_state(uid).is_none();
        if may_boot_again && goal != Goal::Deleted && is_unlisted {
            inventory.list().await.ok();
            vm.was_listed |= inventory.has_listed(uid);
        }
        Ok(report)
    }

    /// Repeats a stop once after the agent's start. If the agent's directory is an older copy, the
    /// guest may have been started since, and would otherwise run on while it is shown as stopped.
    pub(super) async fn confirm_stop(&self, vm: &mut LocalVm, desired: &DesiredState) {
        let is_first_round = self.vms.state.lock().unchecked.remove(&self.uid);
        let is_stopped = vm.power == Power::Stopped && vm.status.ended;
        if is_first_round
            && is_stopped
            && vm.status.has_run
            && desired.power.is_some()
            && let Some(inventory) = self.vms.local.inventory(&Backend::of(vm))
            && let Ok(report) = inventory.provider.step(&vm.order(self.uid), Goal::Stopped).await
        {
            vm.status.ended =
                !matches!(report.state, State::Starting | State::Running | State::Stopping);
        }
    }

    /// Lists the VM for `doctor` while its provider lacks it or contradicts itself, and no longer.
    pub(super) fn update_doctor_warning(&self, LocalVm { spec, status, .. }: &LocalVm) {
        let doubted = &mut self.vms.state.lock().doubted;
        match status.reason {
            Reason::ProviderInconsistent | Reason::Missing => {
                doubted.insert(self.uid, (status.reason.clone(), spec.name.clone()))
            }
            _ => doubted.remove(&self.uid),
        };
    }

    /// Keeps a VM that has run from a provider that lacks it, which might make it a blank disk. The
    /// list is consulted before the first step of each load, and before each boot. This returns a
    /// report, in place of the step, if the disk is known to be gone.
    async fn check_disk_exists(
        &mut self,
        vm: &LocalVm,
        goal: Goal,
        inventory: &ProviderInventory,
    ) -> Result<Option<Report>, StepError> {
        let uid = self.uid;
        let is_booting = goal == Goal::Running
            && vm.status.started_at.is_none()
            && self.memory.listed_for != Some(vm.boot());
        let is_due = is_booting || inventory.is_awaited(uid);
        if !is_due || !vm.status.has_run || goal == Goal::Deleted {
            return Ok(None);
        }
        let listed = match inventory.list().await {
            // A guest must be stoppable, whatever else is wrong.
            Err(_) if goal == Goal::Stopped => return Ok(None),
            listed => listed.map_err(list_error_to_step_error)?,
        };
        // Some providers list none of their VMs, and then only a step can find one.
        if listed.contains_key(&uid) || !(vm.was_listed || inventory.has_listed(uid)) {
            self.memory.listed_for = Some(vm.boot());
            return Ok(None);
        } else if inventory.listing_state(uid) != Some(ListingState::Listed) {
            return Err(StepError::Missing);
        }
        self.check_is_gone(vm, inventory, listed.is_empty())?;
        let provider = &vm.status.provider;
        let message = format!("the VM's disk is gone: {provider} no longer has it; delete the VM");
        Ok(Some(bare_report(State::Absent, message, None)))
    }

    /// Checks a step's report that the VM is absent against the list.
    async fn verify_absence(
        &mut self,
        vm: &LocalVm,
        goal: Goal,
        inventory: &ProviderInventory,
        report: Report,
    ) -> Result<Report, StepError> {
        // Only a deleted VM may skip the check, since only it gets the mark by which a later list
        // would show that it is still there.
        let is_deleted = || self.vms.ledger.index().vm(self.uid).is_none_or(|entry| entry.deleting);
        if goal == Goal::Deleted
            && self.memory.relists == 0
            && is_deleted()
            && inventory.spend_trust()
        {
            return Ok(report);
        }
        let listed = inventory.list().await.map_err(list_error_to_step_error)?;
        if !listed.contains_key(&self.uid) {
            if vm.status.has_run && goal == Goal::Deleted {
                inventory.trust_deletes(listed.len());
            } else if vm.status.has_run {
                self.check_is_gone(vm, inventory, listed.is_empty())?;
            }
            return Ok(report);
        }
        inventory.distrust_deletes();
        self.memory.relists = self.memory.relists.saturating_add(1);
        match goal == Goal::Deleted && self.memory.relists <= QUIET_RELISTS {
            true => Ok(bare_report(State::Stopping, String::new(), Some(RELIST_INTERVAL))),
            false => Err(StepError::Inconsistent("is absent".into())),
        }
    }

    /// Fails unless a VM that has run, and that its provider's list lacks, can be taken as gone.
    fn check_is_gone(
        &self,
        vm: &LocalVm,
        inventory: &ProviderInventory,
        is_list_empty: bool,
    ) -> Result<(), StepError> {
        if is_list_empty {
            // Several VMs seldom go at once. More likely their volume or their back end has.
            let with_data = self.vms.local.vms_with_data(&Backend::of(vm));
            if with_data.len() > 1 {
                inventory.await_again(&with_data);
            }
        }
        if inventory.is_awaited(self.uid) { Err(StepError::Missing) } else { Ok(()) }
    }
}

/// Doubts the end of a boot that was seen to run, where the provider itself is the likelier cause:
/// it finds invalid what it has been running, or its code is new and has never seen the guest run.
async fn verify_ending(
    uid: Uid,
    vm: &mut LocalVm,
    inventory: &ProviderInventory,
    outcome: &Result<Report, ProviderError>,
) -> Result<(), StepError> {
    let ran_under = vm.ran_under.or(inventory.ran_under(uid));
    let is_new_code = ran_under.is_some_and(|digest| Some(digest) != inventory.digest);
    let claim = match outcome {
        Ok(report) if report.state == State::Running => {
            inventory.note_running(uid);
            vm.ran_under = None;
            return Ok(());
        }
        Err(ProviderError::Failed(_) | ProviderError::Invalid(_))
        | Ok(Report { state: State::Failed | State::Stopped, .. })
            if inventory.is_awaited(uid) =>
        {
            return Err(StepError::Missing);
        }
        _ if vm.status.started_at.is_none() => return Ok(()),
        Err(ProviderError::Invalid(cause)) => format!("is invalid ({cause})"),
        _ if !is_new_code => return Ok(()),
        Err(ProviderError::Failed(cause)) => format!("has failed ({cause})"),
        Ok(Report { state: State::Failed, message, .. }) => format!("has failed ({message})"),
        Ok(Report { state: State::Stopped, .. }) => "has shut down".into(),
        _ => return Ok(()),
    };
    // The digest is stored with the VM, since the doubt must outlast a restart of the agent.
    vm.ran_under = ran_under;
    match inventory.list().await.map_err(list_error_to_step_error)?.contains_key(&uid) {
        true => Err(StepError::Inconsistent(claim)),
        false => Ok(()),
    }
}
