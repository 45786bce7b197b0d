//! An offer as one word: where the lender is, how to know it, and the token that it lends to.

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use shoal_model::{Digest, Name};

const PREFIX: &str = "shoal-offer-";

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub name: Name,
    pub cluster_id: String,
    pub(crate) addresses: Vec<String>,
    /// As PEM.
    pub(crate) ca: String,
    pub(crate) token: String,
}

/// Each becomes a grant in the borrower's `agent.toml`, so it has no wildcard and nothing to quote.
pub(crate) fn is_address(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, port)| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:[]".contains(c);
        !host.is_empty() && host.chars().all(is_plain) && port.parse::<u16>().is_ok()
    })
}

impl Ticket {
    pub(crate) fn encode(&self) -> String {
        let text = serde_json::json!(self).to_string();
        // The checksum keeps a slip in copying from becoming another address to dial.
        let bytes = [&Digest::of(&text).0[..4], text.as_bytes()].concat();
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }

    pub fn decode(word: &str) -> Result<Self> {
        let read = || {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(word.trim().strip_prefix(PREFIX)?).ok()?;
            let (sum, text) = bytes.split_at_checked(4)?;
            let ticket: Self = serde_json::from_slice(text).ok()?;
            let is_sound = Digest::of(text).0.starts_with(sum)
                && ticket.cluster_id.chars().all(|c| c.is_ascii_hexdigit())
                && !ticket.addresses.is_empty()
                && ticket.addresses.iter().all(|address| is_address(address));
            is_sound.then_some(ticket)
        };
        read().ok_or_else(|| {
            anyhow!("that is not an offer's ticket, or not all of one; give the line that `shoal offer create` printed")
        })
    }
}
