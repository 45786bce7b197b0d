//! `/api/v1/hosts`. A host is changed in its agent's own `agent.toml`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use shoal_model::api::{Host, Page};

use super::extract::{Named, NoParams, Paging, Params};
use super::reply::written;
use super::{App, Reply};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ForgetParams {
    force: bool,
    dry_run: bool,
}

pub(super) async fn list(
    State(agent): App,
    Params(paging): Params<Paging>,
) -> Reply<Json<Page<Host>>> {
    Ok(Json(
        agent.node.list_hosts(paging.position(|name| name.parse().ok())?, paging.limit()?.into()),
    ))
}

pub(super) async fn get(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Json<Host>> {
    Ok(Json(agent.node.get_host(&name)?))
}

pub(super) async fn forget(
    State(agent): App,
    Named(name): Named,
    Params(ForgetParams { force, dry_run }): Params<ForgetParams>,
) -> Reply<Response> {
    Ok(written(StatusCode::OK, agent.node.forget_host(name, force, dry_run).await?))
}
