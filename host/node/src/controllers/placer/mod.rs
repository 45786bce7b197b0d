//! This agent as the placer of the VMs that it created or took over.
//!
//! The placer follows each VM until a host has admitted it, and steps in again if that host is
//! lost. Invariant: an assignment is on disk before its host is asked, and no other host is asked
//! until that one has refused or is gone.

mod poll;
mod queue;
mod recover;
mod step;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shoal_model::{MemberId, Uid, backoff};
use shoal_placement::Turn;
use tokio::sync::Semaphore;
use tracing::{Instrument, debug_span};

use crate::ledger::Ledger;
use crate::replication::Replicator;
use crate::rpc::{Peers, Request, Response};
use crate::runtime::Runtime;
use crate::scheduler::{PlacementGuard, Scheduler};
use crate::services::Services;
use step::{Step, next_step};

const FIRST_RETRY: Duration = Duration::from_millis(200);
/// The longest pause before a host is asked again. A silent host answers by itself when it returns,
/// so asking it again is only a fallback.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// The most recoveries that run at once. A lost host may have had thousands of VMs, and the
/// recovery of each asks the keepers.
const RECOVERIES_AT_ONCE: usize = 32;

pub(crate) struct Placer {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    scheduler: Arc<Scheduler>,
    recoveries: Semaphore,
    /// For each VM that awaits every member's word before its mark, the members that have given it.
    polled: Mutex<BTreeMap<Uid, BTreeSet<MemberId>>>,
}

impl Placer {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        let recoveries = Semaphore::new(RECOVERIES_AT_ONCE);
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            scheduler: services.scheduler.clone(),
            recoveries,
            polled: Default::default(),
        })
    }

    /// Begins whatever a VM needs next from a placer, if that falls to this agent. While a task
    /// holds the VM's guard this does nothing, and the guard's release calls it again.
    pub(crate) fn review(self: &Arc<Self>, uid: Uid) {
        if self.scheduler.is_guarded(uid) {
            return;
        }
        let view = self.peers.view();
        self.scheduler.update_line(&view.index, uid);
        match next_step(&view, uid) {
            None => self.scheduler.dequeue(&view.index, uid),
            Some(Step::Queue) => {
                if let Some(head) = view.index.vm(uid).and_then(|entry| entry.head.as_ref()) {
                    self.scheduler.enqueue(Turn::new(uid, head.priority, head.created_at));
                }
            }
            Some(Step::Ask(agent)) => {
                let task = self.clone().ask_host(self.scheduler.guard(uid), agent);
                self.rt.spawn(task.instrument(debug_span!(parent: None, "placer", %uid)));
            }
            Some(Step::Recover(recovery)) => {
                let task = self.clone().recover(self.scheduler.guard(uid), recovery);
                self.rt.spawn(task.instrument(debug_span!(parent: None, "placer", %uid)));
            }
        }
    }

    fn next_step(&self, uid: Uid) -> Option<Step> {
        next_step(&self.peers.view(), uid)
    }

    /// Asks the assigned host until its answer is in the ledger, or it is given up on.
    async fn ask_host(self: Arc<Self>, guard: PlacementGuard, agent: MemberId) {
        let uid = guard.uid();
        let is_settled = || self.next_step(uid) != Some(Step::Ask(agent));
        for failures in 0.. {
            tracing::debug!(%agent, "asking its host to admit the VM");
            if self.peers.sees(agent)
                && let Ok(records) = self.ledger.vm_bundle(uid).await
                && let Ok(Response::Records(answer)) =
                    self.peers.call(agent, Request::Admit { uid, records }).await
                && !is_settled()
            {
                self.ledger.merge(answer).await.ok();
            }
            if self
                .ledger
                .wait_until(backoff(FIRST_RETRY, failures, LONGEST_RETRY), is_settled)
                .await
            {
                return;
            }
        }
    }
}
