//! An image's address: `URL#sha256=HEX`, or `URL#checksums=FILE` for one whose content moves.

use std::time::Duration;

use shoal_sdk::agent::{Fault, http};
use shoal_sdk::provider::{Error, Result};

const MAX_REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(8);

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
    /// None if `image` is not a URL.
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
            Some(("sha256", hex)) if is_digest(hex) => Checksum::Given(hex.to_ascii_lowercase()),
            Some(("sha256", _)) => return refuse("`#sha256=` takes 64 hex digits"),
            Some(("checksums", file)) if !file.is_empty() => Checksum::Listed(join(url, file)),
            _ => return refuse("a URL needs a checksum; add `#sha256=HEX` or `#checksums=FILE`"),
        };
        Ok(Some(Self { reference: image.into(), url: url.into(), checksum }))
    }

    /// The reference that always means this content.
    pub(crate) fn fqn(&self, digest: &str) -> String {
        format!("{}#sha256={digest}", public(&self.url))
    }

    pub(super) fn file_name(&self) -> &str {
        public(&self.url).rsplit('/').next().unwrap_or_default()
    }

    /// The SHA-256 that it has now.
    pub(super) fn look_up(&self) -> Result<String> {
        match &self.checksum {
            Checksum::Given(digest) => Ok(digest.clone()),
            Checksum::Listed(url) => find_digest(&get(url)?, self.file_name()).ok_or_else(|| {
                let (list, name) = (public(url), self.file_name());
                Error::invalid(
                    "image",
                    format!("{list} has no SHA-256 for {name}; check both names"),
                )
            }),
        }
    }
}

/// Without the query, which may hold a signature.
pub(super) fn public(url: &str) -> &str {
    url.split_once('?').map_or(url, |(before, _)| before)
}

/// Whether asking again would get the same status.
pub(super) fn is_final(status: u16) -> bool {
    status < 500 && !matches!(status, 408 | 429)
}

fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The agent resolves any `..`.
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
        let response = http::Request::get(&url).timeout(TIMEOUT).send().map_err(refused)?;
        match (response.status, response.header("location")) {
            (200, _) => return Ok(response.text()),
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

/// An origin that is not granted is most often a typo, so it fails the VM.
pub(super) fn refused(fault: Fault) -> Error {
    match fault {
        Fault::Denied(cause) => Error::invalid("image", cause),
        fault => fault.into(),
    }
}

/// Reads `HEX  NAME`, `HEX *NAME`, `SHA256 (NAME) = HEX`, or a file of just `HEX`.
fn find_digest(list: &str, name: &str) -> Option<String> {
    let is_it = |word: &str| word.trim_matches(['*', '(', ')']).trim_start_matches("./") == name;
    let mut lines =
        list.lines().filter(|line| is_digest(list) || line.split_whitespace().any(is_it));
    let digest = lines.find_map(|line| line.split_whitespace().find(|word| is_digest(word)));
    digest.map(str::to_ascii_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_list_is_read() {
        let (mine, other) = ("a".repeat(64), "b".repeat(64));
        for list in [
            format!("{other}  big-os.img\n{mine}  os.img"),
            format!("{} *./os.img", mine.to_uppercase()),
            format!("# os.img: 5 bytes\nSHA256 (os.img) = {mine}"),
            mine.clone(),
        ] {
            assert_eq!(find_digest(&list, "os.img").as_ref(), Some(&mine), "{list}");
        }
        assert_eq!(find_digest(&format!("{mine}{other}  os.img"), "os.img"), None);
    }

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
