//! This agent as the placer of the VMs that it took: choosing, queueing and following up.
//!
//! Invariant: an assignment is on disk before its host is asked, and no other host is asked until
//! that one has refused.

mod choose;
mod queue;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::{Marks, Standing, Write};
use shoal_model::{MemberId, Name, Uid};
use shoal_placement::{Epoch, Queue, Retry, backoff};

use crate::Node;
use crate::node::State;
use crate::peers::{Request, Response};
pub(crate) use choose::{Choice, Manner};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Each try may cost the policy's whole deadline, and a new policy wakes the VM anyway.
const LONGEST_POLICY_RETRY: Duration = Duration::from_secs(3600);
/// A silent host answers by itself on return, so asking again is only a second line.
const LONGEST_ASKING_GAP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Placer {
    queue: Queue,
    /// VMs that a task is working on. It reviews each again when it ends.
    busy: BTreeSet<Uid>,
    patience: BTreeMap<Uid, Patience>,
}

/// How a VM's tries are spaced.
#[derive(Default)]
struct Patience {
    failures: u64,
    /// Hosts that refused it are not asked again before this.
    shun_until: Option<Instant>,
}

/// Keeps the queue's hands off a VM while a task works on it.
pub(crate) struct Errand {
    node: Arc<Node>,
    uid: Uid,
    /// The queue's, when this began.
    epoch: Epoch,
    retry: Option<Retry>,
}

impl Drop for Errand {
    fn drop(&mut self) {
        let mut state = self.node.state.lock();
        if let Some(host) = state.index.land(self.uid) {
            self.node.offer_room(&mut state, host);
        }
        state.placer.busy.remove(&self.uid);
        self.node.review_placing(&mut state, self.uid);
        if let Some(retry) = self.retry.take() {
            state.placer.queue.rest(self.uid, retry);
        }
    }
}

impl Node {
    pub(crate) fn begin_errand(self: &Arc<Self>, state: &mut State, uid: Uid) -> Errand {
        state.placer.busy.insert(uid);
        state.placer.queue.remove(uid);
        Errand { node: self.clone(), uid, epoch: state.placer.queue.epoch(), retry: None }
    }

    /// The guard is made in the task, because dropping it takes the lock that the caller holds.
    fn spawn_errand<F: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        state: &mut State,
        uid: Uid,
        work: impl FnOnce(Arc<Self>, Errand) -> F + Send + 'static,
    ) {
        state.placer.busy.insert(uid);
        state.placer.queue.remove(uid);
        let (node, epoch) = (self.clone(), state.placer.queue.epoch());
        self.spawn(
            async move { work(node.clone(), Errand { node, uid, epoch, retry: None }).await },
        );
    }

    pub(crate) fn offer_room(&self, state: &mut State, host: Name) {
        state.placer.queue.note_room(host);
        if !state.placer.queue.is_empty() {
            self.queue_changed.notify_one();
        }
    }

    /// A host or the policy has changed.
    pub(crate) fn retry_queue(&self, state: &mut State) {
        state.placer.queue.note_change();
        if !state.placer.queue.is_empty() {
            self.queue_changed.notify_one();
        }
    }

    /// Does whatever a VM needs next from its placer, if that is this agent.
    pub(crate) fn review_placing(self: &Arc<Self>, state: &mut State, uid: Uid) {
        if state.placer.busy.contains(&uid) {
            return;
        }
        let entry = state
            .index
            .vm(uid)
            .filter(|entry| entry.assignment.is_some_and(|id| id.placer == self.me));
        let Some((entry, head)) = entry.and_then(|entry| Some((entry, entry.head.as_ref()?)))
        else {
            state.placer.queue.remove(uid);
            state.placer.patience.remove(&uid);
            return;
        };
        match (entry.standing(), entry.deleting) {
            (Standing::Queued, true) => {
                self.spawn_errand(state, uid, Self::bury);
            }
            (Standing::Queued | Standing::Refused, false) => {
                state.placer.queue.insert(uid, head.priority, head.created_at);
                self.queue_changed.notify_one();
            }
            (Standing::Unanswered(target), false) => {
                let agent = target.agent;
                self.spawn_errand(state, uid, move |node, errand| node.await_answer(errand, agent));
            }
            _ => {
                state.placer.queue.remove(uid);
                state.placer.patience.remove(&uid);
            }
        }
    }

    /// Marks a VM that was deleted while no host had it.
    async fn bury(self: Arc<Self>, errand: Errand) {
        while self.publish(Write::of([Marks::of(errand.uid)])).await.is_err() {
            tokio::time::sleep(LONGEST_ASKING_GAP).await;
        }
    }

    /// Asks the assigned host until its answer is in the ledger.
    async fn await_answer(self: Arc<Self>, errand: Errand, agent: MemberId) {
        let uid = errand.uid;
        let is_settled = |index: &shoal_cluster::Index| {
            !index.vm(uid).is_some_and(|entry| {
                !entry.deleting && matches!(entry.standing(), Standing::Unanswered(target) if target.agent == agent)
            })
        };
        for failures in 0.. {
            if self.sees(&self.state.lock(), agent)
                && let Ok(records) = self.bundle(uid).await
                && let Ok(Response::Records(answer)) =
                    self.call(agent, Request::Admit { uid, records }).await
                && !is_settled(&self.state.lock().index)
            {
                self.absorb(answer, Vec::new()).await.ok();
            }
            if self
                .await_index(backoff(FIRST_RETRY, failures, LONGEST_ASKING_GAP), is_settled)
                .await
            {
                return;
            }
        }
    }
}
