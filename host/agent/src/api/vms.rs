//! `/api/v1/vms`.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::LOCATION;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use shoal_model::api::{IDEMPOTENCY_HEADER, Page, Vm};
use shoal_model::decision::Explanation;
use shoal_model::document::Invalid;
use shoal_model::{Digest, Power, VmSpec};
use shoal_node::{Create, Outcome, Stored};

use super::extract::{BODY_BYTES, Named, NoParams, Paging, Params, json};
use super::reply::{outcome_header, written};
use super::{App, Reply};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteParams {
    #[serde(default)]
    dry_run: bool,
    wait: Option<Wait>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Wait {
    Placed,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DeleteParams {
    #[serde(default)]
    force: bool,
}

impl WriteParams {
    fn how(&self, request: Option<Digest>) -> Create {
        Create { dry_run: self.dry_run, wait_placed: self.wait.is_some(), request }
    }

    fn status(&self, outcome: Outcome) -> StatusCode {
        if outcome == Outcome::Created && !self.dry_run {
            StatusCode::CREATED
        } else {
            StatusCode::OK
        }
    }
}

pub(super) async fn list(
    State(agent): App,
    Params(paging): Params<Paging>,
) -> Reply<Json<Page<Vm>>> {
    let cursor = paging.position(|cursor| {
        let (name, uid) = cursor.split_once('~')?;
        Some((name.parse().ok()?, uid.parse().ok()?))
    })?;
    let (items, next) = agent.node.list_vms(cursor, paging.limit()?.into()).await?;
    Ok(Json(Page { items, next: next.map(|(name, uid)| format!("{name}~{uid}")) }))
}

pub(super) async fn get(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Json<Vm>> {
    Ok(Json(agent.node.get_vm(&name).await?))
}

pub(super) async fn create(
    State(agent): App,
    Params(params): Params<WriteParams>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let spec = VmSpec::from_value(json(body, BODY_BYTES).await?)?;
    let location = format!("/api/v1/vms/{}", spec.name);
    // With the spec, so that a key used again for another VM of this name is a conflict.
    let request = headers
        .get(IDEMPOTENCY_HEADER)
        .map(|key| Digest::of_parts(&[key.as_bytes(), spec.to_value().to_string().as_bytes()]));
    let stored = agent.node.create_vm(spec, params.how(request)).await?;
    Ok(([(LOCATION, location)], written(params.status(Outcome::Created), stored)).into_response())
}

pub(super) async fn apply(
    State(agent): App,
    Named(name): Named,
    Params(params): Params<WriteParams>,
    body: Body,
) -> Reply<Response> {
    let mut entry = json(body, BODY_BYTES).await?;
    entry
        .as_object_mut()
        .map(|entry| entry.entry("name").or_insert_with(|| name.to_string().into()));
    let spec = VmSpec::from_value(entry)?;
    if spec.name != name {
        return Err(Invalid::at(
            ["name"],
            format!("differs from the route's {name}; a VM cannot be renamed"),
        )
        .into());
    }
    let (stored, outcome) = agent.node.apply_vm(spec, params.how(None)).await?;
    Ok((outcome_header(outcome), written(params.status(outcome), stored)).into_response())
}

pub(super) async fn delete(
    State(agent): App,
    Named(name): Named,
    Params(params): Params<DeleteParams>,
) -> Reply<Response> {
    Ok(written(StatusCode::OK, agent.node.delete_vm(name, params.force).await?))
}

pub(super) async fn explain(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Json<Explanation>> {
    Ok(Json(agent.node.explain_vm(&name).await?))
}

pub(super) async fn stop(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    agent.node.set_power(name, Power::Stopped).await.map(switched).map_err(Into::into)
}

pub(super) async fn start(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    agent.node.set_power(name, Power::Running).await.map(switched).map_err(Into::into)
}

fn switched((stored, outcome): (Stored<Vm>, Outcome)) -> Response {
    (outcome_header(outcome), written(StatusCode::OK, stored)).into_response()
}
