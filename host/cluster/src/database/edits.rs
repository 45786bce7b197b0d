//! What the database does for objects that merge by field.

use rusqlite::Connection;
use shoal_model::{Digest, Event, MemberId, Name, Timestamp};

use super::{Result, records};
use crate::kinds::{Deletion, Departure, Member};
use crate::{Body, Marks, Merged, Record};

/// The most events that one merge makes, so that one merge of two large tasks does not push out all
/// other events.
const EVENTS_PER_MERGE: usize = 64;

/// Whether this disk has a delete of the object, or an edit that `seen` lacks.
pub(super) fn has_moved_on(connection: &Connection, seen: &Record) -> Result<bool> {
    Ok(records::bundle(connection, seen.uid)?.iter().any(|stored| {
        [Deletion::KIND, Marks::KIND].contains(&&*stored.kind)
            || (stored.kind == seen.kind && !seen.has_all_of(stored))
    }))
}

/// The events that report the changes which a merge overruled. They are committed with the merge,
/// so that a crash cannot lose a change silently.
pub(super) fn events(
    connection: &Connection,
    merged: &Merged,
    now: Timestamp,
) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for lost in merged.overruled.iter().take(EVENTS_PER_MERGE) {
        let agent = name_of(connection, lost.writer)?;
        events.extend(agent.and_then(|agent| lost.to_event(&merged.record, agent, now)));
    }
    Ok(events)
}

/// A member's name, or its id if this disk has not heard of it.
fn name_of(connection: &Connection, member: MemberId) -> Result<Option<Name>> {
    let is_it = |key: &Digest| MemberId::of_key(key) == member;
    let members = records::named_of_kind(connection, Member::KIND)?;
    if let Some(found) = members.iter().filter_map(Record::read::<Member>).find(|it| is_it(&it.key))
    {
        return Ok(Some(found.name));
    }
    let departures = records::of_kind(connection, Departure::KIND)?;
    let found = departures.iter().filter_map(Record::read::<Departure>).find(|it| is_it(&it.key));
    Ok(found.map(|found| found.name).or_else(|| member.to_string().parse().ok()))
}
