//! `/metrics`, and the counting of requests for it.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::{App, Failure, Reply};

pub(super) async fn show(State(agent): App) -> Reply<Response> {
    let text = agent.metrics.render(&agent).map_err(Failure::internal)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

pub(super) async fn count(State(agent): App, request: Request, next: Next) -> Response {
    let (method, began) = (request.method().clone(), Instant::now());
    let path = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    // Anyone can make up a method or a path, and each would be a series of its own.
    let route = path.filter(|_| response.status() != StatusCode::METHOD_NOT_ALLOWED);
    let route = route.map_or_else(|| "other".into(), |path| format!("{method} {}", path.as_str()));
    agent.metrics.count_request(&route, response.status(), began.elapsed());
    response
}
