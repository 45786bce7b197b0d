//! Decides whether a host evicts a VM, which is then removed here and placed again.
//!
//! A new reason to evict goes in [`VmWorker::evict_if_due`], with a variant of `Eviction`.

use std::time::Duration;

use shoal_cluster::VmEntry;
use shoal_lifecycle::{DesiredState, Eviction, LocalVm};
use shoal_model::provider::Goal;
use shoal_model::upkeep::Fate;
use tokio::time::timeout;

use super::desired::DesiredCopy;
use super::worker::VmWorker;
use crate::error::Result;
use crate::rules::drain_fate;

/// How long the one last try at removing a VM may take, at a drain's deadline.
const LAST_STEP_TIMEOUT: Duration = Duration::from_secs(3);

impl VmWorker {
    /// Checks each reason that a host has to evict a VM. A provider that is full is not among them,
    /// since the provider's own reply to a step tells of that.
    pub(super) async fn evict_if_due(&self, vm: &mut LocalVm, desired: &mut DesiredState) {
        self.evict_for_drain(vm, desired).await;
    }

    /// Evicts a VM whose turn in a drain has come. At the drain's deadline, it abandons any VM.
    async fn evict_for_drain(&self, vm: &mut LocalVm, desired: &mut DesiredState) {
        let (local, uid) = (&self.vms.local, self.uid);
        let Some(drain) = local.drain_cause(&vm.host).filter(|_| !vm.is_abandoned) else { return };
        let is_over = local.until_deadline(&drain).is_some_and(|left| left.is_zero());
        let (is_due, at_most_once) = {
            let index = self.vms.ledger.index();
            let entry = index.vm(uid);
            // The VM may have begun its work since it was given its turn.
            let has_turn = local.with_host(&vm.host, |host| host.leaving) == Some(Some(uid))
                && !desired.is_busy
                && entry.is_some_and(|entry| drain_fate(&index, entry).0 != Fate::Busy);
            let moves = entry.is_some_and(VmEntry::moves_when_drained) && desired.is_assigned_here;
            let head = entry.and_then(|entry| entry.head.as_ref());
            (moves && (has_turn || is_over), head.is_some_and(|head| head.at_most_once))
        };
        if is_due {
            vm.handle_eviction(Eviction::Drain(drain.message.clone()), desired, self.now());
        }
        if is_over {
            if let Some(provider) = local.provider(&vm.host, &vm.status.provider) {
                timeout(LAST_STEP_TIMEOUT, provider.step(&vm.order(uid), Goal::Deleted)).await.ok();
            }
            vm.abandon(&drain, at_most_once, desired, self.now());
        }
    }

    /// An abandoned VM is released if it is deleted or placed again. Otherwise it stays, as failed.
    pub(super) async fn settle_abandoned(
        &mut self,
        vm: LocalVm,
        mut desired: DesiredCopy,
    ) -> Result<()> {
        if desired.state.power.is_none() || desired.state.yielded.is_some() {
            return self.release(vm, &desired).await;
        }
        self.save(&vm, &mut desired).await?;
        if self.vms.local.lock().abandoned.insert(self.uid) {
            self.vms.local.mark_advert_stale();
        }
        Ok(())
    }
}
