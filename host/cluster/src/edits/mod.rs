//! Edits of VMs, pools, tasks, images and offers, which merge by field.
//!
//! Invariants: a merge reads no clock, and is commutative, associative and idempotent. Each field
//! takes its value from the highest edit that wrote it. The spec that results is always one that a
//! user could have written.

mod history;
mod version;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use shoal_model::fields::{self, EDITABLE_KINDS, Field};
use shoal_model::{Event, MemberId, Name, Severity, Subject, Timestamp, clip};

use crate::{Body, Record};
use history::Stamp;
use version::{Version, apply_changes, difference, split_body};

const QUOTED_BYTES: usize = 100;

/// An object's new record, and the concurrent changes that it overruled.
#[derive(Debug)]
pub struct Merged {
    pub record: Record,
    pub overruled: Vec<Overruled>,
}

/// An acknowledged change that lost to a concurrent one.
#[derive(Debug)]
pub struct Overruled {
    /// The agent that accepted the losing change.
    pub writer: MemberId,
    generation: u64,
    field: Field,
    /// The value that lost. None where the field was removed.
    value: Option<Value>,
}

impl Record {
    /// Whether this record carries a history of edits, so that its rank alone does not decide a
    /// merge.
    pub fn is_edited(&self) -> bool {
        self.rank[2] > 0 && EDITABLE_KINDS.contains(&&*self.kind)
    }

    /// Whether this record has taken in every edit that another record of the same object has.
    pub(crate) fn has_all_of(&self, other: &Self) -> bool {
        match Version::read(self).zip(Version::read(other)) {
            Some((own, other)) => own.history.has_all_of(&other.history),
            None => self.rank >= other.rank,
        }
    }
}

/// Writes the fields in which `new` differs from `old` onto `stored`, which may have changed since
/// `old` was read from it. Returns `None` if the changes can no longer be validly applied.
pub fn edit<B: Body>(old: &B, new: &B, stored: &Record, writer: MemberId) -> Option<Merged> {
    let split = |body: &B| match json!(body) {
        Value::Object(body) => split_body(B::KIND, body),
        _ => None,
    };
    let (old, new, current) = (split(old)?, split(new)?, Version::read(stored)?);
    let changes = difference(&old, &new);
    let mut next = apply_changes(&current.shown, changes.clone());
    let mut lost = Vec::new();
    if current.shown != old {
        next = fields::split(B::KIND, fields::join(B::KIND, &next).into());
        let has_place = |(field, value): (&Field, &Option<Value>)| {
            field.is_internal() || next.get(field) == value.as_ref()
        };
        if !changes.iter().all(has_place) || !fields::is_writable(B::KIND, &next) {
            return None;
        }
        let unseen = difference(&old, &current.shown).into_keys();
        lost.extend(unseen.filter(|field| next.get(field) != current.shown.get(field)));
        if next != new {
            fields::mark_as_mixed(&mut next);
        }
    }
    let overruled = describe(&current, lost);
    // Also overwrite the fields that a merge left out of `shown`, or they could reappear later.
    let mut merged = next.clone();
    merged.extend(find_leftovers(&current.merged, &next));
    let mut written = difference(&current.merged, &merged);
    written.extend(difference(&current.shown, &next));
    let mut history = current.history;
    history.record(writer, written.into_keys().collect(), &merged);
    let record = Version::new(B::KIND, history, merged, next).to_record(stored);
    Some(Merged { record, overruled })
}

/// The fields that edits wrote to a task's member while another edit removed that member, if it
/// stays removed. They are kept, since removing them would also strip them from the member if a
/// third edit is adding it again.
fn find_leftovers(merged: &fields::Fields, next: &fields::Fields) -> fields::Fields {
    let is_left_over = |(field, _): &(&Field, &Value)| {
        field.presence().is_some_and(|it| !merged.contains_key(&it) && !next.contains_key(&it))
    };
    let left = merged.iter().filter(is_left_over);
    left.map(|(field, value)| (field.clone(), value.clone())).collect()
}

