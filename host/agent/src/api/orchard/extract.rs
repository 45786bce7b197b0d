//! Reads the parts of a request, and refuses a wrong one with the status that Orchard gives.

use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use http::StatusCode;
use http::request::Parts;
use serde_json::Value;
use shoal_model::Name;
use shoal_model::document::Invalid;

use crate::api::extract::{BODY_BYTES, Params, json};
use crate::api::reply::{Failure, Reply};

/// Turns a fault into a 400, which is what Orchard gives for malformed input.
pub(super) fn malformed(fault: Invalid) -> Failure {
    Failure::bad_request(fault.to_string())
}

pub(super) async fn read<T>(
    body: Body,
    reader: impl FnOnce(Value) -> Result<T, Invalid>,
) -> Reply<T> {
    reader(json(body, BODY_BYTES).await?).map_err(malformed)
}

pub(super) fn not_found(detail: String) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, "not-found", detail)
}

/// The name in a route. An invalid name gets 404, since no object can have it.
pub(super) struct Named(pub(super) Name);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let name = Path::<String>::from_request_parts(parts, state).await;
        name.map_err(|error| error.body_text())
            .and_then(|Path(name)| name.parse())
            .map(Self)
            .map_err(not_found)
    }
}

/// A query, whose unknown keys are ignored and whose empty values are not given.
pub(super) struct Query(pub(super) Vec<(String, String)>);

impl Query {
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let value = self.0.iter().find(|(other, _)| other == key).map(|(_, value)| &**value);
        value.filter(|value| !value.is_empty())
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Query {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        Params::from_request_parts(parts, state).await.map(|Params(pairs)| Self(pairs))
    }
}
