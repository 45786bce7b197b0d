//! Joins a client's WebSocket to a session with a guest.

use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use shoal_guest::{Frame, Pipe, websocket};
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::api::upgrade::Socket;

/// The time between pings. Orchard pings as often, which keeps proxies from ending a quiet session.
const PING_GAP: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Passes messages between a client and a guest until either ends the session. `outward` converts
/// a guest's frame for the client, and says whether more will follow. `inward` converts a client's
/// message; if it fails, the session ends with that error.
pub(super) async fn relay(
    socket: Socket,
    mut guest: Pipe,
    first: Option<Frame>,
    outward: impl Fn(Frame) -> (Vec<Message>, bool),
    inward: impl Fn(Bytes) -> Result<Frame, String>,
) {
    let (mut sink, mut stream) = websocket(socket, true).await.split();
    let Pipe { send, receive, .. } = &mut guest;
    let from_client = async {
        loop {
            let message = match stream.next().await? {
                Err(Error::Capacity(cause)) => return Some(format!("{cause}; send less at once")),
                message => message.ok()?,
            };
            if message.is_binary() || message.is_text() {
                match inward(message.into_data()) {
                    // The guest's last words may still be on their way.
                    Ok(frame) => drop(send.send(frame).await),
                    Err(cause) => return Some(cause),
                }
            }
        }
    };
    let to_client = async {
        let mut first = first;
        loop {
            let frame = match first.take() {
                None => next_or_ping(receive).await,
                first => first,
            };
            let (messages, goes_on) =
                frame.map_or_else(|| (vec![Message::Ping(Bytes::new())], true), &outward);
            for message in messages {
                sink.feed(message).await.ok()?;
            }
            sink.flush().await.ok().filter(|()| goes_on)?;
        }
    };
    let refusal: Option<String> = tokio::select! {
        refusal = from_client => refusal,
        none = to_client => none,
    };
    let close = Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }));
    let last = refusal.into_iter().flat_map(|cause| outward(Frame::Failed(cause)).0).chain([close]);
    let last: Vec<_> = last.collect();
    let part = async {
        for message in last {
            sink.send(message).await.ok()?;
        }
        // Unread input would turn the close into a reset, which loses the last output.
        while stream.next().await?.is_ok() {}
        Some(())
    };
    // What the client sent just before it closed is still delivered.
    let deliver = async {
        send.send(Frame::Eof {}).await.ok();
        while let Some(Frame::Data(_) | Frame::Errors(_)) = receive.recv().await {}
    };
    timeout(CLOSE_TIMEOUT, async { tokio::join!(part, deliver) }).await.ok();
    guest.cut();
}

/// Waits for the guest's next frame. Returns None if the guest has been quiet for so long that a
/// ping is due.
async fn next_or_ping(receive: &mut Receiver<Frame>) -> Option<Frame> {
    let frame = timeout(PING_GAP, receive.recv()).await.ok()?;
    Some(frame.unwrap_or_else(|| Frame::Failed(crate::reach::host_lost().to_string())))
}
