//! Reads the parts of a request, so that every refusal is a problem document.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shoal_model::api::{IDEMPOTENCY_HEADER, MAX_PLUGIN_BYTES};
use shoal_model::document::{Invalid, decode, parse_json};
use shoal_model::image::ImageSpec;
use shoal_model::object::{ASSUMED_IMAGES_KEY, Spec};
use shoal_model::{Digest, Name, Uid};

use super::caller::Caller;
use super::reply::{Failure, Reply};

pub(super) const BODY_BYTES: usize = 1 << 20;
pub(super) const PLUGIN_BODY_BYTES: usize = MAX_PLUGIN_BYTES / 3 * 4 + BODY_BYTES;
const BODY_TIME: Duration = Duration::from_secs(120);
const DEFAULT_PAGE: u16 = 500;
const LARGEST_PAGE: u16 = 1000;

/// Reads a JSON body, whatever its content type says. An empty one is an empty object.
pub(super) async fn json(body: Body, limit: usize) -> Reply<Value> {
    let too_slow = |_| {
        Failure::new(StatusCode::REQUEST_TIMEOUT, "too-slow", "the body took too long to arrive")
    };
    let bytes = tokio::time::timeout(BODY_TIME, Limited::new(body, limit).collect())
        .await
        .map_err(too_slow)?;
    let bytes = bytes.map_err(|error| match error.is::<LengthLimitError>() {
        true => Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too-large",
            format!("the body may be {}KiB at most", limit >> 10),
        ),
        false => Failure::bad_request(format!("the body could not be read: {error}")),
    })?;
    let bytes = bytes.to_bytes();
    let text = decode(&bytes).ok_or_else(|| Failure::bad_request("the body is not UTF-8 text"))?;
    match parse_json(if text.is_empty() { "{}" } else { &text }) {
        Ok(Value::Null) => Err(Invalid::whole("expected keys and values, not null").into()),
        Ok(value) => Ok(value),
        Err(error) => Err(Failure::bad_request(format!("the body is not valid JSON: {error}"))),
    }
}

pub(super) fn decode_code(code: String) -> Result<Vec<u8>, Invalid> {
    BASE64_STANDARD
        .decode(code)
        .map_err(|error| Invalid::at(["code"], format!("is not base64: {error}")))
}

/// Hashes the `Idempotency-Key` with the entry, so that a key which is used again with another body
/// is not taken for a retry.
pub(super) fn request_key(
    headers: &HeaderMap,
    caller: &Caller,
    entry: &impl Serialize,
) -> Option<Digest> {
    let key = headers.get(IDEMPOTENCY_HEADER)?;
    let entry = serde_json::json!(entry).to_string();
    Some(caller.scope_request_key(Digest::of_parts(&[key.as_bytes(), entry.as_bytes()])))
}

/// In a dry run, takes out the images that the entry asks to be assumed. In any other request that
/// field is left in, so that parsing refuses it.
pub(super) fn take_assumed_images(
    entry: &mut Value,
    dry_run: bool,
) -> Result<Vec<ImageSpec>, Invalid> {
    let images =
        entry.as_object_mut().filter(|_| dry_run).and_then(|it| it.remove(ASSUMED_IMAGES_KEY));
    let images = match images {
        Some(Value::Array(images)) => images.into_iter().map(ImageSpec::from_value).collect(),
        Some(_) => Err(Invalid::whole("expected a list")),
        None => Ok(Vec::new()),
    };
    images.map_err(|fault| fault.under(&[ASSUMED_IMAGES_KEY]))
}

pub(super) fn check_route(name: &Name, route: &Name) -> Result<(), Invalid> {
    let cause = || {
        Invalid::at(["name"], format!("differs from the route's {route}, which cannot be renamed"))
    };
    if name == route { Ok(()) } else { Err(cause()) }
}

/// The name in a route.
pub(super) struct Named(pub(super) Name);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let Path(name) = Path::<String>::from_request_parts(parts, state)
            .await
            .map_err(|error| Failure::bad_request(error.body_text()))?;
        name.parse().map(Self).map_err(Failure::bad_request)
    }
}

/// A request's query string, parsed. Its types deny unknown keys, or a mistyped `dry_run` would be
/// carried out.
pub(super) struct Params<T>(pub(super) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        Query::try_from_uri(&parts.uri).map(|Query(query)| Self(query)).map_err(|error| {
            Failure::bad_request(
                error
                    .body_text()
                    .replace("Failed to deserialize query string", "the query is wrong"),
            )
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NoParams {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Deleting {
    /// Delete only the object with this uid, and not a later one of its name.
    pub(super) uid: Option<Uid>,
    #[serde(default)]
    pub(super) force: bool,
    #[serde(default)]
    pub(super) dry_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DryRun {
    #[serde(default)]
    pub(super) dry_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    pub(super) cursor: Option<String>,
    pub(super) limit: Option<u64>,
}

impl Paging {
    pub(super) fn limit(&self) -> Reply<u16> {
        match self.limit {
            None => Ok(DEFAULT_PAGE),
            Some(0) => Err(Failure::bad_request("`limit` must be at least 1")),
            Some(limit) => Ok(u16::try_from(limit).unwrap_or(u16::MAX).min(LARGEST_PAGE)),
        }
    }

    /// The position in a list that is in order of name.
    pub(super) fn name_position(&self) -> Reply<Option<(Name, Uid)>> {
        self.position(|cursor| {
            let (name, uid) = cursor.split_once('~')?;
            Some((name.parse().ok()?, uid.parse().ok()?))
        })
    }

    /// The position that an earlier page's `next` gave.
    pub(super) fn position<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Reply<Option<T>> {
        let wrong = || Failure::bad_request("`cursor` is not the `next` of an earlier page");
        self.cursor
            .as_deref()
            .filter(|cursor| !cursor.is_empty())
            .map(|cursor| parse(cursor).ok_or_else(wrong))
            .transpose()
    }
}
