//! Reads the JSON that crosses the plugin boundary, with errors that name the key.

mod discreet;

use serde::Deserializer;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

pub(crate) use discreet::NOT_TEXT;
pub(crate) use shoal_lenient::Lenient;

/// Reads a `T` that the user wrote. An error names the key beneath `what`, and may quote its value.
pub(crate) fn typed<'de, T: DeserializeOwned>(
    what: &str,
    value: impl Deserializer<'de>,
) -> Result<T, String> {
    read(what, value, |cause| cause)
}

fn read<'de, T: DeserializeOwned>(
    what: &str,
    value: impl Deserializer<'de>,
    reword: fn(String) -> String,
) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (path, cause) = (error.path(), reword(error.inner().to_string()));
        match path.iter().next() {
            None => format!("{what}: {cause}"),
            Some(Segment::Seq { .. }) => format!("{what}{path}: {cause}"),
            Some(_) => format!("{what}.{path}: {cause}"),
        }
    })
}

pub(crate) fn value(what: &str, json: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(json).map_err(|error| format!("{what}: {error}"))
}

/// Reads a `T` that may hold a secret. An error names the key beneath `what`, and never its value.
///
/// By way of a value, so that errors give no line and column in JSON that the user never saw.
pub(crate) fn json<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T, String> {
    read(what, &value(what, json)?, discreet::without_values)
}

/// Text from a program or a server, which need not be UTF-8.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().to_owned()
}
