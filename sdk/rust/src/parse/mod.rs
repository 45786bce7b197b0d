//! Reads the JSON that crosses the plugin boundary, with errors that name the key.

mod item;
mod lenient;

use serde::Deserializer;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

pub(crate) use lenient::Lenient;

/// Reads a `T`; an error names the offending key beneath `what`.
pub(crate) fn typed<'de, T: DeserializeOwned>(
    what: &str,
    value: impl Deserializer<'de>,
) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().next() {
        None => format!("{what}: {}", error.inner()),
        Some(Segment::Seq { .. }) => format!("{what}{}: {}", error.path(), error.inner()),
        Some(_) => format!("{what}.{}: {}", error.path(), error.inner()),
    })
}

pub(crate) fn value(what: &str, json: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(json).map_err(|error| format!("{what}: {error}"))
}

/// By way of a value, so that errors give no line and column in JSON that the user never saw.
pub(crate) fn json<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T, String> {
    typed(what, &value(what, json)?)
}

/// Text from a program or a server, which need not be UTF-8.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().to_owned()
}
