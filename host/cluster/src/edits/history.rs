//! Which edits an object has taken in, and which of them last wrote each field.
//!
//! Invariant: each agent edits an object one edit at a time, so the count of an agent's edits and
//! the generation of its latest are enough to say which of them a history includes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shoal_model::MemberId;
use shoal_model::fields::{Field, Fields};

/// How many removed fields keep a stamp of their own. Older removals share `History::floor`.
const MAX_REMOVALS: usize = 1024;

/// Names an edit by the generation that it made, and its writer. An edit sorts after every edit
/// that it had seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Stamp(pub(super) u64, pub(super) MemberId);

/// How many edits an agent has made, and the generation of its latest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Tally(u64, u64);

/// The edits that an object has taken in, and the edit that last wrote each field.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct History {
    /// The create, or the last update by release 0.1.0. It wrote each field that has no stamp.
    pub(super) base: Stamp,
    writers: BTreeMap<MemberId, Tally>,
    #[serde(with = "as_pairs")]
    pub(super) stamps: BTreeMap<Field, Stamp>,
    /// The stamp of each absent field that has none of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) floor: Option<Stamp>,
}

impl History {
    pub(super) fn new(base: Stamp) -> Self {
        Self { base, writers: BTreeMap::new(), stamps: BTreeMap::new(), floor: None }
    }

    pub(super) fn edits(&self) -> u64 {
        self.writers.values().fold(0, |sum, Tally(count, _)| sum.saturating_add(*count))
    }

    /// The object's generation, which rises with each edit, whether made here or merged in.
    pub(super) fn generation(&self) -> u64 {
        self.base.0.saturating_add(self.edits())
    }

    pub(super) fn last_edit(&self) -> Option<Stamp> {
        self.writers.iter().map(|(writer, Tally(_, latest))| Stamp(*latest, *writer)).max()
    }

    pub(super) fn has_seen(&self, Stamp(generation, writer): Stamp) -> bool {
        self.writers.get(&writer).is_some_and(|Tally(_, latest)| *latest >= generation)
    }

    pub(super) fn has_all_of(&self, other: &Self) -> bool {
        let mut latest = other.writers.iter().map(|(writer, tally)| Stamp(tally.1, *writer));
        self.base >= other.base && latest.all(|stamp| self.has_seen(stamp))
    }

    pub(super) fn stamp_of(&self, field: &Field, is_present: bool) -> Option<Stamp> {
        self.stamps.get(field).copied().or(self.floor.filter(|_| !is_present))
    }

    /// A history that includes the edits of both histories, but has no field stamps yet.
    pub(super) fn union(&self, other: &Self) -> Self {
        let mut writers = self.writers.clone();
        for (writer, Tally(count, latest)) in &other.writers {
            let known = writers.entry(*writer).or_default();
            *known = Tally(known.0.max(*count), known.1.max(*latest));
        }
        let (base, floor) = (self.base.max(other.base), self.floor.max(other.floor));
        Self { writers, floor, ..Self::new(base) }
    }

    /// Takes in a new edit, which wrote `changed` and left the object as `fields`.
    pub(super) fn record(&mut self, writer: MemberId, changed: Vec<Field>, fields: &Fields) {
        let stamp = Stamp(self.generation().saturating_add(1), writer);
        let tally = self.writers.entry(writer).or_default();
        *tally = Tally(tally.0.saturating_add(1), stamp.0);
        self.stamps.extend(changed.into_iter().map(|field| (field, stamp)));

        let removals = self.stamps.iter().filter(|(field, _)| !fields.contains_key(field));
        let mut removals: Vec<_> = removals.map(|(_, stamp)| *stamp).collect();
        if let Some(excess) = removals.len().checked_sub(MAX_REMOVALS + 1) {
            removals.sort_unstable();
            self.floor = self.floor.max(Some(removals[excess]));
            self.stamps.retain(|field, at| fields.contains_key(field) || Some(*at) > self.floor);
        }
    }
}

/// Serializes a map as a list of pairs, because a JSON key must be text and a `Field` is a list.
pub(super) mod as_pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use shoal_model::fields::Field;

    pub(in crate::edits) fn serialize<S: Serializer>(
        map: &BTreeMap<Field, impl Serialize>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub(in crate::edits) fn deserialize<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<Field, V>, D::Error> {
        Vec::<(Field, V)>::deserialize(deserializer).map(BTreeMap::from_iter)
    }
}
