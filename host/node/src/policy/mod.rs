//! Which policy this agent uses. A swap is one pointer change, and decisions under way finish on
//! the old policy.

mod shadow;
mod simulate;
mod swap;

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::PolicyTag;
use shoal_model::MemberId;
use shoal_model::document::{Invalid, check_depth};
use shoal_model::policy::{PolicyChoice, PolicyInUse};
use shoal_placement::backoff;

use crate::error::Result;
use crate::node::nap;
use crate::{Node, Policy};
pub(crate) use shadow::{Shadowing, Tally};

const MAX_SETTINGS_BYTES: usize = 64 << 10;
/// The name whose keepers store the policy and its shadow.
const KEEPERS_NAME: &str = "policy";

#[derive(Clone)]
pub(crate) struct Loaded {
    pub(crate) in_use: Arc<PolicyInUse>,
    pub(crate) policy: Arc<dyn Policy>,
}

impl Loaded {
    pub(crate) fn tag(&self) -> PolicyTag {
        let PolicyInUse { name, digest, .. } = &*self.in_use;
        PolicyTag { name: name.clone(), code: *digest, stamp: self.in_use.choice().stamp() }
    }
}

fn retry_gap(failures: u64) -> Duration {
    backoff(Duration::from_secs(1), failures, Duration::from_secs(60))
}

impl Node {
    /// Loads the ledger's policy, unless it is in use. If that fails, VMs queue: the old one
    /// could break the rules that the new one was set for.
    pub(crate) async fn follow_policy(self: &Arc<Self>) -> Result<()> {
        let _turn = self.loading_policy.lock().await;
        let (choice, writer) = {
            let state = self.state.lock();
            let setting = state.index.plugins.policy();
            let choice = setting.map(|setting| setting.choice.clone()).unwrap_or_default();
            if state.policy.as_ref().is_ok_and(|loaded| loaded.in_use.choice() == choice) {
                return Ok(());
            }
            (choice, setting.map(|setting| setting.writer))
        };
        let outcome = self.load_policy(&choice, writer).await;
        let mut state = self.state.lock();
        state.policy = outcome.clone().map_err(|error| {
            format!("{} cannot load the policy {}: {error}", self.name(), choice.name)
        });
        self.advert_changed.notify_one();
        if outcome.is_ok() {
            tracing::info!("using the policy {}", choice.name);
            self.retry_queue(&mut state);
        }
        outcome.map(drop)
    }

    pub(crate) async fn policy_loop(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let retry = self.follow_policy().await.err().map(|error| {
                tracing::warn!("the cluster's policy is not in use here: {error}");
                retry_gap(failures)
            });
            failures = if retry.is_some() { failures + 1 } else { 0 };
            nap(&self.policy_changed, retry).await;
        }
    }

    /// `source` is the peer most likely to have the code.
    pub(crate) async fn load_policy(
        self: &Arc<Self>,
        choice: &PolicyChoice,
        source: Option<MemberId>,
    ) -> Result<Loaded> {
        let code = match choice.digest {
            Some(digest) => Some(self.code_from(digest, source).await?),
            None => None,
        };
        self.load_code(choice, code.as_deref()).await
    }

    /// Checks what a user gave, and loads it here. It stores nothing.
    async fn load_candidate(
        self: &Arc<Self>,
        choice: &PolicyChoice,
        code: Option<&[u8]>,
    ) -> Result<Loaded> {
        if serde_json::json!(choice.settings).to_string().len() > MAX_SETTINGS_BYTES {
            let limit = format!("may be {}KiB at most", MAX_SETTINGS_BYTES >> 10);
            return Err(Invalid::at(["settings"], limit).into());
        }
        check_depth("settings", choice.settings.values())?;
        match code {
            Some(_) => self.load_code(choice, code).await,
            None => self.load_policy(choice, None).await,
        }
    }

    async fn load_code(&self, choice: &PolicyChoice, code: Option<&[u8]>) -> Result<Loaded> {
        let policy = self.world.policies.load(choice, code).await.map_err(Invalid::whole)?;
        Ok(Loaded { in_use: Arc::new(PolicyInUse::new(choice.clone(), policy.digest())), policy })
    }
}
