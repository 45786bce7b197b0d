//! The latest events. They are not part of the ledger, and are not repaired.

use rusqlite::{Connection, OptionalExtension, params};
use shoal_model::{Event, Timestamp, Uid};

use super::{Applied, Database, Result, StoreError};

const KEPT_EVENTS: i64 = 10_000;

/// Which events to read, and how many.
#[derive(Clone, Debug, Default)]
pub struct EventQuery {
    pub kind: Option<String>,
    pub name: Option<String>,
    /// Return only the events that sort after this time and id.
    pub after: Option<(Timestamp, String)>,
    pub limit: u32,
}

impl Database {
    /// The events that match `query`, oldest first.
    pub fn events(&self, query: &EventQuery) -> Result<Vec<Event>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT body FROM events
             WHERE (?1 IS NULL OR kind = ?1) AND (?2 IS NULL OR name = ?2) AND (last_at, id) > (?3, ?4)
             ORDER BY last_at, id LIMIT ?5",
        )?;
        let (time, id) = query.after.clone().unwrap_or((Timestamp(i64::MIN), String::new()));
        let filter = params![query.kind, query.name, time.0, id, query.limit];
        let bodies = statement.query_map(filter, |row| row.get::<_, String>(0))?;
        let bodies = bodies.collect::<rusqlite::Result<Vec<_>>>()?;
        Ok(bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect())
    }

    /// The latest events about subjects with this kind and name, newest first.
    pub fn latest_events(&self, kind: &str, name: &str, limit: usize) -> Result<Vec<Event>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT body FROM events WHERE name = ? AND kind = ? ORDER BY last_at DESC LIMIT ?",
        )?;
        let bodies = statement
            .query_map(params![name, kind, u32::try_from(limit).unwrap_or(u32::MAX)], |row| {
                row.get::<_, String>(0)
            })?;
        let bodies = bodies.collect::<rusqlite::Result<Vec<_>>>()?;
        Ok(bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect())
    }

    /// One VM's latest events, newest first. Filters by uid, since earlier VMs with the same name
    /// may have many more events.
    pub fn latest_vm_events(&self, name: &str, uid: Uid, limit: u16) -> Result<Vec<Event>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT body FROM events WHERE name = ? AND instr(body, ?)
             ORDER BY last_at DESC, rowid DESC LIMIT ?",
        )?;
        let filter = params![name, format!(r#""uid":"{uid}""#), limit];
        let bodies = statement.query_map(filter, |row| row.get::<_, String>(0))?;
        let bodies = bodies.collect::<rusqlite::Result<Vec<_>>>()?;
        Ok(bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect())
    }

    pub fn last_event_at(&self) -> Result<Option<Timestamp>> {
        let sql = "SELECT max(last_at) FROM events";
        Ok(self.connection.query_row(sql, [], |row| row.get::<_, Option<i64>>(0))?.map(Timestamp))
    }
}

/// Stores an event. Returns it as stored, unless it brought nothing new.
pub(super) fn store(connection: &Connection, event: &Event, own: bool) -> Result<Option<Event>> {
    let mut query =
        connection.prepare_cached("SELECT count FROM events WHERE name = ? AND id = ?")?;
    let known: i64 = query
        .query_row([&*event.subject.name, &event.id], |row| row.get(0))
        .optional()?
        .unwrap_or(0);
    let count = if own { known.saturating_add(1) } else { event.count.cast_signed() };
    if count <= known {
        return Ok(None);
    }
    let event = Event { count: count.cast_unsigned(), ..event.clone() };
    let body =
        serde_json::to_string(&event).map_err(|error| StoreError::Other(error.to_string()))?;
    let row =
        params![event.id, event.last_at.0, count, event.subject.kind, &*event.subject.name, body];
    connection
        .prepare_cached("INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?)")?
        .execute(row)?;
    Ok(Some(event))
}

/// Drops all but the latest `KEPT_EVENTS` events, if these writes added any.
pub(super) fn prune(connection: &Connection, outcomes: &[Applied]) -> Result<()> {
    if outcomes.iter().any(|applied| !applied.events.is_empty()) {
        let sql = "DELETE FROM events WHERE rowid <= (SELECT max(rowid) FROM events) - ?";
        connection.prepare_cached(sql)?.execute([KEPT_EVENTS])?;
    }
    Ok(())
}
