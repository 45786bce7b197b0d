//! Where flintlockd listens.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;

/// `HOST:PORT`, with TLS unless it begins with `http://`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Endpoint {
    scheme: String,
    pub(crate) authority: String,
    pub(crate) is_loopback: bool,
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (scheme, rest) = match text.strip_prefix("http://") {
            Some(rest) => ("http", rest),
            None => ("https", text.strip_prefix("https://").unwrap_or(&text)),
        };
        let authority = rest.trim_end_matches('/');
        let ip = authority.parse::<SocketAddr>().ok().map(|address| address.ip());
        let is_name = |host: &str| {
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let name = authority
            .split_once(':')
            .filter(|(host, port)| is_name(host) && port.parse::<u16>().is_ok());
        if ip.is_none() && name.is_none() {
            // The text is not quoted, since it may have a password in it.
            return Err("write it like host.example:9090, or http://host.example:9090 without TLS");
        }
        let is_loopback = ip.as_ref().is_some_and(IpAddr::is_loopback)
            || name.is_some_and(|(host, _)| host == "localhost");
        Ok(Self { scheme: scheme.into(), authority: authority.to_owned(), is_loopback })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.authority)
    }
}
