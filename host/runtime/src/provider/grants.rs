//! What a provider is allowed. All else is denied, with the line that would allow it.

use std::fmt;
use std::net::{IpAddr, SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Access;
use super::bindings::shoal::plugin::faults::Fault;

/// The `allow` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    /// Paths, or names to find on `PATH`.
    pub programs: Vec<String>,
    pub origins: Vec<Origin>,
    /// `host:port`, where the host may be a CIDR block and the port `*`; or a Unix socket's path.
    pub sockets: Vec<String>,
}

/// `scheme://host[:port]`. The host may begin with `*.`, and the port may be `*`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Origin {
    url: Url,
    any_subdomain: bool,
    any_port: bool,
}

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let text = pattern.trim().trim_end_matches('/');
        let (text, any_port) = text.strip_suffix(":*").map_or((text, false), |rest| (rest, true));
        let plain = text.replacen("://*.", "://", 1);
        let is_origin = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && !plain.contains('*')
                && format!("{}/", url.origin().ascii_serialization()) == url.as_str()
        };
        match Url::parse(&plain).ok().filter(is_origin) {
            Some(url) => Ok(Self { url, any_subdomain: plain != text, any_port }),
            None => Err(format!(
                "{pattern:?} is not an origin; write it like https://api.example:5000 or https://*.example:*"
            )),
        }
    }
}

impl From<Origin> for String {
    fn from(Origin { url, any_subdomain, any_port }: Origin) -> Self {
        let origin = url.origin().ascii_serialization() + if any_port { ":*" } else { "" };
        if any_subdomain { origin.replacen("://", "://*.", 1) } else { origin }
    }
}

impl Origin {
    fn admits(&self, url: &Url) -> bool {
        let (Some(host), Some(granted)) = (url.host_str(), self.url.host_str()) else {
            return false;
        };
        let host_fits = match self.any_subdomain {
            true => {
                url.domain().is_some()
                    && host.strip_suffix(granted).is_some_and(|rest| rest.ends_with('.'))
            }
            false => host == granted,
        };
        let port_fits =
            self.any_port || url.port_or_known_default() == self.url.port_or_known_default();
        url.scheme() == self.url.scheme() && host_fits && port_fits
    }
}

fn socket_admits(granted: &str, address: &str) -> bool {
    if let Some(folder) = granted.strip_suffix("/*").filter(|_| granted.starts_with('/')) {
        let below = address.strip_prefix(folder).and_then(|rest| rest.strip_prefix('/'));
        return below.is_some_and(|rest| rest.split('/').all(|part| part != ".."));
    }
    let parts = granted.rsplit_once(':').zip(address.rsplit_once(':'));
    let Some(((hosts, ports), (host, port))) = parts.filter(|_| !granted.starts_with('/')) else {
        return granted == address;
    };
    let bare = |text: &str| text.replace(['[', ']'], "");
    let in_block = bare(hosts).parse::<IpNet>().ok().zip(address.parse::<SocketAddr>().ok());
    (hosts == host || in_block.is_some_and(|(block, to)| block.contains(&to.ip())))
        && (ports == port || (ports == "*" && port.parse::<u16>().is_ok()))
}

impl Grants {
    pub fn admits_socket(&self, address: &str) -> bool {
        self.sockets.iter().any(|granted| socket_admits(granted, address))
    }
}

/// Formats the grants as a line of `agent.toml`.
impl fmt::Display for Grants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origins: Vec<String> = self.origins.iter().cloned().map(String::from).collect();
        let lists =
            [("programs", &self.programs), ("origins", &origins), ("sockets", &self.sockets)];
        // A JSON string is a TOML string too.
        let quote = |items: &[String]| {
            items.iter().map(|item| serde_json::json!(item).to_string()).collect::<Vec<_>>()
        };
        let given = lists.iter().filter(|(_, items)| !items.is_empty());
        let keys: Vec<_> =
            given.map(|(key, items)| format!("{key} = [{}]", quote(items).join(", "))).collect();
        write!(f, "allow = {{ {} }}", keys.join(", "))
    }
}

/// How each denial begins.
pub(super) const DENIED: &str = "the provider may not";

impl Access {
    fn deny(&self, action: String, widen: impl FnOnce(&mut Grants)) -> Fault {
        let mut wider = self.grants.clone();
        widen(&mut wider);
        let section = &self.section;
        let place = match self.grants == Grants::default() {
            true => format!("give {section}"),
            false => format!("replace the `allow` of {section} with"),
        };
        Fault::Denied(format!("{DENIED} {action}; to allow it, {place} this line: {wider}"))
    }

