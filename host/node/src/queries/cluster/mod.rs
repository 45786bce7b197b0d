//! The cluster as a whole: its settings, its counts for metrics, and its backup.

mod census;
mod snapshot;

use std::sync::Arc;

use shoal_model::api::{Cluster, ClusterStatus};
use shoal_model::{ClusterSettings, format_duration};

use crate::ledger::Ledger;
use crate::plugins::{ActivePolicy, CodeStore};
use crate::replication::Repair;
use crate::rpc::Peers;
use crate::runtime::Runtime;
use crate::scheduler::Scheduler;
use crate::services::Services;
pub use census::Census;
pub use snapshot::Snapshot;

pub struct ClusterQueries {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    repair: Arc<Repair>,
    code: Arc<CodeStore>,
    active_policy: Arc<ActivePolicy>,
    scheduler: Arc<Scheduler>,
}

impl ClusterQueries {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            repair: services.repair.clone(),
            code: services.code.clone(),
            active_policy: services.active_policy.clone(),
            scheduler: services.scheduler.clone(),
        })
    }

    /// The settings, and who is in sight of this agent.
    pub fn get(&self) -> Cluster {
        let view = self.peers.view();
        let ClusterSettings { lost_after, queue_limit, keep_ended, keep_ended_size } =
            view.index.settings;
        let (in_sight, (listening_in_sight, listening)) = (view.in_sight(), view.count_listeners());
        Cluster {
            kind: "cluster".into(),
            lost_after: format_duration(lost_after),
            queue_limit,
            keep_ended: format_duration(keep_ended),
            keep_ended_size: keep_ended_size.to_string(),
            status: ClusterStatus {
                agent: self.rt.name().clone(),
                members: view.index.fleet.members().len(),
                in_sight: in_sight.len(),
                out_of_sight: view.members_except(&in_sight),
                listening,
                listening_in_sight,
                sees_half: view.membership.sees_half(),
            },
        }
    }
}
