//! `/v1/vms`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::stream::try_unfold;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use shoal_model::api::{Host, Vm};
use shoal_model::document::Invalid;
use shoal_model::{Name, Phase, VmSpec};
use shoal_node::{Create, Delete, Node, NodeError};
use shoal_orchard::{SentVm, has_tart, in_orchards_words, show_vm};
use tokio::time::{sleep, timeout};

use super::extract::{Named, Query, malformed, not_found, read};
use super::workers;
use crate::api::caller::Caller;
use crate::api::extract::request_key;
use crate::api::reply::{Failure, Reply};

const PAGE: usize = 500;
/// The shortest and the longest gap between a watch's checks. It must poll, since a host can fall
/// silent without any commit.
const WATCH_GAPS: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

fn show(caller: &Caller, mut vm: Vm) -> Value {
    caller.hide_secrets(&mut vm.spec);
    show_vm(&vm)
}

/// Looks up a VM that is not being deleted. To Orchard's clients a VM is gone as soon as it is
/// deleted.
pub(super) async fn get_live_vm(node: &Arc<Node>, name: &Name) -> Reply<Vm> {
    let vm =
        Some(node.queries.vms.get(name).await?).filter(|vm| vm.status.phase != Phase::Deleting);
    vm.ok_or_else(|| not_found(format!("{name} has been deleted")))
}

pub(super) async fn list(
    State(node): State<Arc<Node>>,
    caller: Caller,
    query: Query,
) -> Reply<Response> {
    let filters = query.get("filter").into_iter().flat_map(|all| all.split(','));
    let filters = filters.map(|filter| filter.split_once('=').filter(|(path, _)| !path.is_empty()));
    let filters = filters.collect::<Option<Vec<_>>>();
    let filters = filters.ok_or_else(|| Invalid::at(["filter"], "write it like worker=NAME"))?;
    let is_wanted = |Vm { status, .. }: &Vm| {
        let worker = ("worker", status.host.as_deref().unwrap_or_default());
        status.phase != Phase::Deleting && filters.iter().all(|filter| *filter == worker)
    };
    // As text, page by page, since the list has no paging of its own.
    let (mut items, mut cursor) = (Vec::new(), None);
    loop {
        let (page, next) = node.queries.vms.list(cursor, PAGE).await?;
        items.extend(page.into_iter().filter(is_wanted).map(|vm| show(&caller, vm).to_string()));
        cursor = next;
        if cursor.is_none() {
            let media = [(CONTENT_TYPE, "application/json")];
            return Ok((media, format!("[{}]", items.join(","))).into_response());
        }
    }
}

pub(super) async fn get(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    query: Query,
) -> Reply<Response> {
    // Also before a watch, which would not ask the keepers.
    let found = get_live_vm(&node, &name).await;
    match query.get("watch") {
        Some("true") => Ok(watch(node, caller, name)),
        _ => Ok(Json(show(&caller, found?)).into_response()),
    }
}

fn watch(node: Arc<Node>, caller: Caller, name: Name) -> Response {
    let next = move |last: Option<Value>| {
        let (node, caller, name) = (node.clone(), caller.clone(), name.clone());
        async move {
            let mut commits = node.ledger.subscribe_commits();
            loop {
                let now = node.queries.vms.get_known(&name).await?.map(|vm| show(&caller, vm));
                let (kind, now) = match (&last, now) {
                    (None, Some(now)) => ("ADDED", Some(now)),
                    (Some(last), Some(now)) if last["uid"] == now["uid"] && *last != now => {
                        ("MODIFIED", Some(now))
                    }
                    (Some(last), now) if now.as_ref() != Some(last) => ("DELETED", None),
                    _ => {
                        sleep(WATCH_GAPS[0]).await;
                        timeout(WATCH_GAPS[1], commits.changed()).await.ok();
                        continue;
                    }
                };
                let object = now.clone().unwrap_or_else(|| json!({}));
                let line = format!("{}\n", json!({ "type": kind, "object": object }));
                return Ok::<_, NodeError>(Some((line, now)));
            }
        }
    };
    let lines = Body::from_stream(try_unfold(None, next));
    ([(CONTENT_TYPE, "application/x-ndjson")], lines).into_response()
}

pub(super) async fn create(
    State(node): State<Arc<Node>>,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Reply<Json<Value>> {
    let (order, hosts) = (read(body, SentVm::read).await?, workers::list_all_hosts(&node));
    let spec = order.to_noted_spec(hosts.iter().any(has_tart)).map_err(|fault| {
        let is_of_a_folder = fault.path.len() > 1 && fault.path[0] == "hostDirs";
        if is_of_a_folder { malformed(fault) } else { Failure::from(fault) }
    })?;
    check_host_dirs(&spec, &hosts)?;
    let how = Create { request: request_key(&headers, &caller, &spec), ..Create::default() };
    Ok(Json(show(&caller, node.admission.vms.create(caller.actor(), spec, how).await?.value)))
}

/// Refuses shared folders that no host allows. Orchard refuses these at once, where shoal would
/// queue the VM.
fn check_host_dirs(spec: &VmSpec, hosts: &[Host]) -> Reply<()> {
    let rules = || hosts.iter().flat_map(|host| &host.settings.host_dirs);
    match spec.host_dirs.iter().find(|dir| !rules().any(|rule| rule.admits(dir))) {
        None => Ok(()),
        Some(dir) => Err(Failure::bad_request(format!(
            "no host lets VMs {} {}; add it to `host_dirs` in a host's agent.toml",
            if dir.read_only { "read" } else { "write" },
            dir.path
        ))),
    }
}

pub(super) async fn update(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    body: Body,
) -> Reply<Json<Value>> {
    let order = read(body, SentVm::read).await?;
    let vm = get_live_vm(&node, &name).await?;
    let power = order.power_for(&vm)?;
    if let Some(change) = order.resize_for(&vm)? {
        node.admission.vms.resize(caller.actor(), name.clone(), change).await.map_err(|error| {
            match error {
                NodeError::Invalid(fault) => in_orchards_words(fault).into(),
                error => error,
            }
        })?;
    }
    Ok(Json(show(
        &caller,
        node.admission.vms.set_power(caller.actor(), name, power, None).await?.0.value,
    )))
}

pub(super) async fn delete(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(name): Named,
) -> Reply<()> {
    get_live_vm(&node, &name).await?;
    Ok(node.admission.vms.delete(caller.actor(), name, Delete::default()).await.map(drop)?)
}
