//! Calls and gossip, both ways, on one stream. A frame is a kind, a call's number and a payload.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use shoal_model::MemberId;
use shoal_node::{Node, Silence};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::stream::Stream;

const CALL: u8 = 1;
const REPLY: u8 = 2;
/// In place of a reply, when too many calls are being served.
const BUSY: u8 = 3;
const GOSSIP: u8 = 4;

const QUEUED_FRAMES: usize = 256;
const SERVED_CALLS: usize = 4096;
/// How long a call may go with nothing heard before the link counts as stalled. The node pings
/// during any slow call, so a live peer is never this quiet.
const STALL: Duration = Duration::from_secs(5);

/// The stream of a link that carries calls and gossip, with the calls that await a reply.
pub(super) struct Lane {
    outgoing: mpsc::Sender<Bytes>,
    calls: Mutex<Calls>,
    malformed: CancellationToken,
}

#[derive(Default)]
struct Calls {
    last: u64,
    waiting: HashMap<u64, oneshot::Sender<Option<Vec<u8>>>>,
    /// When the first call went out after the last bytes came in.
    unanswered_since: Option<Instant>,
    heard_at: Option<Instant>,
}

/// Forgets a call whose caller has stopped waiting.
struct PendingCall<'a>(&'a Lane, u64);

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        self.0.calls.lock().waiting.remove(&self.1);
    }
}

fn encode_frame(kind: u8, number: u64, payload: &[u8]) -> Bytes {
    [&[kind], &number.to_be_bytes()[..], payload].concat().into()
}

impl Lane {
    pub(super) fn new() -> (Self, mpsc::Receiver<Bytes>) {
        let (outgoing, queue) = mpsc::channel(QUEUED_FRAMES);
        (Self { outgoing, calls: Mutex::default(), malformed: CancellationToken::new() }, queue)
    }

    pub(super) async fn call(&self, request: Vec<u8>) -> Result<Vec<u8>, Silence> {
        let (reply, answer) = oneshot::channel();
        let waiting = {
            let mut calls = self.calls.lock();
            calls.last += 1;
            calls.unanswered_since.get_or_insert_with(Instant::now);
            let number = calls.last;
            calls.waiting.insert(number, reply);
            PendingCall(self, number)
        };
        let closed = || Silence("its link closed".into());
        self.outgoing.send(encode_frame(CALL, waiting.1, &request)).await.map_err(|_| closed())?;
        answer.await.map_err(|_| closed())?.ok_or_else(|| Silence("it is overloaded".into()))
    }

    pub(super) fn gossip(&self, message: Vec<u8>) {
        self.outgoing.try_send(encode_frame(GOSSIP, 0, &message)).ok();
    }

    /// Records that some bytes have come, though perhaps not yet a whole frame.
    pub(super) fn note_bytes(&self) {
        let mut calls = self.calls.lock();
        (calls.unanswered_since, calls.heard_at) = (None, Some(Instant::now()));
    }

    pub(super) fn heard_at(&self) -> Option<Instant> {
        self.calls.lock().heard_at
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.calls.lock().unanswered_since.is_some_and(|since| since.elapsed() > STALL)
    }

    pub(super) fn fail_calls(&self) {
        self.calls.lock().waiting.clear();
    }

    /// Sends and receives the lane's frames. Returns when the stream ends or the peer breaks the
    /// format.
    pub(super) async fn run(
        &self,
        node: &Arc<Node>,
        peer: MemberId,
        stream: Stream,
        mut queue: mpsc::Receiver<Bytes>,
    ) -> anyhow::Result<()> {
        let (mut sink, mut source) = stream.frames.split();
        let write = async {
            // yamux announces a stream with its first bytes, and the other side is waiting for this one.
            sink.send(encode_frame(GOSSIP, 0, &[])).await?;
            // Flushes only when the queue is empty, so that a burst shares its writes.
            Ok(sink
                .send_all(&mut futures::stream::poll_fn(|context| queue.poll_recv(context)).map(Ok))
                .await?)
        };
        let read = async {
            let serving = Arc::new(Semaphore::new(SERVED_CALLS));
            while let Some(bytes) = source.next().await {
                self.receive(node, peer, bytes?.freeze(), &serving)?;
            }
            Ok(())
        };
        tokio::select! {
            outcome = write => outcome,
            outcome = read => outcome,
            () = self.malformed.cancelled() => bail!("a call is not JSON"),
        }
    }

    fn receive(
        &self,
        node: &Arc<Node>,
        peer: MemberId,
        mut payload: Bytes,
        serving: &Arc<Semaphore>,
    ) -> anyhow::Result<()> {
        let (Ok(kind), Ok(number)) = (payload.try_get_u8(), payload.try_get_u64()) else {
            bail!("a frame is too short")
        };
        match kind {
            CALL => match serving.clone().try_acquire_owned() {
                Ok(place) => {
                    let (node, outgoing) = (node.clone(), self.outgoing.clone());
                    let malformed = self.malformed.clone();
                    tokio::spawn(async move {
                        match node.peers.handle_call(peer, &payload).await {
                            Some(reply) => {
                                drop(outgoing.send(encode_frame(REPLY, number, &reply)).await)
                            }
                            None => malformed.cancel(),
                        }
                        drop(place);
                    });
                }
                Err(_) => drop(self.outgoing.try_send(encode_frame(BUSY, number, &[]))),
            },
            REPLY | BUSY => {
                let caller = self.calls.lock().waiting.remove(&number);
                caller.map(|caller| caller.send((kind == REPLY).then(|| payload.into())));
            }
            GOSSIP if payload.is_empty() => {}
            GOSSIP => ensure!(node.peers.handle_gossip(peer, &payload), "its gossip is malformed"),
            // A later release may add kinds.
            _ => {}
        }
        Ok(())
    }
}
