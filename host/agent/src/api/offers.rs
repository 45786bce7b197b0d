//! What users do with an offer beyond declaring it: `/api/v1/offers/NAME/…`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use http::{HeaderMap, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shoal_model::document::{Invalid, typed};
use shoal_model::offer::OfferSpec;
use shoal_model::parse_duration;
use shoal_model::ticket::{OfferTicket, is_plain_address};
use shoal_node::{Node, Stored};

use super::caller::Caller;
use super::extract::{BODY_BYTES, Named, NoParams, Params, json};
use super::reply::{Reply, written};
use super::seed::Seed;
use crate::pki::Authority;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TicketRequest {
    /// Where the borrower dials this cluster's agents.
    addresses: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Parting {
    /// How long from now VMs have to leave.
    deadline: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Issued {
    /// A secret, for one borrower.
    ticket: String,
}

pub(super) async fn ticket(
    caller: Caller,
    State(node): State<Arc<Node>>,
    State(authority): State<Arc<Authority>>,
    Named(name): Named,
    _: Params<NoParams>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let TicketRequest { mut addresses } = typed(json(body, BODY_BYTES).await?)?;
    if let Some(at) = addresses.iter().position(|address| !is_plain_address(address)) {
        return Err(Invalid::at(["addresses", &at.to_string()], "write it as HOST:PORT").into());
    }
    if addresses.is_empty() {
        addresses = node.peers.some_addresses();
        addresses.sort();
    }
    if addresses.is_empty() {
        let cause = "no agent in sight can be dialled; give one's HOST:PORT with --address";
        return Err(Invalid::at(["addresses"], cause).into());
    }
    let uid = node.queries.objects.get::<OfferSpec>(&name).await?.uid;
    let token = Seed::new(&authority, &headers, "ticket")?.secret("shoal-loan-", &uid);
    let Stored { value: offer, copies } =
        node.admission.offers.issue_pass(caller.actor(), &name, &token).await?;
    let (cluster_id, ca) = (authority.cluster_id(), authority.cert_pem.clone());
    let ticket =
        OfferTicket { name: offer.spec.name, cluster_id, addresses, ca, token }.to_string();
    Ok(written(StatusCode::CREATED, Stored { value: Issued { ticket }, copies }))
}

pub(super) async fn accept(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(name): Named,
    _: Params<NoParams>,
) -> Reply<Response> {
    Ok(written(StatusCode::OK, node.admission.offers.accept(caller.actor(), &name).await?))
}

pub(super) async fn refuse(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(name): Named,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Response> {
    Ok(written(
        StatusCode::OK,
        node.admission.offers.refuse(caller.actor(), &name, read_deadline(body).await?).await?,
    ))
}

pub(super) async fn withdraw(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(name): Named,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Response> {
    Ok(written(
        StatusCode::OK,
        node.admission.offers.withdraw(caller.actor(), &name, read_deadline(body).await?).await?,
    ))
}

async fn read_deadline(body: Body) -> Reply<Option<Duration>> {
    let Parting { deadline } = typed(json(body, BODY_BYTES).await?)?;
    let deadline = deadline.as_deref().map(parse_duration).transpose();
    Ok(deadline.map_err(|cause| Invalid::at(["deadline"], cause))?)
}
