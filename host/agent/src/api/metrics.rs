//! `/metrics`, and the counting of requests for it.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use shoal_node::Node;

use super::reply::{Failure, Reply};
use crate::metrics::Metrics;
use crate::pki::Authority;
use crate::release::Release;

pub(super) async fn show(
    State(node): State<Arc<Node>>,
    State(authority): State<Arc<Authority>>,
    State(metrics): State<Arc<Metrics>>,
    State(release): State<Release>,
) -> Reply<Response> {
    let text = metrics
        .render(&node, &authority.cluster_id(), release.version)
        .map_err(Failure::internal)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

pub(super) async fn count(
    State(metrics): State<Arc<Metrics>>,
    request: Request,
    next: Next,
) -> Response {
    let (method, began) = (request.method().clone(), Instant::now());
    let path = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    // Anyone can make up a method or a path, and each would be a series of its own.
    let route = path.filter(|_| response.status() != StatusCode::METHOD_NOT_ALLOWED);
    let route = route.map_or_else(|| "other".into(), |path| format!("{method} {}", path.as_str()));
    metrics.count_request(&route, response.status(), began.elapsed());
    response
}
