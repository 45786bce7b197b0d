//! A guest's console and its script's output, from this agent's own provider or over a stream to the agent that has it.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::stream::{BoxStream, try_unfold};
use futures::{SinkExt, StreamExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shoal_guest::Pipe;
use shoal_model::Uid;
use shoal_model::api::Vm;
use shoal_model::provider::ProviderError;
use shoal_node::{Contact, NodeError};
use tokio::time::timeout;

use crate::link::{self, Stream};
use crate::plugins::script_key;
use crate::run::Agent;
use crate::session;

const FOLLOW_GAP: Duration = Duration::from_millis(250);
/// A cloud sends its whole log at each read.
const LONGEST_FOLLOW_GAP: Duration = Duration::from_secs(2);
/// Above a provider's deadline for one read. A quiet console still sends empty pieces.
const FRAME_PATIENCE: Duration = Duration::from_secs(15);
const SCRIPT_BYTES: u32 = 64 << 10;

const DATA: u8 = 0;
const END: u8 = 1;
const UNAVAILABLE: u8 = 2;
const REFUSED: u8 = 3;

/// The first frame of a stream.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Opening {
    Chunk { uid: Uid, cursor: Option<String> },
    Console { uid: Uid, wanted: Wanted },
    Session { uid: Uid },
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wanted {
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

fn local(agent: Arc<Agent>, uid: Uid, Wanted { follow, only }: Wanted) -> Console {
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

pub(crate) fn lost() -> NodeError {
    NodeError::Unavailable("the VM's host stopped answering; try again when it is back".into())
}

pub(crate) async fn open(
    agent: &Agent,
    at: &Contact,
    opening: Opening,
) -> Result<Stream, NodeError> {
    let opened = timeout(FRAME_PATIENCE, link::open(agent, at.member)).await.map_err(|_| lost())?;
    let mut stream = opened.map_err(|cause| {
        NodeError::Unavailable(format!("the VM's host cannot be reached: {cause}"))
    })?;
    let opening = serde_json::json!(opening).to_string();
    stream.frames.send(Bytes::from(opening)).await.map_err(|_| lost())?;
    Ok(stream)
}

pub(crate) async fn remote_session(
    agent: &Agent,
    at: &Contact,
    uid: Uid,
) -> Result<Pipe, NodeError> {
    open(agent, at, Opening::Session { uid }).await.map(Stream::into_pipe)
}

/// A VM's console, wherever it is.
pub(crate) async fn of(agent: Arc<Agent>, vm: &Vm, wanted: Wanted) -> Result<Console, NodeError> {
    match agent.node.agent_of(vm)? {
        None => Ok(local(agent, vm.uid, wanted)),
        Some(at) => open(&agent, &at, Opening::Console { uid: vm.uid, wanted }).await.map(pieces),
    }
}

pub(crate) fn pieces(stream: Stream) -> Console {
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
    try_unfold(stream, next).boxed()
}

/// Serves a stream that a peer opened with this frame.
pub(crate) async fn serve(agent: Arc<Agent>, opening: &[u8], mut stream: Stream) -> Option<()> {
    let mut console = match serde_json::from_slice(opening).ok()? {
        Opening::Console { uid, wanted } => local(agent, uid, wanted),
        Opening::Chunk { uid, cursor } => crate::chunk::local(agent, uid, cursor),
        Opening::Session { uid } => {
            session::serve(agent, uid, stream.into_pipe()).await;
            return Some(());
        }
    };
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
