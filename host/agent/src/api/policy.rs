//! `/api/v1/policy` and what is beneath it, and `/api/v1/decisions`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shoal_cluster::RECENT_DECISIONS;
use shoal_model::Digest;
use shoal_model::api::{Page, READ_ONLY_KEYS};
use shoal_model::decision::Decisions;
use shoal_model::document::{Invalid, typed};
use shoal_model::plugin::Kind;
use shoal_model::policy::PolicyChoice;
use shoal_model::swap::{Policy, PolicyRequest, Revision, RollbackRequest, Shadow, Simulation};
use shoal_node::{Node, NodeError, Stored};

use super::caller::Caller;
use super::extract::{
    BODY_BYTES, DryRun, NoParams, PLUGIN_BODY_BYTES, Paging, Params, decode_code, json,
};
use super::reply::{Failure, Reply, written};
use super::state::SimulationLock;
use crate::release::{Builtin, Release};

const DEFAULT_SIMULATED: u16 = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Latest {
    limit: Option<u64>,
}

/// The new policy or, from a dry run, the generation that it would be.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum RolledBack {
    Done(Box<Policy>),
    Planned(RollbackRequest),
}

/// The policy that a body names, and its code if the body brings that.
async fn read_candidate_policy(
    node: &Arc<Node>,
    release: Release,
    body: Body,
) -> Reply<(PolicyChoice, Option<Vec<u8>>)> {
    let mut request = json(body, PLUGIN_BODY_BYTES).await?;
    if let Some(keys) = request.as_object_mut() {
        keys.retain(|key, _| !READ_ONLY_KEYS.contains(&key.as_str()));
    }
    let PolicyRequest { name, code, digest, settings } = typed(request)?;
    let code = code.map(decode_code).transpose()?;
    let found = code.as_ref().map(Digest::of);
    if found.zip(digest).is_some_and(|(found, given)| found != given) {
        return Err(Invalid::at(["digest"], "is not the digest of `code`").into());
    }
    let mut digest = found.or(digest);
    if let (None, Err(unknown)) = (digest, Builtin::find(release.builtins, Kind::Policy, &name)) {
        digest = match node.admission.plugins.get(&name).await {
            Err(NodeError::NotFound(_)) => return Err(Invalid::whole(unknown).into()),
            outcome => Some(outcome?.shape.digest),
        };
    }
    Ok((PolicyChoice { name, digest, settings }, code))
}

pub(super) async fn get(State(node): State<Arc<Node>>, _: Params<NoParams>) -> Json<Policy> {
    Json(node.queries.policy.get())
}

pub(super) async fn set(
    State(node): State<Arc<Node>>,
    State(release): State<Release>,
    caller: Caller,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Response> {
    let (choice, code) = read_candidate_policy(&node, release, body).await?;
    Ok(written(StatusCode::OK, node.admission.policy.set(caller.actor(), choice, code).await?))
}

pub(super) async fn history(
    State(node): State<Arc<Node>>,
    Params(paging): Params<Paging>,
) -> Reply<Json<Page<Revision>>> {
    let (below, limit) = (paging.position(|cursor| cursor.parse().ok())?, paging.limit()?.into());
    let mut items = node.queries.policy.history().await?;
    items.retain(|revision| below.is_none_or(|below| revision.generation < below));
    let next = (items.len() > limit).then(|| items[limit - 1].generation.to_string());
    items.truncate(limit);
    Ok(Json(Page { items, next }))
}

pub(super) async fn roll_back(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Params(params): Params<DryRun>,
    body: Body,
) -> Reply<Response> {
    let RollbackRequest { to } = typed(json(body, BODY_BYTES).await?)?;
    if params.dry_run {
        let (to, _) = node.admission.policy.plan_rollback(to).await?;
        return Ok(Json(RolledBack::Planned(RollbackRequest { to: Some(to) })).into_response());
    }
    let Stored { value, copies } = node.admission.policy.roll_back(caller.actor(), to).await?;
    Ok(written(StatusCode::OK, Stored { value: RolledBack::Done(value.into()), copies }))
}

pub(super) async fn simulate(
    State(node): State<Arc<Node>>,
    State(release): State<Release>,
    State(simulations): State<SimulationLock>,
    Params(params): Params<Latest>,
    body: Body,
) -> Reply<Json<Simulation>> {
    let limit =
        params.limit.map_or(DEFAULT_SIMULATED, |limit| limit.try_into().unwrap_or(u16::MAX));
    if !(1..=RECENT_DECISIONS).contains(&limit) {
        return Err(Failure::bad_request(format!("`limit` must be from 1 to {RECENT_DECISIONS}")));
    }
    let _turn = simulations.0.lock().await;
    let (choice, code) = read_candidate_policy(&node, release, body).await?;
    Ok(Json(node.queries.policy.simulate(choice, code, limit).await?))
}

pub(super) async fn get_shadow(
    State(node): State<Arc<Node>>,
    _: Params<NoParams>,
) -> Reply<Json<Shadow>> {
    Ok(Json(node.queries.policy.shadow().await?))
}

pub(super) async fn start_shadow(
    State(node): State<Arc<Node>>,
    State(release): State<Release>,
    caller: Caller,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Response> {
    let (choice, code) = read_candidate_policy(&node, release, body).await?;
    Ok(written(
        StatusCode::OK,
        node.admission.policy.start_shadow(caller.actor(), choice, code).await?,
    ))
}

pub(super) async fn stop_shadow(
    State(node): State<Arc<Node>>,
    caller: Caller,
    _: Params<NoParams>,
) -> Reply<Response> {
    Ok(written(StatusCode::OK, node.admission.policy.stop_shadow(caller.actor()).await?))
}

pub(super) async fn decisions(
    State(node): State<Arc<Node>>,
    Params(Latest { limit }): Params<Latest>,
) -> Reply<Json<Decisions>> {
    Ok(Json(node.queries.policy.recent_decisions(Paging { cursor: None, limit }.limit()?).await))
}
