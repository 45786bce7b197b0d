//! `/api/v1/policy`.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::StatusCode;
use shoal_model::Digest;
use shoal_model::api::{MAX_PLUGIN_BYTES, Policy, PolicyRequest, READ_ONLY_KEYS};
use shoal_model::document::{Invalid, typed};
use shoal_model::policy::PolicyChoice;

use super::extract::{BODY_BYTES, NoParams, Params, json};
use super::reply::written;
use super::{App, Reply};

pub(super) async fn get(State(agent): App, _: Params<NoParams>) -> Json<Policy> {
    Json(agent.node.get_policy())
}

pub(super) async fn set(State(agent): App, _: Params<NoParams>, body: Body) -> Reply<Response> {
    let mut request = json(body, MAX_PLUGIN_BYTES / 3 * 4 + BODY_BYTES).await?;
    if let Some(keys) = request.as_object_mut() {
        keys.retain(|key, _| !READ_ONLY_KEYS.contains(&key.as_str()));
    }
    let PolicyRequest { name, code, digest, settings } = typed(request)?;
    let code = code.map(|code| BASE64_STANDARD.decode(code)).transpose();
    let code = code.map_err(|error| Invalid::at(["code"], format!("is not base64: {error}")))?;
    let found = code.as_ref().map(Digest::of);
    if found.zip(digest).is_some_and(|(found, given)| found != given) {
        return Err(Invalid::at(["digest"], "is not the digest of `code`").into());
    }
    let choice = PolicyChoice { name, digest: found.or(digest), settings };
    Ok(written(StatusCode::OK, agent.node.set_policy(choice, code).await?))
}
