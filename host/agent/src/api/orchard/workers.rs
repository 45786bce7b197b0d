//! `/v1/workers`, `/v1/cluster-settings` and `/v1/controller/info`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use serde_json::{Value, json};
use shoal_model::api::Host;
use shoal_model::document::Invalid;
use shoal_model::upkeep::Service;
use shoal_node::Node;
use shoal_orchard::{Fields, policy_for, show_settings, show_worker};

use super::extract::{Named, malformed, not_found, read};
use crate::api::caller::Caller;
use crate::api::reply::Reply;
use crate::release::Release;

pub(super) fn list_all_hosts(node: &Node) -> Vec<Host> {
    node.queries.hosts.list(None, usize::MAX).items
}

fn show(node: &Node, host: &Host) -> Value {
    show_worker(host, node.peers.last_seen(&host.name))
}

/// Reports the release, and lists no capabilities. They all concern Orchard's protocol for workers,
/// which is not served.
pub(super) async fn info(State(release): State<Release>) -> Json<Value> {
    let (version, commit) = (release.version, release.commit);
    Json(json!({ "version": version, "commit": commit, "capabilities": [] }))
}

pub(super) async fn list(State(node): State<Arc<Node>>) -> Json<Value> {
    Json(list_all_hosts(&node).iter().map(|host| show(&node, host)).collect())
}

pub(super) async fn get(State(node): State<Arc<Node>>, Named(name): Named) -> Reply<Json<Value>> {
    Ok(Json(show(&node, &node.queries.hosts.get(&name)?)))
}

pub(super) async fn update(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(name): Named,
    body: Body,
) -> Reply<Json<Value>> {
    let mut worker = read(body, Fields::of).await?;
    let is_paused = worker.take("scheduling_paused").map_err(malformed)?;
    if worker.take::<String>("name").map_err(malformed)? != *name {
        return Err(not_found(format!("the body is not {name}; send the worker back whole")));
    }
    let service = match is_paused {
        false => Service::Open,
        true if node.queries.hosts.get(&name)?.status.draining => Service::Draining,
        true => Service::Cordoned,
    };
    Ok(Json(show(
        &node,
        &node.admission.settings.set_cordon_state(caller.actor(), name, service).await?.value,
    )))
}

/// Refuses to delete a host that exists. A deleted worker comes back by itself, and a forgotten
/// host does not.
pub(super) async fn delete(State(node): State<Arc<Node>>, Named(name): Named) -> Reply<()> {
    let cause = format!("that would be for good; if it is meant, run `shoal host forget {name}`");
    node.queries.hosts.get(&name).map_or(Ok(()), |_| Err(Invalid::whole(cause).into()))
}

pub(super) async fn settings(State(node): State<Arc<Node>>) -> Json<Value> {
    Json(show_settings(&node.queries.policy.get().choice))
}

pub(super) async fn set(
    State(node): State<Arc<Node>>,
    caller: Caller,
    body: Body,
) -> Reply<Json<Value>> {
    let asked = read(body, |settings| policy_for(settings, &node.queries.policy.get().choice));
    if let Some(choice) = asked.await? {
        node.admission.policy.set(caller.actor(), choice, None).await?;
    }
    Ok(settings(State(node)).await)
}
