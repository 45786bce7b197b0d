//! Counts for metrics, from memory alone.

use std::time::Duration;

use shoal_cluster::{PlacementState, VmEntry};
use shoal_model::{Name, Phase};

use super::ClusterQueries;
use crate::view::ClusterView;

/// The counts of VMs, pools and rankings that an agent reports as metrics.
#[derive(Debug)]
pub struct Census {
    pub vms: [(Phase, u64); Phase::ALL.len()],
    /// The age of the oldest VM that waits for a host.
    pub longest_wait: Duration,
    /// Each pool, with how many VMs it asks for and how many are ready.
    pub pools: Vec<(Name, u64, usize)>,
    pub has_policy: bool,
    pub can_write: bool,
    /// How often this agent has filtered and scored hosts, and how long all that took.
    pub rankings: (u64, Duration),
}

impl ClusterQueries {
    pub fn census(&self) -> Census {
        let (view, now) = (self.peers.view(), self.rt.now());
        let (index, mut longest_wait) = (&view.index, Duration::ZERO);
        let mut vms = Phase::ALL.map(|phase| (phase, 0));
        for entry in index.vm_uids().filter_map(|uid| index.vm(uid)) {
            let Some(head) = entry.head.as_ref().filter(|_| !entry.is_withdrawn()) else {
                continue;
            };
            let phase = phase_of(&view, entry);
            vms.iter_mut().for_each(|(of, count)| *count += u64::from(*of == phase));
            if phase == Phase::Pending {
                longest_wait = longest_wait.max(now.since(head.created_at));
            }
        }
        let is_ready = |entry: &VmEntry| {
            phase_of(&view, entry) == Phase::Running
                && matches!(entry.placement_state(), PlacementState::Admitted(_, copy) if copy.is_ready)
        };
        let pool = |uid| {
            let spec =
                &index.pools.get(uid).filter(|_| index.pools.deleted_at(uid).is_none())?.spec;
            let ready = index.replicas(uid).filter(|(_, entry)| is_ready(entry)).count();
            Some((index.pools.alias_of(uid).unwrap_or(spec.name.clone()), spec.replicas.0, ready))
        };
        Census {
            vms,
            longest_wait,
            pools: index.pools.uids().filter_map(pool).collect(),
            has_policy: self.active_policy.get().is_ok(),
            can_write: self.ledger.disk_fault().is_none(),
            rankings: self.scheduler.rankings(),
        }
    }
}

/// The phase that the VM's status would show, worked out without reading its records.
fn phase_of(view: &ClusterView<'_>, entry: &VmEntry) -> Phase {
    match entry.placement_state() {
        _ if !entry.is_live() => Phase::Deleting,
        PlacementState::Admitted(claim, _) if view.index.fleet.is_forgotten(claim.agent) => {
            Phase::Failed
        }
        PlacementState::Admitted(claim, copy) if view.sees(claim.agent) => copy.phase,
        PlacementState::Admitted(..) => Phase::Unknown,
        _ => Phase::Pending,
    }
}
