//! Finds who made a request, and lets it through only with the role that its route needs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{StreamExt, stream};
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use shoal_model::Digest;
use shoal_model::account::{LOCAL_ACCOUNT, Role, Roles};
use shoal_node::{Access, Node};
use tracing::{Instrument, debug_span};

use super::accounts::repeat_own_rotation;
use super::caller::Caller;
use super::readiness::await_ready;
use super::reply::{Failure, Reply};
use crate::connections::{ClientKey, ConnectionPermit};
use crate::pki::Authority;

pub(super) struct Authenticator {
    pub(super) node: Arc<Node>,
    pub(super) authority: Arc<Authority>,
    pub(super) local_token: Digest,
}

fn credentials_for_scheme<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let (scheme, rest) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case(name).then(|| rest.trim())
}

pub(super) fn bearer_token(headers: &HeaderMap) -> Reply<&str> {
    credentials_for_scheme(headers, "bearer")
        .ok_or_else(|| Failure::unauthorized("send a token as `Authorization: Bearer TOKEN`"))
}

/// Lets the request's connection stay open, now that it has shown a good token.
pub(super) fn admit_connection(request: &Request, client: ClientKey) -> Reply<()> {
    let permit = request.extensions().get::<Arc<ConnectionPermit>>();
    let is_admitted = permit.is_some_and(|permit| permit.admit(client));
    if is_admitted { Ok(()) } else { Err(Failure::busy("connections")) }
}

/// The account's name and token.
fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let text =
        String::from_utf8(BASE64_STANDARD.decode(credentials_for_scheme(headers, "basic")?).ok()?)
            .ok()?;
    text.split_once(':').map(|(account, token)| (account.into(), token.into()))
}

/// A token that shoal made is hashed alone. A token that a user chose is hashed with its account's
/// name, since two users may choose the same one.
pub(super) fn hash_for(node: &Node, account: &str, token: &str) -> Digest {
    let alone = Digest::of(token);
    match node.controllers.tokens.access(&alone) {
        Access::Granted { account: owner, .. } | Access::Expired { account: owner, .. }
            if *owner == *account =>
        {
            alone
        }
        _ => Digest::of(format!("{account}:{token}")),
    }
}

fn identify(node: &Node, local_token: Digest, hash: Digest) -> Reply<Caller> {
    if hash == local_token {
        let account = LOCAL_ACCOUNT.parse().map_err(Failure::unauthorized)?;
        return Ok(Caller { account, roles: Roles::admin(), token: None });
    }
    match node.controllers.tokens.access(&hash) {
        Access::Granted { account, roles } => Ok(Caller { account, roles, token: Some(hash) }),
        Access::Expired { account, at } => Err(Failure::unauthorized(format!(
            "the token expired at {at}; an admin can issue another with `shoal account rotate {account}`"
        ))),
        Access::Unknown => Err(Failure::unauthorized(
            "this agent does not know the token: it is wrong, or revoked, or another agent's local.token; an admin can issue one with `shoal account create`",
        )),
    }
}

pub(super) async fn check(
    State((authenticator, needed)): State<(Arc<Authenticator>, Role)>,
    mut request: Request,
    next: Next,
) -> Reply<Response> {
    let Authenticator { ref node, ref authority, local_token } = *authenticator;
    let basic = basic_credentials(request.headers());
    let token =
        basic.as_ref().map_or_else(|| bearer_token(request.headers()), |(_, token)| Ok(token))?;
    let hash = Digest::of(token);
    // An agent that was away learns of new and revoked tokens as it catches up.
    await_ready(node).await?;
    if hash != local_token {
        node.peers.wait_until_caught_up().await;
    }
    let hash = basic.as_ref().map_or(hash, |(account, token)| hash_for(node, account, token));
    let caller = match identify(node, local_token, hash) {
        Ok(caller) => caller,
        Err(refusal) => return repeat_own_rotation(node, authority, request).await.ok_or(refusal),
    };
    admit_connection(&request, caller.token.map_or(ClientKey::Operator, ClientKey::Token))?;
    if !caller.roles.allow(needed) {
        let Caller { account, roles, .. } = caller;
        let detail = format!(
            "this needs the role {needed}, and the account {account} has {roles}; use another account, or ask an admin"
        );
        return Err(Failure::new(StatusCode::FORBIDDEN, "denied", detail));
    }
    request.extensions_mut().insert(caller.clone());
    let request = request.map(|body| match body.is_end_stream() {
        true => body,
        false => cut_at(body, caller.clone().wait_until_token_ends(node.clone())),
    });
    // The query is left out of the span, since it may hold a command or a secret.
    let (method, path) = (request.method(), request.uri().path());
    let span =
        debug_span!("request", id = next_request_id(), %method, path, account = %caller.account);
    let response = next.run(request).instrument(span.clone()).await;
    tracing::debug!(parent: &span, status = response.status().as_u16(), "answered");
    Ok(response.map(|body| match body.size_hint().exact() {
        Some(_) => body,
        None => cut_at(body, caller.wait_until_token_ends(node.clone())),
    }))
}

/// Tells the log lines of one request from those of others like it.
fn next_request_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

/// Cuts a body off when `end` comes. It ends with an error, so that no reader takes it as whole.
fn cut_at(body: Body, end: impl Future<Output = ()> + Send + 'static) -> Body {
    let parts = (body.into_data_stream(), Box::pin(end));
    Body::from_stream(stream::try_unfold(parts, async |(mut data, mut end)| {
        tokio::select! {
            biased;
            () = &mut end => Err(axum::Error::new("the token has ended")),
            piece = data.next() => Ok(piece.transpose()?.map(|piece| (piece, (data, end)))),
        }
    }))
}