    /// Finds the granted program that `name` means.
    pub(super) fn find_program(&self, name: &str) -> Result<PathBuf, Fault> {
        let means = |granted: &&String| {
            *granted == name || Path::new(granted).file_name().is_some_and(|file| file == name)
        };
        let denied =
            || self.deny(format!("run {name}"), |grants| grants.programs.push(name.into()));
        let granted = self.grants.programs.iter().find(means).ok_or_else(denied)?;
        let missing = || Fault::NotFound(format!("there is no program {granted}"));
        shoal_os::process::find_program(Path::new(granted)).ok_or_else(missing)
    }

    /// Parses a URL, and checks its origin against the grants.
    pub(super) fn check_url(&self, text: &str) -> Result<Url, Fault> {
        let url = Url::parse(text)
            .map_err(|error| Fault::Unreachable(format!("that is not a URL: {error}")))?;
        if self.grants.origins.iter().any(|origin| origin.admits(&url)) {
            return Ok(url);
        }
        let origin = url.origin().ascii_serialization();
        let grant = Origin::try_from(origin.clone())
            .map_err(|_| Fault::Denied("only http and https can be granted".into()))?;
        Err(self.deny(format!("reach {origin}"), |grants| grants.origins.push(grant)))
    }

    pub(super) fn check_socket(&self, address: &str) -> Result<(), Fault> {
        self.check_socket_or_suggest(address, || address.into())
    }

    /// Checks a guest's address against the grants. The next guest will have another address, so a
    /// denial suggests the whole of a local subnet.
    pub(super) fn check_guest_socket(&self, address: &str) -> Result<(), Fault> {
        let subnet = || {
            let ip = address.parse::<SocketAddrV4>().ok().map(|to| IpAddr::V4(*to.ip()))?;
            let subnets = shoal_os::machine::subnets().ok().filter(|_| !ip.is_loopback())?;
            subnets.into_iter().find(|subnet| subnet.contains(&ip))
        };
        self.check_socket_or_suggest(address, || {
            subnet().map_or(address.into(), |it| format!("{it}:*"))
        })
    }

    fn check_socket_or_suggest(
        &self,
        address: &str,
        grant: impl FnOnce() -> String,
    ) -> Result<(), Fault> {
        let widen = |grants: &mut Grants| grants.sockets.push(grant());
        match self.grants.admits_socket(address) {
            true => Ok(()),
            false => Err(self.deny(format!("connect to {address}"), widen)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_admits_only_its_own_scheme_host_and_port() {
        for (pattern, url, expected) in [
            ("https://api.example", "https://API.example:443/v3", true),
            ("https://api.example", "http://api.example/", false),
            ("https://api.example", "https://api.example:8443/", false),
            ("https://api.example", "https://api.example.other.example/", false),
            ("https://api.example", "https://api.example@other.example/", false),
            ("https://*.cloud.example:*", "https://nova.eu.cloud.example:8774/", true),
            ("https://*.cloud.example:*", "https://cloud.example/", false),
            ("https://*.cloud.example:*", "https://notcloud.example/", false),
            ("http://[::1]:*", "http://[::1]:9090/", true),
        ] {
            let origin = Origin::try_from(pattern.to_owned()).unwrap();
            assert_eq!(origin.admits(&url.parse().unwrap()), expected, "{pattern} {url}");
            assert_eq!(String::from(origin), pattern);
        }
    }

    #[test]
    fn a_socket_grant_admits_only_its_own_hosts_and_ports() {
        for (granted, address, expected) in [
            ("192.0.2.0/24:*", "192.0.2.9:22", true),
            ("192.0.2.0/24:22", "192.0.2.9:80", false),
            ("192.0.2.0/25:*", "192.0.2.200:22", false),
            ("192.0.2.0/24:*", "192.0.2.9.example:22", false),
            ("[2001:db8::]/32:*", "[2001:db8::1]:22", true),
            ("127.0.0.1:*", "127.0.0.1:40000", true),
            ("127.0.0.1:*", "127.0.0.2:40000", false),
            ("/run/a:*", "/run/a:1", false),
            ("/run/a/*", "/run/a/b/c.sock", true),
            ("/run/a/*", "/run/ab/c.sock", false),
            ("/run/a/*", "/run/a/../c.sock", false),
        ] {
            assert_eq!(socket_admits(granted, address), expected, "{granted} {address}");
        }
    }

    #[test]
    fn a_pattern_with_a_path_or_a_stray_star_is_refused() {
        for pattern in [
            "api.example",
            "https://api.example/v3",
            "https://*",
            "https://a*.example",
            "ftp://a.example",
        ] {
            let error = Origin::try_from(pattern.to_owned()).unwrap_err();
            assert!(error.contains("is not an origin"), "{error}");
        }
    }
}
