//! Counts for metrics, from memory alone.

use std::time::Duration;

use shoal_cluster::{Standing, VmEntry};
use shoal_model::{Name, Phase};

use crate::Node;
use crate::node::State;

#[derive(Debug)]
pub struct Census {
    pub vms: [(Phase, u64); Phase::ALL.len()],
    /// The age of the oldest VM that waits for a host.
    pub longest_wait: Duration,
    /// Each pool, with how many members it asks for and how many are ready.
    pub pools: Vec<(Name, u64, usize)>,
    pub has_policy: bool,
    pub can_write: bool,
    /// How often this agent has filtered and scored hosts, and how long all that took.
    pub rankings: (u64, Duration),
}

impl Node {
    pub fn census(&self) -> Census {
        let (state, now) = (self.state.lock(), self.now());
        let (index, mut longest_wait) = (&state.index, Duration::ZERO);
        let mut vms = Phase::ALL.map(|phase| (phase, 0));
        for entry in index.vm_uids().filter_map(|uid| index.vm(uid)) {
            let Some(head) = entry.head.as_ref().filter(|_| !entry.is_withdrawn()) else {
                continue;
            };
            let phase = self.phase_of(&state, entry);
            vms.iter_mut().for_each(|(of, count)| *count += u64::from(*of == phase));
            if phase == Phase::Pending {
                longest_wait = longest_wait.max(now.since(head.created_at));
            }
        }
        let is_ready = |entry: &VmEntry| {
            self.phase_of(&state, entry) == Phase::Running
                && matches!(entry.standing(), Standing::Admitted(_, replica) if replica.is_ready)
        };
        let pool = |uid| {
            let spec =
                &index.pools.get(uid).filter(|_| index.pools.deleted_at(uid).is_none())?.spec;
            let ready = index.members(uid).filter(|(_, entry)| is_ready(entry)).count();
            Some((index.pools.alias_of(uid).unwrap_or(spec.name.clone()), spec.replicas.0, ready))
        };
        let pools = index.pools.uids().filter_map(pool).collect();
        let (has_policy, can_write) = (state.policy.is_ok(), state.disk_fault.is_none());
        Census { vms, longest_wait, pools, has_policy, can_write, rankings: state.placer.rankings }
    }

    /// As [`view`](Self::view) has it, without reading the VM's records.
    fn phase_of(&self, state: &State, entry: &VmEntry) -> Phase {
        match entry.standing() {
            _ if !entry.is_live() => Phase::Deleting,
            Standing::Admitted(claim, _) if state.index.fleet.is_forgotten(claim.agent) => {
                Phase::Failed
            }
            Standing::Admitted(claim, replica) if self.sees(state, claim.agent) => replica.phase,
            Standing::Admitted(..) => Phase::Unknown,
            _ => Phase::Pending,
        }
    }
}
