//! `/api/v1/accounts`.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::LOCATION;
use shoal_model::account::{Account, AccountRequest};
use shoal_model::api::Page;
use shoal_model::document::{Invalid, typed};
use shoal_model::object::strip;
use shoal_model::{Digest, Name};
use shoal_node::Outcome;

use super::extract::{BODY_BYTES, Named, NoParams, Paging, Params, check_route, json};
use super::reply::{outcome_header, status_of, written};
use super::{App, Failure, Reply};
use crate::pki::new_secret;
use crate::run::Agent;
use crate::setup::TOKEN_PREFIX;

pub(super) async fn list(
    State(agent): App,
    Params(paging): Params<Paging>,
) -> Reply<Json<Page<Account>>> {
    Ok(Json(agent.node.list_accounts(paging.named()?, paging.limit()?.into())))
}

pub(super) async fn get(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Json<Account>> {
    Ok(Json(agent.node.get_account(&name).await?))
}

pub(super) async fn create(State(agent): App, _: Params<NoParams>, body: Body) -> Reply<Response> {
    issue(&agent, None, body).await
}

pub(super) async fn ensure(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Response> {
    issue(&agent, Some(name), body).await
}

async fn issue(agent: &Agent, route: Option<Name>, body: Body) -> Reply<Response> {
    let (name, request) = read(route.as_ref(), body).await?;
    let token = new_secret(TOKEN_PREFIX).map_err(Failure::internal)?;
    let location = [(LOCATION, format!("/api/v1/accounts/{name}"))];
    let (mut stored, outcome) =
        agent.node.create_account(name, request, Digest::of(&token), route.is_none()).await?;
    stored.value.token = Some(token).filter(|_| outcome == Outcome::Created);
    Ok((location, outcome_header(outcome), written(status_of(outcome, false), stored))
        .into_response())
}

pub(super) async fn rotate(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Response> {
    let (name, request) = read(Some(&name), body).await?;
    let token = new_secret(TOKEN_PREFIX).map_err(Failure::internal)?;
    let mut stored = agent.node.rotate_account(name, request, Digest::of(&token)).await?;
    stored.value.token = Some(token);
    Ok(written(StatusCode::OK, stored))
}

pub(super) async fn delete(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    Ok(written(StatusCode::OK, agent.node.delete_account(name).await?))
}

async fn read(route: Option<&Name>, body: Body) -> Reply<(Name, AccountRequest)> {
    let mut entry = json(body, BODY_BYTES).await?;
    strip(&mut entry, "account")?;
    let request: AccountRequest = typed(entry)?;
    let name =
        request.name.as_ref().or(route).ok_or_else(|| Invalid::at(["name"], "is missing"))?;
    route.map(|route| check_route(name, route)).transpose()?;
    Ok((name.clone(), request))
}
