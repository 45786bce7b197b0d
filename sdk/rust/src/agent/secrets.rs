//! The provider's `secrets` from `agent.toml`, read afresh each time.

use std::cell::Cell;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::Fault;
use crate::{imports, parse};

thread_local! {
    /// Whether what is being serialized stays in memory.
    static IS_FOR_CACHE: Cell<bool> = const { Cell::new(false) };
}

/// Text that must not be logged. `Debug` hides it, and it has no `Display`.
///
/// A setting, or a token in a response, can be one, and the [`cache`](super::cache) can keep it.
/// Serializing it for anything else is an error, so that it reaches no disk by accident.
#[derive(Clone)]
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

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The original error quotes the value.
        String::deserialize(deserializer).map(Self).map_err(|_| de::Error::custom(parse::NOT_TEXT))
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match IS_FOR_CACHE.get() {
            true => serializer.serialize_str(&self.0),
            false => Err(ser::Error::custom(
                "only the cache may keep a `Secret`; to send it elsewhere, call `expose`",
            )),
        }
    }
}

/// A value as JSON, with its secrets.
pub(super) fn for_cache(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Vec<u8>> {
    let before = IS_FOR_CACHE.replace(true);
    let json = serde_json::to_vec(value);
    IS_FOR_CACHE.set(before);
    json
}

/// Reads a secret as editors and shells save it: UTF-8, or UTF-16 with a byte-order mark. It
/// leaves out the line ending that a file usually has.
pub fn text(name: &str) -> Result<Secret, Fault> {
    let bytes = bytes(name)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // UTF-16 with no mark passes for UTF-8 that is full of zeros.
    if is_malformed || text.contains('\0') {
        let cause = format!("secrets.{name} is in an unknown encoding; save it as UTF-8");
        return Err(Fault::Malformed(cause));
    }
    Ok(Secret::new(text.trim_end_matches(['\r', '\n'])))
}

/// Reads a secret exactly as it is, such as a binary key. Nothing hides these bytes.
pub fn bytes(name: &str) -> Result<Vec<u8>, Fault> {
    imports::secret(name)
}
