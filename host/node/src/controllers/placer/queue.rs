//! Tries the queued VMs again, in order, when something has changed for them.

use std::sync::Arc;

use shoal_cluster::kinds::{Assignment, AssignmentId, Decision, Intent};
use shoal_cluster::{Record, Write};
use shoal_model::{Uid, VmSpec};
use tracing::{Instrument, debug_span};

use super::Placer;
use super::step::{Step, next_step};
use crate::error::Result;
use crate::scheduler::{Choice, PlacementGuard};

impl Placer {
    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            let uid = self.scheduler.next_due().await;
            self.try_again(uid).instrument(debug_span!("placer", %uid)).await;
        }
    }

    /// Hosts are chosen for one VM at a time, so that the queue's order holds. The assignment is
    /// written by a task of its own, so that a long queue shares its syncs.
    async fn try_again(self: &Arc<Self>, uid: Uid) {
        let bundle = self.ledger.bundle(uid).await.unwrap_or_default();
        let Some((mut guard, options)) = self.scheduler.take(uid) else { return };
        let Some(last) = self.assignment_to_follow(&mut guard) else { return };
        let Some(Intent { spec, .. }) = Record::find(&bundle) else { return guard.retry_later() };
        let sizing = self.ledger.index().vm(uid).and_then(|vm| Some(vm.head.as_ref()?.sizing));
        if sizing != Some(spec.sizing()) {
            // The VM was resized while its records were read.
            return guard.retry_later();
        }
        let (choice, decision_record) = self.scheduler.choose(uid, &spec, options).await;
        tracing::debug!(host = decision_record.host.as_deref(), "chose a host");
        if self.assignment_to_follow(&mut guard) != Some(last) {
            return self.scheduler.release_hold(uid, &choice);
        }
        guard.retry_after(&spec, &choice);
        let (decision, stored) = (choice.decision(), Record::find::<Assignment>(&bundle));
        let is_unchanged = stored.is_some_and(|it| (it.id, &it.decision) == (last, &decision));
        self.scheduler.log_decision(decision_record, is_unchanged);
        if matches!(choice, Choice::Host { .. }) {
            self.scheduler.leave_line(uid);
        } else if is_unchanged {
            return;
        }
        let this = self.clone();
        self.rt.spawn(async move {
            if this.reassign(uid, &spec, last, decision).await.is_err() {
                this.scheduler.release_hold(uid, &choice);
                guard.retry_later();
            }
            drop(guard);
        });
    }

    /// The VM's last assignment, if the VM is still this agent's to place, and it may do that now.
    fn assignment_to_follow(&self, guard: &mut PlacementGuard) -> Option<AssignmentId> {
        let (view, uid) = (self.peers.view(), guard.uid());
        if next_step(&view, uid) != Some(Step::Queue) {
            return None;
        }
        // While this agent was away, the others may have taken the VM over.
        if !view.is_caught_up() && !self.scheduler.may_place_alone(&view, uid) {
            guard.retry_on_change();
            return None;
        }
        view.index.vm(uid)?.assignment
    }

    async fn reassign(
        &self,
        uid: Uid,
        vm: &VmSpec,
        last: AssignmentId,
        decision: Decision,
    ) -> Result<()> {
        let events = Vec::from_iter(self.scheduler.queued_event(uid, vm, &decision));
        let id = AssignmentId { attempt: last.attempt + 1, ..last };
        let record = Record::new(uid, &Assignment { id, at: self.rt.now(), decision });
        self.replicator.publish(Write { events, ..Write::of([record]) }).await
    }
}
