//! Wires the components of one agent together, and starts them in order.

mod dispatch;
mod subscriptions;

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::StoreError;
use shoal_model::Name;
use tokio::time::sleep;

use crate::admission::Admission;
use crate::controllers::Controllers;
use crate::error::{Halt, NodeError, Result};
use crate::images::Images;
use crate::ledger::Ledger;
use crate::plugins::CodeStore;
use crate::queries::{EndedVms, Queries};
use crate::rpc::{Peers, Request, Response};
use crate::runtime::Stage;
use crate::services::Services;
use crate::world::{Config, HostSetup, World};
use subscriptions::{resync, subscribe_all};

/// How long a start waits for an answer from this member's last address.
const TWIN_TIMEOUT: Duration = Duration::from_secs(2);

/// One agent. Call [`open`](Self::open), pass peers' messages to [`peers`](Self::peers), and then
/// call [`start`](Self::start).
pub struct Node {
    pub ledger: Arc<Ledger>,
    pub peers: Arc<Peers>,
    pub code: Arc<CodeStore>,
    pub images: Arc<Images>,
    pub queries: Queries,
    pub admission: Admission,
    pub controllers: Controllers,
    pub(crate) services: Services,
}

impl Node {
    /// Reads the ledger. The node then answers peers' repairs, but takes no work.
    pub async fn open(config: Config, world: World) -> Result<Arc<Self>> {
        let services = Services::open(config, world).await?;
        let queries = Queries::new(&services);
        let admission = Admission::new(&services, &queries);
        let node = Arc::new(Self {
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            code: services.code.clone(),
            images: services.images.clone(),
            controllers: Controllers::new(&services, &queries, &admission),
            queries,
            admission,
            services,
        });
        node.ledger.set_hook(Arc::<EndedVms>::downgrade(&node.queries.ended));
        node.peers.set_handler(Arc::<Self>::downgrade(&node));
        subscribe_all(&node);
        Ok(node)
    }

    /// Catches up with the peers, takes up this agent's VMs, and begins to take work.
    pub async fn start(&self, setups: Vec<HostSetup>) -> Result<()> {
        let Services { rt, peers, repair, unconfirmed, decisions, .. } = &self.services;
        let Controllers { hosts, placer, policy, shadow, membership, code, offers, .. } =
            &self.controllers;
        self.ledger.check_not_halted().await?;
        self.check_no_twin_runs().await?;
        self.check_others_listen()?;
        retry_while_disk_is_full(|| peers.start_gossip()).await?;
        peers.find_relays().await;
        let listeners = peers.view().other_listeners();
        let has_repaired = repair.catch_up(listeners).await;
        unconfirmed.note_leftovers();
        hosts.open(setups).await?;
        if let Err(error) = policy.reconcile().await {
            tracing::error!("{error}");
        }
        retry_while_disk_is_full(|| hosts.adverts.publish()).await?;

        rt.enter(Stage::Answering);
        resync(self);
        rt.spawn(placer.clone().run());
        rt.spawn(policy.clone().run());
        rt.spawn(shadow.clone().run());
        rt.spawn(decisions.clone().run());
        rt.spawn(hosts.clone().run());
        // Peers are greeted before the first request, which would otherwise find no other keeper.
        peers.greet_all().await;
        unconfirmed.examine_leftovers().await;
        peers.start_counting(has_repaired);
        rt.spawn(membership.clone().run());
        let hosts = hosts.clone();
        rt.spawn(code.clone().run(move || hosts.provider_digests()));
        rt.spawn(offers.clone().run());
        rt.enter(Stage::Serving);
        Ok(())
    }

    pub fn name(&self) -> &Name {
        self.services.rt.name()
    }

    /// Whether [`start`](Self::start) has finished.
    pub fn is_ready(&self) -> bool {
        self.services.rt.has_reached(Stage::Serving)
    }

    /// Returns whether [`start`](Self::start) finished within `limit`.
    pub async fn wait_until_ready(&self, limit: Duration) -> bool {
        self.services.rt.wait_for_stage(Stage::Serving, limit).await
    }

    /// Refuses new changes, and waits a little for those under way.
    pub async fn finish_changes(&self) {
        self.admission.gate.close().await;
    }

    /// Ends every task at its next await, as a crash would. No VM is touched.
    pub fn stop(&self) {
        self.services.rt.stop();
    }

    /// Returns if the node stops by itself. It has then touched no VM, and writes nothing more.
    pub async fn halted(&self) -> Halt {
        self.services.rt.halted().await
    }

    /// Halts if this directory is a copy, and its original runs at the member's last address. Most
    /// often that address leads to this very process, which its seed shows.
    async fn check_no_twin_runs(&self) -> Result<()> {
        let rt = &self.services.rt;
        if let Some(last) = self.peers.contact(rt.me)
            && let Some(address) = &last.address
            && let Some(Response::Run(seed)) =
                self.peers.call_contact(TWIN_TIMEOUT, &last, &Request::Run).await
            && seed != rt.config.seed
        {
            return Err(rt.halt(Halt::Twin(address.clone())));
        }
        Ok(())
    }

    /// Fails if the only member that listens is this one, set to outbound only. The last member
    /// that listens must go on listening, or no two members would ever meet again.
    fn check_others_listen(&self) -> Result<()> {
        let view = self.peers.view();
        if self.peers.is_outbound_only() && view.index.fleet.listeners().eq([view.me]) {
            return Err(NodeError::Conflict(format!(
                "{} is the only member that listens, so it cannot be outbound only; take \
                 `outbound_only` out of agent.toml until another that listens has joined",
                self.name()
            )));
        }
        Ok(())
    }
}

/// Repeats a write that starting needs, until the disk has room for it.
async fn retry_while_disk_is_full<F: Future<Output = Result<()>>>(
    write: impl Fn() -> F,
) -> Result<()> {
    let mut outcome = write().await;
    if let Err(NodeError::Store(StoreError::Full)) = outcome {
        tracing::error!("the disk is full, so the agent waits; it starts once there is room");
    }
    while let Err(NodeError::Store(StoreError::Full)) = outcome {
        sleep(Duration::from_secs(1)).await;
        outcome = write().await;
    }
    outcome
}
