//! Who made a request, and what that account may see.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::request::Parts;
use shoal_model::account::{Role, Roles};
use shoal_model::secrets::Secrets;
use shoal_model::{Digest, Name};
use shoal_node::{Actor, Node};

use super::reply::{Failure, Reply};

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) account: Name,
    pub(super) roles: Roles,
    /// The hash of the caller's token. None for the agent's own token, which is never revoked.
    pub(super) token: Option<Digest>,
}

impl Caller {
    pub(super) fn actor(&self) -> Actor {
        Actor::Account(self.account.clone())
    }

    /// Hides what this caller may not read.
    pub(super) fn hide_secrets(&self, entry: &mut impl Secrets) {
        match self.roles.allow(Role::Connect) {
            true => entry.hide_custody(),
            false => entry.redact(),
        }
    }

    /// Keeps a repeated create from confirming a guess at the secrets of another account's request.
    pub(super) fn scope_request_key(&self, key: Digest) -> Digest {
        match self.roles.allow(Role::Connect) {
            true => key,
            false => Digest::of_parts(&[self.account.as_bytes(), &key.0]),
        }
    }

    /// Returns once the caller's token has been revoked or has expired.
    pub(super) async fn wait_until_token_ends(self, node: Arc<Node>) {
        match self.token {
            Some(hash) => node.controllers.tokens.wait_until_ended(hash, self.roles).await,
            None => std::future::pending().await,
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        parts
            .extensions
            .get()
            .cloned()
            .ok_or_else(|| Failure::unauthorized("this route needs an account"))
    }
}
