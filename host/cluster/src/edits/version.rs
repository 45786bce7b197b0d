//! Converts an object's record into fields, and fields back into a record.
//!
//! The record's body is the whole merged object, as readers want it. Once the object has been
//! edited, one more key holds what the next merge needs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use shoal_model::fields::{self, Field, Fields, RECORD_PREFIX};

use super::history::{History, Stamp, as_pairs};
use crate::Record;
use crate::record::Envelope;

const EDITS_KEY: &str = "edits";
const IMAGES_KEY: &str = "images";

/// New values for some fields. None removes one.
pub(super) type Changes = BTreeMap<Field, Option<Value>>;

/// One record of an object, taken apart into its fields and its history of edits.
pub(super) struct Version {
    pub(super) history: History,
    /// Each field as its highest edit left it. Together the fields may not form a valid spec.
    pub(super) merged: Fields,
    /// The whole spec as the highest edit left it, which is valid.
    pub(super) latest: Fields,
    /// The fields that agents act on. Derived from `merged` and `latest`, and usually equal to
    /// `merged`.
    pub(super) shown: Fields,
}

/// What a record keeps under its `edits` key. `merged` and `latest` are kept as their differences
/// from what is shown, so both are empty unless the last edits were concurrent.
#[derive(Serialize, Deserialize)]
struct Stored {
    history: History,
    #[serde(default, with = "as_pairs", skip_serializing_if = "BTreeMap::is_empty")]
    merged: Changes,
    #[serde(default, with = "as_pairs", skip_serializing_if = "BTreeMap::is_empty")]
    latest: Changes,
}

impl Version {
    /// Takes a record apart. None if the record is not one that can be merged by field.
    pub(super) fn read(record: &Record) -> Option<Self> {
        let mut body: Map<String, Value> = serde_json::from_str(record.body.get()).ok()?;
        let Stored { history, merged, latest } = match body.remove(EDITS_KEY) {
            Some(stored) => serde_json::from_value(stored).ok()?,
            None => {
                let base = json!([body.get("generation")?, body.get("writer")?]);
                let history = History::new(serde_json::from_value(base).ok()?);
                Stored { history, merged: Changes::new(), latest: Changes::new() }
            }
        };
        let shown = split_body(&record.kind, body)?;
        Some(Self {
            history,
            merged: apply_changes(&shown, merged),
            latest: apply_changes(&shown, latest),
            shown,
        })
    }

    pub(super) fn new(kind: &str, history: History, merged: Fields, latest: Fields) -> Self {
        let mut shown =
            fields::split(kind, fields::join(kind, &valid_part(kind, &merged, &latest)).into());
        if shown != latest {
            fields::mark_as_mixed(&mut shown);
        }
        Self { history, merged, latest, shown }
    }

    /// Builds the record, with the uid, kind and name of `like`, another record of the same object.
    pub(super) fn to_record(&self, like: &Record) -> Record {
        let (generation, edits) = (self.history.generation(), self.history.edits());
        let Stamp(_, writer) = self.history.last_edit().unwrap_or(self.history.base);
        let stored = Stored {
            history: self.history.clone(),
            merged: difference(&self.shown, &self.merged),
            latest: difference(&self.shown, &self.latest),
        };
        let mut body = join_body(&like.kind, &self.shown);
        (body["generation"], body["writer"]) = (generation.into(), json!(writer));
        body[EDITS_KEY] = json!(stored);
        body.sort_all_objects();
        Record::from(Envelope {
            uid: like.uid,
            kind: like.kind.clone(),
            part: String::new(),
            rank: [generation, writer.to_u64(), edits],
            name: like.name.clone(),
            body: serde_json::value::to_raw_value(&body).expect("it is JSON already"),
        })
    }
}

/// Returns `merged` if it is a valid spec. Otherwise returns `latest`, plus each other change that
/// keeps it valid. For example, two edits may each add the last label that there is room for.
fn valid_part(kind: &str, merged: &Fields, latest: &Fields) -> Fields {
    // If even `latest` is invalid, it predates a current rule, so validity cannot guide the merge.
    if merged == latest || fields::is_writable(kind, merged) || !fields::is_writable(kind, latest) {
        return merged.clone();
    }
    let mut steps = BTreeMap::<Field, Changes>::new();
    for (field, value) in difference(latest, merged) {
        steps.entry(field.member()).or_default().insert(field, value);
    }
    let mut steps: Vec<_> = steps.into_values().collect();
    // Removals go first, since they make room.
    steps.sort_by_key(|step| step.values().any(Option::is_some));
    steps.into_iter().fold(latest.clone(), |valid, step| {
        Some(apply_changes(&valid, step))
            .filter(|next| fields::is_writable(kind, next))
            .unwrap_or(valid)
    })
}

/// The changes that turn `from` into `to`.
pub(super) fn difference(from: &Fields, to: &Fields) -> Changes {
    let all: BTreeSet<_> = from.keys().chain(to.keys()).collect();
    let differing = all.into_iter().filter(|field| from.get(field) != to.get(field));
    differing.map(|field| (field.clone(), to.get(field).cloned())).collect()
}

pub(super) fn apply_changes(fields: &Fields, changes: Changes) -> Fields {
    let mut fields = fields.clone();
    for (field, value) in changes {
        match value {
            Some(value) => fields.insert(field, value),
            None => fields.remove(&field),
        };
    }
    fields
}

/// Splits a record's body into fields. Keys outside `spec` become fields too, so they merge alike.
pub(super) fn split_body(kind: &str, mut body: Map<String, Value>) -> Option<Fields> {
    let Value::Object(mut entry) = body.remove("spec")? else { return None };
    body.retain(|key, _| !["generation", "writer"].contains(&&**key));
    if let Some(Value::Array(images)) = body.remove(IMAGES_KEY) {
        let named = |image: Value| (json!([image["name"], image["version"]]).to_string(), image);
        body.insert(IMAGES_KEY.into(), Map::from_iter(images.into_iter().map(named)).into());
    }
    entry.extend(body.into_iter().map(|(key, value)| (format!("{RECORD_PREFIX}{key}"), value)));
    Some(fields::split(kind, entry.into()))
}

fn join_body(kind: &str, fields: &Fields) -> Value {
    let mut body = json!({ "spec": {} });
    for (key, value) in fields::join(kind, fields) {
        match (key.strip_prefix(RECORD_PREFIX), value) {
            (Some(IMAGES_KEY), Value::Object(images)) => {
                body[IMAGES_KEY] = images.into_iter().map(|(_, image)| image).collect();
            }
            (Some("spec"), _) => {}
            (Some(key), value) => body[key] = value,
            (None, value) => body["spec"][&key] = value,
        }
    }
    body
}
