//! Tickets, which people copy between hosts. Each holds a cluster's addresses, the means to verify
//! that cluster, and a secret that the cluster accepts.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::{Digest, Name};

const JOIN_PREFIX: &str = "shoal-join-";
const OFFER_PREFIX: &str = "shoal-offer-";
const CHECKSUM_BYTES: usize = 4;
/// The version of the ticket format. It is the first character of the checksummed text.
const FORMAT: char = '1';

/// What `shoal invite` prints.
#[derive(Debug, PartialEq)]
pub struct JoinTicket {
    /// The digest of the CA's certificate.
    pub ca: Digest,
    pub secret: String,
    pub addresses: Vec<String>,
}

/// What `shoal offer create` prints.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct OfferTicket {
    pub name: Name,
    pub cluster_id: String,
    pub addresses: Vec<String>,
    /// The CA's certificate, as PEM.
    pub ca: String,
    pub token: String,
}

/// Whether `text` is a plain `HOST:PORT`. An offer's addresses become grants in the borrower's
/// `agent.toml`, so they have no wildcard and nothing to quote.
pub fn is_plain_address(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, port)| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:[]".contains(c);
        !host.is_empty() && host.chars().all(is_plain) && port.parse::<u16>().is_ok()
    })
}

/// Writes a ticket as its prefix, then its checksum and text in base64. The checksum keeps a slip
/// in copying from becoming another address to dial.
fn pack(f: &mut fmt::Formatter<'_>, prefix: &str, text: &str) -> fmt::Result {
    let text = format!("{FORMAT}{text}");
    let bytes = [&Digest::of(&text).0[..CHECKSUM_BYTES], text.as_bytes()].concat();
    write!(f, "{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// Returns a ticket's text, `None` if the ticket is damaged, or an error if its format is newer.
fn unpack(prefix: &str, word: &str) -> Result<Option<String>, &'static str> {
    let whole = || {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(word.trim().strip_prefix(prefix)?).ok()?;
        let (sum, text) = bytes.split_at_checked(CHECKSUM_BYTES)?;
        Digest::of(text).0.starts_with(sum).then(|| String::from_utf8(text.into()).ok())?
    };
    let rest = |text: String| text.strip_prefix(FORMAT).map(String::from);
    whole()
        .map(|text| rest(text).ok_or("a later release made that; upgrade this shoal"))
        .transpose()
}

impl fmt::Display for JoinTicket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [&[self.ca.hex(), self.secret.clone()], &self.addresses[..]].concat();
        pack(f, JOIN_PREFIX, &words.join(" "))
    }
}

impl FromStr for JoinTicket {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        if word.trim().starts_with(OFFER_PREFIX) {
            return Err("that is an offer's ticket; give it to `shoal offer import`");
        }
        let read = |text: String| {
            let mut words = text.split(' ').map(str::to_owned);
            let (ca, secret) = (words.next()?.parse().ok()?, words.next()?);
            Some(Self { ca, secret, addresses: words.collect() })
        };
        unpack(JOIN_PREFIX, word)?.and_then(read).ok_or(
            "that is not an invitation, or not all of one; give the line that `shoal invite` printed",
        )
    }
}

impl fmt::Display for OfferTicket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        pack(f, OFFER_PREFIX, &serde_json::json!(self).to_string())
    }
}

impl FromStr for OfferTicket {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        if word.trim().starts_with(JOIN_PREFIX) {
            return Err("that is an invitation to be a member; give it to `shoal join`");
        }
        let is_sound = |ticket: &Self| {
            ticket.cluster_id.chars().all(|c| c.is_ascii_hexdigit())
                && !ticket.addresses.is_empty()
                && ticket.addresses.iter().all(|address| is_plain_address(address))
        };
        let ticket = unpack(OFFER_PREFIX, word)?.and_then(|text| serde_json::from_str(&text).ok());
        ticket.filter(is_sound).ok_or(
            "that is not an offer's ticket, or not all of one; give the line that `shoal offer create` printed",
        )
    }
}
