//! `/api/v1/vms/NAME/logs`, `/session` and `/host-key`.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use schemars::JsonSchema;
use serde::Deserialize;
use shoal_guest::Pipe;
use shoal_model::api::Vm;
use shoal_node::Node;
use tokio::time::sleep;

use super::caller::Caller;
use super::extract::{Named, NoParams, Params};
use super::reply::Reply;
use super::state::SessionLimit;
use super::upgrade::Upgrade;
use crate::reach::{GuestClient, LogQuery, read_logs};
use crate::spool::Source;

/// Lets the output that came before an error go out, since cutting a reply drops what is unsent.
const FLUSH_TIME: Duration = Duration::from_millis(100);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LogParams {
    #[serde(default)]
    follow: bool,
    only: Option<Source>,
    /// The VM that had the name before.
    #[serde(default)]
    previous: bool,
}

pub(super) async fn logs(
    State(node): State<Arc<Node>>,
    State(guests): State<GuestClient>,
    Named(name): Named,
    Params(LogParams { follow, only, previous }): Params<LogParams>,
) -> Reply<Response> {
    let vm = node.queries.ended.find_current_or_ended(&name, previous).await?;
    let output = read_logs(guests, &vm, LogQuery { follow, only }).await?;
    let mut output = output.try_filter(move |data| ready(follow || !data.is_empty())).boxed();
    // Read here, so that a console which cannot be read is a problem document, not a cut reply.
    let first = output.try_next().await?;
    let rest = if first.is_some() { output } else { stream::empty().boxed() };
    let rest = rest.or_else(|error| sleep(FLUSH_TIME).map(|()| Err(error)));
    let headers =
        [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(stream::iter(first.map(Ok)).chain(rest))).into_response())
}

pub(super) async fn reset_host_key(
    State(node): State<Arc<Node>>,
    State(guests): State<GuestClient>,
    caller: Caller,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Json<Vm>> {
    let mut vm = node.queries.vms.get_placed(&name).await?;
    guests.reset_host_key(&vm).await?;
    caller.hide_secrets(&mut vm.spec);
    Ok(Json(vm))
}

pub(super) async fn session(
    State(node): State<Arc<Node>>,
    State(guests): State<GuestClient>,
    State(sessions): State<SessionLimit>,
    caller: Caller,
    Named(name): Named,
    _: Params<NoParams>,
    request: Request,
) -> Reply<Response> {
    let upgrade = Upgrade::of(&sessions, request)?;
    let vm = node.queries.vms.get_placed(&name).await?;
    let far = guests.open_session(&vm).await?;
    Ok(upgrade.accept(caller.wait_until_token_ends(node), move |socket| async move {
        Pipe::over_websocket(socket, true).await.splice(far).await;
    }))
}
