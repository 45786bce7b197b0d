//! A fault in users' input, tied to the key that has it.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;
use shoal_lenient::Lenient;

use crate::{clip, nearest};

/// A fault in a user's input, with the path to the key at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// The path to the faulty key. A position in a list is written as digits.
    pub path: Vec<String>,
    pub message: String,
}

impl Invalid {
    pub fn at<'a>(path: impl IntoIterator<Item = &'a str>, message: impl Into<String>) -> Self {
        Self { path: path.into_iter().map(str::to_owned).collect(), message: message.into() }
    }

    /// A fault in the input as a whole, and not in one key.
    pub fn whole(message: impl Into<String>) -> Self {
        Self::at([], message)
    }

    /// Puts `parents` in front of the fault's path.
    pub fn under(mut self, parents: &[impl ToString]) -> Self {
        self.path.splice(..0, parents.iter().map(ToString::to_string));
        self
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.path.iter().enumerate() {
            match clip(step.escape_debug().to_string(), 60) {
                step if step.parse::<usize>().is_ok() => write!(f, "[{step}]")?,
                step if depth == 0 => f.write_str(&step)?,
                step => write!(f, ".{step}")?,
            }
        }
        let gap = if self.path.is_empty() { "" } else { ": " };
        write!(f, "{gap}{}", self.message)
    }
}

impl std::error::Error for Invalid {}

/// Reads `T` from a value that a user wrote. A key that `T` does not have is refused, at any depth.
pub fn typed<T: DeserializeOwned>(value: Value) -> Result<T, Invalid> {
    read(Lenient::file(&value).deny_unknown_keys())
}

/// Like [`typed`], for an object's entry, in which a known key with no value counts as left out.
pub fn typed_entry<T: DeserializeOwned>(value: Value) -> Result<T, Invalid> {
    read(Lenient::file(&value).deny_unknown_keys().omit_blank_keys())
}

/// Reads `T` from a value that shoal wrote. Unknown keys are skipped, since a later release may
/// have added them.
pub fn typed_output<T: DeserializeOwned>(value: Value) -> Result<T, Invalid> {
    read(Lenient::file(&value))
}

fn read<T: DeserializeOwned>(value: Lenient<'_>) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } | Segment::Enum { variant: key } => Some(key.clone()),
            Segment::Unknown => None,
        });
        Invalid { path: path.collect(), message: clip(reword(error.inner().to_string()), 600) }
    })
}

/// Puts serde's messages in users' terms.
fn reword(message: String) -> String {
    if let Some(rest) = message.strip_prefix("unknown field `")
        && let Some((key, expected)) = rest.rsplit_once("`, expected ")
    {
        let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
        return match nearest(key, known.iter().copied()) {
            Some(guess) => format!("unknown key; did you mean `{guess}`?"),
            None => format!("unknown key; the keys here are {}", known.join(", ")),
        };
    }
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("the key {key} is missing");
    }
    if let Some(rest) = message.strip_prefix("unknown variant ") {
        return format!("unknown value {rest}");
    }
    let Some(rest) = message.strip_prefix("invalid type: ") else { return message };
    let Some((found, expected)) = rest.rsplit_once(", expected ") else { return message };
    match expected {
        "a sequence" if found == "map" => {
            "expected a list, not keys and values; in TOML, double the heading's brackets".into()
        }
        "a sequence" => format!("expected a list, not {found}"),
        "a map" => format!("expected keys and values, not {found}"),
        _ if expected.starts_with("struct ") => format!("expected keys and values, not {found}"),
        _ => format!("expected {expected}, not {found}"),
    }
}
