//! Replies to writes, and errors as RFC 9457 problem documents.

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use serde::Serialize;
use shoal_cluster::StoreError;
use shoal_model::api::{COPIES_HEADER, OUTCOME_HEADER, Problem};
use shoal_model::document::Invalid;
use shoal_node::{NodeError, Outcome, Stored};

pub(super) type Reply<T> = Result<T, Failure>;

/// An error that is sent to the client as a problem document.
#[derive(Debug)]
pub(super) struct Failure {
    status: StatusCode,
    word: &'static str,
    detail: String,
    field: Vec<String>,
}

/// The reply to a write, which says on how many disks it is.
pub(super) fn written<T: Serialize>(status: StatusCode, stored: Stored<T>) -> Response {
    (status, [(COPIES_HEADER, HeaderValue::from(stored.copies))], Json(stored.value))
        .into_response()
}

pub(super) fn status_of(outcome: Outcome, dry_run: bool) -> StatusCode {
    if outcome == Outcome::Created && !dry_run { StatusCode::CREATED } else { StatusCode::OK }
}

pub(super) fn outcome_header(outcome: Outcome) -> [(&'static str, &'static str); 1] {
    let word = match outcome {
        Outcome::Created => "created",
        Outcome::Updated => "updated",
        Outcome::Unchanged => "unchanged",
    };
    [(OUTCOME_HEADER, word)]
}

impl Failure {
    pub(super) fn new(status: StatusCode, word: &'static str, detail: impl Into<String>) -> Self {
        Self { status, word, detail: detail.into(), field: Vec::new() }
    }

    pub(super) fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad-request", detail)
    }

    pub(super) fn unauthorized(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
    }

    pub(super) fn no_route(path: &str) -> Self {
        let detail = format!("there is no route {path}; the API is under /api/v1");
        Self::new(StatusCode::NOT_FOUND, "no-route", detail)
    }

    pub(super) fn busy(things: &str) -> Self {
        let detail = format!("the agent has too many {things}; try again shortly");
        Self::new(StatusCode::TOO_MANY_REQUESTS, "busy", detail)
    }

    pub(super) fn internal(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", format!("{error:#}"))
    }
}

impl From<Invalid> for Failure {
    fn from(fault: Invalid) -> Self {
        Self {
            detail: fault.to_string(),
            field: fault.path,
            ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid", "")
        }
    }
}

impl From<NodeError> for Failure {
    fn from(error: NodeError) -> Self {
        let (status, word) = match error {
            NodeError::Invalid(fault) => return fault.into(),
            NodeError::NotFound(_) => (StatusCode::NOT_FOUND, "not-found"),
            NodeError::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            NodeError::PreconditionFailed(_) => {
                (StatusCode::PRECONDITION_FAILED, "precondition-failed")
            }
            NodeError::NoRoom(_) => (StatusCode::CONFLICT, "no-room"),
            NodeError::Gone(_) => (StatusCode::GONE, "gone"),
            NodeError::Denied(_) => (StatusCode::FORBIDDEN, "denied"),
            NodeError::Busy(_) => (StatusCode::TOO_MANY_REQUESTS, "busy"),
            NodeError::Unavailable(_) | NodeError::Halted(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            NodeError::Store(StoreError::Full) => (StatusCode::INSUFFICIENT_STORAGE, "disk-full"),
            NodeError::Store(_) => (StatusCode::INTERNAL_SERVER_ERROR, "storage"),
        };
        Self::new(status, word, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self { status, word, detail, field } = self;
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let problem = Problem {
            kind: format!("urn:shoal:problem:{word}"),
            title,
            status: status.as_u16(),
            detail,
            field,
        };
        let hint = match status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some([(RETRY_AFTER, "1")])
            }
            _ => None,
        };
        let media = [(CONTENT_TYPE, "application/problem+json")];
        // The extension lets Orchard's routes put the problem in their own format.
        (status, hint, media, Extension(problem.clone()), Json(problem)).into_response()
    }
}
