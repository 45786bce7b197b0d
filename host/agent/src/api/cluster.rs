//! `/api/v1/info`, and the routes by which a cluster grows.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use shoal_model::api::{Info, Invitation, InvitationRequest};
use shoal_model::document::{Invalid, typed};
use shoal_model::parse_duration;
use shoal_node::Stored;

use super::extract::{BODY_BYTES, NoParams, Params, json};
use super::reply::written;
use super::{App, Failure, Reply};
use crate::invitation::{Acceptance, Application, Ticket};
use crate::pki::new_secret;

const DEFAULT_TTL: Duration = Duration::from_secs(3600);
const APPLICATION_BYTES: usize = 64 << 10;
const MAX_USES: u32 = 500;
/// What a client may rely on. Words are only ever added.
const CAPABILITIES: [&str; 7] =
    ["vms", "hosts", "events", "event-stream", "policy", "logs", "invitations"];

pub(super) async fn info(State(agent): App) -> Json<Info> {
    Json(Info {
        version: agent.release.version.into(),
        commit: agent.release.commit.into(),
        capabilities: CAPABILITIES.map(String::from).into(),
        cluster_id: agent.authority.cluster_id(),
        agent: agent.node.name().clone(),
    })
}

pub(super) async fn invite(State(agent): App, _: Params<NoParams>, body: Body) -> Reply<Response> {
    let InvitationRequest { uses, ttl } = typed(json(body, BODY_BYTES).await?)?;
    let ttl = ttl
        .as_deref()
        .map_or(Ok(DEFAULT_TTL), parse_duration)
        .map_err(|cause| Invalid::at(["ttl"], cause))?;
    let uses = uses.unwrap_or(1);
    if !(1..=MAX_USES).contains(&uses) {
        return Err(Invalid::at(["uses"], format!("must be from 1 to {MAX_USES}")).into());
    }
    let secret = new_secret("").map_err(Failure::internal)?;
    let Stored { value: expires_at, copies } = agent.node.invite(&secret, uses, ttl).await?;
    let token =
        Ticket { ca: agent.authority.digest(), secret, addresses: agent.node.some_addresses() }
            .encode();
    Ok(written(
        StatusCode::CREATED,
        Stored { value: Invitation { token, uses, expires_at }, copies },
    ))
}

/// Needs no token: the invitation's secret is in the body.
pub(super) async fn join(State(agent): App, body: Body) -> Reply<Json<Acceptance>> {
    let Application { secret, receipt, member } = typed(json(body, APPLICATION_BYTES).await?)?;
    let welcome = agent.node.admit_member(&secret, &receipt, member).await?;
    Ok(Json(Acceptance {
        ca_cert: agent.authority.cert_pem.clone(),
        ca_key: agent.authority.key_pem.clone(),
        welcome,
    }))
}
