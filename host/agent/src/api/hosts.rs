//! `/api/v1/hosts`. A host is changed in its agent's own `agent.toml`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use shoal_model::api::{Host, Page};
use shoal_node::Node;

use super::caller::Caller;
use super::extract::{Named, NoParams, Paging, Params};
use super::reply::{Reply, written};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ForgetParams {
    force: bool,
    dry_run: bool,
}

pub(super) async fn list(
    State(node): State<Arc<Node>>,
    Params(paging): Params<Paging>,
) -> Reply<Json<Page<Host>>> {
    Ok(Json(
        node.queries.hosts.list(paging.position(|name| name.parse().ok())?, paging.limit()?.into()),
    ))
}

pub(super) async fn get(
    State(node): State<Arc<Node>>,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Json<Host>> {
    Ok(Json(node.queries.hosts.get(&name)?))
}

pub(super) async fn forget(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(name): Named,
    Params(ForgetParams { force, dry_run }): Params<ForgetParams>,
) -> Reply<Response> {
    Ok(written(
        StatusCode::OK,
        node.admission.members.forget(caller.actor(), name, force, dry_run).await?,
    ))
}
