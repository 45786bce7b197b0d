//! A guest's console and its script's output, wherever it runs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{BoxStream, try_unfold};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shoal_model::Uid;
use shoal_model::api::Vm;
use shoal_model::provider::ProviderError;
use shoal_node::NodeError;

use crate::plugins::script_key;
use crate::run::Agent;
use crate::streams::{Opening, open, pieces};

const FOLLOW_GAP: Duration = Duration::from_millis(250);
/// A cloud sends its whole log at each read.
const LONGEST_FOLLOW_GAP: Duration = Duration::from_secs(2);
const SCRIPT_BYTES: u32 = 64 << 10;

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LogQuery {
    #[serde(default)]
    pub(crate) follow: bool,
    pub(crate) only: Option<Source>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Source {
    Console,
    Script,
}

/// How far each source has been read.
#[derive(Default)]
struct Cursor {
    console: Option<String>,
    script: (String, u64),
    /// The last pause, while nothing comes.
    gap: Duration,
}

/// Pieces of output. With `follow`, it ends when the guest does.
pub(crate) type Console = BoxStream<'static, Result<Bytes, NodeError>>;

pub(crate) fn local(agent: Arc<Agent>, uid: Uid, LogQuery { follow, only }: LogQuery) -> Console {
    let next = move |mut cursor: Cursor| {
        let agent = agent.clone();
        async move {
            let Some((tenancy, provider)) = agent.tenant(uid).await? else { return Ok(None) };
            let (order, mut data) = (&tenancy.order, Vec::new());
            let reads_script = order.spec.startup.is_some() && only != Some(Source::Console);
            if only != Some(Source::Script) {
                match async {
                    provider.plugin().await?.console(order, cursor.console.as_deref()).await
                }
                .await
                {
                    Ok(chunk) => (data, cursor.console) = (chunk.data, Some(chunk.cursor)),
                    Err(ProviderError::Invalid(_)) if reads_script => {}
                    Err(ProviderError::TryAgain(_))
                        if follow && (reads_script || cursor.console.is_some()) => {}
                    Err(ProviderError::TryAgain(cause)) => {
                        return Err(NodeError::Unavailable(cause));
                    }
                    Err(error) => return Err(NodeError::Conflict(error.to_string())),
                }
            }
            if reads_script && data.is_empty() {
                let key = script_key(order);
                let offset = if cursor.script.0 == key { cursor.script.1 } else { 0 };
                // It has no output until it has begun.
                if let Ok((more, next, _)) =
                    provider.guests.scripts.read(&key, offset, SCRIPT_BYTES).await
                {
                    (data, cursor.script) = (more, (key, next));
                }
            }
            if data.is_empty() {
                if !follow || tenancy.ended {
                    return Ok(None);
                }
                cursor.gap = (cursor.gap * 5 / 4).clamp(FOLLOW_GAP, LONGEST_FOLLOW_GAP);
                tokio::time::sleep(cursor.gap).await;
            } else {
                cursor.gap = Duration::ZERO;
            }
            Ok(Some((data.into(), cursor)))
        }
    };
    try_unfold(Cursor::default(), next).boxed()
}

/// A VM's console, wherever it is.
pub(crate) async fn of(agent: Arc<Agent>, vm: &Vm, wanted: LogQuery) -> Result<Console, NodeError> {
    match agent.node.agent_of(vm)? {
        None => Ok(local(agent, vm.uid, wanted)),
        Some(at) => open(&agent, &at, Opening::Console { uid: vm.uid, wanted }).await.map(pieces),
    }
}
