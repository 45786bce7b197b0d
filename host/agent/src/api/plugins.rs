//! `/api/v1/plugins` and `/api/v1/reload`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRef, State};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use shoal_model::Name;
use shoal_model::api::{Page, Reloaded};
use shoal_model::document::{Invalid, typed};
use shoal_model::plugin::{Plugin, PluginRequest};
use shoal_node::{IfMatch, Node, Outcome, Push};
use shoal_runtime::Runtime;
use tracing::Instrument;

use super::caller::Caller;
use super::extract::{
    Named, NoParams, PLUGIN_BODY_BYTES, Paging, Params, check_route, decode_code, json, request_key,
};
use super::precondition::{Precondition, etag};
use super::reply::{Failure, Reply, outcome_header, written};
use super::state::AppState;
use crate::providers::Reloader;
use crate::release::Release;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReloadParams {
    #[serde(default)]
    force: bool,
}

/// What it takes to check a plugin and store it.
pub(super) struct PushState {
    node: Arc<Node>,
    runtime: Runtime,
    release: Release,
}

impl FromRef<AppState> for PushState {
    fn from_ref(state: &AppState) -> Self {
        Self { node: state.node.clone(), runtime: state.runtime.clone(), release: state.release }
    }
}

pub(super) async fn list(
    State(node): State<Arc<Node>>,
    Params(paging): Params<Paging>,
) -> Reply<Json<Page<Plugin>>> {
    let cursor = paging.position(|cursor| cursor.parse().ok())?;
    Ok(Json(node.admission.plugins.list(cursor, paging.limit()?.into())))
}

pub(super) async fn get(
    State(node): State<Arc<Node>>,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    let plugin = node.admission.plugins.get(&name).await?;
    Ok((etag(plugin.generation), Json(plugin)).into_response())
}

pub(super) async fn create(
    State(state): State<PushState>,
    caller: Caller,
    _: Params<NoParams>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    push(state, None, caller, None, &headers, body).await
}

pub(super) async fn replace(
    State(state): State<PushState>,
    Named(name): Named,
    caller: Caller,
    _: Params<NoParams>,
    Precondition(if_match): Precondition,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    push(state, Some(name), caller, if_match, &headers, body).await
}

async fn push(
    PushState { node, runtime, release }: PushState,
    route: Option<Name>,
    caller: Caller,
    if_match: Option<IfMatch>,
    headers: &HeaderMap,
    body: Body,
) -> Reply<Response> {
    let PluginRequest { name, code } = typed(json(body, PLUGIN_BODY_BYTES).await?)?;
    let replaces = route.is_some();
    name.iter().zip(&route).try_for_each(|(name, route)| check_route(name, route))?;
    let name = route.or(name).ok_or_else(|| Invalid::at(["name"], "is missing"))?;
    if release.builtins.iter().any(|builtin| builtin.name == &*name) {
        return Err(Invalid::at(
            ["name"],
            format!("{name} is a built-in plugin; choose another name"),
        )
        .into());
    }
    let code = decode_code(code)?;
    let shape = runtime.inspect(&code).await;
    let shape = shape.map_err(|error| Invalid::whole(format!("the plugin {name} {error}")))?;
    let request = request_key(headers, &caller, &(&name, shape.digest));
    let push = Push { name, shape, code, replaces, request, if_match };
    let (stored, outcome) = node.admission.plugins.push(caller.actor(), push).await?;
    let status = if outcome == Outcome::Created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((outcome_header(outcome), written(status, stored)).into_response())
}

pub(super) async fn delete(
    State(node): State<Arc<Node>>,
    Named(name): Named,
    caller: Caller,
    _: Params<NoParams>,
    Precondition(if_match): Precondition,
) -> Reply<Response> {
    Ok(written(
        StatusCode::OK,
        node.admission.plugins.delete(caller.actor(), name, if_match).await?,
    ))
}

pub(super) async fn reload(
    State(reloader): State<Arc<Reloader>>,
    caller: Caller,
    Params(params): Params<ReloadParams>,
) -> Reply<Json<Reloaded>> {
    // A task of its own, so that a client which hangs up leaves nothing half applied.
    let reload = async move { reloader.reload(caller.actor(), params.force).await };
    let outcome = tokio::spawn(reload.in_current_span()).await;
    Ok(Json(outcome.map_err(|error| Failure::internal(error.into()))??))
}
