//! Streams to and from members that are outbound only, by way of those that listen.
//!
//! Such a stream begins with a [`Passage`]. The relay answers with an empty frame, or with why it
//! cannot go on, and then copies frames both ways without reading them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Sink, SinkExt, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use shoal_model::MemberId;
use shoal_node::Silence;
use tokio::time::timeout;

use super::Stream;
use crate::run::Agent;
use crate::streams;

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
struct Passage {
    relay_to: MemberId,
    /// Whether the relay may use another.
    may_pass: bool,
}

/// Opens a stream to a peer's [`streams::serve`].
pub(crate) async fn open(agent: &Agent, to: MemberId) -> Result<Stream, Silence> {
    open_by(agent, Passage { relay_to: to, may_pass: true }).await
}

async fn open_by(agent: &Agent, passage: Passage) -> Result<Stream, Silence> {
    let way = agent.node.way_to(passage.relay_to, passage.may_pass).await?;
    let mut stream = agent.links.link(&way).await?.open().await?;
    if way.member == passage.relay_to {
        return Ok(stream);
    }
    let closed = || Silence("the link to its relay closed".into());
    let onward = serde_json::json!(Passage { may_pass: agent.node.is_outbound_only(), ..passage });
    stream.frames.send(Bytes::from(onward.to_string())).await.map_err(|_| closed())?;
    match stream.frames.next().await {
        Some(Ok(cause)) if cause.is_empty() => Ok(stream),
        Some(Ok(cause)) => Err(Silence(String::from_utf8_lossy(&cause).into())),
        _ => Err(closed()),
    }
}

/// Serves a stream that a peer opened, or passes it on.
pub(super) async fn serve(agent: Arc<Agent>, mut near: Stream) -> Option<()> {
    let first = timeout(PATIENCE, near.frames.next()).await.ok()??.ok()?;
    let Ok(passage) = serde_json::from_slice(&first) else {
        return streams::serve(agent, &first, near).await;
    };
    let mut far = match timeout(PATIENCE, open_by(&agent, passage)).await.ok()? {
        Ok(far) => far,
        Err(Silence(cause)) => {
            near.frames.send(Bytes::from(cause)).await.ok()?;
            return SinkExt::<Bytes>::close(&mut near.frames).await.ok();
        }
    };
    near.frames.send(Bytes::new()).await.ok()?;
    let (near, far) = ((&mut near.frames).split(), (&mut far.frames).split());
    // Each way runs to its own end: a host that has stopped reading may still have last words.
    tokio::join!(copy(near.1, far.0), copy(far.1, near.0));
    Some(())
}

async fn copy(
    from: impl futures::Stream<Item = std::io::Result<bytes::BytesMut>> + Unpin,
    mut to: impl Sink<Bytes, Error = std::io::Error> + Unpin,
) {
    to.send_all(&mut from.map_ok(Bytes::from)).await.ok();
    to.close().await.ok();
}
