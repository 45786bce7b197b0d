//! Reads the JSON that crosses the plugin boundary.

use serde::de::DeserializeOwned;

/// Parses `text`; an error names the offending key beneath `what`.
pub(crate) fn parse<T: DeserializeOwned>(what: &str, text: &str) -> Result<T, String> {
    // By way of a value, so that errors give no line and column in JSON that the user never saw.
    let value: serde_json::Value =
        serde_json::from_str(text).map_err(|error| format!("{what}: {error}"))?;
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().len() {
        0 => format!("{what}: {}", error.inner()),
        _ => format!("{what}.{}: {}", error.path(), error.inner()),
    })
}