/// Merges two records of one object. Returns `None` if either cannot be split into fields.
pub(crate) fn merge(one: &Record, other: &Record) -> Option<Merged> {
    let sides = [Version::read(one)?, Version::read(other)?];
    let mut history = sides[0].history.union(&sides[1].history);
    let all = sides.iter().flat_map(|side| side.merged.keys().chain(side.history.stamps.keys()));
    let mut merged = fields::Fields::new();
    for field in BTreeSet::from_iter(all) {
        let bids = sides.each_ref().map(|side| {
            let value = side.merged.get(field);
            (side.history.stamp_of(field, value.is_some()), side.history.base, value)
        });
        let (stamp, _, value) = pick_highest(bids);
        let is_implied = value.is_none() && stamp == history.floor;
        history.stamps.extend(stamp.filter(|_| !is_implied).map(|stamp| (field.clone(), stamp)));
        merged.extend(value.map(|value| (field.clone(), value.clone())));
    }
    let bids = sides
        .each_ref()
        .map(|side| (side.history.last_edit(), side.history.base, Vec::from_iter(&side.latest)));
    let latest =
        pick_highest(bids).2.into_iter().map(|(field, value)| (field.clone(), value.clone()));
    let whole = Version::new(&one.kind, history, merged, latest.collect());
    let [left, right] = &sides;
    let mut overruled = describe(left, find_undone_fields(left, right, &whole));
    overruled.extend(describe(right, find_undone_fields(right, left, &whole)));
    Some(Merged { record: whole.to_record(one), overruled })
}

/// Picks the winning bid. Any edit beats a base. Equal stamps are settled by value, since an agent
/// whose directory was restored from an older copy can issue the same stamp twice.
fn pick_highest<T: serde::Serialize + PartialEq>(
    [one, other]: [(Option<Stamp>, Stamp, T); 2],
) -> (Option<Stamp>, Stamp, T) {
    let rank =
        |(stamp, base, _): &(Option<Stamp>, Stamp, T)| (stamp.is_some(), stamp.unwrap_or(*base));
    let text = |value: &T| json!(value).to_string();
    let order = rank(&one).cmp(&rank(&other));
    if order.is_gt() || (order.is_eq() && (one.2 == other.2 || text(&one.2) > text(&other.2))) {
        one
    } else {
        other
    }
}

/// The edited fields that were in force on `side`, and that the merge changes even though no later
/// edit overwrote them knowingly.
fn find_undone_fields(side: &Version, other: &Version, whole: &Version) -> Vec<Field> {
    let is_undone = |(field, stamp): &(&Field, &Stamp)| {
        let value = side.shown.get(field);
        value == side.merged.get(field)
            && value != whole.shown.get(field)
            && (!other.history.has_seen(**stamp) || whole.history.stamps.get(field) == Some(stamp))
    };
    side.history.stamps.iter().filter(is_undone).map(|(field, _)| field.clone()).collect()
}

/// Describes the lost changes. An overruled addition or removal of a task's member counts as one
/// change, not one for each of the member's fields.
fn describe(side: &Version, mut lost: Vec<Field>) -> Vec<Overruled> {
    let members: Vec<_> = lost.iter().filter(|it| it.is_presence()).map(Field::member).collect();
    lost.retain(|it| !it.is_internal() && (it.is_presence() || !members.contains(&it.member())));
    let describe = |field: Field| {
        let Stamp(generation, writer) = *side.history.stamps.get(&field)?;
        Some(Overruled { writer, generation, value: side.shown.get(&field).cloned(), field })
    };
    lost.into_iter().filter_map(describe).collect()
}

impl Overruled {
    /// The warning event for this lost change. `agent` is the name of the change's writer. Every
    /// agent that notices the loss makes the same event, so it is listed once.
    pub fn to_event(&self, object: &Record, agent: Name, now: Timestamp) -> Option<Event> {
        let Self { generation, field, value, .. } = self;
        let change = match (value, value.as_ref().and_then(|value| field.quote(value))) {
            (None, _) if field.is_presence() => format!("removing `{}`", field.member()),
            (None, _) => format!("removing `{field}`"),
            _ if field.is_presence() => format!("adding `{}`", field.member()),
            (_, Some(text)) => format!("setting `{field}` to {}", clip(text, QUOTED_BYTES)),
            (_, None) => format!("changing `{field}`"),
        };
        let message = format!(
            "{change}, through {agent} in generation {generation}, lost to a concurrent change; \
             make it again if it is still wanted"
        );
        let subject = Subject::of(&object.kind, &object.name.as_ref()?.parse().ok()?, object.uid);
        Some(Event::new(Severity::Warning, subject, "edit-overruled", message, agent, now))
    }
}
