//! The shared components that queries, admission and controllers are built from.

use std::sync::Arc;

use crate::error::Result;
use crate::images::Images;
use crate::ledger::Ledger;
use crate::plugins::{ActivePolicy, CodeStore, PolicyLoader};
use crate::replication::{NameRegistry, Repair, Replicator, UnconfirmedCreates};
use crate::rpc::Peers;
use crate::runtime::{Deadlines, Runtime};
use crate::scheduler::{DecisionLog, Scheduler};
use crate::world::{Config, Seal, World};

/// The handles to an agent's shared components, from which queries, admission and controllers are
/// built. Only the wiring in `node/` keeps this struct. Each component above takes the handles that
/// it needs.
pub(crate) struct Services {
    pub(crate) rt: Arc<Runtime>,
    pub(crate) deadlines: Arc<Deadlines>,
    pub(crate) seal: Arc<dyn Seal>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) replicator: Arc<Replicator>,
    pub(crate) unconfirmed: Arc<UnconfirmedCreates>,
    pub(crate) names: Arc<NameRegistry>,
    pub(crate) repair: Arc<Repair>,
    pub(crate) code: Arc<CodeStore>,
    pub(crate) policy_loader: Arc<PolicyLoader>,
    pub(crate) active_policy: Arc<ActivePolicy>,
    pub(crate) images: Arc<Images>,
    pub(crate) decisions: Arc<DecisionLog>,
    pub(crate) scheduler: Arc<Scheduler>,
}

impl Services {
    pub(crate) async fn open(config: Config, world: World) -> Result<Self> {
        let rt = Runtime::new(config, &world);
        let ledger = Ledger::open(&rt, world.store.clone()).await?;
        let peers = Peers::new(&rt, &ledger, &world);
        let replicator = Replicator::new(&rt, &ledger, &peers);
        let unconfirmed = UnconfirmedCreates::new(&rt, &replicator);
        let code = CodeStore::new(&ledger, &peers);
        let active_policy = Arc::default();
        let images = Images::new(&rt, &ledger, &peers);
        let decisions = DecisionLog::new(&rt, &ledger);
        Ok(Self {
            deadlines: Arc::default(),
            names: NameRegistry::new(&replicator, &unconfirmed),
            repair: Repair::new(&rt, &ledger, &peers),
            policy_loader: PolicyLoader::new(&code, &world),
            scheduler: Scheduler::new(&rt, &peers, &images, &active_policy, &decisions),
            seal: world.seal,
            rt,
            ledger,
            peers,
            replicator,
            unconfirmed,
            code,
            active_policy,
            images,
            decisions,
        })
    }
}
