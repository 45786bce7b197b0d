//! Carries out a [`Recovery`]. Each does nothing if, after asking peers, it is no longer needed.

use std::sync::Arc;

use shoal_cluster::kinds::{Assignment, AssignmentId, Decision, Deletion};
use shoal_cluster::{Marks, Record, Write};
use shoal_model::{Subject, Uid};

use super::step::{Recovery, Step};
use super::{LONGEST_RETRY, Placer};
use crate::error::Result;
use crate::scheduler::PlacementGuard;

impl Placer {
    pub(super) async fn recover(self: Arc<Self>, guard: PlacementGuard, recovery: Recovery) {
        let uid = guard.uid();
        let outcome = {
            let _permit = self.recoveries.acquire().await;
            match &recovery {
                Recovery::Mark => self.replicator.publish(Write::of([Marks::of(uid)])).await,
                Recovery::MarkAfterPoll => self.mark_after_poll(uid).await,
                _ => self.recover_from_loss(uid, &recovery).await,
            }
        };
        if let Err(error) = outcome {
            tracing::debug!("VM {uid} must wait for {recovery:?}: {error}");
            self.ledger.wait_until(LONGEST_RETRY, || !self.needs(uid, &recovery)).await;
        }
    }

    pub(super) fn needs(&self, uid: Uid, recovery: &Recovery) -> bool {
        matches!(self.next_step(uid), Some(Step::Recover(needed)) if needed == *recovery)
    }

    /// Decides anew for a VM whose host or placer is gone.
    async fn recover_from_loss(&self, uid: Uid, recovery: &Recovery) -> Result<()> {
        let name =
            self.ledger.index().vm(uid).and_then(|entry| Some(entry.head.as_ref()?.name.clone()));
        let Some(name) = name else { return Ok(()) };
        // The silent side may have placed the VM, and told only the keepers.
        self.replicator.refresh("", &name, vec![uid]).await?;
        let Some((last, gone)) = self.describe_loss(uid, recovery) else { return Ok(()) };
        let at = self.rt.now();
        let new_term = |decision| {
            let id = AssignmentId { term: last.term + 1, placer: self.rt.me, attempt: 0 };
            Record::new(uid, &Assignment { id, at, decision })
        };
        let requeue = |reason: &'static str, message: String| {
            let (rejections, wants, reserves) = Default::default();
            let decision = Decision::Queued {
                reason: reason.into(),
                message: message.clone(),
                rejections,
                wants,
                reserves,
            };
            (new_term(decision), reason, message)
        };
        let (record, reason, message) = match recovery {
            Recovery::Delete => {
                let message = format!("deleted: {gone}, so another member takes its place");
                (Record::new(uid, &Deletion { at, is_graceful: true }), "deleted", message)
            }
            Recovery::Reinstate(target) => {
                let record = new_term(Decision::Sent { target: target.clone(), policy: None });
                (record, "reinstated", format!("stays on {}", target.host))
            }
            Recovery::Replace => requeue("replaced", format!("{gone}, so it is placed again")),
            _ => requeue("taken-over", format!("{gone}, so {} places it", self.rt.name())),
        };
        let event = self.rt.warning(Subject::vm(&name, uid), reason, message);
        self.replicator.replicate(&name, Write::of([record]).with_event(event)).await.map(drop)
    }

    /// The VM's last assignment, and words for who is gone. None if the recovery is no longer
    /// needed.
    fn describe_loss(&self, uid: Uid, recovery: &Recovery) -> Option<(AssignmentId, String)> {
        let view = self.peers.view();
        let entry = view.index.vm(uid).filter(|_| self.needs(uid, recovery))?;
        let last = entry.assignment?;
        let host = entry
            .target
            .as_ref()
            .filter(|_| matches!(recovery, Recovery::Replace | Recovery::Delete));
        let member = host.map_or(last.placer, |target| target.agent);
        let fate = if view.index.fleet.is_forgotten(member) { "was forgotten" } else { "is lost" };
        Some((last, format!("{} {fate}", view.name_of(member))))
    }
}
