//! An image's address: `URL#sha256=HEX`, `URL#sha512=HEX`, or `URL#checksums=FILE` for one whose
//! content moves. A digest is the hex of either sum, and its length says which.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use shoal_sdk::agent::{Fault, http};
use shoal_sdk::provider::{Error, Result};

use super::checksums;

const MAX_REDIRECTS: usize = 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
/// The `User-Agent` header. Some mirrors refuse a client that has no name.
const USER_AGENT: &str = concat!("shoal/", env!("CARGO_PKG_VERSION"));

pub(crate) struct Remote {
    /// As the user wrote it.
    pub(super) reference: String,
    pub(super) url: String,
    pub(super) checksum: Checksum,
}

pub(super) enum Checksum {
    Given(String),
    /// The URL of a file that lists it.
    Listed(String),
}

impl Remote {
    /// Parses an image's address, or returns `None` if `image` is not a URL.
    pub(crate) fn parse(image: &str) -> Result<Option<Self>> {
        let refuse = |why| Err(Error::invalid("image", why));
        let Some((scheme, rest)) = image.split_once("://") else { return Ok(None) };
        if !matches!(scheme, "http" | "https") {
            return refuse("QEMU takes a file's name, or a URL that starts with http or https");
        }
        if rest.split('/').next().is_some_and(|host| host.is_empty() || host.contains('@')) {
            return refuse("its URL needs a host, with no user or password");
        }
        let (url, fragment) = image.split_once('#').unwrap_or((image, ""));
        let checksum = match fragment.split_once('=') {
            Some((kind, hex)) if is_digest(hex) && checksum(hex) == format!("{kind}:{hex}") => {
                Checksum::Given(hex.to_ascii_lowercase())
            }
            Some(("sha256", _)) => {
                return refuse("`#sha256=` takes 64 hex digits, and `#sha512=` 128");
            }
            Some(("sha512", _)) => {
                return refuse("`#sha512=` takes 128 hex digits, and `#sha256=` 64");
            }
            Some(("checksums", file)) if !file.is_empty() => Checksum::Listed(join(url, file)),
            _ => {
                return refuse(
                    "a URL needs a checksum; add `#sha256=HEX`, `#sha512=HEX` or `#checksums=FILE`",
                );
            }
        };
        Ok(Some(Self { reference: image.into(), url: url.into(), checksum }))
    }

    /// The reference that always means this content.
    pub(crate) fn fqn(&self, digest: &str) -> String {
        format!("{}#{}", public(&self.url), checksum(digest).replace(':', "="))
    }

    pub(super) fn file_name(&self) -> String {
        file_name(&self.url)
    }

    /// The digest, if the reference itself has it.
    pub(super) fn given(&self) -> Option<String> {
        match &self.checksum {
            Checksum::Given(digest) => Some(digest.clone()),
            Checksum::Listed(_) => None,
        }
    }

    /// The image's current digest, from the reference itself or from its checksum file.
    pub(super) fn look_up(&self) -> Result<String> {
        match &self.checksum {
            Checksum::Given(digest) => Ok(digest.clone()),
            Checksum::Listed(url) => {
                checksums::find(&get(url)?, &file_name(url), &decoded(&self.url))
                    .map_err(|why| Error::invalid("image", format!("{} {why}", public(url))))
            }
        }
    }
}

/// Percent-decodes a URL, since a checksum file has names as they are on disk. A `+` stays a `+`.
fn decoded(url: &str) -> String {
    percent_decode_str(public(url)).decode_utf8_lossy().into_owned()
}

fn file_name(url: &str) -> String {
    decoded(url).rsplit('/').next().unwrap_or_default().to_owned()
}

/// The URL without its query, which may hold a signature.
pub(super) fn public(url: &str) -> &str {
    url.split_once('?').map_or(url, |(before, _)| before)
}

/// Whether asking again would get the same status.
fn is_final(status: u16) -> bool {
    status < 500 && !matches!(status, 408 | 429)
}

/// A digest with its kind, as in `sha512:HEX`.
pub(super) fn checksum(digest: &str) -> String {
    format!("sha{}:{digest}", digest.len() * 4)
}

pub(super) fn is_digest(text: &str) -> bool {
    matches!(text.len(), 64 | 128) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Resolves `link` against `base`. Any `..` is left for the agent to resolve.
fn join(base: &str, link: &str) -> String {
    let (scheme, rest) = public(base).split_once("://").unwrap_or_default();
    let host = rest.split('/').next().unwrap_or_default();
    match link {
        _ if public(link).contains("://") => link.to_owned(),
        _ if link.starts_with("//") => format!("{scheme}:{link}"),
        _ if link.starts_with('/') => format!("{scheme}://{host}{link}"),
        _ => format!("{scheme}://{}/{link}", rest.rsplit_once('/').map_or(host, |(dir, _)| dir)),
    }
}

fn get(first: &str) -> Result<String> {
    let mut url = first.to_owned();
    for _ in 0..=MAX_REDIRECTS {
        let request = http::Request::get(&url).header("user-agent", USER_AGENT);
        let response = request.timeout(REQUEST_TIMEOUT).send().map_err(fault_to_error)?;
        match (response.status, response.header("location")) {
            (200, _) => return Ok(encoding_rs::UTF_8.decode(&response.body).0.into_owned()),
            (300..400, Some(next)) => url = join(&url, next),
            (status, _) => {
                let cause = format!("{} answered {status}", public(&url));
                return Err(match is_final(status) {
                    true => Error::invalid("image", format!("{cause}; check `#checksums=`")),
                    false => Error::TryAgain(cause),
                });
            }
        }
    }
    Err(Error::invalid("image", format!("{} redirects too often; check it", public(first))))
}

/// Turns a failed request into the VM's error. An origin that is not granted is most often a typo,
/// so it fails the VM.
pub(super) fn fault_to_error(fault: Fault) -> Error {
    match fault {
        Fault::Denied(cause) => Error::invalid("image", cause),
        fault => fault.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_starts_from_its_page() {
        for (link, url) in [
            ("SUMS", "https://a.example/b/SUMS"),
            ("/SUMS", "https://a.example/SUMS"),
            ("//c.example/SUMS", "https://c.example/SUMS"),
            ("http://c.example/SUMS", "http://c.example/SUMS"),
        ] {
            assert_eq!(join("https://a.example/b/os.img?key=x/y", link), url);
        }
    }
}
