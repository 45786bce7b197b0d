//! Makes the secrets that a request issues, so that a repeat at any agent makes the same ones.
//!
//! Only their hashes are stored, so a reply that was lost could not be given again otherwise.

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use serde::Serialize;
use shoal_model::api::IDEMPOTENCY_HEADER;
use shoal_model::{Digest, Uid};
use shoal_node::NewToken;

use super::reply::{Failure, Reply};
use crate::pki::{Authority, new_secret};
use crate::setup::TOKEN_PREFIX;

/// The value from which all the secrets of one request are derived.
#[derive(Clone, Copy)]
pub(super) struct Seed {
    digest: Digest,
    is_keyed: bool,
}

impl Seed {
    /// Makes a request's seed. With an `Idempotency-Key`, the seed follows from that key, the
    /// caller's token and the CA's key. So neither a guess at the key nor a copy of an agent's
    /// directory is enough to work it out.
    pub(super) fn new(authority: &Authority, headers: &HeaderMap, purpose: &str) -> Reply<Self> {
        let Some((key, caller)) = headers.get(IDEMPOTENCY_HEADER).zip(headers.get(AUTHORIZATION))
        else {
            let digest = Digest::of(new_secret("").map_err(Failure::internal)?);
            return Ok(Self { digest, is_keyed: false });
        };
        let cluster = authority.key_pem.split_whitespace().collect::<String>();
        let parts = [cluster.as_bytes(), caller.as_bytes(), key.as_bytes(), purpose.as_bytes()];
        Ok(Self { digest: Digest::of_parts(&parts), is_keyed: true })
    }

    /// 256 bits as text, after a prefix. They differ for each `salt`.
    pub(super) fn secret(&self, prefix: &str, salt: &impl Serialize) -> String {
        let salt = serde_json::json!(salt).to_string();
        format!("{prefix}{}", Digest::of_parts(&[b"secret", &self.digest.0, salt.as_bytes()]).hex())
    }

    /// Derives an account's token. The token depends on its record's uid, so a key that is used
    /// again never revives a revoked token.
    pub(super) fn token(&self, uid: Uid) -> String {
        self.secret(TOKEN_PREFIX, &uid)
    }

    pub(super) fn new_token(self, body: &impl Serialize) -> NewToken {
        let body = serde_json::json!(body).to_string();
        let request = Digest::of_parts(&[b"request", &self.digest.0, body.as_bytes()]);
        NewToken {
            hash_of: Arc::new(move |uid| Digest::of(self.token(uid))),
            request: self.is_keyed.then_some(request),
        }
    }
}
