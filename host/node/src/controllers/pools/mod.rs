//! Makes, replaces and removes the VMs of pools and tasks.
//!
//! A pool is reconciled by its first keeper in sight, and a task by its host. Nobody is elected, so
//! for a while two agents may both do it. That is safe: both give a new VM the same name, which
//! keepers let only one have, and whichever agent remains removes what is too much.

mod image_check;
mod memory;
mod note;
mod replacement;
mod round;

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::VmChange;
use shoal_model::Uid;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::{Instrument, debug_span};

use crate::admission::VmAdmission;
use crate::images::Images;
use crate::ledger::Ledger;
use crate::owners::OwnerSpec;
use crate::queries::VmQueries;
use crate::replication::Replicator;
use crate::rpc::Peers;
use crate::runtime::{Runtime, Stage, WorkQueue, sleep_until_woken};
use crate::scheduler::Scheduler;
use crate::services::Services;
use memory::OwnerMemory;

/// The pause after a round lets the changes of many replicas share the next one.
const ROUND_INTERVAL: Duration = Duration::from_millis(10);
/// A round looks at every replica, so each makes the pause this much longer.
const ROUND_INTERVAL_PER_REPLICA: Duration = Duration::from_micros(25);
/// Some changes wake no worker, such as another VM giving up a name, so a round runs this often.
const RESYNC_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct PoolController {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    images: Arc<Images>,
    scheduler: Arc<Scheduler>,
    queries: Arc<VmQueries>,
    vms: Arc<VmAdmission>,
    /// The pools and tasks for which this agent has a [`Role`].
    queue: WorkQueue<Uid>,
}

/// What this agent is to do for one pool or task.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Reconcile,
    /// Only delete replicas that are no longer wanted, since the agent that reconciles their owner
    /// may be away for days.
    CleanUp,
}

impl PoolController {
    pub(super) fn new(
        services: &Services,
        queries: &Arc<VmQueries>,
        vms: &Arc<VmAdmission>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            images: services.images.clone(),
            scheduler: services.scheduler.clone(),
            queries: queries.clone(),
            vms: vms.clone(),
            queue: Default::default(),
        })
    }

    /// Queues a round for a pool or a task, if it is this agent's to look after.
    pub(crate) fn review(self: &Arc<Self>, uid: Uid) {
        if (self.queue.has_worker(&uid) || self.role(uid).is_some())
            && let Some(wake) = self.queue.push(uid)
        {
            let work = self.clone().work(uid, wake);
            self.rt.spawn(work.instrument(debug_span!(parent: None, "owner", %uid)));
        }
    }

    pub(crate) fn review_all(self: &Arc<Self>) {
        let owners = self.ledger.index().owners();
        owners.into_iter().for_each(|uid| self.review(uid));
    }

    /// Queues a round for each owner that this agent already looks after.
    pub(crate) fn wake_workers(&self) {
        self.queue.wake_all();
    }

    /// Queues a round for the owner of a replica that has changed. A replica's change seldom moves
    /// its owner to another agent, so most agents do no work here.
    pub(crate) fn handle_vm_change(self: &Arc<Self>, change: &VmChange) {
        let (Some(owner), view) = (change.owner, self.peers.view()) else { return };
        let host = view.index.vm(change.uid).and_then(|entry| entry.head.as_ref()?.host.as_ref());
        let is_known =
            view.index.pools.get(owner).is_some() || view.index.tasks.get(owner).is_some();
        if self.queue.has_worker(&owner) || !is_known || host.is_some_and(|host| view.fronts(host))
        {
            self.review(owner);
        }
    }

    /// What this agent is to do for a pool or a task. None if it has no part in it.
    fn role(&self, uid: Uid) -> Option<Role> {
        let view = self.peers.view();
        // An agent that sees half of the cluster is about to repair, and waits for that. One that
        // sees fewer works from what it has.
        if !self.rt.has_reached(Stage::Serving)
            || (view.membership.sees_half() && !view.is_caught_up())
        {
            return None;
        }
        let index = &view.index;
        // The agent that made a provisional owner will confirm or remove it, unless that agent has
        // left.
        let will_be_settled =
            index.provisional(uid).is_some_and(|it| index.fleet.has_member_id(it.rank[1]));
        if index.pools.is_spare(uid, will_be_settled) || index.tasks.is_spare(uid, will_be_settled)
        {
            return None;
        }
        let replicas =
            || index.replicas(uid).filter(|(_, entry)| entry.is_live() || entry.may_finish);
        let has_replica_here = || {
            let mut hosts = replicas().filter_map(|(_, entry)| entry.head.as_ref()?.host.as_ref());
            hosts.any(|host| view.fronts(host))
        };
        let Some(spec) = OwnerSpec::find(index, uid) else {
            let owner = replicas().find_map(|(_, entry)| entry.owner())?;
            let is_due = view.is_first_keeper(owner.name.as_bytes())
                || (owner.is_task && has_replica_here());
            return is_due.then_some(Role::CleanUp);
        };
        let is_keeper = || view.is_first_keeper(spec.blueprint.name().as_bytes());
        match spec.blueprint.host() {
            None => is_keeper().then_some(Role::Reconcile),
            Some(host) if view.fronts(host) => Some(Role::Reconcile),
            // If a deleted task's host does not exist, its keeper writes the task's mark instead.
            Some(host) if spec.is_deleting && is_keeper() => {
                Some(if index.fleet.hosts().contains_key(host) {
                    Role::CleanUp
                } else {
                    Role::Reconcile
                })
            }
            Some(_) => has_replica_here().then_some(Role::CleanUp),
        }
    }

    async fn work(self: Arc<Self>, uid: Uid, wake: Arc<Notify>) {
        let mut memory = OwnerMemory::default();
        while let Some(role) = self.role(uid) {
            let pause = self.run_round(uid, role, &mut memory).await.unwrap_or_else(|error| {
                tracing::warn!("the pool or task {uid} cannot be reconciled for now: {error}");
                Some(RETRY_INTERVAL)
            });
            let replicas = memory.replicas().try_into().unwrap_or(u32::MAX);
            sleep(ROUND_INTERVAL + ROUND_INTERVAL_PER_REPLICA * replicas).await;
            sleep_until_woken(&wake, pause.into_iter().chain([RESYNC_INTERVAL]).min()).await;
        }
        self.queue.finish(&uid);
    }
}
