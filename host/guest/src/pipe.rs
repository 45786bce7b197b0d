//! The frames of a session, between the command line, any agents on the way, and the guest's host.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::future::ready;
use futures::{Sink, SinkExt, Stream, StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::{client::generate_key, derive_accept_key};
use tokio_tungstenite::tungstenite::protocol::{Message, Role, WebSocketConfig};

const WAITING_FRAMES: usize = 4;
const DATA_BYTES: usize = 32 << 10;
const FRAME_BYTES: usize = 1 << 20;
/// Only a write shows that the far end has gone, so a quiet pipe sends empty data this often.
const PULSE_GAP: Duration = Duration::from_secs(5);
const LINGER: Duration = Duration::from_secs(30);

const DATA: u8 = 0;
const ERRORS: u8 = 1;
const CONTROL: u8 = 2;
const CONTROLS: [&str; 6] = ["open", "connected", "eof", "resize", "exit", "failed"];

/// What a client asks for when it opens a session.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Opening {
    /// Runs a command, or the user's shell if `args` is empty.
    Exec {
        #[serde(default)]
        args: Vec<String>,
        #[serde(default)]
        terminal: Option<Terminal>,
    },
    Port(u16),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    pub term: String,
    pub columns: u16,
    pub rows: u16,
    /// The input is a file or a pipe, so its bytes are data and none is a key such as Ctrl-C.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub piped: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame {
    /// Standard input or output, or a port's bytes.
    #[serde(skip)]
    Data(Bytes),
    /// Standard error.
    #[serde(skip)]
    Errors(Bytes),
    /// The client's first frame.
    Open(Opening),
    /// The host's first frame on success: it has reached the port, or has logged in.
    Connected {},
    /// The sender has no more data.
    Eof {},
    Resize {
        columns: u16,
        rows: u16,
    },
    Exit(i32),
    Failed(String),
}

impl Frame {
    /// Encodes the frame as messages. Data is split to fit the far end's size limit, since SSH may
    /// deliver megabytes at once.
    fn encode(self) -> Vec<Bytes> {
        let tagged = |tag, bytes: &[u8]| Bytes::from([&[tag], bytes].concat());
        let pieces = |tag, data: Bytes| data.chunks(DATA_BYTES).map(|it| tagged(tag, it)).collect();
        match self {
            Self::Data(data) => pieces(DATA, data),
            Self::Errors(data) => pieces(ERRORS, data),
            control => vec![tagged(CONTROL, serde_json::json!(control).to_string().as_bytes())],
        }
    }

    /// Returns `None` for an empty keep-alive, and for a kind of frame from a later release.
    fn decode(mut bytes: Bytes) -> Option<Self> {
        match bytes.try_get_u8().ok()? {
            DATA => (!bytes.is_empty()).then_some(Self::Data(bytes)),
            ERRORS => Some(Self::Errors(bytes)),
            CONTROL if is_later_control(&bytes) => None,
            CONTROL => Some(serde_json::from_slice(&bytes).unwrap_or_else(|error| {
                Self::Failed(format!("a frame is not understood: {error}"))
            })),
            _ => None,
        }
    }
}

fn is_later_control(json: &[u8]) -> bool {
    serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(json)
        .is_ok_and(|keys| !CONTROLS.iter().any(|known| keys.contains_key(*known)))
}

/// One end of a session. Each direction moves by itself, so neither can hold up the other.
pub struct Pipe {
    pub send: mpsc::Sender<Frame>,
    pub receive: mpsc::Receiver<Frame>,
    /// Notified to drop the transport, along with any frames that are still unsent.
    cut: Arc<Notify>,
}

/// Generates a `Sec-WebSocket-Key` header's value.
pub fn websocket_key() -> String {
    generate_key()
}

/// Derives the `Sec-WebSocket-Accept` value that answers a client's key.
pub fn websocket_accept(websocket_key: &[u8]) -> String {
    derive_accept_key(websocket_key)
}

/// Wraps a connection whose WebSocket handshake is already done.
pub async fn websocket<S: AsyncRead + AsyncWrite + Unpin>(
    socket: S,
    is_server: bool,
) -> WebSocketStream<S> {
    let role = if is_server { Role::Server } else { Role::Client };
    let limits =
        WebSocketConfig::default().max_message_size(Some(FRAME_BYTES)).read_buffer_size(DATA_BYTES);
    WebSocketStream::from_raw_socket(socket, role, Some(limits)).await
}

impl Pipe {
    pub fn pair() -> (Self, Self) {
        let ((near, from_near), (far, from_far)) =
            (mpsc::channel(WAITING_FRAMES), mpsc::channel(WAITING_FRAMES));
        let end = |send, receive| Self { send, receive, cut: Arc::default() };
        (end(near, from_far), end(far, from_near))
    }

