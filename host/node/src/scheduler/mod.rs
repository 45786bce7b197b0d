//! Finds hosts for VMs, and keeps the queue of those that fit nowhere yet.
//!
//! A create asks the scheduler directly. For every later try, the placer controller takes the VM
//! from the queue. The scheduler writes no assignment itself.

mod choose;
mod decisions;
mod dry_run;
mod guard;
mod hold;
mod in_flight;
mod line;
mod queue;
mod vet;
mod what_if;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shoal_cluster::VmChange;
use shoal_model::policy::PolicyInUse;
use shoal_model::{Name, Uid};
use shoal_placement::{Line, Queue};
use tokio::sync::Notify;

use crate::images::Images;
use crate::plugins::ActivePolicy;
use crate::rpc::Peers;
use crate::runtime::{Runtime, Signal, instant};
use crate::view::ClusterView;
pub(crate) use choose::{Choice, PlacementOptions};
pub(crate) use decisions::{DecisionLog, DecisionRecord, GATHERED_DECISION_BYTES};
pub(crate) use dry_run::Destination;
pub(crate) use guard::PlacementGuard;
use in_flight::InFlight;
use line::Reservations;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub(crate) struct Scheduler {
    /// A VM's [`PlacementGuard`] has been dropped, so the VM may need its next step.
    pub(crate) released: Signal<Uid>,
    rt: Arc<Runtime>,
    peers: Arc<Peers>,
    images: Arc<Images>,
    policy: Arc<ActivePolicy>,
    decisions: Arc<DecisionLog>,
    state: Mutex<State>,
    /// Held while hosts are ranked, so that each placement sees where the one before it went.
    ranking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// The waiting VMs that this agent places.
    queue: Queue,
    queue_changed: Arc<Notify>,
    /// The waiting VMs of every agent, in the cluster's order.
    line: Line,
    reservations: Reservations,
    in_flight: InFlight,
    /// The VMs that have a [`PlacementGuard`].
    guarded: BTreeSet<Uid>,
    history: BTreeMap<Uid, History>,
    /// How often hosts were filtered and scored, and how long all that took.
    rankings: (u64, Duration),
}

/// What the scheduler remembers of one VM's earlier tries.
#[derive(Default)]
struct History {
    /// Since when the tries have failed for one kind of cause, and the longest pause for that kind.
    failing: Option<(Instant, Duration)>,
    /// Hosts that have refused the VM are not asked again before this.
    skip_refusers_until: Option<Instant>,
    /// The VM was created with fewer than half of the members in sight, and they have not been
    /// back.
    is_unannounced: bool,
    /// The policy, if any, of the last try that was logged as a decision.
    logged_under: Option<Option<Arc<PolicyInUse>>>,
}

impl State {
    /// Tells the queue that a host may have more free room.
    fn offer_room(&mut self, host: Name) {
        self.queue.note_room(host);
        if !self.queue.is_empty() {
            self.queue_changed.notify_one();
        }
    }

    /// Offers again the room that this agent's VMs had to leave to VMs ahead of them.
    fn offer_withheld(&mut self) {
        for host in std::mem::take(&mut self.reservations.withheld) {
            self.offer_room(host);
        }
    }
}

impl Scheduler {
    pub(crate) fn new(
        rt: &Arc<Runtime>,
        peers: &Arc<Peers>,
        images: &Arc<Images>,
        policy: &Arc<ActivePolicy>,
        decisions: &Arc<DecisionLog>,
    ) -> Arc<Self> {
        Arc::new(Self {
            released: Signal::default(),
            rt: rt.clone(),
            peers: peers.clone(),
            images: images.clone(),
            policy: policy.clone(),
            decisions: decisions.clone(),
            state: Mutex::default(),
            ranking: tokio::sync::Mutex::new(()),
        })
    }

    /// Has every queued VM tried again, because a host or the policy has changed.
    pub(crate) fn retry_all(&self) {
        let mut state = self.state.lock();
        state.reservations.vetted.clear();
        state.queue.note_change();
        if !state.queue.is_empty() {
            state.queue_changed.notify_one();
        }
    }

    /// The line may have changed in a way that leaves this agent's VMs more room.
    pub(crate) fn offer_withheld(&self) {
        self.state.lock().offer_withheld();
    }

    /// Offers the queue any room that a VM has left.
    pub(crate) fn handle_vm_change(&self, change: &VmChange) {
        if change.arrived || !change.freed.is_empty() {
            let mut state = self.state.lock();
            state.offer_withheld();
            for host in &change.freed {
                state.reservations.left_at.insert(host.clone(), instant());
                state.offer_room(host.clone());
            }
        }
    }

    /// The index now counts this VM against its host, so the scheduler no longer must.
    pub(crate) fn handle_assignment(&self, uid: Uid) {
        self.state.lock().in_flight.remove(uid);
    }

    /// This agent has caught up, so the other members have heard of all its VMs.
    pub(crate) fn handle_catch_up(&self) {
        self.state.lock().history.values_mut().for_each(|history| history.is_unannounced = false);
    }

    /// Whether no other placer can send the VM elsewhere, so that this agent may place it from a
    /// minority. That holds if the others have not heard of it, or it belongs to a task here.
    pub(crate) fn may_place_alone(&self, view: &ClusterView<'_>, uid: Uid) -> bool {
        let head = view.index.vm(uid).and_then(|entry| entry.head.as_ref());
        let of_task = head.filter(|head| head.owner.as_ref().is_some_and(|owner| owner.is_task));
        self.state.lock().history.get(&uid).is_some_and(|history| history.is_unannounced)
            || of_task.and_then(|head| head.host.as_ref()).is_some_and(|host| view.fronts(host))
    }

    /// Logs a try as a decision. An unchanged answer from the same policy is not logged again, or
    /// a fleet with waiting VMs would never rest.
    pub(crate) fn log_decision(&self, decision: DecisionRecord, is_unchanged: bool) {
        let policy = decision.policy.clone();
        let last =
            self.state.lock().history.entry(decision.uid).or_default().logged_under.replace(policy);
        if !is_unchanged || last.as_ref() != Some(&decision.policy) {
            self.decisions.add(decision);
        }
    }

    /// How often hosts were filtered and scored, and how long all that took.
    pub(crate) fn rankings(&self) -> (u64, Duration) {
        self.state.lock().rankings
    }
}
