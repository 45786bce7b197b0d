//! What this agent knows in memory of its own hosts. The other parts of this folder share it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use shoal_cluster::{StoreError, VmCopy};
use shoal_lifecycle::LocalVm;
use shoal_model::offer::Terms;
use shoal_model::provider::{Description, Owned};
use shoal_model::{HostAdvert, HostClosure, Name, ProviderStatus, Resources, Timestamp, Uid};
use shoal_placement::Allocations;
use tokio::sync::Notify;

use super::inventory::ProviderInventory;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::runtime::{Deadlines, Runtime};
use crate::services::Services;
use crate::world::{HostSetup, Provider, ProviderSetup};

pub(super) struct LocalHosts {
    rt: Arc<Runtime>,
    deadlines: Arc<Deadlines>,
    ledger: Arc<Ledger>,
    state: Mutex<HostsState>,
    pub(super) advert_is_stale: Notify,
}

#[derive(Default)]
pub(super) struct HostsState {
    pub(super) setups: Vec<HostSetup>,
    pub(super) hosts: BTreeMap<Name, LocalHost>,
    /// Each VM that has been admitted here and not yet removed.
    pub(super) admitted: BTreeMap<Uid, Backend>,
    /// Admitted VMs whose claim a delete mark has removed. The advert must show their room as
    /// taken.
    pub(super) orphans: BTreeSet<Uid>,
    /// Admitted VMs that were written off at a drain's deadline, and only wait to be deleted.
    pub(super) abandoned: BTreeSet<Uid>,
    pub(super) inventories: BTreeMap<Backend, Arc<ProviderInventory>>,
}

/// One provider of one host.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Backend {
    pub(super) host: Name,
    pub(super) provider: Name,
}

impl Backend {
    pub(super) fn of(vm: &LocalVm) -> Self {
        Self { host: vm.host.clone(), provider: vm.status.provider.clone() }
    }
}

pub(super) struct LocalHost {
    /// The advert by which the host admits VMs, which may be newer than the one in the ledger.
    pub(super) advert: Arc<HostAdvert>,
    pub(super) since: Timestamp,
    /// The room that VMs and holds take.
    pub(super) book: Allocations,
    pub(super) surveys: BTreeMap<Name, Survey>,
    /// Held while a server group is made or removed.
    pub(super) group_lock: Arc<tokio::sync::Mutex<()>>,
    pub(super) lease: Option<Lease>,
    /// In a drain, the VM whose turn to leave has come.
    pub(super) leaving: Option<Uid>,
}

/// What a provider last said of itself.
#[derive(Clone, Default)]
pub(super) struct Survey {
    /// The provider's last description. It is kept through a fault, so that the host's capacity
    /// does not jump.
    pub(super) description: Description,
    /// The provider has described itself at least once, and as no simulation.
    pub(super) is_real: bool,
    pub(super) fault: Option<String>,
    /// The provider's VMs that this agent has not admitted. None until it has listed its VMs.
    pub(super) unknown: Option<Vec<Owned>>,
    /// A reload may have given the provider another back end, so it must list all its VMs again.
    pub(super) is_stale: bool,
}

/// What a borrowed offer makes of the remote that has its name.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Lease {
    pub(super) offer: Option<Uid>,
    pub(super) terms: Option<Arc<Terms>>,
    pub(super) closure: Option<HostClosure>,
}

impl LocalHost {
    pub(super) fn unknown_vms(&self) -> impl Iterator<Item = &Owned> {
        self.surveys.values().flat_map(|survey| survey.unknown.iter().flatten())
    }

    pub(super) fn unknown_size(&self) -> Resources {
        self.unknown_vms().flat_map(|owned| owned.size.iter()).collect()
    }
}

impl HostsState {
    pub(super) fn provider(&self, host: &Name, provider: &Name) -> Option<&ProviderSetup> {
        let host = self.setups.iter().find(|setup| setup.name == *host)?;
        host.providers.iter().find(|setup| setup.name == *provider)
    }

    pub(super) fn admitted_on<'a>(&'a self, host: &'a Name) -> impl Iterator<Item = Uid> + 'a {
        self.admitted.iter().filter(move |(_, at)| at.host == *host).map(|(uid, _)| *uid)
    }

    pub(super) fn admitted_by<'a>(
        &'a self,
        backend: &'a Backend,
    ) -> impl Iterator<Item = Uid> + 'a {
        self.admitted.iter().filter(move |(_, at)| *at == backend).map(|(uid, _)| *uid)
    }

    /// The VMs that a drain of this host still has to deal with.
    pub(super) fn remaining_on(&self, host: &Name) -> Vec<Uid> {
        self.admitted_on(host).filter(|uid| !self.abandoned.contains(uid)).collect()
    }
}

