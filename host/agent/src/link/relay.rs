//! Streams to and from members that are outbound only, by way of those that listen.
//!
//! Such a stream begins with a [`RelayRequest`]. The relay answers with an empty frame, or with why it
//! cannot go on, and then copies frames both ways without reading them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Sink, SinkExt, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use shoal_model::MemberId;
use shoal_node::{Node, Silence};
use tokio::time::timeout;

use super::links::Links;
use super::stream::Stream;

const OPEN_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
struct RelayRequest {
    relay_to: MemberId,
    /// Whether the relay may use another relay.
    may_pass: bool,
}

/// Opens streams to any member, and passes on those that are meant for another.
#[derive(Clone)]
pub(crate) struct StreamRouter {
    pub(crate) node: Arc<Node>,
    pub(crate) links: Arc<Links>,
}

impl StreamRouter {
    pub(crate) async fn open(&self, to: MemberId) -> Result<Stream, Silence> {
        self.open_for(RelayRequest { relay_to: to, may_pass: true }).await
    }

    async fn open_for(&self, request: RelayRequest) -> Result<Stream, Silence> {
        let next_hop = self.node.peers.next_hop_to(request.relay_to, request.may_pass).await?;
        let mut stream = self.links.get_or_dial(&next_hop).await?.open().await?;
        if next_hop.member == request.relay_to {
            return Ok(stream);
        }
        let closed = || Silence("the link to its relay closed".into());
        let onward = RelayRequest { may_pass: self.node.peers.is_outbound_only(), ..request };
        let onward = Bytes::from(serde_json::json!(onward).to_string());
        stream.frames.send(onward).await.map_err(|_| closed())?;
        match stream.frames.next().await {
            Some(Ok(cause)) if cause.is_empty() => Ok(stream),
            Some(Ok(cause)) => Err(Silence(String::from_utf8_lossy(&cause).into())),
            _ => Err(closed()),
        }
    }

    /// Returns a stream that is meant for this agent, with its first frame. A stream that is meant
    /// for another member is relayed to its end, and then None is returned.
    pub(crate) async fn accept(&self, mut stream: Stream) -> Option<(Bytes, Stream)> {
        let first = timeout(OPEN_TIMEOUT, stream.frames.next()).await.ok()??.ok()?;
        let Ok(request) = serde_json::from_slice(&first) else {
            return Some((first.freeze(), stream));
        };
        self.relay(request, stream).await;
        None
    }

    async fn relay(&self, request: RelayRequest, mut near: Stream) -> Option<()> {
        let mut far = match timeout(OPEN_TIMEOUT, self.open_for(request)).await.ok()? {
            Ok(far) => far,
            Err(Silence(cause)) => {
                near.frames.send(Bytes::from(cause)).await.ok()?;
                return near.close().await;
            }
        };
        near.frames.send(Bytes::new()).await.ok()?;
        let (near, far) = ((&mut near.frames).split(), (&mut far.frames).split());
        // Each direction runs to its own end, since a host that has stopped reading may still send.
        tokio::join!(copy(near.1, far.0), copy(far.1, near.0));
        Some(())
    }
}

async fn copy(
    from: impl futures::Stream<Item = std::io::Result<bytes::BytesMut>> + Unpin,
    mut to: impl Sink<Bytes, Error = std::io::Error> + Unpin,
) {
    to.send_all(&mut from.map_ok(Bytes::from)).await.ok();
    to.close().await.ok();
}
