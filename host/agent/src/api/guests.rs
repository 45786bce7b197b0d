//! `/api/v1/vms/NAME/logs` and `/session`.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use http::header::{
    CONNECTION, CONTENT_TYPE, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE,
    X_CONTENT_TYPE_OPTIONS,
};
use hyper_util::rt::TokioIo;
use shoal_guest::{Pipe, accept_key};

use super::extract::{Named, NoParams, Params};
use super::{App, Caller, Failure, Reply};
use crate::console::{self, Wanted};
use crate::session;

pub(super) async fn logs(
    State(agent): App,
    Named(name): Named,
    Params(wanted): Params<Wanted>,
) -> Reply<Response> {
    let vm = agent.node.get_placed_vm(&name).await?;
    let mut console = match agent.node.agent_of(&vm)? {
        None => console::local(agent, vm.uid, wanted),
        Some(peer) => console::remote(&agent, &peer, vm.uid, wanted).await?,
    };
    // Read here, so that a console which cannot be read is a problem document, not a cut reply.
    let first = console.try_next().await?;
    let rest = if first.is_some() { console } else { stream::empty().boxed() };
    let headers =
        [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(stream::iter(first.map(Ok)).chain(rest))).into_response())
}

pub(super) async fn session(
    State(agent): App,
    caller: Caller,
    Named(name): Named,
    _: Params<NoParams>,
    request: Request,
) -> Reply<Response> {
    let key = request.headers().get(SEC_WEBSOCKET_KEY).map(|key| accept_key(key.as_bytes()));
    let key =
        key.ok_or_else(|| Failure::bad_request("this route is a WebSocket, over HTTP/1.1"))?;
    let place = agent.sessions.clone().try_acquire_owned().map_err(|_| super::busy("sessions"))?;
    let vm = agent.node.get_placed_vm(&name).await?;
    let far = match agent.node.agent_of(&vm)? {
        Some(peer) => Some(console::remote_session(&agent, &peer, vm.uid).await?),
        None => None,
    };
    tokio::spawn(async move {
        let (_place, Ok(socket)) = (place, hyper::upgrade::on(request).await) else { return };
        let client = Pipe::over_websocket(TokioIo::new(socket), true).await;
        let carry = async {
            match far {
                Some(far) => client.splice(far).await,
                None => session::serve(agent.clone(), vm.uid, client).await,
            }
        };
        tokio::select! {
            () = carry => {}
            () = caller.ended(agent.clone()) => {}
        }
    });
    let headers = [(CONNECTION, "upgrade"), (UPGRADE, "websocket"), (SEC_WEBSOCKET_ACCEPT, &key)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}
