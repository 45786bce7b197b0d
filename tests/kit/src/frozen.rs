//! Reads what past releases left in `tests/frozen/`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("frozen")
}

/// The folder of each release.
pub fn releases() -> Vec<PathBuf> {
    let paths = fs::read_dir(folder()).expect("the fixtures").flatten().map(|entry| entry.path());
    let releases = Vec::from_iter(paths.filter(|path| path.is_dir()));
    assert!(!releases.is_empty());
    releases
}

/// The `call`s or the `answer`s of a release's agents.
pub fn peer_messages(release: &Path, kind: &str) -> Vec<Value> {
    let lines = fs::read_to_string(release.join("peers.jsonl")).expect("peers.jsonl");
    let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    lines.filter_map(|line| line.get(kind).cloned()).collect()
}

/// Where `new` has lost or changed a part of `old`. It may gain keys and items, and a null stands
/// for any value.
pub fn loss(old: &Value, new: &Value) -> Option<String> {
    match (old, new) {
        (Value::Null, _) => None,
        (Value::Object(old), Value::Object(new)) => old.iter().find_map(|(key, old)| {
            let fault = new.get(key).map_or(Some(" is gone".into()), |new| loss(old, new))?;
            Some(format!("/{key}{fault}"))
        }),
        (Value::Array(old), Value::Array(new)) => old.iter().enumerate().find_map(|(at, old)| {
            let fault = new.get(at).map_or(Some(" is gone".into()), |new| loss(old, new))?;
            new.iter().all(|new| loss(old, new).is_some()).then(|| format!("/{at}{fault}"))
        }),
        _ => (old != new).then(|| format!(" was {old}, and is {new}")),
    }
}
