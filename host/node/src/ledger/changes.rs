//! One signal for each kind of change to the ledger.

use shoal_cluster::{Affected, VmChange};
use shoal_model::{Event, Uid};

use crate::runtime::Signal;

/// The ledger's signals. All of a commit is in the index before any signal is emitted, so no
/// subscriber acts on half of a VM's records.
#[derive(Default)]
pub(crate) struct Changes {
    /// A VM's assignment now counts against a host. This comes before the commit's other signals.
    pub(crate) vm_assigned: Signal<Uid>,
    pub(crate) vm: Signal<VmChange>,
    /// A pool or a task.
    pub(crate) owner: Signal<Uid>,
    pub(crate) catalogue: Signal,
    pub(crate) offer: Signal,
    /// A member has joined, or its advert has changed.
    pub(crate) fleet: Signal,
    pub(crate) cordon: Signal,
    /// A member has left, or the cluster's settings have changed.
    pub(crate) cluster: Signal,
    /// The policy, its shadow or a pushed plugin.
    pub(crate) plugins: Signal,
    pub(crate) revocation: Signal,
    /// A peer has told of a revocation, which is not on disk yet.
    pub(crate) revocation_heard: Signal,
    /// A merge has made these `edit-overruled` events.
    pub(crate) edits_overruled: Signal<Vec<Event>>,
}

impl Changes {
    pub(super) fn emit(&self, touched: &Affected) {
        match touched {
            Affected::Vm(change) => self.vm.emit(change),
            Affected::Owner(uid) => self.owner.emit(uid),
            Affected::Catalogue => self.catalogue.emit(&()),
            Affected::Offer => self.offer.emit(&()),
            Affected::Fleet => self.fleet.emit(&()),
            Affected::Cordon => self.cordon.emit(&()),
            Affected::Cluster => self.cluster.emit(&()),
            Affected::Plugins => self.plugins.emit(&()),
            Affected::Revocation => self.revocation.emit(&()),
            Affected::Nothing => {}
        }
    }
}
