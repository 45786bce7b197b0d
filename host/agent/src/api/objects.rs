//! `/api/v1/pools`, `/tasks` and `/images`, and `/pulls` and `/image-caches`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::LOCATION;
use http::{HeaderMap, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use shoal_model::Count;
use shoal_model::api::Page;
use shoal_model::document::typed;
use shoal_model::image_cache::ImageCaches;
use shoal_model::object::Object;
use shoal_model::pull::Pull;
use shoal_node::{Declare, Delete, HasStatus, Kind, Node, Outcome};

use super::caller::Caller;
use super::extract::{
    BODY_BYTES, Deleting, DryRun, Named, NoParams, Paging, Params, check_route, json, request_key,
    take_assumed_images,
};
use super::precondition::{Precondition, etag};
use super::reply::{Reply, outcome_header, status_of, written};
use super::route::{Guard, READ, Route, route};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Scale {
    replicas: Count,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Scaling {
    /// End busy members too.
    force: bool,
    dry_run: bool,
}

type Shown<S> = Object<S, <S as HasStatus>::Status>;

/// The routes for one kind of object. `write` is what it takes to change one.
pub(super) fn routes<S: Kind<Status: JsonSchema> + JsonSchema>(write: Guard) -> Vec<Route> {
    let (kind, all) = (S::KIND, format!("{}s", S::KIND));
    let one = |method: &str| format!("{method} {all}/{{name}}");
    let declare =
        |route: Route| route.query::<DryRun>().takes::<S>().creates::<Shown<S>>().tagged();
    vec![
        route(READ, &format!("GET {all}"), list::<S>, format!("Lists {all}"))
            .query::<Paging>()
            .returns::<Page<Shown<S>>>(),
        declare(route(write, &format!("POST {all}"), create::<S>, format!("Creates one {kind}"))),
        route(READ, &one("GET"), show::<S>, format!("Reads one {kind}"))
            .returns::<Shown<S>>()
            .tagged(),
        declare(route(write, &one("PUT"), apply::<S>, format!("Creates or updates one {kind}")))
            .conditional(),
        route(write, &one("DELETE"), delete::<S>, format!("Deletes one {kind}"))
            .query::<Deleting>()
            .conditional()
            .returns::<Shown<S>>(),
    ]
}

async fn list<S: Kind>(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Params(paging): Params<Paging>,
) -> Reply<Response> {
    let (mut items, next) =
        node.queries.objects.list::<S>(paging.name_position()?, paging.limit()?.into()).await?;
    items.iter_mut().for_each(|item| caller.hide_secrets(&mut item.spec));
    Ok(Json(Page { items, next: next.map(|(name, uid)| format!("{name}~{uid}")) }).into_response())
}

async fn show<S: Kind>(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    let mut object = node.queries.objects.get::<S>(&name).await?;
    caller.hide_secrets(&mut object.spec);
    Ok((etag(object.generation), Json(object)).into_response())
}

async fn create<S: Kind>(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Params(DryRun { dry_run }): Params<DryRun>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let mut entry = json(body, BODY_BYTES).await?;
    let assumed = take_assumed_images(&mut entry, dry_run)?;
    let spec = S::from_value(entry)?;
    let location = [(LOCATION, format!("/api/v1/{}s/{}", S::KIND, spec.name()))];
    let request = request_key(&headers, &caller, &spec);
    let how = Declare { dry_run, must_be_new: true, request, assumed, ..Declare::default() };
    let (mut stored, _) = node.admission.objects.apply(caller.actor(), spec, how).await?;
    caller.hide_secrets(&mut stored.value.spec);
    Ok((
        location,
        etag(stored.value.generation),
        written(status_of(Outcome::Created, dry_run), stored),
    )
        .into_response())
}

async fn apply<S: Kind>(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    Params(DryRun { dry_run }): Params<DryRun>,
    Precondition(if_match): Precondition,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let mut entry = json(body, BODY_BYTES).await?;
    let assumed = take_assumed_images(&mut entry, dry_run)?;
    S::default_name(&mut entry, &name);
    let uncounted = S::uncounted(&entry);
    let how = Declare { dry_run, assumed, if_match, uncounted, ..Declare::default() };
    let spec = S::from_value(entry)?;
    check_route(&spec.name(), &name)?;
    let how = Declare { request: request_key(&headers, &caller, &spec), ..how };
    let (mut stored, outcome) = node.admission.objects.apply(caller.actor(), spec, how).await?;
    caller.hide_secrets(&mut stored.value.spec);
    Ok((
        outcome_header(outcome),
        etag(stored.value.generation),
        written(status_of(outcome, dry_run), stored),
    )
        .into_response())
}

async fn delete<S: Kind>(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    Params(Deleting { uid, force, dry_run }): Params<Deleting>,
    Precondition(if_match): Precondition,
) -> Reply<Response> {
    let mut stored = node
        .admission
        .objects
        .delete::<S>(caller.actor(), name, Delete { force, dry_run, if_match, uid })
        .await?;
    caller.hide_secrets(&mut stored.value.spec);
    Ok(written(StatusCode::OK, stored))
}

pub(super) async fn scale(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    Params(Scaling { force, dry_run }): Params<Scaling>,
    Precondition(if_match): Precondition,
    body: Body,
) -> Reply<Response> {
    let Scale { replicas } = typed(json(body, BODY_BYTES).await?)?;
    let how = Declare { dry_run, if_match, ..Declare::default() };
    let (mut stored, outcome) =
        node.admission.objects.scale(caller.actor(), name, replicas, force, how).await?;
    caller.hide_secrets(&mut stored.value.spec);
    Ok((outcome_header(outcome), etag(stored.value.generation), written(StatusCode::OK, stored))
        .into_response())
}

pub(super) async fn pull(
    State(node): State<Arc<Node>>,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Json<Pull>> {
    Ok(Json(node.images.pull(typed(json(body, BODY_BYTES).await?)?).await?))
}

pub(super) async fn image_caches(
    State(node): State<Arc<Node>>,
    _: Params<NoParams>,
) -> Reply<Json<ImageCaches>> {
    Ok(Json(node.images.list_caches().await?))
}

pub(super) async fn prune(
    caller: Caller,
    State(node): State<Arc<Node>>,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Json<ImageCaches>> {
    Ok(Json(node.images.prune(&caller.actor(), typed(json(body, BODY_BYTES).await?)?).await?))
}
