//! A size in a provider's settings or a VM's options.

use serde::Deserialize;
use serde_json::Value;

/// A number of bytes, written with its unit, such as `"100GiB"`. As in manifests and `agent.toml`,
/// every unit is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct ByteSize(pub u64);

impl TryFrom<Value> for ByteSize {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_ascii_lowercase);
        let refusal = || format!("{value} is not a size with a unit; write it like \"100GiB\"");
        parse(text.trim()).map(Self).ok_or_else(refusal)
    }
}

fn parse(text: &str) -> Option<u64> {
    let Some(at) = text.find(['k', 'm', 'g', 't', 'p']) else { return (text == "0").then_some(0) };
    let (number, unit, suffix) = (&text[..at], &text[at..=at], &text[at + 1..]);
    let bytes =
        number.trim_end().parse::<f64>().ok()? * (1024u64 << (10 * "kmgtp".find(unit)?)) as f64;
    (matches!(suffix, "" | "b" | "i" | "ib") && bytes >= 0.0).then_some(bytes as u64)
}
