//! Takes the values out of serde's messages, since a VM's message is shown to the whole cluster.

/// Why a `Secret` cannot be read.
pub(crate) const NOT_TEXT: &str = "a secret must be text; put it in double quotes";

/// The starts of messages that hold only what the plugin's own types say.
const HARMLESS: [&str; 5] =
    ["missing field `", "duplicate field `", "invalid length ", "data did not match any", NOT_TEXT];
/// The starts of messages that go on with a value, and end with what was expected.
const QUOTING: [&str; 4] = ["invalid type", "invalid value", "unknown variant", "unknown field"];
const KINDS: [&str; 7] =
    ["string", "integer", "floating point", "boolean", "null", "map", "sequence"];

/// Keeps only what is known to be safe, since a type's own message may quote anything.
pub(super) fn without_values(message: String) -> String {
    if HARMLESS.iter().any(|start| message.starts_with(start)) {
        return message;
    }
    let Some(start) = QUOTING.iter().find(|start| message.starts_with(*start)) else {
        return "invalid value".into();
    };
    let found = message[start.len()..].strip_prefix(": ").unwrap_or_default();
    let kind = KINDS.iter().find(|kind| found.starts_with(*kind));
    let kind = kind.map(|kind| format!(": {kind}")).unwrap_or_default();
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if !expected.contains("`, there are no ") => {
            format!("{start}{kind}, expected {expected}")
        }
        _ => format!("{start}{kind}"),
    }
}
