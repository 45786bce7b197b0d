//! One connection to a peer, split by yamux. The dialler's first stream is the lane for calls and
//! gossip; either side may open more, for a guest's bytes.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::StreamExt;
use shoal_guest::Pipe;
use shoal_model::MemberId;
use shoal_node::Silence;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter};
use tokio::sync::{mpsc, oneshot};
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use yamux::{Config, Connection, ConnectionError, Mode};

use super::lane::Lane;
use super::relay;
use crate::run::Agent;

/// A longer frame ends the link.
const FRAME_BYTES: usize = 16 << 20;
/// yamux ends the connection past its own limit, so each side stays below half of that.
const OPEN_STREAMS: usize = 200;

/// A two-way stream of length-prefixed frames.
pub(crate) struct Stream {
    pub(crate) frames: Framed<Compat<yamux::Stream>, LengthDelimitedCodec>,
    _place: Option<tokio::sync::OwnedSemaphorePermit>,
}

pub(super) struct Link {
    pub(super) lane: Lane,
    opens: mpsc::Sender<oneshot::Sender<yamux::Stream>>,
    places: Arc<tokio::sync::Semaphore>,
    closed: CancellationToken,
}

impl Stream {
    pub(crate) fn into_pipe(self) -> Pipe {
        let Self { frames, _place } = self;
        // The place is held for as long as the stream is.
        Pipe::over(frames.inspect(move |_| _ = &_place))
    }
}

impl From<yamux::Stream> for Stream {
    fn from(stream: yamux::Stream) -> Self {
        let frames = LengthDelimitedCodec::builder()
            .max_frame_length(FRAME_BYTES)
            .new_framed(stream.compat());
        Self { frames, _place: None }
    }
}

impl Link {
    /// The link lives for as long as the future runs.
    pub(super) fn new<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        agent: Arc<Agent>,
        peer: MemberId,
        socket: S,
        mode: Mode,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send + use<S>) {
        let ((lane, outgoing), (opens, requests)) = (Lane::new(), mpsc::channel(OPEN_STREAMS));
        let places = Arc::new(tokio::sync::Semaphore::new(OPEN_STREAMS));
        let link = Arc::new(Self { lane, opens, places, closed: CancellationToken::new() });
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
                        if agent.node.is_listed(peer) {
                            tokio::spawn(relay::serve(agent.clone(), stream.into()));
                        }
                    }
                };
                tokio::select! {
                    outcome = this.lane.run(&agent.node, peer, first.into(), outgoing) => outcome,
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

    /// Closes a link that has gone quiet, since TCP can take many minutes to give up on it.
    pub(super) fn is_usable(&self) -> bool {
        if self.lane.is_stalled() {
            self.close();
        }
        !self.closed.is_cancelled()
    }

    pub(super) async fn open(&self) -> Result<Stream, Silence> {
        let busy = |_| Silence(format!("{OPEN_STREAMS} streams to it are already open"));
        let place = self.places.clone().try_acquire_owned().map_err(busy)?;
        let (reply, stream) = oneshot::channel();
        self.opens.send(reply).await.ok();
        let stream = stream.await.map_err(|_| Silence("its link closed".into()))?;
        Ok(Stream { _place: Some(place), ..stream.into() })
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
