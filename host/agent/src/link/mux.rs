//! One connection to a peer, split by yamux. The dialler's first stream is the lane for calls and
//! gossip; either side may open more, for a guest's bytes.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use shoal_model::MemberId;
use shoal_node::{Node, Silence};
use tokio::io::{AsyncRead, AsyncWrite, BufWriter};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use yamux::{Config, Connection, ConnectionError, Mode};

use super::lane::Lane;
use super::stream::Stream;

/// The most streams that one side may have open. yamux ends the connection past its own limit, so
/// each side stays below half of that.
const OPEN_STREAMS: usize = 200;

pub(super) struct Link {
    pub(super) lane: Lane,
    opens: mpsc::Sender<oneshot::Sender<yamux::Stream>>,
    permits: Arc<tokio::sync::Semaphore>,
    closed: CancellationToken,
}

impl Link {
    /// Makes a link, and the future that drives it. The link lives for as long as the future runs.
    /// Streams that the peer opens go to `inbound`.
    pub(super) fn new<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        node: Arc<Node>,
        inbound: mpsc::UnboundedSender<Stream>,
        peer: MemberId,
        socket: S,
        mode: Mode,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send + use<S>) {
        let ((lane, outgoing), (opens, requests)) = (Lane::new(), mpsc::channel(OPEN_STREAMS));
        let permits = Arc::new(tokio::sync::Semaphore::new(OPEN_STREAMS));
        let link = Arc::new(Self { lane, opens, permits, closed: CancellationToken::new() });
        let listener = link.clone();
        let socket = InspectReader::new(socket, move |_| listener.lane.note_bytes());
        // Buffered, or each frame's head and body would be a TLS record and a write apiece.
        let connection = Connection::new(BufWriter::new(socket).compat(), Config::default(), mode);
        let mut mux = Mux { connection, requests, opening: None };
        let this = link.clone();
        let work = async move {
            let run = async {
                let first = match mode {
                    Mode::Client => {
                        poll_fn(|context| mux.connection.poll_new_outbound(context)).await?
                    }
                    Mode::Server => poll_fn(|context| mux.poll_inbound(context)).await?,
                };
                let streams = async {
                    loop {
                        let stream = poll_fn(|context| mux.poll_inbound(context)).await?;
                        if node.peers.is_listed(peer) {
                            inbound.send(stream.into()).ok();
                        }
                    }
                };
                tokio::select! {
                    outcome = this.lane.run(&node, peer, first.into(), outgoing) => outcome,
                    outcome = streams => outcome,
                }
            };
            if let Some(Err(error)) = this.closed.run_until_cancelled::<_>(run).await {
                tracing::debug!("the link to {peer} ended: {error}");
            }
            this.close();
        };
        (link, work)
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
        self.lane.fail_calls();
    }

    /// Whether the link is still open. The check closes a link that has gone quiet, since TCP can
    /// take many minutes to give up on it.
    pub(super) fn is_usable(&self) -> bool {
        if self.lane.is_stalled() {
            self.close();
        }
        !self.closed.is_cancelled()
    }

    pub(super) async fn open(&self) -> Result<Stream, Silence> {
        let busy = |_| Silence(format!("{OPEN_STREAMS} streams to it are already open"));
        let permit = self.permits.clone().try_acquire_owned().map_err(busy)?;
        let (reply, stream) = oneshot::channel();
        self.opens.send(reply).await.ok();
        let stream = stream.await.map_err(|_| Silence("its link closed".into()))?;
        Ok(Stream { permit: Some(permit), ..stream.into() })
    }
}

struct Mux<S> {
    connection: Connection<Compat<BufWriter<S>>>,
    requests: mpsc::Receiver<oneshot::Sender<yamux::Stream>>,
    opening: Option<oneshot::Sender<yamux::Stream>>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Mux<S> {
    /// Opens the streams that were asked for, and moves the bytes of all, until the peer opens one.
    fn poll_inbound(&mut self, context: &mut Context<'_>) -> Poll<anyhow::Result<yamux::Stream>> {
        loop {
            if self.opening.is_none() {
                let Poll::Ready(request @ Some(_)) = self.requests.poll_recv(context) else {
                    break;
                };
                self.opening = request;
            }
            let Poll::Ready(stream) = self.connection.poll_new_outbound(context)? else { break };
            self.opening.take().map(|reply| reply.send(stream));
        }
        self.connection
            .poll_next_inbound(context)
            .map(|stream| Ok(stream.unwrap_or(Err(ConnectionError::Closed))?))
    }
}
