//! Gives each VM on this agent's hosts a worker.
//!
//! A VM has at most one worker, which alone calls its provider and writes its claim. A worker ends
//! when its VM needs nothing, and any change to the VM starts another. What a worker does in each
//! state is decided by the crate `shoal-lifecycle`.

mod admit;
mod adopt;
mod desired;
mod evict;
mod inspect;
mod reconcile;
mod resize;
mod verify;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use shoal_cluster::{PlacementState, VmChange, VmEntry};
use shoal_model::{MemberId, Name, Reason, Resources, Uid};
use tokio::sync::Semaphore;
use tracing::{Instrument, debug_span};

use super::groups::ServerGroups;
use super::holds::Holds;
use super::local::{Backend, LocalHosts};
use crate::ledger::Ledger;
use crate::replication::{Replicator, UnconfirmedCreates};
use crate::rpc::Peers;
use crate::runtime::{Runtime, WorkQueue};
use crate::services::Services;
use crate::world::Seal;
pub use inspect::{Doubt, Tenancy};
use worker::VmWorker;

/// At most this many rounds run at once for one provider, since a round takes many times the memory
/// of a worker that waits.
const ROUNDS_AT_ONCE: usize = 512;
const RESUMED_AT_ONCE: usize = 64;

pub struct VmController {
    rt: Arc<Runtime>,
    seal: Arc<dyn Seal>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    unconfirmed: Arc<UnconfirmedCreates>,
    local: Arc<LocalHosts>,
    groups: Arc<ServerGroups>,
    holds: Arc<Holds>,
    queue: WorkQueue<Uid>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The VMs from before this start have been queued.
    has_resumed: bool,
    /// VMs from before this start, which no worker has looked at since.
    unchecked: BTreeSet<Uid>,
    /// VMs whose placer is waiting for an answer.
    asked: BTreeSet<Uid>,
    /// VMs that stay only because they are busy.
    finishing: BTreeSet<Uid>,
    /// VMs whose next size does not fit, each with that size.
    wanting_room: BTreeMap<Uid, Resources>,
    /// VMs about which their provider's word is not taken, each with the reason and the VM's name.
    doubted: BTreeMap<Uid, (Reason, Name)>,
    /// Each provider has its own permits, so that one which hangs holds up no other.
    rounds: BTreeMap<Backend, Arc<Semaphore>>,
}

impl VmController {
    pub(super) fn new(
        services: &Services,
        local: &Arc<LocalHosts>,
        groups: &Arc<ServerGroups>,
        holds: &Arc<Holds>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            seal: services.seal.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            unconfirmed: services.unconfirmed.clone(),
            local: local.clone(),
            groups: groups.clone(),
            holds: holds.clone(),
            queue: Default::default(),
            state: Default::default(),
        })
    }

    /// Queues a VM that has changed. This agent's own claim calls for no round, since its worker
    /// has just written that.
    pub(crate) fn handle_vm_change(self: &Arc<Self>, change: &VmChange) {
        if change.claim_by != Some(self.rt.me) {
            self.review(change.uid);
        }
    }

    /// Queues a VM, if it concerns one of this agent's hosts.
    pub(crate) fn review(self: &Arc<Self>, uid: Uid) {
        if self.assigned_agent(uid) == Some(self.rt.me)
            || self.local.has_vm(uid)
            || self.queue.has_worker(&uid)
        {
            self.enqueue(uid);
        }
    }

    pub(crate) fn review_unless_admitted(self: &Arc<Self>, uid: Uid) {
        if !self.local.has_vm(uid) {
            self.review(uid);
        }
    }

    /// Queues the copies that may have to give way to another host's. At a start it queues all VMs.
    pub(crate) fn review_admitted(self: &Arc<Self>) {
        let mut admitted = Vec::from_iter(self.local.lock().admitted.keys().copied());
        if !std::mem::replace(&mut self.state.lock().has_resumed, true) {
            self.state.lock().unchecked = admitted.into_iter().collect();
            self.resume_all();
            return self.review_unknown();
        }
        admitted.retain(|uid| self.assigned_agent(*uid).is_some_and(|agent| agent != self.rt.me));
        admitted.into_iter().for_each(|uid| self.enqueue(uid));
    }

    /// Queues each VM that a provider lists and no host here has admitted, so that it may be
    /// adopted.
    pub(crate) fn review_unknown(self: &Arc<Self>) {
        let state = self.local.lock();
        let unknown = state.hosts.values().flat_map(|local| local.unknown_vms());
        let uids = unknown.filter_map(|owned| owned.uid.parse().ok());
        uids.filter(|uid| !state.admitted.contains_key(uid)).for_each(|uid| self.enqueue(uid));
    }

    /// Queues the VMs that stay only because they are busy. A pool's strategy may have changed, and
    /// with it whether its VMs count as busy.
    pub(crate) fn review_finishing(self: &Arc<Self>) {
        self.state.lock().finishing.iter().for_each(|uid| self.enqueue(*uid));
    }

    /// Queues every admitted VM.
    pub(super) fn resume_all(self: &Arc<Self>) {
        let mut by_backend = BTreeMap::<_, Vec<_>>::new();
        for (uid, backend) in &self.local.lock().admitted {
            by_backend.entry(backend.clone()).or_default().push(*uid);
        }
        for (backend, uids) in by_backend {
            self.rt.spawn(self.clone().resume(self.round_permits(backend), uids));
        }
    }

    /// Whether the VMs from before this start have been queued.
    pub(super) fn has_resumed(&self) -> bool {
        self.state.lock().has_resumed
    }

    pub(super) fn enqueue(self: &Arc<Self>, uid: Uid) {
        if let Some(wake) = self.queue.push(uid) {
            let work = VmWorker::new(self.clone(), uid).run(wake);
            self.rt.spawn(work.instrument(debug_span!(parent: None, "vm", %uid)));
        }
    }

    /// Queues one provider's VMs no faster than they get their turns, to bound the waiting workers.
    async fn resume(self: Arc<Self>, permits: Arc<Semaphore>, uids: Vec<Uid>) {
        for uids in uids.chunks(RESUMED_AT_ONCE) {
            drop(permits.acquire().await);
            uids.iter().for_each(|uid| self.enqueue(*uid));
            tokio::task::yield_now().await;
        }
    }

    fn round_permits(&self, backend: Backend) -> Arc<Semaphore> {
        self.state
            .lock()
            .rounds
            .entry(backend)
            .or_insert_with(|| Semaphore::new(ROUNDS_AT_ONCE).into())
            .clone()
    }

    fn assigned_agent(&self, uid: Uid) -> Option<MemberId> {
        Some(self.ledger.index().vm(uid)?.target.as_ref()?.agent)
    }

    /// Whether the VM's latest assignment names a host of this agent, which has not answered yet.
    fn owes_answer(&self, uid: Uid) -> bool {
        let index = self.ledger.index();
        matches!(index.vm(uid).map(VmEntry::placement_state), Some(PlacementState::Unanswered(target)) if target.agent == self.rt.me)
    }

    fn free_room(self: &Arc<Self>, uid: Uid) {
        {
            let mut local = self.local.lock();
            if let Some(host) =
                local.admitted.remove(&uid).and_then(|at| local.hosts.get_mut(&at.host))
            {
                host.book.release(uid);
            }
            local.abandoned.remove(&uid);
            if local.orphans.remove(&uid) {
                self.local.mark_advert_stale();
            }
            let mut state = self.state.lock();
            state.wanting_room.remove(&uid);
            state.doubted.remove(&uid);
        }
        self.review_resizes();
    }
}