impl LocalHosts {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            deadlines: services.deadlines.clone(),
            ledger: services.ledger.clone(),
            state: Default::default(),
            advert_is_stale: Default::default(),
        })
    }

    /// Locks the state. Do not call another method of this type while the guard lives.
    pub(super) fn lock(&self) -> MutexGuard<'_, HostsState> {
        self.state.lock()
    }

    /// Runs a function on one host's state. None if this agent no longer fronts the host.
    pub(super) fn with_host<T>(
        &self,
        host: &Name,
        visit: impl FnOnce(&mut LocalHost) -> T,
    ) -> Option<T> {
        self.lock().hosts.get_mut(host).map(visit)
    }

    pub(super) fn mark_advert_stale(&self) {
        self.advert_is_stale.notify_one();
    }

    pub(super) fn has_vm(&self, uid: Uid) -> bool {
        self.lock().admitted.contains_key(&uid)
    }

    pub(super) fn advert(&self, host: &Name) -> Option<Arc<HostAdvert>> {
        self.with_host(host, |host| host.advert.clone())
    }

    /// Each provider, with the name of its host.
    pub(super) fn providers(&self) -> Vec<(Name, ProviderSetup)> {
        let state = self.lock();
        let each = state.setups.iter().flat_map(|host| {
            host.providers.iter().map(|provider| (host.name.clone(), provider.clone()))
        });
        each.collect()
    }

    pub(super) fn provider(&self, host: &Name, provider: &Name) -> Option<Arc<dyn Provider>> {
        self.lock().provider(host, provider).map(|setup| setup.provider.clone())
    }

    /// What the host's advert says of a VM's provider.
    pub(super) fn provider_status(&self, vm: &LocalVm) -> Option<ProviderStatus> {
        self.advert(&vm.host)?.providers.iter().find(|it| it.name == vm.status.provider).cloned()
    }

    pub(super) fn inventory(&self, backend: &Backend) -> Option<Arc<ProviderInventory>> {
        self.lock().inventories.get(backend).cloned()
    }

    /// Whether a provider's last survey passes a test.
    pub(super) fn survey_says(
        &self,
        host: &Name,
        provider: &Name,
        test: fn(&Survey) -> bool,
    ) -> bool {
        self.with_host(host, |host| host.surveys.get(provider).is_some_and(test)).unwrap_or(false)
    }

    /// The VMs of one provider whose disks hold what their guests wrote.
    pub(super) fn vms_with_data(&self, backend: &Backend) -> Vec<Uid> {
        self.live_copies(backend, |copy| copy.has_run && !copy.has_vanished)
    }

    /// The VMs of one provider that are not deleted, and whose claim passes a test.
    pub(super) fn live_copies(
        &self,
        backend: &Backend,
        test: impl Fn(&VmCopy) -> bool,
    ) -> Vec<Uid> {
        let index = self.ledger.index();
        let passes = |uid: &Uid| {
            let entry = index.vm(*uid).filter(|entry| !entry.deleting);
            let copy =
                entry.and_then(|entry| entry.claim_of(&backend.host, self.rt.me)?.copy.as_ref());
            copy.is_some_and(&test)
        };
        self.lock().admitted_by(backend).filter(passes).collect()
    }

    /// Why a host drains, if it does: its offer is ending, or an operator has asked for that.
    pub(super) fn drain_cause(&self, host: &Name) -> Option<HostClosure> {
        let (own, asked) =
            (self.advert(host)?.closure.clone(), self.ledger.index().fleet.service(host).closure());
        own.into_iter().chain(asked).find(HostClosure::is_draining)
    }

    /// The time until a drain's deadline, if it has one.
    pub(super) fn until_deadline(&self, drain: &HostClosure) -> Option<Duration> {
        drain.deadline.map(|at| self.deadlines.time_until(at, self.rt.both_clocks()))
    }
}

/// Reads a host's own record of a VM, as the database has it.
pub(super) fn parse_local_vm(text: &str) -> Result<LocalVm> {
    let damaged = |error| StoreError::Damaged(format!("a VM's entry cannot be read: {error}"));
    Ok(serde_json::from_str(text).map_err(damaged)?)
}

pub(super) async fn read_local_vm(ledger: &Ledger, uid: Uid) -> Result<Option<LocalVm>> {
    let text = ledger.with_database(move |database| database.local_vm(uid)).await?;
    text.as_deref().map(parse_local_vm).transpose()
}
