//! The client routes of Orchard 0.55, under `/v1`. Each needs the role that shoal's own route does.

mod accounts;
mod exec;
mod extract;
mod guests;
mod port;
mod relay;
mod vms;
mod workers;

use axum::Json;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::RETRY_AFTER;
use serde_json::json;
use shoal_model::api::Problem;

use super::route::{ADMIN, CONNECT, Guard, READ, Route, WRITE, route};

pub(super) fn routes() -> Vec<Route> {
    vec![
        route(Guard::Open, "GET /v1/", async || (), "Answers a new context"),
        route(READ, "GET /v1/controller/info", workers::info, "The release"),
        route(READ, "GET /v1/vms", vms::list, "Lists VMs"),
        route(WRITE, "POST /v1/vms", vms::create, "Creates a VM"),
        route(READ, "GET /v1/vms/{name}", vms::get, "Reads or watches a VM"),
        route(WRITE, "PUT /v1/vms/{name}", vms::update, "Stops or starts a VM"),
        route(WRITE, "DELETE /v1/vms/{name}", vms::delete, "Deletes a VM"),
        route(CONNECT, "GET /v1/vms/{name}/events", guests::events, "Lines of output"),
        route(READ, "GET /v1/vms/{name}/ip", guests::ip, "A guest's address"),
        route(CONNECT, "GET /v1/vms/{name}/port-forward", port::forward, "A guest's port"),
        route(CONNECT, "GET /v1/vms/{name}/exec", exec::run, "A command in a guest"),
        route(READ, "GET /v1/workers", workers::list, "Lists hosts"),
        route(READ, "GET /v1/workers/{name}", workers::get, "Reads a host"),
        route(ADMIN, "PUT /v1/workers/{name}", workers::update, "Cordons a host, or opens it"),
        route(ADMIN, "DELETE /v1/workers/{name}", workers::delete, "Says how to forget a host"),
        route(READ, "GET /v1/cluster-settings", workers::settings, "The policy"),
        route(ADMIN, "PUT /v1/cluster-settings", workers::set, "Swaps the policy"),
        route(ADMIN, "GET /v1/service-accounts", accounts::list, "Lists accounts"),
        route(ADMIN, "POST /v1/service-accounts", accounts::create, "Creates an account"),
        route(ADMIN, "GET /v1/service-accounts/{name}", accounts::get, "Reads an account"),
        route(ADMIN, "PUT /v1/service-accounts/{name}", accounts::update, "Rotates an account"),
        route(ADMIN, "DELETE /v1/service-accounts/{name}", accounts::delete, "Revokes an account"),
    ]
}

/// Puts each refusal under `/v1` as Orchard's clients expect it.
pub(super) async fn reword(request: Request, next: Next) -> Response {
    let is_orchards = request.uri().path().starts_with("/v1/");
    let mut response = next.run(request).await;
    let problem = is_orchards.then(|| response.extensions_mut().remove::<Problem>());
    let Some(Problem { kind, detail, .. }) = problem.flatten() else { return response };
    let (status, message) = match response.status() {
        StatusCode::FORBIDDEN => (StatusCode::UNAUTHORIZED, detail),
        StatusCode::UNPROCESSABLE_ENTITY => (StatusCode::PRECONDITION_FAILED, detail),
        _ if kind.ends_with(":no-route") || kind.ends_with(":wrong-method") => (
            StatusCode::NOT_FOUND,
            "shoal serves Orchard's client routes, and not this one; \
             a host runs `shoal agent` in place of a worker"
                .into(),
        ),
        status => (status, detail),
    };
    let retry = response.headers_mut().remove(RETRY_AFTER).map(|time| [(RETRY_AFTER, time)]);
    (status, retry, Json(json!({ "message": message }))).into_response()
}
