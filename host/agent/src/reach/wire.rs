//! What two agents send on a stream when one reaches a guest of the other.

use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::stream::{BoxStream, try_unfold};
use futures::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use shoal_model::Uid;
use shoal_node::{Contact, NodeError};
use tokio::time::timeout;

use crate::link::{Stream, StreamRouter};
use crate::spool::Source;

/// How long to wait for a frame. It is above a provider's deadline for one read. A quiet console
/// still sends empty pieces.
const FRAME_TIMEOUT: Duration = Duration::from_secs(15);

const DATA: u8 = 0;
/// The output is whole. With a payload, it ended because the VM left this host.
const END: u8 = 1;
const UNAVAILABLE: u8 = 2;
const REFUSED: u8 = 3;

/// Which of a VM's output a reader asks for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LogQuery {
    pub(crate) follow: bool,
    pub(crate) only: Option<Source>,
}

impl LogQuery {
    pub(super) fn has(self, source: Source) -> bool {
        self.only.is_none_or(|only| only == source)
    }
}

/// Pieces of output. While a follower has nothing to read, it gets empty ones.
pub(crate) type Output = BoxStream<'static, Result<Bytes, NodeError>>;

/// The first frame of a stream.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StreamRequest {
    Chunk { uid: Uid, cursor: Option<String> },
    Console { uid: Uid, wanted: LogQuery, expects_output: bool },
    Session { uid: Uid },
    ResetHostKey { uid: Uid },
}

pub(crate) fn host_lost() -> NodeError {
    NodeError::Unavailable("the VM's host stopped answering; try again when it is back".into())
}

pub(super) async fn open(
    router: &StreamRouter,
    at: &Contact,
    request: StreamRequest,
) -> Result<Stream, NodeError> {
    let opened = timeout(FRAME_TIMEOUT, router.open(at.member)).await.map_err(|_| host_lost())?;
    let mut stream = opened.map_err(|cause| {
        NodeError::Unavailable(format!("the VM's host cannot be reached: {cause}"))
    })?;
    let request = serde_json::json!(request).to_string();
    stream.frames.send(Bytes::from(request)).await.map_err(|_| host_lost())?;
    Ok(stream)
}

pub(super) fn receive_output(stream: Stream) -> Output {
    let next = move |mut stream: Stream| async move {
        let Ok(Some(Ok(mut frame))) = timeout(FRAME_TIMEOUT, stream.frames.next()).await else {
            return Err(host_lost());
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

/// The other end of [`receive_output`].
pub(super) async fn send_output(mut output: Output, mut stream: Stream) -> Option<()> {
    loop {
        let (kind, payload) = match output.next().await {
            Some(Ok(data)) => (DATA, data),
            Some(Err(NodeError::Conflict(cause))) => (REFUSED, cause.into()),
            Some(Err(NodeError::Gone(cause))) => (END, cause.into()),
            Some(Err(error)) => (UNAVAILABLE, error.to_string().into()),
            None => (END, Bytes::new()),
        };
        stream.frames.send(Bytes::from([&[kind], &payload[..]].concat())).await.ok()?;
        if kind != DATA {
            return stream.close().await;
        }
    }
}
