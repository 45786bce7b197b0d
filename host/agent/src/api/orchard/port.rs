//! `/v1/vms/NAME/port-forward`: a port's bytes in binary messages, with no half-close.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::response::Response;
use shoal_guest::{Frame, Opening, Pipe};
use shoal_model::api::Vm;
use shoal_node::Node;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

use super::extract::{Named, Query};
use super::guests::{Wait, enter};
use super::relay::relay;
use crate::api::caller::Caller;
use crate::api::reply::{Failure, Reply};
use crate::api::state::SessionLimit;
use crate::reach::GuestClient;

const SSH_PORT: u16 = 22;
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn forward(
    State(node): State<Arc<Node>>,
    State(guests): State<GuestClient>,
    State(sessions): State<SessionLimit>,
    caller: Caller,
    Named(name): Named,
    query: Query,
    request: Request,
) -> Reply<Response> {
    let port = query.get("port").and_then(|port| port.parse::<NonZeroU16>().ok());
    let port = port.ok_or_else(|| Failure::bad_request("give `port`, from 1 to 65535"))?.get();
    let (wait, upgrade) =
        (Wait::read(&query, 10)?, Wait::upgrade(&node, &sessions, &name, request).await?);
    let (guest, greeting) =
        wait.retry_on_vm(&node, &name, |vm| connect(&guests, vm, port, wait)).await?;
    Ok(upgrade.accept(caller.wait_until_token_ends(node), move |socket| {
        let translate = |frame| match frame {
            Frame::Data(data) => (vec![Message::Binary(data)], true),
            _ => (Vec::new(), false),
        };
        relay(socket, guest, greeting, translate, |data| Ok(Frame::Data(data)))
    }))
}

/// Connects to a guest's port, and returns the SSH greeting too if there is one. An emulator's
/// network accepts a connection before the guest listens, and Orchard's `ssh` tries only once. An
/// SSH server speaks first, so that is waited for.
async fn connect(
    guests: &GuestClient,
    vm: Vm,
    port: u16,
    wait: Wait,
) -> Result<(Pipe, Option<Frame>), String> {
    let mut guest = enter(guests, &vm, Opening::Port(port)).await?;
    if port != SSH_PORT {
        return Ok((guest, None));
    }
    match timeout(GREETING_TIMEOUT, guest.receive.recv()).await {
        Ok(Some(greeting @ Frame::Data(_))) => Ok((guest, Some(greeting))),
        Err(_) if wait.is_over() => Ok((guest, None)),
        _ => Err("its SSH server does not answer".into()),
    }
}
