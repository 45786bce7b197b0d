//! The streams on which one agent reaches another's guests: consoles, chunks of them, and sessions.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::stream::try_unfold;
use futures::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use shoal_model::Uid;
use shoal_node::{Contact, NodeError};
use tokio::time::timeout;

use crate::link::{self, Stream};
use crate::logs::{self, Output, Wanted};
use crate::run::Agent;
use crate::session;

/// Above a provider's deadline for one read. A quiet console still sends empty pieces.
const FRAME_PATIENCE: Duration = Duration::from_secs(15);

const DATA: u8 = 0;
/// The output is whole. With a payload, it ended because the VM left this host.
const END: u8 = 1;
const UNAVAILABLE: u8 = 2;
const REFUSED: u8 = 3;

/// The first frame of a stream.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Opening {
    Chunk {
        uid: Uid,
        cursor: Option<String>,
    },
    Console {
        uid: Uid,
        wanted: Wanted,
        #[serde(default)]
        expects_output: bool,
    },
    Session {
        uid: Uid,
    },
    ResetHostKey {
        uid: Uid,
    },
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

pub(crate) fn pieces(stream: Stream) -> Output {
    let next = move |mut stream: Stream| async move {
        let Ok(Some(Ok(mut frame))) = timeout(FRAME_PATIENCE, stream.frames.next()).await else {
            return Err(lost());
        };
        match frame.try_get_u8() {
            Ok(DATA) => Ok(Some((frame.freeze(), stream))),
            Ok(END) if frame.is_empty() => Ok(None),
            Ok(END) => Err(NodeError::Gone(String::from_utf8_lossy(&frame).into())),
            Ok(REFUSED) => Err(NodeError::Conflict(String::from_utf8_lossy(&frame).into())),
            _ => Err(NodeError::Unavailable(String::from_utf8_lossy(&frame).into())),
        }
    };
    try_unfold(stream, next).boxed()
}

/// Serves a stream that a peer opened with this frame.
pub(crate) async fn serve(agent: Arc<Agent>, opening: &[u8], mut stream: Stream) -> Option<()> {
    let mut console = match serde_json::from_slice(opening).ok()? {
        Opening::Console { uid, wanted, expects_output } => {
            logs::local(agent, uid, wanted, expects_output)
        }
        Opening::Chunk { uid, cursor } => crate::chunk::local(agent, uid, cursor),
        Opening::Session { uid } => {
            session::serve(agent, uid, stream.into_pipe()).await;
            return Some(());
        }
        Opening::ResetHostKey { uid } => {
            let outcome = session::reset_host_key_here(&agent, uid).await;
            return stream.into_pipe().send.send(outcome).await.ok();
        }
    };
    loop {
        let (kind, payload) = match console.next().await {
            Some(Ok(data)) => (DATA, data),
            Some(Err(NodeError::Conflict(cause))) => (REFUSED, cause.into()),
            Some(Err(NodeError::Gone(cause))) => (END, cause.into()),
            Some(Err(error)) => (UNAVAILABLE, error.to_string().into()),
            None => (END, Bytes::new()),
        };
        stream.frames.send(Bytes::from([&[kind], &payload[..]].concat())).await.ok()?;
        if kind != DATA {
            return SinkExt::<Bytes>::close(&mut stream.frames).await.ok();
        }
    }
}
