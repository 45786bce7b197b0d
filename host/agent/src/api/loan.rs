//! `/api/v1/loan`: the only routes that a borrower's token opens, and the only token that opens them.

use std::collections::HashMap;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use http::header::{CONNECTION, UPGRADE};
use http::request::Parts;
use hyper_util::rt::TokioIo;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use shoal_guest::{Frame, Opening};
use shoal_model::document::{Invalid, typed};
use shoal_model::offer::{Lent, LoanAnswer, LoanOrder, Terms};
use shoal_model::{Name, Uid};
use shoal_node::{Borrower, NodeError};

use super::extract::{BODY_BYTES, NoParams, Params, json};
use super::guard::{bearer, refuse, seat};
use super::route::Guard::Loan;
use super::route::{Content, Route, route};
use super::{App, Failure, Reply};
use crate::lobby::Holder;
use crate::{chunk, session};

const CURSOR_HEADER: &str = "shoal-cursor";
const PORT_PROTOCOL: &str = "shoal-port";
const TENANT_BYTES: usize = 256;
/// Of an agent's sessions, so many are kept for its own cluster's users.
const OWN_SESSIONS: usize = 256;

#[derive(Clone, Copy)]
struct Offer(Uid);

/// The parts of a route.
struct Place {
    borrower: Borrower,
    parts: HashMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Boot {
    boot: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cursor {
    cursor: Option<String>,
}

pub(super) fn routes() -> Vec<Route> {
    let one = |method: &str, rest: &str| format!("{method} loan/{{tenant}}/vms/{{id}}{rest}");
    vec![
        route(Loan, "GET loan", terms, "An offer's terms").returns::<Terms>(),
        route(Loan, "PUT loan/{tenant}", exchange, "Gives the borrower's answer")
            .takes::<LoanAnswer>()
            .returns::<Terms>(),
        route(Loan, "GET loan/{tenant}/vms", list, "Lists lent VMs").returns::<Value>(),
        route(Loan, &one("GET", ""), show, "Reads a lent VM").returns::<Lent>(),
        route(Loan, &one("PUT", ""), create, "Borrows a VM").takes::<LoanOrder>().returns::<Lent>(),
        route(Loan, &one("DELETE", ""), delete, "Gives a VM back").returns::<Lent>(),
        route(Loan, &one("POST", "/quote"), quote, "Checks an order")
            .takes::<LoanOrder>()
            .returns::<Value>(),
        route(Loan, &one("POST", "/start"), start, "Starts a lent VM")
            .query::<Boot>()
            .returns::<Lent>(),
        route(Loan, &one("POST", "/stop"), stop, "Stops a lent VM").returns::<Lent>(),
        route(Loan, &one("GET", "/console"), read_console, "A lent VM's output")
            .query::<Cursor>()
            .sends(Content::Other("application/octet-stream")),
        route(Loan, &one("GET", "/ports/{port}"), open_port, "A lent VM's port")
            .sends(Content::Upgrade),
    ]
}

pub(super) async fn authenticate(
    State(agent): App,
    mut request: Request,
    next: Next,
) -> Reply<Response> {
    let token = bearer(request.headers())?;
    let offer = agent.node.offer_of(token).await?.ok_or_else(|| {
        refuse("this agent knows no offer with the token; ask the lender for a new ticket")
    })?;
    seat(&request, Holder::Borrowers)?;
    request.extensions_mut().insert(Offer(offer));
    Ok(next.run(request).await)
}

impl<S: Send + Sync> FromRequestParts<S> for Place {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Reply<Self> {
        let Path(mut parts) = Path::<HashMap<String, String>>::from_request_parts(request, state)
            .await
            .map_err(|error| Failure::bad_request(error.body_text()))?;
        let tenant = parts.remove("tenant").filter(|tenant| tenant.len() <= TENANT_BYTES);
        let (tenant, &Offer(offer)) = tenant.zip(request.extensions.get()).ok_or_else(|| {
            Failure::bad_request(format!("the borrower's host may be {TENANT_BYTES} bytes at most"))
        })?;
        Ok(Self { borrower: Borrower { offer, tenant }, parts })
    }
}

impl Place {
    fn part<T: std::str::FromStr<Err: ToString>>(&self, key: &str) -> Reply<T> {
        let text = self.parts.get(key).map_or("", String::as_str);
        text.parse()
            .map_err(|cause: T::Err| Failure::bad_request(format!("{key}: {}", cause.to_string())))
    }

    fn id(&self) -> Reply<Name> {
        self.part("id")
    }
}

async fn terms(State(agent): App, Extension(Offer(offer)): Extension<Offer>) -> Reply<Json<Terms>> {
    Ok(Json(agent.node.state_terms(offer).await?))
}

async fn exchange(State(agent): App, place: Place, body: Body) -> Reply<Json<Terms>> {
    let (offer, answer) = (place.borrower.offer, typed(json(body, BODY_BYTES).await?)?);
    agent.node.note_answer(place.borrower, answer).await?;
    Ok(Json(agent.node.state_terms(offer).await?))
}

async fn list(State(agent): App, place: Place, _: Params<NoParams>) -> Reply<Json<Value>> {
    let loans = agent.node.list_loans(&place.borrower).await?;
    let items: Vec<_> = loans.iter().map(|(id, size)| json!({ "id": id, "size": size })).collect();
    Ok(Json(json!({ "items": items })))
}

async fn show(State(agent): App, place: Place, _: Params<NoParams>) -> Reply<Json<Lent>> {
    Ok(Json(agent.node.get_loan(&place.borrower, &place.id()?).await?.1))
}

async fn quote(
    State(agent): App,
    place: Place,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Json<Value>> {
    let (id, order) = (place.id()?, typed(json(body, BODY_BYTES).await?)?);
    Ok(Json(json!({ "extra": agent.node.quote_loan(place.borrower, id, order).await? })))
}

async fn create(
    State(agent): App,
    place: Place,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Json<Lent>> {
    let (id, order) = (place.id()?, typed(json(body, BODY_BYTES).await?)?);
    Ok(Json(agent.node.lend(place.borrower, id, order).await?))
}

async fn start(
    State(agent): App,
    place: Place,
    Params(Boot { boot }): Params<Boot>,
) -> Reply<Json<Lent>> {
    Ok(Json(agent.node.switch_loan(&place.borrower, &place.id()?, Some(boot)).await?))
}

async fn stop(State(agent): App, place: Place, _: Params<NoParams>) -> Reply<Json<Lent>> {
    Ok(Json(agent.node.switch_loan(&place.borrower, &place.id()?, None).await?))
}

async fn delete(State(agent): App, place: Place, _: Params<NoParams>) -> Reply<Json<Lent>> {
    Ok(Json(agent.node.return_loan(&place.borrower, &place.id()?).await?))
}

/// The cause may name a host.
fn out_of_reach(_: NodeError) -> NodeError {
    NodeError::Unavailable("the lender cannot reach the VM's host now; try again".into())
}

async fn read_console(
    State(agent): App,
    place: Place,
    Params(Cursor { cursor }): Params<Cursor>,
) -> Reply<Response> {
    let (vm, _) = agent.node.get_loan(&place.borrower, &place.id()?).await?;
    if vm.status.host.is_none() {
        return Ok(([(CURSOR_HEADER, cursor.unwrap_or_default())], ()).into_response());
    }
    let at = agent.node.agent_of(&vm).map_err(out_of_reach)?;
    match chunk::read(&agent, at.as_ref(), vm.uid, cursor).await {
        Ok((cursor, data)) => Ok(([(CURSOR_HEADER, cursor)], data).into_response()),
        Err(NodeError::Conflict(_)) => {
            Err(Invalid::whole("the lender keeps no console of it").into())
        }
        Err(error) => Err(out_of_reach(error).into()),
    }
}

async fn open_port(State(agent): App, place: Place, request: Request) -> Reply<Response> {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != PORT_PROTOCOL) {
        return Err(Failure::bad_request(format!(
            "this route upgrades HTTP/1.1 to {PORT_PROTOCOL}"
        )));
    }
    let port: std::num::NonZeroU16 = place.part("port")?;
    let permit = agent.sessions.clone().try_acquire_owned().ok();
    let permit = permit.filter(|_| agent.sessions.available_permits() >= OWN_SESSIONS);
    let permit = permit.ok_or_else(|| super::busy("sessions"))?;
    let (vm, _) = agent.node.get_loan(&place.borrower, &place.id()?).await?;
    let guest = session::open(&agent, &vm).await.map_err(out_of_reach)?;
    tokio::spawn(async move {
        let (_permit, Ok(socket)) = (permit, hyper::upgrade::on(request).await) else { return };
        if guest.send.send(Frame::Open(Opening::Port(port.get()))).await.is_ok() {
            guest.carry(TokioIo::new(socket)).await;
        }
    });
    let headers = [(CONNECTION, "upgrade"), (UPGRADE, PORT_PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}
