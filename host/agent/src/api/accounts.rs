//! `/api/v1/accounts`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::header::LOCATION;
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use serde_json::Value;
use shoal_model::Name;
use shoal_model::account::{Account, AccountRequest};
use shoal_model::api::{IDEMPOTENCY_HEADER, Page};
use shoal_model::document::{Invalid, typed_entry};
use shoal_model::object::strip;
use shoal_node::{Node, Outcome, Stored};

use super::caller::Caller;
use super::extract::{BODY_BYTES, Named, NoParams, Paging, Params, check_route, json};
use super::precondition::{Precondition, etag};
use super::reply::{Reply, outcome_header, status_of, written};
use super::seed::Seed;
use crate::pki::Authority;

/// The shortest `Idempotency-Key` that counts as too long to guess: 128 bits in hex, or a UUID.
const UNGUESSABLE_KEY_BYTES: usize = 32;
const OWN_ROTATION_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) async fn list(
    State(node): State<Arc<Node>>,
    Params(paging): Params<Paging>,
) -> Reply<Json<Page<Account>>> {
    Ok(Json(node.admission.accounts.list(paging.name_position()?, paging.limit()?.into())))
}

pub(super) async fn get(
    State(node): State<Arc<Node>>,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    let account = node.admission.accounts.get(&name).await?;
    Ok((etag(account.generation), Json(account)).into_response())
}

pub(super) async fn create(
    caller: Caller,
    State(node): State<Arc<Node>>,
    State(authority): State<Arc<Authority>>,
    _: Params<NoParams>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    issue_account(caller, &node, &authority, None, &headers, body).await
}

pub(super) async fn ensure(
    caller: Caller,
    State(node): State<Arc<Node>>,
    State(authority): State<Arc<Authority>>,
    Named(name): Named,
    _: Params<NoParams>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    issue_account(caller, &node, &authority, Some(name), &headers, body).await
}

async fn issue_account(
    caller: Caller,
    node: &Arc<Node>,
    authority: &Authority,
    route: Option<Name>,
    headers: &HeaderMap,
    body: Body,
) -> Reply<Response> {
    let (name, request, entry) = read_account_request(route.as_ref(), body).await?;
    let seed = Seed::new(authority, headers, &format!("create {name}"))?;
    let location = [(LOCATION, format!("/api/v1/accounts/{name}"))];
    let (mut stored, outcome) = node
        .admission
        .accounts
        .create(caller.actor(), name, request, seed.new_token(&entry), route.is_none())
        .await?;
    stored.value.token = (outcome == Outcome::Created).then(|| seed.token(stored.value.uid));
    Ok((location, outcome_header(outcome), written(status_of(outcome, false), stored))
        .into_response())
}

pub(super) async fn rotate(
    caller: Caller,
    State(node): State<Arc<Node>>,
    State(authority): State<Arc<Authority>>,
    Named(name): Named,
    _: Params<NoParams>,
    Precondition(if_match): Precondition,
    (headers, body): (HeaderMap, Body),
) -> Reply<Response> {
    let (name, request, entry) = read_account_request(Some(&name), body).await?;
    let seed = rotation_seed(&authority, &headers, &name)?;
    let stored = node
        .admission
        .accounts
        .rotate(caller.actor(), name, request, seed.new_token(&entry), if_match)
        .await?;
    Ok(rotation_response(seed, stored))
}

fn rotation_seed(authority: &Authority, headers: &HeaderMap, name: &Name) -> Reply<Seed> {
    Seed::new(authority, headers, &format!("rotate {name}"))
}

fn rotation_response(seed: Seed, mut stored: Stored<Account>) -> Response {
    stored.value.token = Some(seed.token(stored.value.uid));
    written(StatusCode::OK, stored)
}

/// Answers a repeat of an account's rotation of its own token. Such a retry carries the token that
/// was just revoked. So for a short while, an `Idempotency-Key` that is too long to guess
/// authenticates it.
pub(super) async fn repeat_own_rotation(
    node: &Arc<Node>,
    authority: &Authority,
    request: Request,
) -> Option<Response> {
    let (Parts { uri, method, headers, .. }, _) = request.into_parts();
    let name =
        uri.path().strip_prefix("/api/v1/accounts/")?.strip_suffix("/rotate")?.parse().ok()?;
    if method != Method::POST || headers.get(IDEMPOTENCY_HEADER)?.len() < UNGUESSABLE_KEY_BYTES {
        return None;
    }
    let seed = rotation_seed(authority, &headers, &name).ok()?;
    let found = node
        .admission
        .accounts
        .find_rotated(&name, &seed.new_token(&()), OWN_ROTATION_TIMEOUT)
        .await;
    Some(rotation_response(seed, found.ok()??))
}

pub(super) async fn delete(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(name): Named,
    _: Params<NoParams>,
    Precondition(if_match): Precondition,
) -> Reply<Response> {
    Ok(written(
        StatusCode::OK,
        node.admission.accounts.delete(caller.actor(), name, if_match).await?,
    ))
}

async fn read_account_request(
    route: Option<&Name>,
    body: Body,
) -> Reply<(Name, AccountRequest, Value)> {
    let mut entry = json(body, BODY_BYTES).await?;
    strip(&mut entry, "account")?;
    let request: AccountRequest = typed_entry(entry.clone())?;
    // The entry identifies a repeated request, in which a blank key counts as left out.
    entry.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
    let name =
        request.name.as_ref().or(route).ok_or_else(|| Invalid::at(["name"], "is missing"))?;
    route.map(|route| check_route(name, route)).transpose()?;
    Ok((name.clone(), request, entry))
}
