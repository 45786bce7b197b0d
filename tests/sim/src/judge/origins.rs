//! Records each VM's origin and each host's load, so that the VM's removal can be judged later.
//!
//! A controller acts on what it has heard, which may be old. So an end is judged against every entry
//! that any agent can have held during the VM's life, and against the most room that there was.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use shoal_cluster::Body;
use shoal_cluster::kinds::Intent;
use shoal_model::derived::Owner;
use shoal_model::provider::Order;
use shoal_model::{Name, Uid, VmSpec};

use super::changes::Change;
use super::fields::{Fields, fields_of};
use super::requests::{is_deleted, name_stem};
use super::{Judge, Observations};
use crate::agent::Agent;
use crate::trace;
use crate::world::backend::{Backend, MISTYPED_IMAGE};

/// What the judge knows of how a VM came to be made.
pub(super) struct Origin {
    spec: Arc<VmSpec>,
    pub(super) at: Duration,
    /// When each host last validated the VM before admitting it.
    taken_at: BTreeMap<Name, Duration>,
    /// The entry of the VM's owner, as each disk had it.
    pub(super) entries: Vec<Fields>,
    /// The most replicas that the VM's pool may have seemed to have before this VM was deleted.
    pub(super) crowd: u64,
    /// Other replicas that got this VM's name before the earlier of the two was deleted.
    pub(super) namesakes: Vec<Uid>,
    /// Whether every disk that had the VM has recorded its deletion.
    is_buried: bool,
}

/// From some moment on, the slots that each VM takes on one host.
pub(super) struct Load(Duration, Vec<(Uid, u64)>);

pub(super) fn kind_of(owner: &Owner) -> &'static str {
    if owner.is_task { "task" } else { "pool" }
}

impl Origin {
    /// An upper bound on how long any host has had the VM.
    pub(super) fn greatest_age(&self) -> Duration {
        trace::now() - *self.taken_at.values().min().unwrap_or(&self.at)
    }

    fn is_sibling_of(&self, owner: &Owner) -> bool {
        let own = self.spec.derived.owner.as_ref();
        own.is_some_and(|own| (own.uid, &own.pool) == (owner.uid, &owner.pool))
    }
}

impl Observations {
    /// The requests to a member's owner that may have taken effect since the member was made.
    pub(super) fn changes_since(&self, origin: &Origin, owner: &Owner) -> Vec<(usize, &Change)> {
        let since = self.changes.iter().enumerate().filter(|(_, change)| {
            (change.kind, &*change.name) == (kind_of(owner), name_stem(&owner.name))
                && !change.is_refused
                && change.ended.is_none_or(|at| at >= origin.at)
        });
        since.collect()
    }

    /// The fewest slots that other VMs have taken on a host, since this one was made.
    pub(super) fn least_load(&self, host: &Name, uid: Uid) -> u64 {
        let Some(loads) = self.loads.get(host) else { return 0 };
        let since = self.origins[&uid].at;
        let Some(first) = loads.iter().rposition(|Load(at, _)| *at < since) else { return 0 };
        let others = |Load(_, vms): &Load| {
            vms.iter().filter(|(other, _)| *other != uid).map(|(_, slots)| slots).sum()
        };
        loads[first..].iter().map(others).min().unwrap_or(0)
    }
}

impl Judge {
    /// Records a host's load. Call this after a back end has made a VM or begun to remove one.
    pub(crate) fn note_load(&self, backend: &Backend) {
        let staying = backend.inventory().into_iter().filter(|(_, machine)| !machine.is_leaving());
        let load = staying.map(|(uid, machine)| (uid, machine.size.get("slots"))).collect();
        let loads = &mut self.facts.lock().loads;
        loads.entry(backend.host.clone()).or_default().push(Load(trace::now(), load));
    }

    /// Notes a `validate` call, which a host makes before it admits a VM, and so before any step.
    pub(crate) fn note_inquiry(&self, backend: &Backend, order: &Order) {
        self.note_origin(order);
        // A host that already has the VM validates again for a resize, perhaps before the first
        // step.
        let fronts = |agent: &&Arc<Agent>| agent.backends.iter().any(|it| it.host == backend.host);
        if self.agents().iter().filter(fronts).any(|agent| agent.disk().holds(order.uid)) {
            return;
        }
        let mut facts = self.facts.lock();
        if facts.histories.get(&order.uid).is_none_or(|it| !it.ordered_on.contains(&backend.host)) {
            let origin = facts.origins.get_mut(&order.uid).unwrap();
            origin.taken_at.insert(backend.host.clone(), trace::now());
        }
    }

    pub(super) fn note_origin(&self, Order { uid, spec, .. }: &Order) {
        let origins = &mut self.facts.lock().origins;
        if origins.contains_key(uid) {
            return;
        }
        let (taken_at, entries, crowd, namesakes, is_buried) = Default::default();
        let (spec, at) = (spec.clone(), trace::now());
        let mut new = Origin { spec, at, taken_at, entries, crowd, namesakes, is_buried };
        if let Some(owner) = &new.spec.derived.owner.clone() {
            let disks = Vec::from_iter(self.agents().iter().map(|agent| agent.disk()));
            let records = disks.iter().flat_map(|disk| disk.bundle(owner.uid));
            for record in records.filter(|record| record.kind == kind_of(owner)) {
                let body: Value = serde_json::from_str(record.body.get()).unwrap();
                new.entries.push(fields_of(&body["spec"]));
            }
            new.entries.dedup();
            let mut undeleted = Vec::new();
            new.crowd = new.weight();
            for (other, origin) in &mut *origins {
                if origin.is_sibling_of(owner) && !origin.is_buried && !origin.is_trial() {
                    let bundles = Vec::from_iter(disks.iter().map(|disk| disk.bundle(*other)));
                    let (deleted, live): (Vec<_>, Vec<_>) =
                        bundles.iter().partition(|bundle| is_deleted(bundle));
                    let is_live = live.into_iter().flatten().any(|it| it.kind == Intent::KIND);
                    origin.is_buried = !deleted.is_empty() && !is_live;
                    new.crowd += if origin.is_buried { 0 } else { origin.weight() };
                    undeleted.extend(deleted.is_empty().then_some((*other, origin)));
                }
            }
            for (other, origin) in
                undeleted.into_iter().filter(|_| !new.is_trial()).collect::<Vec<_>>()
            {
                origin.crowd = origin.crowd.max(new.crowd);
                if origin.spec.name == new.spec.name {
                    origin.namesakes.push(*uid);
                    new.namesakes.push(other);
                }
            }
        }
        origins.insert(*uid, new);
    }
}

impl Origin {
    /// Whether this spec only validates a template. A controller does that under the pool's own
    /// name, with no number, and a request does it before the owner has a generation.
    fn is_trial(&self) -> bool {
        self.spec.derived.owner.as_ref().is_some_and(|owner| {
            let is_template = |pool: &Name| self.spec.name.ends_with(&**pool);
            owner.rank == [0; 2] || owner.pool.as_ref().is_some_and(is_template)
        })
    }

    /// What this replica adds to `crowd`. A replica that can never run makes no other one surplus.
    fn weight(&self) -> u64 {
        u64::from(self.spec.image.as_deref() != Some(MISTYPED_IMAGE))
    }
}
