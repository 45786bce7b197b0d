//! `/api/v1/vms`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::LOCATION;
use http::{HeaderMap, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use shoal_model::api::Vm;
use shoal_model::decision::Explanation;
use shoal_model::document::Invalid;
use shoal_model::ended::VmPage;
use shoal_model::object::printed_owner;
use shoal_model::{Digest, Name, Power, Timestamp, VmSpec};
use shoal_node::{Create, Delete, IfMatch, Node, NodeError, Outcome, Stored};

use super::caller::Caller;
use super::extract::{
    BODY_BYTES, Deleting, Named, NoParams, Paging, Params, check_route, json, request_key,
    take_assumed_images,
};
use super::precondition::{Precondition, etag};
use super::reply::{Failure, Reply, outcome_header, status_of, written};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteParams {
    #[serde(default)]
    dry_run: bool,
    wait: Option<Wait>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Wait {
    Placed,
}

impl WriteParams {
    fn create_options(&self, request: Option<Digest>) -> Create {
        Create { dry_run: self.dry_run, wait_placed: self.wait.is_some(), request, if_match: None }
    }

    fn read_spec(&self, node: &Node, mut entry: Value) -> Reply<VmSpec> {
        let assumed = take_assumed_images(&mut entry, self.dry_run)?;
        let spec = VmSpec::from_value(entry)?;
        Ok(match assumed.is_empty() {
            true => spec,
            false => {
                Arc::unwrap_or_clone(node.queries.vms.with_image_refs(&Arc::new(spec), &assumed)?)
            }
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListParams {
    cursor: Option<String>,
    limit: Option<u64>,
    /// List the VMs that are gone instead, newest first.
    #[serde(default)]
    ended: bool,
    /// With `ended`: only the VMs that had this name, or the one with this uid.
    name: Option<Name>,
}

pub(super) async fn list(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Params(ListParams { cursor, limit, ended, name }): Params<ListParams>,
) -> Reply<Json<VmPage>> {
    let paging = Paging { cursor, limit };
    if ended {
        let before = paging.position(|cursor| {
            let (time, uid) = cursor.split_once('~')?;
            Some((Timestamp(time.parse().ok()?), uid.parse().ok()?))
        })?;
        return Ok(Json(node.queries.ended.list(name, before, paging.limit()?.into()).await));
    }
    if name.is_some() {
        return Err(Failure::bad_request("`name` needs `ended=true`; a live VM is at /vms/NAME"));
    }
    let (mut items, next) =
        node.queries.vms.list(paging.name_position()?, paging.limit()?.into()).await?;
    items.iter_mut().for_each(|vm| caller.hide_secrets(&mut vm.spec));
    let next = next.map(|(name, uid)| format!("{name}~{uid}"));
    Ok(Json(VmPage { items, next, silent_agents: Vec::new() }))
}

/// Reads a VM that has ended. Its record has no secrets, so every caller sees the same.
pub(super) async fn get_ended(
    State(node): State<Arc<Node>>,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Json<Vm>> {
    Ok(Json(node.queries.ended.get(&name).await?))
}

pub(super) async fn get(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    let mut vm = node.queries.vms.get(&name).await?;
    caller.hide_secrets(&mut vm.spec);
    Ok((etag(vm.generation), Json(vm)).into_response())
}

/// Why an entry that was printed for a pool's or a task's member must not create a VM. That VM
/// would have no owner, and so would outlive the pool and run its script again.
fn orphan_fault(entry: &Value) -> Option<Invalid> {
    let (kind, owner) = printed_owner(entry)?;
    let cause = format!(
        "this was a member of the {kind} {owner}, which makes its own; leave the VM out, or remove \
         its `status` to create it with no owner"
    );
    Some(Invalid::at(["status"], cause))
}

pub(super) async fn create(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Params(params): Params<WriteParams>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let entry = json(body, BODY_BYTES).await?;
    orphan_fault(&entry).map_or(Ok(()), Err)?;
    let spec = params.read_spec(&node, entry)?;
    let location = format!("/api/v1/vms/{}", spec.name);
    let request = request_key(&headers, &caller, &spec);
    let mut stored =
        node.admission.vms.create(caller.actor(), spec, params.create_options(request)).await?;
    caller.hide_secrets(&mut stored.value.spec);
    Ok((
        [(LOCATION, location)],
        etag(stored.value.generation),
        written(status_of(Outcome::Created, params.dry_run), stored),
    )
        .into_response())
}

pub(super) async fn apply(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    Params(params): Params<WriteParams>,
    Precondition(if_match): Precondition,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let mut entry = json(body, BODY_BYTES).await?;
    entry
        .as_object_mut()
        .map(|entry| entry.entry("name").or_insert_with(|| name.to_string().into()));
    let orphan = orphan_fault(&entry).filter(|_| if_match.is_none());
    let if_match = if orphan.is_some() { Some(IfMatch::Any) } else { if_match };
    let spec = params.read_spec(&node, entry)?;
    check_route(&spec.name, &name)?;
    let request = request_key(&headers, &caller, &spec);
    let (mut stored, outcome) = node
        .admission
        .vms
        .apply(caller.actor(), spec, Create { if_match, ..params.create_options(request) })
        .await
        .map_err(|error| match (error, orphan) {
            (NodeError::PreconditionFailed(_), Some(fault)) => fault.into(),
            (error, _) => error,
        })?;
    caller.hide_secrets(&mut stored.value.spec);
    Ok((
        outcome_header(outcome),
        etag(stored.value.generation),
        written(status_of(outcome, params.dry_run), stored),
    )
        .into_response())
}

pub(super) async fn delete(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    Params(Deleting { uid, force, dry_run }): Params<Deleting>,
    Precondition(if_match): Precondition,
) -> Reply<Response> {
    let mut stored = node
        .admission
        .vms
        .delete(caller.actor(), name, Delete { force, dry_run, if_match, uid })
        .await?;
    caller.hide_secrets(&mut stored.value.spec);
    Ok(written(StatusCode::OK, stored))
}

pub(super) async fn explain(
    State(node): State<Arc<Node>>,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Json<Explanation>> {
    Ok(Json(node.queries.policy.explain(&name).await?))
}

pub(super) async fn stop(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    _: Params<NoParams>,
    Precondition(if_match): Precondition,
) -> Reply<Response> {
    Ok(power_change_response(
        &caller,
        node.admission.vms.set_power(caller.actor(), name, Power::Stopped, if_match).await?,
    ))
}

pub(super) async fn start(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(name): Named,
    _: Params<NoParams>,
    Precondition(if_match): Precondition,
) -> Reply<Response> {
    Ok(power_change_response(
        &caller,
        node.admission.vms.set_power(caller.actor(), name, Power::Running, if_match).await?,
    ))
}

fn power_change_response(
    caller: &Caller,
    (mut stored, outcome): (Stored<Vm>, Outcome),
) -> Response {
    caller.hide_secrets(&mut stored.value.spec);
    (outcome_header(outcome), etag(stored.value.generation), written(StatusCode::OK, stored))
        .into_response()
}
