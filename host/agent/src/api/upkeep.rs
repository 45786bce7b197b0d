//! Cordons, drains and `/api/v1/backup`.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use shoal_model::upkeep::{Drain, Service};
use shoal_node::{Node, Stored};

use super::caller::Caller;
use super::extract::{Named, NoParams, Params};
use super::reply::{Failure, Reply, written};
use crate::Backup;
use crate::pki::Authority;
use crate::release::Release;

pub(super) async fn cordon(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(host): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    Ok(written(
        StatusCode::OK,
        node.admission.settings.set_cordon_state(caller.actor(), host, Service::Cordoned).await?,
    ))
}

pub(super) async fn uncordon(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(host): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    Ok(written(
        StatusCode::OK,
        node.admission.settings.set_cordon_state(caller.actor(), host, Service::Open).await?,
    ))
}

pub(super) async fn drain(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(host): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    let Stored { copies, .. } = node
        .admission
        .settings
        .set_cordon_state(caller.actor(), host.clone(), Service::Draining)
        .await?;
    Ok(written(
        StatusCode::OK,
        Stored { value: node.queries.hosts.drain_progress(&host).await?, copies },
    ))
}

pub(super) async fn progress(
    State(node): State<Arc<Node>>,
    Named(host): Named,
    _: Params<NoParams>,
) -> Reply<Json<Drain>> {
    Ok(Json(node.queries.hosts.drain_progress(&host).await?))
}

pub(super) async fn backup(
    State(node): State<Arc<Node>>,
    State(authority): State<Arc<Authority>>,
    State(release): State<Release>,
    _: Params<NoParams>,
) -> Reply<Response> {
    let (snapshot, now) = (node.queries.cluster.snapshot().await?, SystemTime::now().into());
    // Hashing large plugins would hold up peers.
    let encode = move || Backup::encode(snapshot, &authority, release.version, now);
    let outcome = tokio::task::spawn_blocking(encode).await;
    let bytes = outcome.unwrap_or_else(|error| Err(error.into())).map_err(Failure::internal)?;
    Ok(([(CONTENT_TYPE, "application/octet-stream"), (CACHE_CONTROL, "no-store")], bytes)
        .into_response())
}
