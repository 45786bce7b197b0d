//! Reads what a later release wrote, with types that refuse a user's unknown key.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// Passes over the keys that `T` does not know. It is for what is only looked at, since what was
/// passed over is lost.
pub fn read_tolerantly<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    let mut outcome = serde_json::from_str(json);
    let mut pruned = None;
    while let Some(text) = outcome.as_ref().err().and_then(|error| prune(json, &mut pruned, error))
    {
        outcome = serde_json::from_str(&text);
    }
    outcome
}

fn prune(json: &str, pruned: &mut Option<Value>, error: &serde_json::Error) -> Option<String> {
    let message = error.to_string();
    let mut quoted = message.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    let (unknown, known) = (quoted.next()?, Vec::from_iter(quoted));
    let value = pruned.get_or_insert_with(|| serde_json::from_str(json).unwrap_or_default());
    remove(value, unknown, &known).then(|| value.to_string())
}

/// serde does not say where the key was, so its table is known by the keys beside it.
fn remove(value: &mut Value, unknown: &str, known: &[&str]) -> bool {
    let (is_found, inner) = match value {
        Value::Array(items) => (false, Vec::from_iter(items)),
        Value::Object(keys) => {
            let is_its_table = known.iter().any(|key| keys.contains_key(*key));
            (is_its_table && keys.remove(unknown).is_some(), Vec::from_iter(keys.values_mut()))
        }
        _ => return false,
    };
    inner.into_iter().fold(is_found, |is_found, value| remove(value, unknown, known) | is_found)
}
