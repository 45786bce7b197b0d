//! A SHA-256 or a SHA-512.

use std::fmt;

use ring::digest::{Context, SHA256, SHA512};
use serde::{Deserialize, Serialize};

/// A file's checksum, written `sha256:HEX` or `sha512:HEX`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(in crate::provider) struct Checksum(Vec<u8>);

impl Checksum {
    /// Begins a sum of the same kind.
    pub(super) fn hasher(&self) -> Context {
        Context::new(if self.0.len() == SHA512.output_len() { &SHA512 } else { &SHA256 })
    }

    /// The sum of what the hasher has seen so far.
    pub(super) fn of(hasher: &Context) -> Self {
        Self(hasher.clone().finish().as_ref().to_vec())
    }
}

impl From<shoal_model::Digest> for Checksum {
    fn from(digest: shoal_model::Digest) -> Self {
        Self(digest.0.into())
    }
}

impl TryFrom<String> for Checksum {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split_once(':').map(|(kind, digits)| (kind, digits.len(), hex::decode(digits))) {
            Some(("sha256", 64, Ok(bytes)) | ("sha512", 128, Ok(bytes))) => Ok(Self(bytes)),
            _ => Err("a checksum is `sha256:` and 64 hex digits, or `sha512:` and 128"),
        }
    }
}

impl From<Checksum> for String {
    fn from(checksum: Checksum) -> Self {
        checksum.to_string()
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha{}:{}", self.0.len() * 8, hex::encode(&self.0))
    }
}
