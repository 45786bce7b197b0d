//! Objects as Go reads and writes them: keys match in any case, and null and zero mean "not given".

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use shoal_model::Timestamp;
use shoal_model::document::Invalid;

/// An object, from which keys are taken one by one.
#[derive(Debug)]
pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn of(value: Value) -> Result<Self, Invalid> {
        match value {
            Value::Object(keys) => Ok(Self(keys)),
            Value::Null => Ok(Self(Map::new())),
            _ => Err(Invalid::whole("expected keys and values")),
        }
    }

    pub fn take<T: DeserializeOwned + Default>(&mut self, key: &str) -> Result<T, Invalid> {
        let near = || self.0.keys().find(|other| other.eq_ignore_ascii_case(key)).cloned();
        let spelt = if self.0.contains_key(key) { Some(key.to_owned()) } else { near() };
        let value = spelt.and_then(|key| self.0.remove(&key)).unwrap_or_default();
        let value = serde_json::from_value::<Option<T>>(value);
        value.map(Option::unwrap_or_default).map_err(|error| Invalid::at([key], error.to_string()))
    }

    /// The keys that were never taken, other than those with zero values.
    pub(crate) fn rest(self) -> impl Iterator<Item = String> {
        self.0.into_iter().filter(|(_, value)| !is_zero(value)).map(|(key, _)| key)
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty() || text == NEVER,
        Value::Array(items) => items.is_empty(),
        Value::Object(keys) => keys.is_empty(),
    }
}

/// Go's zero time.
const NEVER: &str = "0001-01-01T00:00:00Z";

pub(crate) fn format_time(at: Option<Timestamp>) -> String {
    at.map_or_else(|| NEVER.into(), |at| at.to_string())
}

/// Leaves out an object's zero values, but not its times.
pub(crate) fn without_zero_values(mut object: Value) -> Value {
    if let Some(keys) = object.as_object_mut() {
        keys.retain(|_, value| !is_zero(value) || value == NEVER);
    }
    object
}
