//! The hosts that this agent fronts: its own machine, and its remotes.
//!
//! | Part | Job |
//! |---|---|
//! | [`LocalHosts`] | Each host's providers, capacity and VMs, in memory |
//! | [`Holds`] | Checks a VM against a host, and sets room aside for it |
//! | [`VmController`] | Admits each assigned VM, and has its provider bring it to its goal |
//! | [`Drains`] | Moves VMs off a host that drains |
//! | [`Surveys`] | Asks providers how they are, and which VMs they have |
//! | [`LeaseController`] | Talks to the lenders of remotes that are borrowed offers |
//! | [`Adverts`] | Tells the cluster about the hosts |
//! | [`HostImages`] | Pulls, lists and prunes images |

mod advert;
mod borrow;
mod drain;
mod groups;
mod holds;
mod images;
mod inventory;
mod local;
mod setup;
mod survey;
mod vms;

use std::sync::Arc;

use shoal_model::Digest;

use crate::ledger::Ledger;
use crate::replication::Replicator;
use crate::runtime::Runtime;
use crate::services::Services;
use advert::Adverts;
use borrow::LeaseController;
use drain::Drains;
use groups::ServerGroups;
use holds::Holds;
use images::HostImages;
use local::LocalHosts;
use survey::Surveys;
pub use vms::{Doubt, Tenancy, VmController};

pub struct HostController {
    pub vms: Arc<VmController>,
    pub(crate) holds: Arc<Holds>,
    pub(crate) drains: Arc<Drains>,
    pub(crate) adverts: Arc<Adverts>,
    pub(crate) images: Arc<HostImages>,
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    replicator: Arc<Replicator>,
    local: Arc<LocalHosts>,
    surveys: Arc<Surveys>,
}

impl HostController {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        let local = LocalHosts::new(services);
        let groups = ServerGroups::new(services, &local);
        let holds = Holds::new(services, &local, &groups);
        let vms = VmController::new(services, &local, &groups, &holds);
        let drains = Drains::new(services, &local, &vms);
        let surveys = Surveys::new(services, &local, &groups, &vms);
        let leases = LeaseController::new(services, &local, &surveys);
        let adverts = Adverts::new(services, &local, &vms, &drains, &leases);
        let images = HostImages::new(services, &local, &surveys, &adverts);
        Arc::new(Self {
            vms,
            holds,
            drains,
            adverts,
            images,
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            replicator: services.replicator.clone(),
            local,
            surveys,
        })
    }

    pub(crate) async fn run(self: Arc<Self>) {
        tokio::join!(self.surveys.run(), self.adverts.run());
    }

    pub(crate) fn mark_advert_stale(&self) {
        self.local.mark_advert_stale();
    }

    /// The code that this agent's providers run.
    pub(crate) fn provider_digests(&self) -> Vec<Digest> {
        self.local.providers().into_iter().filter_map(|(_, provider)| provider.digest).collect()
    }
}
