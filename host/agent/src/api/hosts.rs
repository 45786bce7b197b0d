//! `/api/v1/hosts`. A host is changed in its agent's own `agent.toml`.

use axum::Json;
use axum::extract::State;
use shoal_model::api::{Host, Page};

use super::extract::{Named, NoParams, Paging, Params};
use super::{App, Reply};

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
