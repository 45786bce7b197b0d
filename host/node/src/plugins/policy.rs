//! Loads policies, and holds the one that is in use.

use std::sync::Arc;

use parking_lot::Mutex;
use shoal_cluster::kinds::PolicyTag;
use shoal_model::MemberId;
use shoal_model::document::{Invalid, check_depth};
use shoal_model::policy::{PolicyChoice, PolicyInUse};

use super::code::CodeStore;
use crate::error::{NodeError, Result};
use crate::rpc::Response;
use crate::world::{Policies, Policy, World};

const MAX_SETTINGS_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct LoadedPolicy {
    pub(crate) in_use: Arc<PolicyInUse>,
    pub(crate) policy: Arc<dyn Policy>,
}

impl LoadedPolicy {
    /// What this agent's advert says of the policy.
    pub(crate) fn tag(&self) -> PolicyTag {
        let PolicyInUse { name, digest, .. } = &*self.in_use;
        PolicyTag { name: name.clone(), code: *digest, stamp: self.in_use.choice().stamp() }
    }
}

/// The policy in use, or why there is none. A swap is one pointer change, and decisions that are
/// under way finish on the old policy.
pub(crate) struct ActivePolicy(Mutex<Result<LoadedPolicy, String>>);

impl Default for ActivePolicy {
    fn default() -> Self {
        Self(Mutex::new(Err("no policy is loaded yet".into())))
    }
}

impl ActivePolicy {
    pub(crate) fn get(&self) -> Result<LoadedPolicy, String> {
        self.0.lock().clone()
    }

    pub(crate) fn set(&self, policy: Result<LoadedPolicy, String>) {
        *self.0.lock() = policy;
    }
}

pub(crate) struct PolicyLoader {
    code: Arc<CodeStore>,
    policies: Arc<dyn Policies>,
}

impl PolicyLoader {
    pub(crate) fn new(code: &Arc<CodeStore>, world: &World) -> Arc<Self> {
        Arc::new(Self { code: code.clone(), policies: world.policies.clone() })
    }

    /// Gets a policy's code, and loads it. `source` is the peer most likely to have the code.
    pub(crate) async fn load(
        &self,
        choice: &PolicyChoice,
        source: Option<MemberId>,
    ) -> Result<LoadedPolicy> {
        let code = match choice.digest {
            Some(digest) => Some(self.code.get_from(digest, source).await?),
            None => None,
        };
        self.instantiate(choice, code.as_deref()).await
    }

    /// Checks a policy that a user gave, and loads it. Code that came with it is not stored.
    pub(crate) async fn load_candidate(
        &self,
        choice: &PolicyChoice,
        code: Option<&[u8]>,
    ) -> Result<LoadedPolicy> {
        if serde_json::json!(choice.settings).to_string().len() > MAX_SETTINGS_BYTES {
            let limit = format!("may be {}KiB at most", MAX_SETTINGS_BYTES >> 10);
            return Err(Invalid::at(["settings"], limit).into());
        }
        check_depth("settings", choice.settings.values())?;
        match code {
            Some(_) => self.instantiate(choice, code).await,
            None => self.load(choice, None).await,
        }
    }

    /// Tells the agent that is about to swap the policy whether it loads here.
    pub(crate) async fn answer_trial(
        &self,
        choice: &PolicyChoice,
        from: MemberId,
    ) -> Result<Response> {
        match self.load(choice, Some(from)).await {
            Ok(_) => Ok(Response::Done),
            Err(NodeError::Invalid(fault)) => Ok(Response::BadPolicy(fault.message)),
            Err(error) => Err(error),
        }
    }

    async fn instantiate(
        &self,
        choice: &PolicyChoice,
        code: Option<&[u8]>,
    ) -> Result<LoadedPolicy> {
        let policy = self.policies.load(choice, code).await.map_err(Invalid::whole)?;
        let in_use = Arc::new(PolicyInUse::new(choice.clone(), policy.digest()));
        Ok(LoadedPolicy { in_use, policy })
    }
}
