//! Writes this agent's *advert*: its address, its policy, and what each of its hosts has to offer.

use std::collections::BTreeSet;
use std::sync::Arc;

use shoal_cluster::kinds::Advert;
use shoal_cluster::{Record, Write};
use shoal_model::{HostAdvert, Name, ProviderStatus, Timestamp, Uid};

use super::borrow::LeaseController;
use super::drain::Drains;
use super::local::{HostsState, Lease, LocalHost, LocalHosts, Survey};
use super::survey::UNSETTLED_SURVEY_INTERVAL;
use super::vms::VmController;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::plugins::{ActivePolicy, LoadedPolicy};
use crate::replication::Replicator;
use crate::rules::LISTED_UNKNOWN_VMS;
use crate::runtime::{Runtime, sleep_until_woken};
use crate::services::Services;
use crate::world::HostSetup;

const LISTED_IMAGES: usize = 256;

pub(crate) struct Adverts {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    replicator: Arc<Replicator>,
    active_policy: Arc<ActivePolicy>,
    local: Arc<LocalHosts>,
    vms: Arc<VmController>,
    drains: Arc<Drains>,
    leases: Arc<LeaseController>,
    /// Held until an advert is stored, so that two different adverts never get the same sequence.
    publishing: tokio::sync::Mutex<()>,
}

impl Adverts {
    pub(super) fn new(
        services: &Services,
        local: &Arc<LocalHosts>,
        vms: &Arc<VmController>,
        drains: &Arc<Drains>,
        leases: &Arc<LeaseController>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            replicator: services.replicator.clone(),
            active_policy: services.active_policy.clone(),
            local: local.clone(),
            vms: vms.clone(),
            drains: drains.clone(),
            leases: leases.clone(),
            publishing: Default::default(),
        })
    }

    pub(super) async fn run(&self) {
        let mut retry = None;
        loop {
            sleep_until_woken(&self.local.advert_is_stale, retry).await;
            retry = self.publish().await.err().map(|_| UNSETTLED_SURVEY_INTERVAL);
        }
    }

    /// Publishes the advert, if it has changed.
    pub(crate) async fn publish(&self) -> Result<()> {
        let _turn = self.publishing.lock().await;
        self.leases.review_leases();
        let hosts = {
            let mut state = self.local.lock();
            let mut hosts = state.refresh_adverts();
            hosts.retain(|host| state.is_advertised(&host.name));
            hosts
        };
        // A host's closure or capacity may have changed with its advert.
        self.drains.review();
        self.vms.review_resizes();
        match self.next_advert_record(hosts)? {
            Some(record) => self.replicator.publish(Write::of([record])).await,
            None => Ok(()),
        }
    }

    /// The record of this agent's next advert. None if it would say the same as the last.
    fn next_advert_record(&self, hosts: Vec<Arc<HostAdvert>>) -> Result<Option<Record>> {
        let (fleet, policy) = (&self.ledger.index().fleet, self.active_policy.get());
        let not_listed =
            || NodeError::Denied("this agent is not on the member list; join again".into());
        let (uid, _) = fleet.member(self.rt.me).ok_or_else(not_listed)?;
        let last = fleet.advert(self.rt.me);
        let advert = Advert {
            sequence: last.map_or(0, |last| last.sequence),
            address: self.rt.config.address.clone(),
            version: self.rt.config.version.clone(),
            policy: policy.as_ref().ok().map(LoadedPolicy::tag),
            policy_fault: policy.err(),
            hosts,
        };
        Ok((last != Some(&advert))
            .then(|| Record::new(uid, &Advert { sequence: advert.sequence + 1, ..advert })))
    }
}

impl HostsState {
    /// Brings each host's own advert, by which it admits VMs, up to date with its providers.
    pub(super) fn refresh_adverts(&mut self) -> Vec<Arc<HostAdvert>> {
        let Self { setups, hosts, orphans, .. } = self;
        setups
            .iter()
            .filter_map(|setup| refresh_advert(hosts.get_mut(&setup.name)?, setup, orphans))
            .collect()
    }

    /// Whether a host belongs in the advert. A borrowed offer is a host only while it takes VMs or
    /// has some.
    fn is_advertised(&self, host: &Name) -> bool {
        let lease = self.hosts.get(host).and_then(|host| host.lease.as_ref());
        lease.is_none_or(|lease| lease.closure.is_none()) || !self.remaining_on(host).is_empty()
    }
}

/// A host's advert, before any provider has answered.
pub(super) fn bare_advert(setup: &HostSetup, since: Timestamp) -> HostAdvert {
    HostAdvert {
        remote: setup.remote,
        settings: setup.settings.clone(),
        ..HostAdvert::bare(setup.name.clone(), since)
    }
}

fn refresh_advert(
    host: &mut LocalHost,
    setup: &HostSetup,
    orphans: &BTreeSet<Uid>,
) -> Option<Arc<HostAdvert>> {
    let mut advert = bare_advert(setup, host.since);
    for provider in &setup.providers {
        let Survey { description, fault, .. } = host.surveys.get(&provider.name)?;
        for (name, count) in description.capacity.iter() {
            *advert.capacity.get_mut(name) = count.max(advert.capacity.get(name));
        }
        advert.images.extend(description.images.iter().take(LISTED_IMAGES).cloned());
        advert.providers.push(ProviderStatus {
            name: provider.name.clone(),
            plugin: provider.plugin.clone(),
            digest: provider.digest,
            ready: fault.is_none(),
            message: fault.clone().unwrap_or_else(|| description.backend.clone()),
            features: description.features.clone(),
            simulated: description.simulated,
        });
    }
    host.lease.iter().for_each(|lease| apply_lease(lease, &mut advert));
    for (name, count) in &setup.capacity {
        *advert.capacity.get_mut(name) = *count;
    }
    advert.unclaimed = host.unknown_size();
    for size in orphans.iter().filter_map(|uid| host.book.size_of(*uid)) {
        advert.unclaimed += size;
    }
    advert.unknown_vms =
        host.unknown_vms().take(LISTED_UNKNOWN_VMS).map(|owned| owned.uid.clone()).collect();
    host.advert = Arc::new(advert);
    Some(host.advert.clone())
}

/// Adds a lender's terms to an advert. What `agent.toml` says of the remote comes first.
fn apply_lease(lease: &Lease, advert: &mut HostAdvert) {
    (advert.offer, advert.closure) = (lease.offer, lease.closure.clone());
    let (Some(terms), settings) = (&lease.terms, &mut advert.settings) else { return };
    (advert.capacity, advert.images) = (terms.quota.clone(), terms.images.clone());
    settings.control_plane_allowed = false;
    for (key, value) in &terms.labels {
        settings.labels.entry(key.clone()).or_insert_with(|| value.clone());
    }
    for (resource, price) in &terms.prices {
        settings.prices.entry(resource.clone()).or_insert(price.0);
    }
    if settings.storage_classes.is_empty() {
        settings.storage_classes = terms.storage_classes.clone();
    }
}
