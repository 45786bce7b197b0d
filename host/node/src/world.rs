//! All that a node is given: its configuration, and the traits through which it acts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::BoxFuture;
use shoal_cluster::{Database, Fleet};
use shoal_model::derived::Group;
use shoal_model::image_cache::CachedImage;
use shoal_model::life::Reach;
use shoal_model::offer::{LoanAnswer, Terms};
use shoal_model::policy::{PolicyChoice, Question, Ranking};
use shoal_model::provider::{Description, Goal, Order, Owned, ProviderError, Report};
use shoal_model::pull::PullProgress;
use shoal_model::{Digest, HostSettings, MemberId, Name, Resources, Timestamp, Uptime};

use crate::error::Result;

pub struct Config {
    pub member: MemberId,
    pub name: Name,
    /// Where peers dial this agent. None if it is outbound only.
    pub address: Option<String>,
    pub cluster_id: String,
    pub version: String,
    /// Must differ at each start, since uids come from it.
    pub seed: u64,
}

#[derive(Clone)]
pub struct HostSetup {
    pub name: Name,
    pub remote: bool,
    pub settings: HostSettings,
    /// What was configured or detected. Providers supply the rest.
    pub capacity: BTreeMap<String, u64>,
    pub providers: Vec<ProviderSetup>,
}

#[derive(Clone)]
pub struct ProviderSetup {
    pub name: Name,
    pub plugin: Name,
    /// The digest of the plugin's code. If the cluster stores that code, this agent keeps its copy.
    pub digest: Option<Digest>,
    pub provider: Arc<dyn Provider>,
}

pub struct World {
    pub clock: Arc<dyn Clock>,
    pub network: Arc<dyn Network>,
    pub store: Arc<dyn Store>,
    pub policies: Arc<dyn Policies>,
    pub tasks: Arc<dyn Tasks>,
    pub seal: Arc<dyn Seal>,
}

/// Signs with this agent's key, checks what others have signed, and draws secrets.
pub trait Seal: Send + Sync {
    fn sign(&self, text: &[u8]) -> String;
    /// The digest of the key that made this seal on this text, if any did.
    fn signer(&self, seal: &str, text: &[u8]) -> Option<Digest>;
    /// Random text that nobody can predict, unlike the node's seeded choices.
    fn new_secret(&self) -> shoal_model::life::Secret;
}

/// Runs the node's tasks, so that a simulation can freeze them or end them at any await.
pub trait Tasks: Send + Sync {
    fn spawn(&self, task: BoxFuture<'static, ()>);
}

/// The clocks that outlast one run of the agent. Timeouts within a run use tokio's clock.
pub trait Clock: Send + Sync {
    /// The wall clock, for what users read. It may jump.
    fn now(&self) -> Timestamp;
    /// The machine's boot clock, for durations that outlast the agent.
    fn uptime(&self) -> Uptime;
}

/// How to reach a member, and the key that it must show.
#[derive(Clone, Debug)]
pub struct Contact {
    pub member: MemberId,
    pub key: Digest,
    /// With no address the member is not dialled, and only an existing link will do.
    pub address: Option<String>,
}

impl Contact {
    pub(crate) fn of(fleet: &Fleet, member: MemberId) -> Option<Self> {
        let address = fleet.advert(member).and_then(|advert| advert.address.clone());
        Some(Self { member, key: fleet.member(member)?.1.key, address })
    }

