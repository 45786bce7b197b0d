//! Where an agent listens, and where it tells others to find it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

use http::uri::Authority;
use rustls::pki_types::ServerName;

pub(super) const DEFAULT_LISTEN: &str = "0.0.0.0:7440";
/// The default `listen` for an outbound-only agent, whose port serves just its own machine's
/// commands.
pub(super) const LOCAL_LISTEN: &str = "127.0.0.1:7440";

pub(super) fn parse_listen_address(text: Option<&str>) -> Result<SocketAddr, String> {
    let text = text.unwrap_or(DEFAULT_LISTEN).trim();
    let mut found: Vec<_> = text
        .to_socket_addrs()
        .into_iter()
        .flatten()
        .filter(|address| address.port() != 0)
        .collect();
    found.sort_by_key(SocketAddr::is_ipv6);
    found.first().copied().ok_or_else(|| {
        format!("{text:?} is not an address and port; write it like {DEFAULT_LISTEN}")
    })
}

pub(super) fn advertised_address(text: Option<&str>, listen: SocketAddr) -> Result<String, String> {
    let Some(text) = text.map(str::trim) else {
        let mut own = shoal_os::machine::addresses()
            .into_iter()
            .filter(|ip| ip.is_ipv4() || listen.is_ipv6());
        let ip = if listen.ip().is_unspecified() {
            own.next().unwrap_or(Ipv4Addr::LOCALHOST.into())
        } else {
            listen.ip()
        };
        return Ok(SocketAddr::new(ip, listen.port()).to_string());
    };
    let dialable = |authority: Authority| {
        let (host, bare) = (authority.host(), host_of(text));
        let port = if text == host {
            listen.port()
        } else {
            authority.port_u16().filter(|port| *port != 0)?
        };
        let is_sound = !text.contains('@')
            && ServerName::try_from(bare).is_ok()
            && !bare.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
        is_sound.then(|| format!("{host}:{port}"))
    };
    text.parse()
        .ok()
        .and_then(dialable)
        .ok_or_else(|| format!("other hosts cannot dial {text:?}; write it like mac-01.lan:7440"))
}

/// The host of an address, without the port or the brackets of an IPv6 address.
pub(super) fn host_of(address: &str) -> &str {
    match address.strip_prefix('[') {
        Some(rest) => rest.split(']').next().unwrap_or(rest),
        None => address.split(':').next().unwrap_or(address),
    }
}
