//! Lists the fields of an object that no converter took.

use serde_json::Value;

use crate::location::{Location, show};
use crate::object::Object;

/// Returns a note listing the unconverted fields, or `None` if each was converted or is empty.
pub(crate) fn note(object: &Object) -> Option<String> {
    if !object.is_used() {
        return Some(object.location.note("not converted: it has no meaning in shoal"));
    }
    // These fields identified the object, so they count as used.
    for key in ["apiVersion", "kind", "metadata.name"] {
        object.get(key).take();
    }
    let mut left = Vec::new();
    find_left(object, &object.value, &object.location, &mut left);
    let note = || format!("left out, with no meaning in shoal: {}", left.join(", "));
    (!left.is_empty()).then(|| object.location.note(note()))
}

fn find_left(object: &Object, value: &Value, location: &Location, left: &mut Vec<String>) {
    let taken = object.taken.borrow();
    // Paths sort directly after their parent, so one lookup shows if anything below was taken.
    match taken
        .range(location.path.clone()..)
        .next()
        .filter(|path| path.starts_with(&location.path))
    {
        Some(path) if *path == location.path => {}
        Some(_) => {
            for (at, item) in value.as_array().into_iter().flatten().enumerate() {
                find_left(object, item, &location.join(at), left);
            }
            for (key, item) in value.as_object().into_iter().flatten() {
                find_left(object, item, &location.join(key), left);
            }
        }
        None if is_empty(value) => {}
        None => left.push(show(&location.path[object.location.path.len()..])),
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_empty),
        Value::Object(entries) => entries.values().all(is_empty),
        _ => false,
    }
}
