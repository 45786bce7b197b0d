//! Tries the queued VMs again, in order, when something has changed for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::{Assignment, AssignmentId, Decision, Intent};
use shoal_cluster::{Record, Standing, VmEntry, Write};
use shoal_model::{Event, Subject, Uid, VmSpec};
use shoal_placement::{Retry, backoff, fits};

use super::{Choice, Errand, FIRST_RETRY, LONGEST_POLICY_RETRY, LONGEST_RETRY, Manner};
use crate::Node;
use crate::error::Result;
use crate::node::{State, instant, nap};

const FIRST_SHUN: Duration = Duration::from_secs(1);
const LONGEST_SHUN: Duration = Duration::from_secs(60);

impl Errand {
    /// Says when to try again if the VM is queued when this errand ends.
    pub(crate) fn retry_after(&mut self, vm: &Arc<VmSpec>, choice: &Choice) {
        if let Choice::Nowhere { unplaced, passing } = choice {
            let longest =
                if unplaced.is_policy_failure() { LONGEST_POLICY_RETRY } else { LONGEST_RETRY };
            let at = passing.then(|| self.back_off(longest));
            self.retry = Some(Retry {
                epoch: self.epoch,
                at,
                room_for: unplaced.wants_room().then(|| vm.clone()),
            });
        }
    }

    fn retry_later(&mut self) {
        self.retry = Some(Retry {
            epoch: self.epoch,
            at: Some(self.back_off(LONGEST_RETRY)),
            room_for: None,
        });
    }

    fn back_off(&self, longest: Duration) -> Instant {
        let mut state = self.node.state.lock();
        let patience = state.placer.patience.entry(self.uid).or_default();
        patience.failures += 1;
        instant() + backoff(FIRST_RETRY, patience.failures - 1, longest)
    }
}

impl Node {
    pub(crate) async fn queue_loop(self: Arc<Self>) {
        loop {
            let first = self.first_in_queue(&mut self.state.lock());
            if let Some(uid) = first {
                self.try_again(uid).await;
                continue;
            }
            let timer = self.state.lock().placer.queue.next_timer();
            nap(&self.queue_changed, timer.map(|at| at.saturating_duration_since(instant()))).await;
        }
    }

    fn first_in_queue(&self, State { index, placer, .. }: &mut State) -> Option<Uid> {
        placer.queue.first(instant(), |vm, host| {
            index
                .fleet
                .hosts()
                .get(host)
                .is_some_and(|fronted| fits(vm, &fronted.host, index.load(host)))
        })
    }

    /// Chooses in turn, so that the order holds, and leaves the write to a task, so that a long
    /// queue shares its syncs.
    async fn try_again(self: &Arc<Self>, uid: Uid) {
        let bundle = self.bundle(uid).await.unwrap_or_default();
        let Some((mut errand, manner, current)) = self.take_from_queue(uid) else { return };
        let last = Record::find::<Assignment>(&bundle).filter(|last| Some(last.id) == current);
        let (Some(Intent { spec, .. }), Some(last)) = (Record::find(&bundle), last) else {
            return errand.retry_later();
        };
        let choice = self.choose(uid, &spec, manner).await;
        errand.retry_after(&spec, &choice);
        if choice.decision() != last.decision || matches!(choice, Choice::Host { .. }) {
            let node = self.clone();
            self.spawn(async move {
                if node.reassign(uid, &spec, last.id, choice.decision()).await.is_err() {
                    node.release(uid, &choice);
                    errand.retry_later();
                }
                drop(errand);
            });
        }
    }

    /// None if another VM has come before it while its records were read.
    fn take_from_queue(
        self: &Arc<Self>,
        uid: Uid,
    ) -> Option<(Errand, Manner, Option<AssignmentId>)> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        self.first_in_queue(state).filter(|first| *first == uid)?;
        let entry = state.index.vm(uid);
        let current = entry.and_then(|entry| entry.assignment);
        let patience = state.placer.patience.entry(uid).or_default();
        if let (Some(Standing::Refused), Some(id)) = (entry.map(VmEntry::standing), current) {
            patience.shun_until =
                Some(instant() + backoff(FIRST_SHUN, id.attempt / 2, LONGEST_SHUN));
        }
        let shun_refusers = patience.shun_until.is_some_and(|until| instant() < until);
        Some((
            self.begin_errand(state, uid),
            Manner { shun_refusers, ..Manner::default() },
            current,
        ))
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
