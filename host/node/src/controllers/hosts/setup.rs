//! Gives the agent its hosts and providers: at its start, and again under running VMs.
//!
//! Invariant: a set-up is taken whole or not at all, and never leaves a VM without its provider.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::Database;
use shoal_lifecycle::LocalVm;
use shoal_model::{Name, Resources, Subject, Uid, plural};
use tokio::time::timeout;

use super::HostController;
use super::advert::bare_advert;
use super::inventory::ProviderInventory;
use super::local::{Backend, HostsState, LocalHost, Survey, parse_local_vm};
use crate::actor::Actor;
use crate::error::{NodeError, Result};
use crate::world::{HostSetup, ProviderSetup};

/// How long a reload waits for the old providers' last lists. A provider that hangs must not hold
/// up the reload that mends it.
const LAST_LIST_TIMEOUT: Duration = Duration::from_secs(2);

/// What a host's book needs to know of a VM that is on disk.
struct StoredVm {
    uid: Uid,
    backend: Backend,
    size: Resources,
    group: Option<Name>,
}

impl HostController {
    /// Counts the VMs that the hosts had admitted before this start, and takes stock of their
    /// providers.
    pub(crate) async fn open(&self, setups: Vec<HostSetup>) -> Result<()> {
        let stored = self.read_stored_vms().await?;
        self.local.lock().admitted = stored.iter().map(|vm| (vm.uid, vm.backend.clone())).collect();
        self.install(setups, stored)?;
        self.surveys.survey_all().await;
        Ok(())
    }

    /// Replaces the set-up. A call to a provider that is under way finishes on the old one.
    /// `changes` describes the reload, for its event.
    pub async fn reconfigure(
        &self,
        actor: Actor,
        setups: Vec<HostSetup>,
        changes: String,
    ) -> Result<()> {
        // Each provider lists its VMs once more, so that its successor can be checked against that
        // list.
        let inventories = Vec::from_iter(self.local.lock().inventories.values().cloned());
        join_all(inventories.iter().map(|it| timeout(LAST_LIST_TIMEOUT, it.list()))).await;
        let stored = self.read_stored_vms().await?;
        check_nothing_is_stranded(&self.local.lock(), &setups)?;
        self.install(setups, stored)?;
        self.surveys.reloaded.notify_one();
        self.surveys.survey_all().await;
        // The new provider must see each VM, and none need wait out a back-off from the old one.
        self.vms.resume_all();
        // The set-up is in force even if the disk refuses the advert, which is then tried again.
        self.adverts.publish().await.ok();
        let event = self.rt.event(Subject::host(self.rt.name()), "reloaded", changes);
        self.replicator.publish_event(event.by(actor.account())).await;
        Ok(())
    }

    async fn read_stored_vms(&self) -> Result<Vec<StoredVm>> {
        let read = |database: &mut Database| {
            let mut stored = Vec::new();
            database.each_holding(|uid, text| {
                let summary = |vm: LocalVm| StoredVm {
                    uid,
                    backend: Backend::of(&vm),
                    group: vm.group(),
                    size: vm.status.size,
                };
                stored.push(parse_local_vm(&text).map(summary));
            })?;
            Ok(stored)
        };
        self.ledger.with_database(read).await?.into_iter().collect()
    }

    fn install(&self, setups: Vec<HostSetup>, stored: Vec<StoredVm>) -> Result<()> {
        let mut state = self.local.lock();
        let mut added = BTreeMap::new();
        for setup in setups.iter().filter(|setup| !state.hosts.contains_key(&setup.name)) {
            added.insert(setup.name.clone(), self.open_host(setup)?);
        }
        for vm in stored.into_iter().filter(|vm| state.admitted.contains_key(&vm.uid)) {
            added
                .entry(vm.backend.host)
                .and_modify(|host| host.book.restore(vm.uid, vm.size, vm.group));
        }
        state.hosts.append(&mut added);
        state.hosts.retain(|name, _| setups.iter().any(|setup| setup.name == *name));
        for setup in &setups {
            let Some(host) = state.hosts.get_mut(&setup.name) else { continue };
            let mut earlier = std::mem::take(&mut host.surveys);
            for ProviderSetup { name, .. } in &setup.providers {
                let silent = || Survey {
                    fault: Some("it has not answered yet".into()),
                    ..Survey::default()
                };
                let survey = earlier.remove(name).unwrap_or_else(silent);
                host.surveys.insert(name.clone(), Survey { is_stale: true, ..survey });
            }
            // Each hold is taken again at its VM's admission, under the new set-up.
            host.book.drop_holds();
        }
        state.setups = setups;
        state.refresh_adverts();
        drop(state);
        self.open_inventories();
        Ok(())
    }

    /// Gives each provider of a new set-up an inventory.
    fn open_inventories(&self) {
        let open = |(host, setup): (Name, ProviderSetup)| {
            let backend = Backend { host, provider: setup.name.clone() };
            let (inherited, earlier) =
                (self.local.vms_with_data(&backend), self.local.inventory(&backend));
            (backend, Arc::new(ProviderInventory::new(&setup, &inherited, earlier.as_deref())))
        };
        let inventories = self.local.providers().into_iter().map(open).collect();
        self.local.lock().inventories = inventories;
    }

    fn open_host(&self, setup: &HostSetup) -> Result<LocalHost> {
        let fleet = &self.ledger.index().fleet;
        let advertised = fleet
            .advert(self.rt.me)
            .and_then(|advert| advert.hosts.iter().find(|host| host.name == setup.name));
        if let Some((owner, member)) = fleet.owner_of(&setup.name)
            && owner != self.rt.me
            && setup.remote
        {
            let clash = format!(
                "the host name {} belongs to agent {}; rename this remote in agent.toml, or remove it",
                setup.name, member.name
            );
            // A remote that was accepted before may have VMs, which must still be looked after.
            if advertised.is_none() {
                return Err(NodeError::Conflict(clash));
            }
            tracing::warn!("{clash}");
        }
        let since = advertised.map_or_else(|| self.rt.now(), |host| host.since);
        let advert = Arc::new(bare_advert(setup, since));
        let (book, surveys, group_lock, lease, leaving) = Default::default();
        Ok(LocalHost { advert, since, book, surveys, group_lock, lease, leaving })
    }
}

fn check_nothing_is_stranded(state: &HostsState, setups: &[HostSetup]) -> Result<()> {
    let has = |setups: &[HostSetup], Backend { host, provider }: &Backend| {
        let mut providers =
            setups.iter().filter(|it| it.name == *host).flat_map(|it| &it.providers);
        providers.any(|it| it.name == *provider)
    };
    let Some(lost) = state.admitted.values().find(|it| has(&state.setups, it) && !has(setups, it))
    else {
        return Ok(());
    };
    let (Backend { host, provider }, count) = (lost, state.admitted_by(lost).count());
    Err(NodeError::Conflict(format!(
        "{host} would lose the provider {provider}, which still has {}; delete them first, or keep that name: a remote's new code can be given as `{provider}@FILE`",
        plural(count, "VM")
    )))
}
