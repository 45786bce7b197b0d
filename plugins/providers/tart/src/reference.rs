//! The names of images.
//!
//! tart takes whatever it cannot parse as a registry's image for a path under its own folder, and
//! checks none. So only what it surely parses, or a plain name, is let through.

use shoal_sdk::provider::{Error, Result};

use crate::inventory;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reference {
    /// One of the host's own VMs, which is copied and never changed.
    Local(String),
    /// `host/path` or `host/path:tag`.
    Tag(String),
    /// `host/path@sha256:hex`.
    Digest(String),
}

impl Reference {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let Some((host, rest)) = text.split_once('/') else { return Self::local(text) };
        let remote = match (rest.split_once("@sha256:"), rest.split_once(':')) {
            (Some((path, hex)), _) => {
                let is_hex = hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
                (is_valid_repository_path(path) && is_hex && hex.len() == 64)
                    .then(|| Self::Digest(text.into()))
            }
            (None, Some((path, tag))) => (is_valid_repository_path(path)
                && is_separated_words(tag, "._-"))
            .then(|| Self::Tag(text.into())),
            (None, None) => is_valid_repository_path(rest).then(|| Self::Tag(text.into())),
        };
        remote.filter(|_| is_valid_host_name(host)).ok_or_else(|| malformed_error(text))
    }

    fn local(name: &str) -> Result<Self> {
        if inventory::is_made_by_shoal(name) {
            let why = format!("{name} is another VM's disk; copy it with `tart clone` first");
            return Err(Error::invalid("image", why));
        }
        let is_plain = name.starts_with(char::is_alphanumeric) && !name.contains(char::is_control);
        is_plain.then(|| Self::Local(name.into())).ok_or_else(|| malformed_error(name))
    }

    pub(crate) fn text(&self) -> &str {
        let (Self::Local(text) | Self::Tag(text) | Self::Digest(text)) = self;
        text
    }

    pub(crate) fn registry(&self) -> Option<&str> {
        Some(self.text().split_once('/')?.0)
    }
}

pub(crate) fn no_local_vm_error(name: &str) -> Error {
    let why = format!(
        "tart has no local VM {name:?} here; for one in a registry, write HOST/PATH:TAG in full"
    );
    Error::invalid("image", why)
}

fn malformed_error(text: &str) -> Error {
    let why = format!(
        "tart cannot read {text:?}; write HOST/PATH:TAG, HOST/PATH@sha256:DIGEST or a local VM's name"
    );
    Error::invalid("image", why)
}

pub(crate) fn is_valid_host_name(text: &str) -> bool {
    let (name, port) = text.split_once(':').unwrap_or((text, "443"));
    is_separated_words(name, ".-") && !port.starts_with('+') && port.parse::<u16>().is_ok()
}

fn is_valid_repository_path(text: &str) -> bool {
    is_separated_words(text, "/._-")
}

/// Runs of letters and digits, with one of `separators` between each two.
fn is_separated_words(text: &str, separators: &str) -> bool {
    let mut words = text.split(|letter| separators.contains(letter));
    words.all(|word| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}