    /// Makes a pipe over `transport`, which is closed once this end is dropped and its frames are
    /// sent.
    pub fn over<T, B, E>(transport: T) -> Self
    where
        T: Stream<Item = Result<B, E>> + Sink<Bytes> + Send + 'static,
        B: Into<Bytes> + Send,
        E: Send,
    {
        let ((mut sink, mut stream), (ours, Self { send, mut receive, .. })) =
            (transport.split(), Self::pair());
        let outward = async move {
            loop {
                let pieces = match timeout(PULSE_GAP, receive.recv()).await {
                    Ok(Some(frame)) => frame.encode(),
                    Ok(None) => return sink.close().await.ok(),
                    Err(_) => vec![Bytes::from_static(&[DATA])],
                };
                for piece in pieces {
                    sink.send(piece).await.ok()?;
                }
            }
        };
        let inward = async move {
            let next = async {
                while let Some(Ok(bytes)) = stream.next().await {
                    match Frame::decode(bytes.into()) {
                        None => {}
                        // Keep reading even if nobody listens. Closing with unread data resets the
                        // connection, which could lose the last frames that we sent.
                        Some(frame) => drop(send.send(frame).await),
                    }
                }
            };
            let linger = async {
                send.closed().await;
                tokio::time::sleep(LINGER).await;
            };
            tokio::select! { () = next => {}, () = linger => {} }
        };
        let cut = ours.cut.clone();
        tokio::spawn(async move {
            tokio::select! { _ = async { tokio::join!(outward, inward) } => {}, () = cut.notified() => {} }
        });
        ours
    }

    /// Makes a pipe over a connection whose WebSocket handshake is already done.
    pub async fn over_websocket(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_server: bool,
    ) -> Self {
        let binary = websocket(socket, is_server)
            .await
            .try_filter_map(|message| ready(Ok(message.is_binary().then(|| message.into_data()))));
        Self::over(binary.with(|bytes| {
            ready(Ok::<_, tokio_tungstenite::tungstenite::Error>(Message::Binary(bytes)))
        }))
    }

    /// Closes the transport at once, even if the far end has stopped reading.
    pub fn cut(self) {
        self.cut.notify_one();
    }

    /// Passes frames between a client and the far end, until either goes.
    pub async fn splice(self, far: Self) {
        let pass = async |mut from: mpsc::Receiver<Frame>, to: mpsc::Sender<Frame>| {
            while let Some(frame) = from.recv().await {
                // Ignore a failed send, since the other direction may have frames to deliver.
                to.send(frame).await.ok();
            }
        };
        let client = self.send.clone();
        tokio::select! {
            // Cut the far end, since the client's input may be stuck on a guest that never reads.
            () = client.closed() => far.cut.notify_one(),
            () = pass(self.receive, far.send) => {}
            () = pass(far.receive, self.send) => {}
        }
    }

    /// Copies bytes both ways between this pipe and `stream`. Returns the cause if the far end's
    /// data was cut short.
    pub async fn carry(self, stream: impl AsyncRead + AsyncWrite) -> Option<String> {
        let ((reader, mut writer), Self { send, mut receive, .. }) =
            (tokio::io::split(stream), self);
        let read_error = OnceLock::new();
        let outward = async {
            let last = match pump(reader, &send, Frame::Data).await {
                Ok(()) => Frame::Eof {},
                Err(error) => Frame::Failed(read_error.get_or_init(|| error.to_string()).clone()),
            };
            send.send(last).await.ok();
        };
        let has_ended = Notify::new();
        let inward = async {
            let mut is_whole = false;
            while let Some(frame) = receive.recv().await {
                match frame {
                    Frame::Data(data) => writer.write_all(&data).await.ok()?,
                    Frame::Eof {} => {
                        is_whole = writer.shutdown().await.ok().map(|()| true)?;
                        has_ended.notify_one();
                    }
                    Frame::Failed(cause) => return Some(cause),
                    _ => {}
                }
            }
            // The far end also hangs up when we report a read error, so prefer that as the cause.
            let cut_off = "it was cut off, because an agent on its way stopped answering";
            (!is_whole).then(|| read_error.get().map_or(cut_off, String::as_str).into())
        };
        tokio::select! {
            cause = inward => cause,
            // What has come is delivered even if nothing more can be sent.
            _ = async { tokio::join!(outward, has_ended.notified()) } => None,
        }
    }
}

/// Sends all that a reader gives.
pub(crate) async fn pump(
    reader: impl AsyncRead,
    to: &mpsc::Sender<Frame>,
    wrap: fn(Bytes) -> Frame,
) -> io::Result<()> {
    let (mut reader, mut buffer) = (std::pin::pin!(reader), vec![0; DATA_BYTES]);
    while let length @ 1.. = reader.read(&mut buffer).await?
        && to.send(wrap(Bytes::copy_from_slice(&buffer[..length]))).await.is_ok()
    {}
    Ok(())
}
