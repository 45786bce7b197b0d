//! Placements that have chosen a host, and whose assignment is not in the ledger yet.

use std::collections::BTreeMap;

use shoal_model::policy::{LabelList, Load};
use shoal_model::{Name, Resources, Uid};

/// The placements in flight. They count against their hosts, so that VMs which are placed at once
/// do not all pick the same.
#[derive(Clone, Default)]
pub(super) struct InFlight {
    hosts: BTreeMap<Uid, Name>,
    by_host: BTreeMap<Name, BTreeMap<Uid, (Resources, LabelList)>>,
}

impl InFlight {
    pub(super) fn insert(&mut self, uid: Uid, host: &Name, size: Resources, labels: LabelList) {
        self.remove(uid);
        self.hosts.insert(uid, host.clone());
        self.by_host.entry(host.clone()).or_default().insert(uid, (size, labels));
    }

    /// Returns the host that the VM was counted against, if it still was.
    pub(super) fn remove(&mut self, uid: Uid) -> Option<Name> {
        let host = self.hosts.remove(&uid)?;
        let vms = self.by_host.get_mut(&host)?;
        vms.remove(&uid);
        if vms.is_empty() {
            self.by_host.remove(&host);
        }
        Some(host)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    /// Adds the placements on a host to the load that the index gives for it.
    pub(super) fn add_to(&self, host: &Name, mut load: Load) -> Load {
        self.on(host).for_each(|(size, labels)| load.add(size, labels));
        load
    }

    /// Like [`add_to`](Self::add_to), where only the room matters. It copies no table of labels.
    pub(super) fn add_to_used(&self, host: &Name, Load { mut used, .. }: Load) -> Resources {
        self.on(host).for_each(|(size, _)| used += size);
        used
    }

    fn on(&self, host: &Name) -> impl Iterator<Item = &(Resources, LabelList)> {
        self.by_host.get(host).into_iter().flat_map(BTreeMap::values)
    }
}
