//! A guest's console, from this agent's own provider or over a stream to the agent that has it.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::stream::{BoxStream, try_unfold};
use futures::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use shoal_model::Uid;
use shoal_model::provider::ProviderError;
use shoal_node::{Contact, NodeError};
use tokio::time::timeout;

use crate::link::Stream;
use crate::run::Agent;

const FOLLOW_GAP: Duration = Duration::from_millis(250);
/// Above a provider's deadline for one read. A quiet console still sends empty pieces.
const FRAME_PATIENCE: Duration = Duration::from_secs(15);

const DATA: u8 = 0;
const END: u8 = 1;
const UNAVAILABLE: u8 = 2;
const REFUSED: u8 = 3;

/// The first frame of a stream.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Opening {
    Console { uid: Uid, follow: bool },
}

/// Pieces of output. With `follow`, it ends when the guest does.
pub(crate) type Console = BoxStream<'static, Result<Bytes, NodeError>>;

pub(crate) fn local(agent: Arc<Agent>, uid: Uid, follow: bool) -> Console {
    let next = move |cursor: Option<String>| {
        let agent = agent.clone();
        async move {
            let Some(tenancy) = agent.node.tenancy(uid).await? else { return Ok(None) };
            let missing = || {
                NodeError::Unavailable(format!(
                    "{} no longer has the provider {}",
                    tenancy.host, tenancy.provider
                ))
            };
            let key = (tenancy.host.clone(), tenancy.provider.clone());
            let provider = agent.hosts.lock().providers.get(&key).cloned().ok_or_else(missing)?;
            let read =
                async { provider.plugin().await?.console(&tenancy.order, cursor.as_deref()).await };
            let chunk = read.await.map_err(|error| match error {
                ProviderError::TryAgain(cause) => NodeError::Unavailable(cause),
                error => NodeError::Conflict(error.to_string()),
            })?;
            if chunk.data.is_empty() {
                if !follow || tenancy.ended {
                    return Ok(None);
                }
                tokio::time::sleep(FOLLOW_GAP).await;
            }
            Ok(Some((chunk.data.into(), Some(chunk.cursor))))
        }
    };
    try_unfold(None, next).boxed()
}

pub(crate) async fn remote(
    agent: &Agent,
    at: &Contact,
    uid: Uid,
    follow: bool,
) -> Result<Console, NodeError> {
    let lost = || {
        NodeError::Unavailable("the VM's host stopped answering; try again when it is back".into())
    };
    let opened = timeout(FRAME_PATIENCE, agent.links.open(at)).await.map_err(|_| lost())?;
    let mut stream = opened.map_err(|cause| {
        NodeError::Unavailable(format!("the VM's host cannot be reached: {cause}"))
    })?;
    let opening = serde_json::json!(Opening::Console { uid, follow }).to_string();
    stream.frames.send(Bytes::from(opening)).await.map_err(|_| lost())?;
    let next = move |mut stream: Stream| async move {
        let Ok(Some(Ok(mut frame))) = timeout(FRAME_PATIENCE, stream.frames.next()).await else {
            return Err(lost());
        };
        match frame.try_get_u8() {
            Ok(DATA) => Ok(Some((frame.freeze(), stream))),
            Ok(END) => Ok(None),
            Ok(REFUSED) => Err(NodeError::Conflict(String::from_utf8_lossy(&frame).into())),
            _ => Err(NodeError::Unavailable(String::from_utf8_lossy(&frame).into())),
        }
    };
    Ok(try_unfold(stream, next).boxed())
}

/// Serves a stream that a peer opened.
pub(crate) async fn serve(agent: Arc<Agent>, mut stream: Stream) -> Option<()> {
    let opening = timeout(FRAME_PATIENCE, stream.frames.next()).await.ok()??.ok()?;
    let Opening::Console { uid, follow } = serde_json::from_slice(&opening).ok()?;
    let mut console = local(agent, uid, follow);
    loop {
        let (kind, payload) = match console.next().await {
            Some(Ok(data)) => (DATA, data),
            Some(Err(NodeError::Conflict(cause))) => (REFUSED, cause.into()),
            Some(Err(error)) => (UNAVAILABLE, error.to_string().into()),
            None => (END, Bytes::new()),
        };
        stream.frames.send(Bytes::from([&[kind], &payload[..]].concat())).await.ok()?;
        if kind != DATA {
            return SinkExt::<Bytes>::close(&mut stream.frames).await.ok();
        }
    }
}
