//! Reads a spec that an agent is to carry out.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

/// Deserializes a spec strictly. Use it in `#[serde(deserialize_with)]` on a spec in a record or in
/// a peer's request.
///
/// It refuses a spec that has a key which this release does not know, at any depth. An agent that
/// skipped the key would run the VM wrongly, and its next edit would drop the key for everyone.
pub fn exact<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    let mut unknown = None;
    let spec = serde_ignored::deserialize(from, |path| {
        unknown.get_or_insert_with(|| path.to_string());
    })?;
    unknown.map_or(Ok(spec), |path| Err(D::Error::custom(format!("unknown key `{path}`"))))
}
