//! This agent as the placer of the VMs that it took, or took over: choosing, queueing and following up.
//!
//! Invariant: an assignment is on disk before its host is asked, and no other host is asked until
//! that one has refused or is gone.

mod choose;
mod duty;
mod hold;
mod line;
mod queue;
mod recover;
mod rehearsal;
mod vet;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_model::policy::PolicyInUse;
use shoal_model::{MemberId, Name, Uid};
use shoal_placement::{Epoch, Line, Queue, Retry, Turn, backoff};

use crate::Node;
use crate::node::State;
use crate::peers::{Request, Response};
pub(crate) use choose::{Choice, Manner};
use duty::Duty;
pub(crate) use duty::rejoined_hosts;
use line::Reservations;
pub(crate) use rehearsal::Rehearsal;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Each try may cost the policy's whole deadline, and a new policy wakes the VM anyway.
const LONGEST_POLICY_RETRY: Duration = Duration::from_secs(3600);
/// A silent host answers by itself on return, so asking again is only a second line.
const LONGEST_ASKING_GAP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Placer {
    queue: Queue,
    line: Line,
    reservations: Reservations,
    /// VMs that a task is working on. It reviews each again when it ends.
    busy: BTreeSet<Uid>,
    patience: BTreeMap<Uid, Patience>,
    /// How often hosts were filtered and scored, and how long all that took.
    pub(crate) rankings: (u64, Duration),
}

/// How a VM's tries are spaced.
#[derive(Default)]
struct Patience {
    /// Since when its tries have failed for one kind of cause, and the longest pause for that kind.
    failing: Option<(Instant, Duration)>,
    /// Hosts that refused it are not asked again before this.
    shun_until: Option<Instant>,
    /// It was taken with fewer than half of the members in sight, and they have not been back.
    is_new_work: bool,
    /// The policy, if any, of the last try that was kept as a decision.
    noted_under: Option<Option<Arc<PolicyInUse>>>,
}

impl Placer {
    /// Whether the rest of the cluster cannot have heard of a VM, and so cannot take it over.
    pub(crate) fn is_new_work(&self, uid: Uid) -> bool {
        self.patience.get(&uid).is_some_and(|patience| patience.is_new_work)
    }

    fn count_ranking(&mut self, took: Duration) {
        self.rankings = (self.rankings.0 + 1, self.rankings.1 + took);
    }

    pub(crate) fn note_majority(&mut self) {
        self.patience.values_mut().for_each(|patience| patience.is_new_work = false);
    }
}

/// Keeps the queue's hands off a VM while a task works on it.
pub(crate) struct Errand {
    node: Arc<Node>,
    uid: Uid,
    /// The queue's, when this began.
    epoch: Epoch,
    retry: Option<Retry>,
}

impl Errand {
    pub(crate) fn finish_create(self) {
        let mut state = self.node.state.lock();
        if !state.may_judge() {
            state.placer.patience.entry(self.uid).or_default().is_new_work = true;
        }
    }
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
        state.placer.reservations.vetted.clear();
        state.placer.queue.note_change();
        if !state.placer.queue.is_empty() {
            self.queue_changed.notify_one();
        }
    }

    /// Does whatever a VM needs next from a placer, if that falls to this agent.
    pub(crate) fn review_placing(self: &Arc<Self>, state: &mut State, uid: Uid) {
        if state.placer.busy.contains(&uid) {
            return;
        }
        self.review_line(state, uid);
        match self.duty(state, uid) {
            Some(Duty::Queue) => {
                if let Some(head) = state.index.vm(uid).and_then(|entry| entry.head.as_ref()) {
                    state.placer.queue.insert(Turn::new(uid, head.priority, head.created_at));
                    self.queue_changed.notify_one();
                }
            }
            Some(Duty::Ask(agent)) => {
                self.spawn_errand(state, uid, move |node, errand| node.await_answer(errand, agent));
            }
            Some(duty) => self.spawn_errand(state, uid, |node, errand| node.recover(errand, duty)),
            None => {
                state.placer.queue.remove(uid);
                // Its provider may yet have no room, and it would then need a host again.
                let may_return = state.index.vm(uid).is_some_and(|entry| {
                    entry.is_live() && !entry.replicas().any(|(_, replica)| replica.has_run)
                });
                if !(may_return && state.placer.is_new_work(uid)) {
                    state.placer.patience.remove(&uid);
                }
            }
        }
    }

    /// Asks the assigned host until its answer is in the ledger, or it is given up on.
    async fn await_answer(self: Arc<Self>, errand: Errand, agent: MemberId) {
        let uid = errand.uid;
        let is_settled = |state: &State| self.duty(state, uid) != Some(Duty::Ask(agent));
        for failures in 0.. {
            if self.sees(&self.state.lock(), agent)
                && let Ok(records) = self.vm_bundle(uid).await
                && let Ok(Response::Records(answer)) =
                    self.call(agent, Request::Admit { uid, records }).await
                && !is_settled(&self.state.lock())
            {
                self.absorb(answer, Vec::new()).await.ok();
            }
            let gap = backoff(FIRST_RETRY, failures, LONGEST_ASKING_GAP);
            if self.await_state(gap, is_settled).await {
                return;
            }
        }
    }
}
