//! Gives the node its policies, from the runtime.

use std::sync::Arc;

use async_trait::async_trait;
use shoal_model::Digest;
use shoal_model::plugin::Kind;
use shoal_model::policy::{PolicyChoice, Question, Ranking};
use shoal_node::{Policies, Policy};
use shoal_runtime::{LoadError, PolicyPlugin, Runtime};
use tokio::runtime::Handle;

use crate::release::Builtin;

pub(crate) struct PolicyLoader {
    pub(crate) runtime: Runtime,
    pub(crate) builtins: &'static [Builtin],
}

#[async_trait]
impl Policies for PolicyLoader {
    async fn load(
        &self,
        choice: &PolicyChoice,
        code: Option<&[u8]>,
    ) -> Result<Arc<dyn Policy>, String> {
        let code = match code {
            Some(code) => code,
            None => &Builtin::find(self.builtins, Kind::Policy, &choice.name)?.code(),
        };
        let refuse = |error: LoadError| format!("the policy {} {error}", choice.name);
        let plugin = Arc::new(self.runtime.load_policy(choice, code).await.map_err(refuse)?);
        let untried = plugin.clone();
        run_on_blocking_thread(async move { untried.try_out().await }).await?.map_err(refuse)?;
        Ok(Arc::new(WasmPolicy(plugin)))
    }
}

struct WasmPolicy(Arc<PolicyPlugin>);

#[async_trait]
impl Policy for WasmPolicy {
    fn digest(&self) -> Digest {
        self.0.digest()
    }

    async fn rank(&self, question: Question) -> Ranking {
        self.0.rank(question).await
    }

    async fn rank_aside(&self, question: Question) -> Ranking {
        let plugin = self.0.clone();
        let ranking = run_on_blocking_thread(async move { plugin.rank(question).await }).await;
        ranking.unwrap_or_else(|cause| Err(cause).into())
    }
}

/// Runs a call off the thread that places VMs, where one that loops would take turns with them.
async fn run_on_blocking_thread<T: Send + 'static>(
    call: impl Future<Output = T> + Send + 'static,
) -> Result<T, String> {
    let runtime = Handle::current();
    tokio::task::spawn_blocking(move || runtime.block_on(call))
        .await
        .map_err(|error| error.to_string())
}
