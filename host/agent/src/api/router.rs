//! Makes a router from the tables of routes, with each route behind its checks and limits.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use http::{Method, StatusCode, Uri};
use serde_json::Value;
use shoal_model::Digest;
use shoal_node::Node;
use tokio::sync::Semaphore;

use super::extract::{BODY_BYTES, json};
use super::guard::{self, Authenticator};
use super::readiness::await_ready;
use super::reply::{Failure, Reply};
use super::route::{Guard, Route};
use super::state::AppState;
use super::throttle::{self, Throttle};
use super::{discard, loan, metrics, orchard, precondition, table};

const CONCURRENT_REQUESTS: usize = 512;
/// Joins have a limit of their own, since anyone may try one.
const CONCURRENT_JOINS: usize = 128;
/// Borrowers have a limit of their own, so that they cannot crowd out the cluster's users.
const CONCURRENT_LOANS: usize = 256;

/// Builds the API's router. `local_token` is the hash of the token that only this agent accepts.
pub(crate) fn router(state: AppState, local_token: Digest) -> Router {
    let (node, authority) = (state.node.clone(), state.authority.clone());
    let limit = |count| from_fn_with_state((node.clone(), Arc::new(Semaphore::new(count))), admit);
    let [requests, joins, loans] =
        [CONCURRENT_REQUESTS, CONCURRENT_JOINS, CONCURRENT_LOANS].map(limit);
    let authenticator = Arc::new(Authenticator { node: node.clone(), authority, local_token });
    let mut router = Router::new();
    for route in table::routes().into_iter().chain(orchard::routes()) {
        let Route { method, path, guard, mut handler, is_conditional, body, .. } = route;
        let is_own_change = method != Method::GET && path.starts_with("/api/");
        if is_own_change && body.is_none() && matches!(guard, Guard::Account(_)) {
            handler = handler.route_layer(from_fn(refuse_body));
        }
        if !is_conditional && method != Method::GET {
            handler = handler.route_layer(from_fn(precondition::refuse));
        }
        let handler = match guard {
            Guard::Open => handler,
            Guard::Invitation => handler.route_layer(joins.clone()),
            Guard::Loan => handler
                .route_layer(from_fn_with_state(node.clone(), loan::authenticate))
                .route_layer(loans.clone()),
            Guard::Account(role) => handler
                .route_layer(requests.clone())
                .route_layer(from_fn_with_state((authenticator.clone(), role), guard::check)),
        };
        router = router.route(&path, handler);
    }
    router
        .method_not_allowed_fallback(wrong_method)
        .fallback(async |uri: Uri| Failure::no_route(uri.path()))
        .layer(from_fn_with_state(state.metrics.clone(), metrics::count))
        .layer(from_fn_with_state(Throttle::new(), throttle::watch))
        .layer(from_fn(orchard::reword))
        .layer(from_fn(discard::drain_unread_body))
        .with_state(state)
}

async fn admit(
    State((node, permits)): State<(Arc<Node>, Arc<Semaphore>)>,
    request: Request,
    next: Next,
) -> Reply<Response> {
    let _permit = permits.try_acquire().map_err(|_| Failure::busy("requests"))?;
    await_ready(&node).await?;
    Ok(next.run(request).await)
}

/// Refuses keys in the body of a route that reads none, or `{"dry_run": true}` would be carried out.
async fn refuse_body(request: Request, next: Next) -> Reply<Response> {
    let (head, body) = request.into_parts();
    match json(body, BODY_BYTES).await? {
        Value::Object(keys) if keys.is_empty() => {
            Ok(next.run(Request::from_parts(head, Body::empty())).await)
        }
        _ => Err(Failure::bad_request(
            "this route takes no body; leave it out, and give any options in the query",
        )),
    }
}

async fn wrong_method(method: Method) -> Failure {
    let detail = format!("this route does not take {method}");
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, "wrong-method", detail)
}
