//! The hosts that this agent fronts: what they admit, run and advertise.

mod admit;
mod adopt;
mod advert;
mod age;
mod drain;
mod drive;
mod groups;
mod holding;
mod image_cache;
mod inventory;
mod life;
mod pulls;
mod resize;
mod setup;
mod tend;
mod verify;
mod wish;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shoal_cluster::kinds::{Held, Yielded};
use shoal_model::life::Then;
use shoal_model::provider::{Description, Order, Owned};
use shoal_model::{Digest, HostAdvert, Name, Phase, Resources, Timestamp, Uid};
use shoal_placement::Book;
use tokio::sync::Semaphore;

use crate::error::Result;
use crate::node::State;
use crate::{HostSetup, Node, Provider, ProviderSetup};
pub(crate) use admit::Declined;
pub(crate) use advert::is_known_to_lack;
pub(crate) use life::describe_overdue;
use tend::Tender;
pub use verify::Doubt;

#[derive(Default)]
pub(crate) struct Hosts {
    setups: Vec<HostSetup>,
    local: BTreeMap<Name, LocalHost>,
    /// Each VM that has been admitted here and not yet removed.
    held: BTreeMap<Uid, Place>,
    /// Held VMs whose claim a mark has removed.
    orphans: BTreeSet<Uid>,
    /// Held VMs that a drain has given up, and which only wait to be deleted.
    given_up: BTreeSet<Uid>,
    /// Held VMs whose next size does not fit, each with that size.
    wanting_room: BTreeMap<Uid, Resources>,
    /// VMs that were held before this start, and that no tender has looked at since.
    resumed: BTreeSet<Uid>,
    /// Held VMs that stay only because they are busy.
    finishing: BTreeSet<Uid>,
    /// Held VMs about which their provider's word is not taken, each with the reason and its name.
    doubted: BTreeMap<Uid, (&'static str, Name)>,
    inventories: BTreeMap<Place, Arc<inventory::Inventory>>,
    tenders: BTreeMap<Uid, Tender>,
    /// For each provider, so that one which hangs holds up no other.
    rounds: BTreeMap<Place, Arc<Semaphore>>,
    /// What was held before this start has been looked at.
    is_tended: bool,
    pulls: pulls::Pulls,
}

/// What it takes to ask a VM's provider about its guest.
#[derive(Debug)]
pub struct Tenancy {
    pub host: Name,
    pub provider: Name,
    pub order: Order,
    /// The guest has stopped or failed, and is about to be neither booted again nor removed.
    pub is_at_rest: bool,
    /// Its host is removing it.
    pub is_leaving: bool,
    /// It may be worth dialling.
    pub is_up: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    host: Name,
    provider: Name,
}

struct LocalHost {
    advert: Arc<HostAdvert>,
    since: Timestamp,
    book: Book,
    providers: BTreeMap<Name, Survey>,
    /// Held while a server group is made or removed.
    grouping: Arc<tokio::sync::Mutex<()>>,
    closing: drain::Closing,
}

/// What a provider last said of itself.
#[derive(Clone, Default)]
struct Survey {
    /// Kept through a fault, so that the host's capacity does not jump.
    description: Description,
    /// It has described itself at least once, and as no simulation.
    is_real: bool,
    fault: Option<String>,
    /// Its VMs that this agent does not know. None until it has listed them.
    unknown: Option<Vec<Owned>>,
    /// A reload may have given it another back end, so all of its VMs must be listed again.
    is_stale: bool,
}

impl Hosts {
    pub(crate) fn holds(&self, uid: Uid) -> bool {
        self.held.contains_key(&uid)
    }

    pub(crate) fn provider_digests(&self) -> impl Iterator<Item = Digest> {
        self.setups.iter().flat_map(|host| &host.providers).filter_map(|provider| provider.digest)
    }

    fn provider(&self, host: &Name, provider: &Name) -> Option<&ProviderSetup> {
        let host = self.setups.iter().find(|setup| setup.name == *host)?;
        host.providers.iter().find(|setup| setup.name == *provider)
    }
}

impl LocalHost {
    fn unknown(&self) -> impl Iterator<Item = &Owned> {
        self.providers.values().flat_map(|survey| survey.unknown.iter().flatten())
    }

    fn unknown_size(&self) -> Resources {
        self.unknown().flat_map(|owned| owned.size.iter()).collect()
    }
}

impl Node {
    /// Whether the cluster knows this agent as the one for a host.
    pub(crate) fn fronts(&self, state: &State, host: &Name) -> bool {
        state.index.fleet.hosts().get(host).is_some_and(|fronted| fronted.agent == self.me)
    }

    fn provider_of(&self, host: &Name, provider: &Name) -> Option<Arc<dyn Provider>> {
        self.state.lock().hosts.provider(host, provider).map(|setup| setup.provider.clone())
    }

    /// The VMs that the ledger says a provider here is running.
    pub fn running_vms(&self, host: &Name, provider: &Name) -> Vec<Uid> {
        let state = self.state.lock();
        let runs = |uid: &Uid| {
            let claim = state
                .index
                .vm(*uid)
                .filter(|entry| !entry.deleting)
                .and_then(|entry| entry.claim_of(host, self.me));
            let replica = claim.and_then(|claim| claim.replica.as_ref());
            replica.is_some_and(|one| one.has_run && !one.ended && one.yielded.is_none())
        };
        let held =
            state.hosts.held.iter().filter(|(_, at)| at.host == *host && at.provider == *provider);
        held.map(|(uid, _)| *uid).filter(runs).collect()
    }

    /// A VM that one of this agent's hosts holds.
    pub async fn tenancy(&self, uid: Uid) -> Result<Option<Tenancy>> {
        let Some(holding) = self.read_holding(uid).await? else { return Ok(None) };
        let wish = self.wish(uid, &holding, false);
        let is_leaving = wish.power.is_none() || wish.yielded == Some(Yielded::Leaving);
        // A boot's end is saved before the next boot begins, so this looks one round ahead.
        let mut next = holding.clone();
        next.heed(&wish, self.now());
        next.restart_if_due(&wish, self.now(), self.age(&holding));
        Ok(Some(Tenancy {
            order: holding.order(uid),
            is_at_rest: next.held.ended && !is_leaving && next.sequel() != Then::Delete,
            is_leaving,
            is_up: matches!(holding.held.phase, Phase::Running | Phase::Unknown)
                || holding.held.reason == Held::SCRIPT_FAILED,
            host: holding.host,
            provider: holding.held.provider,
        }))
    }
}
