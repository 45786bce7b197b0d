//! Lists hosts, with their use.

mod drain;

use std::ops::Bound;
use std::sync::Arc;

use shoal_cluster::AdvertisedHost;
use shoal_model::Name;
use shoal_model::api::{Host, HostStatus, Page};

use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::rpc::Peers;
use crate::scheduler::Scheduler;
use crate::services::Services;
use crate::view::ClusterView;

pub struct HostQueries {
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    scheduler: Arc<Scheduler>,
}

impl HostQueries {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            scheduler: services.scheduler.clone(),
        })
    }

    pub fn list(&self, cursor: Option<Name>, limit: usize) -> Page<Host> {
        let view = self.peers.view();
        let after = (cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let hosts = view.index.fleet.hosts().range(after);
        let mut hosts = hosts.filter_map(|(_, advertised)| render_host(&view, advertised));
        let items: Vec<_> = hosts.by_ref().take(limit).collect();
        let next = hosts.next().and(items.last()).map(|last| last.name.to_string());
        Page { items, next }
    }

    pub fn get(&self, name: &Name) -> Result<Host> {
        let view = self.peers.view();
        let host = view.index.fleet.hosts().get(name).and_then(|it| render_host(&view, it));
        host.ok_or_else(|| NodeError::no_host(&view.index.fleet, name))
    }
}

fn render_host(
    view: &ClusterView<'_>,
    AdvertisedHost { agent, host }: &AdvertisedHost,
) -> Option<Host> {
    let fleet = &view.index.fleet;
    let ((uid, member), advert) = (fleet.member(*agent)?, fleet.advert(*agent)?);
    let mut load = view.index.load(&host.name);
    load.used += &host.unclaimed;
    for name in host.capacity.custom.keys() {
        load.used.custom.entry(name.clone()).or_default();
    }
    let status = HostStatus {
        state: view.membership.state_of(*agent),
        agent: member.name.clone(),
        address: advert.address.clone(),
        outbound_only: advert.address.is_none(),
        version: advert.version.clone(),
        remote: host.remote,
        cordoned: host.closure.is_some(),
        draining: host.is_draining(),
        policy: advert.policy.as_ref().map(|tag| tag.name.clone()),
        providers: host.providers.clone(),
        images: host.images.clone(),
        capacity: host.capacity.clone(),
        used: load.used,
        vms: load.vms,
        unknown_vms: host.unknown_vms.clone(),
    };
    let (kind, name, settings) = ("host".into(), host.name.clone(), host.settings.clone());
    Some(Host {
        kind,
        name,
        settings,
        uid,
        generation: advert.sequence,
        created_at: host.since,
        status,
    })
}
