//! Keeps this agent on the policy that the ledger names.

mod shadow;

use std::sync::Arc;
use std::time::Duration;

use shoal_model::backoff;
use tokio::sync::Notify;

use crate::error::Result;
use crate::ledger::Ledger;
use crate::plugins::{ActivePolicy, PolicyLoader};
use crate::runtime::{Runtime, Signal, sleep_until_woken};
use crate::services::Services;
pub(crate) use shadow::ShadowController;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub(crate) struct PolicyController {
    /// The policy in use has changed, or there is now none.
    pub(crate) changed: Signal,
    /// A policy has been loaded, and is now in use.
    pub(crate) activated: Signal,
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    policy_loader: Arc<PolicyLoader>,
    active_policy: Arc<ActivePolicy>,
    wake: Notify,
    /// Held during a load, so that a slow load of an older policy cannot finish last.
    loading: tokio::sync::Mutex<()>,
}

impl PolicyController {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            changed: Default::default(),
            activated: Default::default(),
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            policy_loader: services.policy_loader.clone(),
            active_policy: services.active_policy.clone(),
            wake: Default::default(),
            loading: Default::default(),
        })
    }

    pub(crate) fn wake(&self) {
        self.wake.notify_one();
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let retry = self.reconcile().await.err().map(|error| {
                tracing::warn!("the cluster's policy is not in use here: {error}");
                backoff(FIRST_RETRY, failures, LONGEST_RETRY)
            });
            failures = if retry.is_some() { failures + 1 } else { 0 };
            sleep_until_woken(&self.wake, retry).await;
        }
    }

    /// Loads the ledger's policy, unless it is in use. If that fails, the agent has no policy and
    /// VMs queue, since the old policy could break the rules that the new one was set for.
    pub(crate) async fn reconcile(&self) -> Result<()> {
        let _turn = self.loading.lock().await;
        let setting =
            self.ledger.index().plugins.policy().map(|it| (it.choice.clone(), Some(it.writer)));
        let (choice, writer) = setting.unwrap_or_default();
        if self.active_policy.get().is_ok_and(|loaded| loaded.in_use.choice() == choice) {
            return Ok(());
        }
        let outcome = self.policy_loader.load(&choice, writer).await;
        self.active_policy.set(outcome.clone().map_err(|error| {
            format!("{} cannot load the policy {}: {error}", self.rt.name(), choice.name)
        }));
        self.changed.emit(&());
        if outcome.is_ok() {
            tracing::info!("using the policy {}", choice.name);
            self.activated.emit(&());
        }
        outcome.map(drop)
    }
}
