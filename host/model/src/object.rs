//! What pools, tasks, images and offers have in common: a user declares each under a name.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::READ_ONLY_KEYS;
use crate::document::Invalid;
use crate::secrets::Secrets;
use crate::{Name, Timestamp, Uid};

/// In a dry run, this key lists catalogue images to treat as applied, since a manifest is checked
/// before any of its images is stored.
pub const ASSUMED_IMAGES_KEY: &str = "assume_images";

/// One kind of manifest entry.
pub trait Spec: Secrets + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The kind's key in a manifest. Adding an `s` gives its API route.
    const KIND: &'static str;

    /// The object's name, which is unique among the live objects of its kind.
    fn name(&self) -> Name;
    /// Renames the spec for display, when it is the younger of two that were created with one name.
    fn rename(&mut self, name: Name);
    /// Reads and checks an entry that a user wrote, or that the API printed.
    fn from_value(value: Value) -> Result<Self, Invalid>;

    /// The pools in a user's entry that leave out `replicas`. Reading the entry gives each of them
    /// 1.
    fn uncounted(_entry: &Value) -> Vec<Name> {
        Vec::new()
    }

    /// Gives each of these pools the count that it has in `old`, if it is there.
    fn keep_counts(&mut self, _old: &Self, _uncounted: &[Name]) -> Result<(), Invalid> {
        Ok(())
    }

    /// Fills in what a route's name says, where the entry leaves it out.
    fn default_name(entry: &mut Value, name: &Name) {
        entry.as_object_mut().map(|entry| entry.entry("name").or_insert((**name).into()));
    }
}

/// An object as the API shows it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{S}Object")]
pub struct Object<S, T> {
    pub kind: String,
    #[serde(flatten)]
    pub spec: S,
    pub uid: Uid,
    pub generation: u64,
    pub created_at: Timestamp,
    pub status: T,
}

/// Whether a `kind` that a user wrote means `kind`, ignoring case and spaces around it.
pub(crate) fn is_kind(given: &Value, kind: &str) -> bool {
    given.as_str().is_some_and(|given| given.trim().eq_ignore_ascii_case(kind))
}

/// The pool or task that a VM belonged to, if its entry is one that the API printed.
pub fn printed_owner(entry: &Value) -> Option<(&'static str, &str)> {
    ["task", "pool"].into_iter().find_map(|kind| Some((kind, entry["status"][kind].as_str()?)))
}

/// Drops what the API added to an entry.
pub fn strip(entry: &mut Value, kind: &str) -> Result<(), Invalid> {
    let Some(entry) = entry.as_object_mut() else { return Ok(()) };
    if entry.get("kind").is_some_and(|given| !is_kind(given, kind)) {
        return Err(Invalid::at(["kind"], format!("must be \"{kind}\" here")));
    }
    entry.retain(|key, _| !READ_ONLY_KEYS.contains(&key.as_str()));
    Ok(())
}
