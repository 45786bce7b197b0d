//! Fetches the code of each pushed plugin, and removes code that nothing names.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use shoal_model::{Digest, backoff};
use tokio::sync::Notify;

use crate::error::Result;
use crate::ledger::Ledger;
use crate::plugins::{CodeStore, UNUSED_CODE_GRACE};
use crate::runtime::{instant, sleep_until_woken};
use crate::services::Services;

/// The code of this many of the latest policies is kept, so that a rollback finds it.
const KEPT_POLICIES: usize = 10;
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);

pub(crate) struct CodeController {
    ledger: Arc<Ledger>,
    code: Arc<CodeStore>,
    wake: Notify,
}

impl CodeController {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            ledger: services.ledger.clone(),
            code: services.code.clone(),
            wake: Default::default(),
        })
    }

    pub(crate) fn wake(&self) {
        self.wake.notify_one();
    }

    /// Runs the controller's loop. `providers` gives the code that this agent's providers run,
    /// which the ledger need not name.
    pub(crate) async fn run(self: Arc<Self>, providers: impl Fn() -> Vec<Digest> + Sync) {
        // Nothing is removed at first. An agent that restarts in the middle of a swap has forgotten
        // which code was wanted.
        let (sweep_from, mut failures) = (instant() + UNUSED_CODE_GRACE, 0);
        loop {
            let is_whole = self.reconcile(instant() > sweep_from, &providers).await.is_ok();
            let retry = backoff(FIRST_RETRY, failures, LONGEST_RETRY);
            failures = if is_whole { 0 } else { failures + 1 };
            sleep_until_woken(&self.wake, (!is_whole).then_some(retry)).await;
        }
    }

    async fn reconcile(&self, may_sweep: bool, providers: impl Fn() -> Vec<Digest>) -> Result<()> {
        let stored = self.code.digests().await?;
        if may_sweep {
            let mut kept = self.read_named_digests().await?;
            kept.extend(providers());
            self.code
                .remove_unwanted(stored.iter().copied().filter(|it| !kept.contains(it)).collect())
                .await?;
        }
        let pushed = Vec::from_iter(
            self.ledger.index().plugins.pushed().map(|(_, it)| (it.shape.digest, it.writer)),
        );
        let mut outcome = Ok(());
        for (digest, writer) in pushed.into_iter().filter(|(digest, _)| !stored.contains(digest)) {
            outcome = self.code.get_from(digest, Some(writer)).await.and(outcome);
        }
        outcome
    }

    /// The digests of the code that the ledger names: policies, the shadow and pushed plugins.
    async fn read_named_digests(&self) -> Result<BTreeSet<Digest>> {
        let mut named = BTreeSet::new();
        for setting in self.ledger.policy_settings().await? {
            named.extend(setting.choice.digest.filter(|_| named.len() < KEPT_POLICIES));
        }
        let plugins = &self.ledger.index().plugins;
        named.extend(plugins.policy().and_then(|setting| setting.choice.digest));
        named.extend(plugins.shadow().and_then(|setting| setting.choice.as_ref()?.digest));
        named.extend(plugins.pushed().map(|(_, pushed)| pushed.shape.digest));
        Ok(named)
    }
}
