//! `/api/v1/info`, `/api/v1/cluster`, and the routes by which a cluster grows.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use http::{HeaderMap, StatusCode};
use schemars::JsonSchema;
use serde_json::{Map, Value};
use shoal_model::api::{Cluster, Info, Invitation, InvitationRequest, READ_ONLY_KEYS};
use shoal_model::document::{Invalid, typed, typed_output};
use shoal_model::life::Ttl;
use shoal_model::ticket::JoinTicket;
use shoal_model::{Count, parse_duration};
use shoal_node::{Node, Stored};

use super::caller::Caller;
use super::extract::{BODY_BYTES, NoParams, Params, json};
use super::reply::{Failure, Reply, written};
use super::seed::Seed;
use crate::application::{Acceptance, Application};
use crate::pki::Authority;
use crate::release::Release;

const DEFAULT_TTL: Duration = Duration::from_secs(3600);
const SMALL_BODY_BYTES: usize = 64 << 10;
const MAX_USES: u32 = 500;
/// What a client may rely on. A later release adds a word for what it adds, and removes none.
const CAPABILITIES: [&str; 2] = ["api-v1", "orchard-v1"];

/// For the OpenAPI document. The keys are checked one by one, where they are defined.
#[derive(JsonSchema)]
#[expect(dead_code)]
pub(super) struct Settings {
    lost_after: Option<Ttl>,
    queue_limit: Option<Count>,
    keep_ended: Option<Ttl>,
    keep_ended_size: Option<shoal_model::Size>,
}

pub(super) async fn info(
    State(node): State<Arc<Node>>,
    State(authority): State<Arc<Authority>>,
    State(release): State<Release>,
    Caller { account, roles, .. }: Caller,
) -> Json<Info> {
    Json(Info {
        version: release.version.into(),
        commit: release.commit.into(),
        capabilities: CAPABILITIES.iter().map(ToString::to_string).collect(),
        cluster_id: authority.cluster_id(),
        agent: node.name().clone(),
        account,
        roles,
    })
}

pub(super) async fn get(State(node): State<Arc<Node>>, _: Params<NoParams>) -> Json<Cluster> {
    Json(node.queries.cluster.get())
}

pub(super) async fn set(
    caller: Caller,
    State(node): State<Arc<Node>>,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Response> {
    let mut keys: Map<String, Value> = typed(json(body, SMALL_BODY_BYTES).await?)?;
    keys.retain(|key, _| !READ_ONLY_KEYS.contains(&key.as_str()));
    Ok(written(StatusCode::OK, node.admission.settings.set_cluster(caller.actor(), keys).await?))
}

pub(super) async fn invite(
    caller: Caller,
    State(node): State<Arc<Node>>,
    State(authority): State<Arc<Authority>>,
    _: Params<NoParams>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let InvitationRequest { uses, ttl } = typed(json(body, BODY_BYTES).await?)?;
    let ttl = ttl
        .as_deref()
        .map_or(Ok(DEFAULT_TTL), parse_duration)
        .map_err(|cause| Invalid::at(["ttl"], cause))?;
    let uses = uses.unwrap_or(1);
    if !(1..=MAX_USES).contains(&uses) {
        return Err(Invalid::at(["uses"], format!("must be from 1 to {MAX_USES}")).into());
    }
    let secret = Seed::new(&authority, &headers, "invite")?.secret("", &(uses, ttl));
    let Stored { value: expires_at, copies } =
        node.admission.members.invite(caller.actor(), &secret, uses, ttl).await?;
    let (ca, addresses) = (authority.digest(), node.peers.some_addresses());
    let token = JoinTicket { ca, secret, addresses }.to_string();
    Ok(written(
        StatusCode::CREATED,
        Stored { value: Invitation { token, uses, expires_at }, copies },
    ))
}

/// Lets a new member join. The route needs no token: the invitation's secret is in the body.
pub(super) async fn join(
    State(node): State<Arc<Node>>,
    State(authority): State<Arc<Authority>>,
    body: Body,
) -> Reply<Json<Acceptance>> {
    let Application { secret, receipt, member, protocols } =
        typed_output(json(body, SMALL_BODY_BYTES).await?)?;
    if let Some(cause) = crate::protocol::mismatch(&protocols) {
        let detail = format!("{} {cause}", member.name);
        return Err(Failure::new(StatusCode::CONFLICT, "conflict", detail));
    }
    let welcome = node.admission.members.join(&secret, &receipt, member).await?;
    Ok(Json(Acceptance {
        ca_cert: authority.cert_pem.clone(),
        ca_key: authority.key_pem.clone(),
        welcome,
    }))
}
