//! `/api/v1/pools`, `/tasks` and `/images`, and `/pulls`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::header::LOCATION;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use shoal_model::Count;
use shoal_model::api::Page;
use shoal_model::document::typed;
use shoal_model::pool::{PoolSpec, check_replicas};
use shoal_model::pull::Pull;
use shoal_node::{Declare, Kind, Outcome};

use super::extract::{
    BODY_BYTES, Deleting, Named, NoParams, Paging, Params, check_route, json, request_key,
    take_assumed_images,
};
use super::reply::{outcome_header, status_of, written};
use super::{App, Reply};
use crate::run::Agent;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WriteParams {
    #[serde(default)]
    dry_run: bool,
}

pub(super) fn routes<S: Kind>() -> Router<Arc<Agent>> {
    let one = get(show::<S>).put(apply::<S>).delete(delete::<S>);
    Router::new()
        .route(&format!("/{}s", S::KIND), get(list::<S>).post(create::<S>))
        .route(&format!("/{}s/{{name}}", S::KIND), one)
}

async fn list<S: Kind>(State(agent): App, Params(paging): Params<Paging>) -> Reply<Response> {
    let (items, next) =
        agent.node.list_objects::<S>(paging.named()?, paging.limit()?.into()).await?;
    Ok(Json(Page { items, next: next.map(|(name, uid)| format!("{name}~{uid}")) }).into_response())
}

async fn show<S: Kind>(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    Ok(Json(agent.node.get_object::<S>(&name).await?).into_response())
}

async fn create<S: Kind>(
    State(agent): App,
    Params(WriteParams { dry_run }): Params<WriteParams>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let mut entry = json(body, BODY_BYTES).await?;
    let assumed = take_assumed_images(&mut entry, dry_run)?;
    let spec = S::from_value(entry)?;
    let location = [(LOCATION, format!("/api/v1/{}s/{}", S::KIND, spec.name()))];
    let how =
        Declare { dry_run, must_be_new: true, request: request_key(&headers, &spec), assumed };
    let (stored, _) = agent.node.declare(spec, how).await?;
    Ok((location, written(status_of(Outcome::Created, dry_run), stored)).into_response())
}

async fn apply<S: Kind>(
    State(agent): App,
    Named(name): Named,
    Params(WriteParams { dry_run }): Params<WriteParams>,
    body: Body,
) -> Reply<Response> {
    let mut entry = json(body, BODY_BYTES).await?;
    let how = Declare {
        dry_run,
        assumed: take_assumed_images(&mut entry, dry_run)?,
        ..Declare::default()
    };
    S::default_name(&mut entry, &name);
    let spec = S::from_value(entry)?;
    check_route(&spec.name(), &name)?;
    let (stored, outcome) = agent.node.declare(spec, how).await?;
    Ok((outcome_header(outcome), written(status_of(outcome, dry_run), stored)).into_response())
}

async fn delete<S: Kind>(
    State(agent): App,
    Named(name): Named,
    Params(Deleting { force }): Params<Deleting>,
) -> Reply<Response> {
    Ok(written(StatusCode::OK, agent.node.retire::<S>(name, force).await?))
}

pub(super) async fn scale(
    State(agent): App,
    Named(name): Named,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Response> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Scale {
        replicas: Count,
    }
    let Scale { replicas } = typed(json(body, BODY_BYTES).await?)?;
    check_replicas(replicas)?;
    let set = move |pool: &mut PoolSpec| {
        pool.replicas = replicas;
        Ok(())
    };
    let (stored, outcome) = agent.node.amend(name, set).await?;
    Ok((outcome_header(outcome), written(StatusCode::OK, stored)).into_response())
}

pub(super) async fn pull(State(agent): App, _: Params<NoParams>, body: Body) -> Reply<Json<Pull>> {
    Ok(Json(agent.node.pull_image(typed(json(body, BODY_BYTES).await?)?).await?))
}