    /// Every member, by name.
    pub fn of_all(fleet: &Fleet) -> Vec<(Name, Self)> {
        let named = fleet
            .members()
            .filter_map(|(id, member)| Some((member.name.clone(), Self::of(fleet, id)?)));
        let mut all = Vec::from_iter(named);
        all.sort_by(|(one, _), (other, _)| one.cmp(other));
        all
    }
}

/// No answer came. The request may still have been carried out.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Silence(pub String);

#[async_trait]
pub trait Network: Send + Sync {
    /// Delivers to the peer's `Peers::handle_call`. It may wait for ever, since the node sets the
    /// timeout.
    async fn call(&self, to: &Contact, request: Vec<u8>) -> Result<Vec<u8>, Silence>;
    /// Delivers to the peer's `Peers::handle_gossip`, or drops.
    fn gossip(&self, to: MemberId, message: Vec<u8>);
    /// When any bytes last came from the peer. On a slow link, a ping waits behind large messages.
    fn heard_at(&self, peer: MemberId) -> Option<Instant>;
    /// Whether there is a link, whoever dialled. One whose calls go unanswered soon closes.
    fn is_linked(&self, peer: MemberId) -> bool;
    /// Closes any link. It must not call the node before it returns.
    fn hang_up(&self, peer: MemberId);
    /// Whether a new connection would reach the peer. It makes no link, and has its own timeout.
    async fn test_dial(&self, _at: &Contact) -> Result<(), Silence> {
        Err(Silence("this network cannot be tested".into()))
    }
}

pub type StoreJob = Box<dyn FnOnce(&mut Database) + Send>;

pub trait Store: Send + Sync {
    /// Runs jobs one at a time, in the order given, wherever blocking does no harm.
    fn submit(&self, job: StoreJob);
}

#[async_trait]
pub trait Policies: Send + Sync {
    /// Loads a policy and tries it with its settings. A built-in has no `code`.
    async fn load(
        &self,
        choice: &PolicyChoice,
        code: Option<&[u8]>,
    ) -> Result<Arc<dyn Policy>, String>;
}

#[async_trait]
pub trait Policy: Send + Sync {
    fn digest(&self) -> Digest;
    async fn rank(&self, question: Question) -> Ranking;
    /// Ranks for a shadow or a simulation. However long it takes, it must delay no other work.
    async fn rank_aside(&self, question: Question) -> Ranking;
}

/// A provider's `lifecycle`. Every call ends within a deadline of its own.
#[async_trait]
pub trait Provider: Send + Sync {
    async fn describe(&self) -> Result<Description, ProviderError>;
    async fn validate(&self, order: &Order) -> Result<Resources, ProviderError>;
    async fn step(&self, order: &Order, goal: Goal) -> Result<Report, ProviderError>;
    async fn list(&self) -> Result<Vec<Owned>, ProviderError>;
    /// Goes one step further into a running guest that has a login or a script. However often it is
    /// called, a script starts once for each boot.
    async fn visit(&self, _order: &Order, _before: &Reach) -> Reach {
        Reach::Unwatched
    }
    /// How this boot's script ended, if it has. It dials nothing, so the guest may be gone.
    async fn script_outcome(&self, _order: &Order) -> Option<Reach> {
        None
    }
    /// Begins or follows a pull, and says when to call again.
    async fn pull(&self, key: &str, image: &str)
    -> Result<(PullProgress, Duration), ProviderError>;
    /// What its image cache holds. Each image names its VMs by uid.
    async fn image_cache(&self) -> Result<Vec<CachedImage>, ProviderError> {
        Ok(Vec::new())
    }
    /// Removes the cached images that no VM needs, and returns them.
    async fn prune_images(&self, _dry_run: bool) -> Result<Vec<CachedImage>, ProviderError> {
        Ok(Vec::new())
    }
    /// Finds a server group by its name or makes it, and returns its id.
    async fn ensure_group(&self, group: &Group) -> Result<String, ProviderError>;
    /// The provider refuses while the group has VMs.
    async fn remove_group(&self, name: &str) -> Result<(), ProviderError>;
    async fn list_groups(&self) -> Result<Vec<String>, ProviderError>;
    /// Whether the provider leads to another cluster's offer. This is known without its back end,
    /// which may be gone.
    fn fronts_offer(&self) -> bool {
        false
    }
    /// Gives an offer's lender the cluster's answer. `Failed` means that the offer is gone for
    /// good.
    async fn exchange(&self, _answer: LoanAnswer) -> Result<Terms, ProviderError> {
        Err(ProviderError::TryAgain("it fronts no offer".into()))
    }
}
