//! `/v1/workers`, `/v1/cluster-settings` and `/v1/controller/info`.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use serde_json::{Value, json};
use shoal_model::api::Host;
use shoal_model::document::Invalid;
use shoal_model::upkeep::Service;
use shoal_node::Node;
use shoal_orchard::{Fields, policy_for, show_settings, show_worker};

use super::{Named, malformed, not_found, read};
use crate::api::{App, Caller, Reply};

pub(super) fn hosts(node: &Node) -> Vec<Host> {
    node.list_hosts(None, usize::MAX).items
}

fn show(node: &Node, host: &Host) -> Value {
    show_worker(host, node.last_seen(&host.name))
}

/// Each of Orchard's capabilities is a part of its workers' protocol.
pub(super) async fn info(State(agent): App) -> Json<Value> {
    let (version, commit) = (agent.release.version, agent.release.commit);
    Json(json!({ "version": version, "commit": commit, "capabilities": [] }))
}

pub(super) async fn list(State(agent): App) -> Json<Value> {
    Json(hosts(&agent.node).iter().map(|host| show(&agent.node, host)).collect())
}

pub(super) async fn get(State(agent): App, Named(name): Named) -> Reply<Json<Value>> {
    Ok(Json(show(&agent.node, &agent.node.get_host(&name)?)))
}

pub(super) async fn update(
    State(agent): App,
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
        true if agent.node.get_host(&name)?.status.draining => Service::Draining,
        true => Service::Cordoned,
    };
    Ok(Json(show(&agent.node, &agent.node.set_service(name, service).await?.value)))
}

/// A deleted worker comes back by itself, and a forgotten host does not.
pub(super) async fn delete(State(agent): App, Named(name): Named) -> Reply<()> {
    let cause = format!("that would be for good; if it is meant, run `shoal host forget {name}`");
    agent.node.get_host(&name).map_or(Ok(()), |_| Err(Invalid::whole(cause).into()))
}

pub(super) async fn settings(State(agent): App) -> Json<Value> {
    Json(show_settings(&agent.node.get_policy().choice))
}

pub(super) async fn set(State(agent): App, caller: Caller, body: Body) -> Reply<Json<Value>> {
    let asked = read(body, |settings| policy_for(settings, &agent.node.get_policy().choice));
    if let Some(choice) = asked.await? {
        agent.node.set_policy(choice, None, caller.account).await?;
    }
    Ok(settings(State(agent)).await)
}
