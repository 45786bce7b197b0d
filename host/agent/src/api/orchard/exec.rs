//! `/v1/vms/NAME/exec`: a command, with its streams as JSON messages.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use bytes::Bytes;
use shoal_guest::{Frame, Opening, Terminal};
use shoal_node::Node;
use shoal_orchard::{Exec, Input, Output};
use tokio_tungstenite::tungstenite::Message;

use super::extract::{Named, Query, malformed};
use super::guests::{Wait, enter};
use super::relay::relay;
use crate::api::caller::Caller;
use crate::api::reply::Reply;
use crate::api::state::SessionLimit;
use crate::reach::GuestClient;

pub(super) async fn run(
    State(node): State<Arc<Node>>,
    State(guests): State<GuestClient>,
    State(sessions): State<SessionLimit>,
    caller: Caller,
    Named(name): Named,
    query: Query,
    request: Request,
) -> Reply<Response> {
    let Exec { args, takes_input, terminal } = Exec::read(&query.0).map_err(malformed)?;
    let (wait, upgrade) =
        (Wait::read(&query, 10)?, Wait::upgrade(&node, &sessions, &name, request).await?);
    let attempt = |vm| {
        let terminal = terminal.map(|(columns, rows)| Terminal {
            term: "xterm".into(),
            columns,
            rows,
            piped: false,
        });
        let (guests, opening) = (&guests, Opening::Exec { args: args.clone(), terminal });
        async move { enter(guests, &vm, opening).await }
    };
    let guest = wait.retry_on_vm(&node, &name, attempt).await?;
    Ok(upgrade.accept(caller.wait_until_token_ends(node), move |socket| async move {
        // On a terminal the end of input is a Ctrl-D, which would close a shell at once.
        if !takes_input && terminal.is_none() {
            guest.send.send(Frame::Eof {}).await.ok();
        }
        relay(socket, guest, None, frame_to_messages, |text| message_to_frame(&text, takes_input))
            .await;
    }))
}

fn frame_to_messages(frame: Frame) -> (Vec<Message>, bool) {
    let (output, goes_on) = match &frame {
        Frame::Data(data) => (Output::Stdout(data), true),
        Frame::Errors(data) => (Output::Stderr(data), true),
        Frame::Exit(code) => (Output::Exit(*code), false),
        Frame::Failed(cause) => (Output::Error(cause), false),
        _ => return (Vec::new(), true),
    };
    (output.messages().iter().map(|json| Message::text(json.to_string())).collect(), goes_on)
}

fn message_to_frame(text: &Bytes, takes_input: bool) -> Result<Frame, String> {
    let input = Input::read(&String::from_utf8_lossy(text));
    match input.map_err(|fault| format!("a message is not understood: {fault}"))? {
        Input::Stdin(_) if !takes_input => Err("input needs `interactive=true`".into()),
        Input::Stdin(data) if data.is_empty() => Ok(Frame::Eof {}),
        Input::Stdin(data) => Ok(Frame::Data(data.into())),
        Input::Resize { columns, rows } => Ok(Frame::Resize { columns, rows }),
    }
}
