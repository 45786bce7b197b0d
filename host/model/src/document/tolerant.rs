//! Reads what a later release wrote, with types that refuse a user's unknown key.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::{Error, Map, Value};

/// Bounds the work, since another cluster may have written the text.
const MOST_TRIES: usize = 64;
/// No type has this key, and it comes first in a table.
const PROBE: &str = " ";

/// Parses `json`, skipping the keys that `T` does not know. Use it only for values that are not
/// written back, since the skipped keys are lost.
pub fn read_tolerantly<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    serde_json::from_str(json).or_else(|error| {
        let read = |value: &Value| serde_json::from_str::<T>(&value.to_string());
        read(&prune(json, &|value| read(value).err()).ok_or(error)?)
    })
}

/// The key that an error is about, and those that were expected.
fn unknown_key(error: Error) -> Option<(String, String)> {
    let message = error.to_string();
    let (key, rest) = message.strip_prefix("unknown field `")?.split_once("`, ")?;
    Some((key.into(), rest.split(" at line ").next()?.into()))
}

/// Removes the unknown keys. serde does not say where such a key is, so it is renamed to `PROBE` in
/// one place after another, until the error names `PROBE`.
fn prune(json: &str, fault: &dyn Fn(&Value) -> Option<Error>) -> Option<Value> {
    let (mut value, mut tries): (Value, _) = (serde_json::from_str(json).ok()?, 0..MOST_TRIES);
    while let Some(error) = fault(&value) {
        let ((key, expected), mut places) = (unknown_key(error)?, BTreeSet::new());
        each_table(&mut value, "", &mut |place, table| {
            places.extend(table.contains_key(&key).then(|| place.to_owned()));
        });
        let take_out = |from: &str, stand_in: Option<&str>| {
            let mut value = value.clone();
            each_table(&mut value, "", &mut |place, table| {
                let taken = (place == from).then(|| table.remove(&key)).flatten();
                table.extend(stand_in.map(String::from).zip(taken));
            });
            value
        };
        let (place, _) = places.iter().zip(&mut tries).find(|(place, _)| {
            let error = fault(&take_out(place, Some(PROBE))).and_then(unknown_key);
            error.is_some_and(|(key, others)| key == PROBE && others == expected)
        })?;
        value = take_out(place, None);
    }
    Some(value)
}

/// Calls `visit` with each table and its path. All items of a list share one path.
fn each_table(
    value: &mut Value,
    place: &str,
    visit: &mut dyn FnMut(&str, &mut Map<String, Value>),
) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_table(item, place, visit)),
        Value::Object(table) => {
            visit(place, table);
            table
                .iter_mut()
                .for_each(|(key, value)| each_table(value, &format!("{place}/{key}"), visit));
        }
        _ => {}
    }
}
