//! The provider's `secrets` from `agent.toml`, read afresh each time.

use std::fmt;

use super::Fault;
use crate::imports;

/// Text that must not be logged. `Debug` hides it, and it has no `Display`.
///
/// It can be deserialized, so a token in a response or in the [`cache`](super::cache) can be one.
#[derive(Clone, serde::Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// Treats text as secret.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Reads a secret as text, without the line ending that a file usually has.
pub fn text(name: &str) -> Result<Secret, Fault> {
    match str::from_utf8(&bytes(name)?) {
        Ok(text) => Ok(Secret::new(text.trim_end_matches(['\r', '\n']))),
        Err(_) => Err(Fault::Malformed(format!("the secret {name} is not text; save it as UTF-8"))),
    }
}

/// Reads a secret exactly as it is, such as a binary key. Nothing hides these bytes.
pub fn bytes(name: &str) -> Result<Vec<u8>, Fault> {
    imports::secret(name)
}
