//! Tries the queued VMs again, in order, when something has changed for them.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Assignment, AssignmentId, Decision, Intent};
use shoal_cluster::{Record, Standing, Write};
use shoal_model::{Event, Subject, Uid, VmSpec};
use shoal_placement::{Retry, backoff};

use super::{Choice, Errand, FIRST_RETRY, LONGEST_RETRY, Manner};
use crate::Node;
use crate::error::Result;
use crate::node::{instant, nap};

const FIRST_SHUN: Duration = Duration::from_secs(1);
const LONGEST_SHUN: Duration = Duration::from_secs(60);

impl Errand {
    /// Says when to try again if the VM is queued when this errand ends. `epoch` is the queue's
    /// from before the try.
    pub(crate) fn retry_after(&mut self, epoch: u64, passing: bool) {
        let mut state = self.node.state.lock();
        let at = passing.then(|| {
            let patience = state.placer.patience.entry(self.uid).or_default();
            patience.failures += 1;
            instant() + backoff(FIRST_RETRY, patience.failures - 1, LONGEST_RETRY)
        });
        self.retry = Some(Retry { epoch, at });
    }
}

impl Node {
    pub(crate) fn queue_epoch(&self) -> u64 {
        self.state.lock().placer.queue.epoch()
    }

    pub(crate) async fn queue_loop(self: Arc<Self>) {
        loop {
            let due = self.state.lock().placer.queue.due(instant());
            for uid in due {
                self.try_again(uid).await;
            }
            let timer = self.state.lock().placer.queue.next_timer();
            nap(&self.queue_changed, timer.map(|at| at.saturating_duration_since(instant()))).await;
        }
    }

    /// Chooses in turn, so that the order holds, and leaves the write to a task, so that a long
    /// queue shares its syncs.
    async fn try_again(self: &Arc<Self>, uid: Uid) {
        let Some((mut errand, manner)) = self.take_from_queue(uid) else { return };
        let epoch = self.queue_epoch();
        let bundle = self.store(move |database| database.bundle(uid)).await.unwrap_or_default();
        let (Some(Intent { spec, .. }), Some(last)) =
            (Record::find(&bundle), Record::find::<Assignment>(&bundle))
        else {
            return errand.retry_after(epoch, true);
        };
        let choice = self.choose(uid, &spec, manner).await;
        if let Choice::Nowhere { passing, .. } = choice {
            errand.retry_after(epoch, passing);
        }
        if choice.decision() != last.decision || matches!(choice, Choice::Host { .. }) {
            let node = self.clone();
            self.spawn(async move {
                if node.reassign(uid, &spec, last.id, choice.decision()).await.is_err() {
                    node.release(uid, &choice);
                    errand.retry_after(epoch, true);
                }
                drop(errand);
            });
        }
    }

    fn take_from_queue(self: &Arc<Self>, uid: Uid) -> Option<(Errand, Manner)> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let entry = state.index.vm(uid).filter(|_| state.placer.queue.contains(uid))?;
        let patience = state.placer.patience.entry(uid).or_default();
        if let (Standing::Refused, Some(id)) = (entry.standing(), entry.assignment) {
            patience.shun_until =
                Some(instant() + backoff(FIRST_SHUN, id.attempt / 2, LONGEST_SHUN));
        }
        let shun_refusers = patience.shun_until.is_some_and(|until| instant() < until);
        Some((self.begin_errand(state, uid), Manner { shun_refusers, dry_run: false }))
    }

    async fn reassign(
        self: &Arc<Self>,
        uid: Uid,
        vm: &VmSpec,
        last: AssignmentId,
        decision: Decision,
    ) -> Result<()> {
        let events = Vec::from_iter(self.queued_event(uid, vm, &decision));
        let assignment = Assignment {
            id: AssignmentId { attempt: last.attempt + 1, ..last },
            at: self.now(),
            decision,
        };
        self.publish(Write { events, ..Write::of([Record::new(uid, &assignment)]) }).await
    }

    pub(crate) fn queued_event(&self, uid: Uid, vm: &VmSpec, decision: &Decision) -> Option<Event> {
        let Decision::Queued { message, .. } = decision else { return None };
        Some(self.warning(Subject::vm(&vm.name, uid), "queued", message.clone()))
    }
}
