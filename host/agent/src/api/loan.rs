//! `/api/v1/loan`: the only routes that a borrower's token opens, and the only token that opens them.

use std::collections::HashMap;
use std::sync::Arc;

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
use shoal_model::document::{Invalid, typed, typed_output};
use shoal_model::offer::{Lent, LoanAnswer, LoanOrder, Terms};
use shoal_model::{Name, Uid};
use shoal_node::{Borrower, Node, NodeError};

use super::extract::{BODY_BYTES, NoParams, Params, json};
use super::guard::{admit_connection, bearer_token};
use super::reply::{Failure, Reply};
use super::route::Guard::Loan;
use super::route::{Content, Route, route};
use super::state::SessionLimit;
use crate::connections::ClientKey;
use crate::reach::GuestClient;

const CURSOR_HEADER: &str = "shoal-cursor";
const PORT_PROTOCOL: &str = "shoal-port";
const TENANT_BYTES: usize = 256;

#[derive(Clone, Copy)]
struct Offer(Uid);

/// The borrower that a route names, and the other parts of its path.
struct LoanPath {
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
    State(node): State<Arc<Node>>,
    mut request: Request,
    next: Next,
) -> Reply<Response> {
    let token = bearer_token(request.headers())?;
    let offer = node.controllers.loans.offer_of(token).await?.ok_or_else(|| {
        Failure::unauthorized(
            "this agent knows no offer with the token; ask the lender for a new ticket",
        )
    })?;
    admit_connection(&request, ClientKey::Borrowers)?;
    request.extensions_mut().insert(Offer(offer));
    Ok(next.run(request).await)
}

impl<S: Send + Sync> FromRequestParts<S> for LoanPath {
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

impl LoanPath {
    fn part<T: std::str::FromStr<Err: ToString>>(&self, key: &str) -> Reply<T> {
        let text = self.parts.get(key).map_or("", String::as_str);
        text.parse()
            .map_err(|cause: T::Err| Failure::bad_request(format!("{key}: {}", cause.to_string())))
    }

    fn id(&self) -> Reply<Name> {
        self.part("id")
    }
}

async fn terms(
    State(node): State<Arc<Node>>,
    Extension(Offer(offer)): Extension<Offer>,
) -> Reply<Json<Terms>> {
    Ok(Json(node.controllers.loans.terms(offer).await?))
}

async fn exchange(State(node): State<Arc<Node>>, path: LoanPath, body: Body) -> Reply<Json<Terms>> {
    let (offer, answer) = (path.borrower.offer, typed_output(json(body, BODY_BYTES).await?)?);
    node.controllers.loans.store_answer(path.borrower, answer).await?;
    Ok(Json(node.controllers.loans.terms(offer).await?))
}

async fn list(
    State(node): State<Arc<Node>>,
    path: LoanPath,
    _: Params<NoParams>,
) -> Reply<Json<Value>> {
    let loans = node.controllers.loans.list(&path.borrower).await?;
    let items: Vec<_> = loans.iter().map(|(id, size)| json!({ "id": id, "size": size })).collect();
    Ok(Json(json!({ "items": items })))
}

async fn show(
    State(node): State<Arc<Node>>,
    path: LoanPath,
    _: Params<NoParams>,
) -> Reply<Json<Lent>> {
    Ok(Json(node.controllers.loans.get(&path.borrower, &path.id()?).await?.1))
}

async fn quote(
    State(node): State<Arc<Node>>,
    path: LoanPath,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Json<Value>> {
    let (id, order) = (path.id()?, typed(json(body, BODY_BYTES).await?)?);
    Ok(Json(json!({ "extra": node.controllers.loans.quote(path.borrower, id, order).await? })))
}

async fn create(
    State(node): State<Arc<Node>>,
    path: LoanPath,
    _: Params<NoParams>,
    body: Body,
) -> Reply<Json<Lent>> {
    let (id, order) = (path.id()?, typed(json(body, BODY_BYTES).await?)?);
    Ok(Json(node.controllers.loans.create(path.borrower, id, order).await?))
}

async fn start(
    State(node): State<Arc<Node>>,
    path: LoanPath,
    Params(Boot { boot }): Params<Boot>,
) -> Reply<Json<Lent>> {
    Ok(Json(node.controllers.loans.switch_power(&path.borrower, &path.id()?, Some(boot)).await?))
}

async fn stop(
    State(node): State<Arc<Node>>,
    path: LoanPath,
    _: Params<NoParams>,
) -> Reply<Json<Lent>> {
    Ok(Json(node.controllers.loans.switch_power(&path.borrower, &path.id()?, None).await?))
}

async fn delete(
    State(node): State<Arc<Node>>,
    path: LoanPath,
    _: Params<NoParams>,
) -> Reply<Json<Lent>> {
    Ok(Json(node.controllers.loans.delete(&path.borrower, &path.id()?).await?))
}

/// Hides the cause from the borrower, since it may name one of the lender's hosts.
fn hide_unreachable_cause(_: NodeError) -> NodeError {
    NodeError::Unavailable("the lender cannot reach the VM's host now; try again".into())
}

async fn read_console(
    State(node): State<Arc<Node>>,
    State(guests): State<GuestClient>,
    path: LoanPath,
    Params(Cursor { cursor }): Params<Cursor>,
) -> Reply<Response> {
    let (vm, _) = node.controllers.loans.get(&path.borrower, &path.id()?).await?;
    if vm.status.host.is_none() {
        return Ok(([(CURSOR_HEADER, cursor.unwrap_or_default())], ()).into_response());
    }
    let at = node.queries.vms.agent_of(&vm).map_err(hide_unreachable_cause)?;
    match guests.console_chunk(at.as_ref(), vm.uid, cursor).await {
        Ok((cursor, data)) => Ok(([(CURSOR_HEADER, cursor)], data).into_response()),
        Err(NodeError::Conflict(_)) => {
            Err(Invalid::whole("the lender keeps no console of it").into())
        }
        Err(error) => Err(hide_unreachable_cause(error).into()),
    }
}

async fn open_port(
    State(node): State<Arc<Node>>,
    State(guests): State<GuestClient>,
    State(sessions): State<SessionLimit>,
    path: LoanPath,
    request: Request,
) -> Reply<Response> {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != PORT_PROTOCOL) {
        return Err(Failure::bad_request(format!(
            "this route upgrades HTTP/1.1 to {PORT_PROTOCOL}"
        )));
    }
    let port: std::num::NonZeroU16 = path.part("port")?;
    let permit = sessions.acquire_for_borrower()?;
    let (vm, _) = node.controllers.loans.get(&path.borrower, &path.id()?).await?;
    let guest = guests.open_session(&vm).await.map_err(hide_unreachable_cause)?;
    tokio::spawn(async move {
        let (_permit, Ok(socket)) = (permit, hyper::upgrade::on(request).await) else { return };
        if guest.send.send(Frame::Open(Opening::Port(port.get()))).await.is_ok() {
            guest.carry(TokioIo::new(socket)).await;
        }
    });
    let headers = [(CONNECTION, "upgrade"), (UPGRADE, PORT_PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}
