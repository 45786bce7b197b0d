//! Decides who may use the local port, which every local user and every web site can reach.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::HeaderMap;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use shoal_model::Digest;

/// How long a ticket is valid, which is enough for a browser to start.
const TICKET_LIFE: Duration = Duration::from_secs(120);

/// The access check for the local port. It holds this run's secret key, and the single-use ticket
/// that a browser can exchange for the key.
pub(super) struct Gate {
    key: String,
    ticket: Cell<Option<(Digest, Instant)>>,
}

impl Gate {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { key: generate_secret()?, ticket: Cell::new(None) })
    }

    pub(super) fn key(&self) -> &str {
        &self.key
    }

    /// Issues a single-use stand-in for the key, because other users can read the browser's
    /// arguments.
    pub(super) fn issue_ticket(&self) -> Result<String> {
        let ticket = generate_secret()?;
        self.ticket.set(Some((Digest::of(&ticket), Instant::now())));
        Ok(ticket)
    }

    /// Whether the request has the ticket, which is then spent.
    pub(super) fn redeem(&self, headers: &HeaderMap) -> bool {
        let is_good = self.ticket.get().is_some_and(|(ticket, issued)| {
            bearer_digest(headers) == Some(ticket) && issued.elapsed() < TICKET_LIFE
        });
        if is_good {
            self.ticket.set(None);
        }
        is_good
    }

    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        bearer_digest(headers) == Some(Digest::of(&self.key))
    }
}

/// Whether the request is addressed to loopback and comes from no other site, even one whose name
/// has been pointed at loopback.
pub(super) fn is_local(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    // Accept any port, since `ssh -L` may have changed it.
    host.is_some_and(|host| {
        ["127.0.0.1", "localhost", "[::1]"].contains(&host.host())
            && headers.get(ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
    })
}

/// Returns the request's bearer token as a digest, so that comparing it leaks nothing by timing.
fn bearer_digest(headers: &HeaderMap) -> Option<Digest> {
    headers.get(AUTHORIZATION)?.as_bytes().strip_prefix(b"Bearer ").map(Digest::of)
}

fn generate_secret() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
