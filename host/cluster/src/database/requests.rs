//! What came of each create that had an idempotency key, so that a repeat makes nothing more.
//!
//! A stored object carries its request's digest. When its mark removes it, the digest moves to a
//! table of this agent's own, which is bounded and is not repaired.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use shoal_model::{Digest, Timestamp, Uid};

use super::{Database, Result, records};
use crate::kinds::Deletion;
use crate::{Body, Record};

/// How long after an object has gone its request is still known.
const REMEMBERED_FOR: Duration = Duration::from_secs(24 * 3600);
const REMEMBERED_REQUESTS: i64 = 100_000;

/// Identifies a create request. Every retry of the request has the same key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateKey {
    pub kind: String,
    pub name: String,
    pub request: Digest,
}

/// An object that one try of a create has made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub uid: Uid,
    pub created_at: Timestamp,
    pub state: AttemptState,
}

/// What one database knows of the tries of a create.
#[derive(Clone, Debug)]
pub struct KnownAttempts {
    /// Every attempt that has not been withdrawn.
    pub standing: Vec<Attempt>,
    /// An attempt has been withdrawn and has no delete mark yet, so a vouch may still restore it.
    pub has_withdrawn: bool,
}

/// What became of an attempt. The variants are in the order in which a retry prefers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptState {
    Confirmed,
    /// It has been deleted, or has ended.
    Gone,
    /// The agent with this id has not confirmed that it replied to the client.
    Provisional(u64),
}

/// The fields of a record's body that say which request created the object, and when.
#[derive(Deserialize)]
struct Origin {
    request: Option<Digest>,
    created_at: Timestamp,
}

fn parse_origin(record: &Record) -> Option<Origin> {
    serde_json::from_str(record.body.get()).ok()
}

impl CreateKey {
    pub fn new(kind: &str, name: &str, request: Digest) -> Self {
        Self { kind: kind.into(), name: name.into(), request }
    }

    /// The key of the create that made this record. None if that create had no key.
    pub fn of(record: &Record) -> Option<Self> {
        Some(Self::new(&record.kind, record.name.as_ref()?, parse_origin(record)?.request?))
    }
}

impl Database {
    pub fn attempts(&self, key: &CreateKey, now: Timestamp) -> Result<KnownAttempts> {
        attempts(&self.connection, key, now)
    }
}

fn attempts(connection: &Connection, key: &CreateKey, now: Timestamp) -> Result<KnownAttempts> {
    let (mut found, mut has_withdrawn) = (Vec::new(), false);
    for uid in records::named(connection, &key.kind, &key.name)? {
        let bundle = records::bundle(connection, uid)?;
        let Some(record) = bundle.iter().find(|record| record.kind == key.kind) else { continue };
        let Some(Origin { request, created_at }) = parse_origin(record) else { continue };
        if request != Some(key.request) {
            continue;
        } else if records::is_withdrawn(connection, uid)? {
            has_withdrawn = true;
            continue;
        }
        let state = match bundle.iter().any(|record| record.kind == Deletion::KIND) {
            true => AttemptState::Gone,
            false if record.is_provisional() => AttemptState::Provisional(record.rank[1]),
            false => AttemptState::Confirmed,
        };
        found.push(Attempt { uid, created_at, state });
    }
    let sql = "SELECT uid, created_at FROM requests WHERE digest = ? AND gone_at > ?";
    let wanted = params![key.request.to_string(), oldest_remembered(now)];
    let gone: Option<(_, String)> = connection
        .prepare_cached(sql)?
        .query_row(wanted, |row| Ok((row.get(0)?, row.get(1)?)))
        .optional()?;
    found.extend(gone.map(|(uid, created_at)| Attempt {
        uid: Uid::from_bytes(uid),
        created_at: created_at.parse().unwrap_or(now),
        state: AttemptState::Gone,
    }));
    Ok(KnownAttempts { standing: found, has_withdrawn })
}

/// The object that an earlier try of this provisional record's create made, if that object is gone.
pub(super) fn deleted_earlier_try(
    connection: &Connection,
    record: &Record,
    now: Timestamp,
) -> Result<Option<Uid>> {
    let key = Some(record).filter(|record| record.is_provisional()).and_then(CreateKey::of);
    let Some(key) = key else { return Ok(None) };
    let earlier = attempts(connection, &key, now)?.standing.into_iter();
    let mut gone = earlier.filter(|one| one.state == AttemptState::Gone).map(|one| one.uid);
    Ok(gone.find(|uid| *uid != record.uid))
}

/// Remembers the requests that created these uids. Call it just before the uids are purged. A
/// provisional VM may have run, so it counts unless it was withdrawn. A provisional object of
/// another kind does not count, since it gets a delete mark when its create fails.
pub(super) fn remember(
    connection: &Connection,
    (first, last): (Uid, Uid),
    now: Timestamp,
) -> Result<()> {
    let added = connection
        .prepare_cached(
            "INSERT OR REPLACE INTO requests
             SELECT body ->> 'request', uid, coalesce(body ->> 'created_at', ''), ?3
             FROM records AS made WHERE uid BETWEEN ?1 AND ?2
             AND CASE WHEN name IS NOT NULL AND json_valid(body)
                 THEN json_type(body, '$.request') = 'text' END
             AND (kind = 'vm' OR substr(rank, 1, 8) != zeroblob(8))
             AND (NOT EXISTS (SELECT 1 FROM records WHERE uid = made.uid AND kind = 'withdrawal')
                  OR EXISTS (SELECT 1 FROM records WHERE uid = made.uid AND kind = 'vouch'))",
        )?
        .execute(params![first.to_bytes(), last.to_bytes(), now.0])?;
    if added > 0 {
        // Rows are in order of age, so checking a few more than were added keeps the table bounded.
        let sql = "DELETE FROM requests
                   WHERE rowid IN (SELECT rowid FROM requests ORDER BY rowid LIMIT ?1)
                   AND (gone_at <= ?2 OR rowid <= (SELECT max(rowid) FROM requests) - ?3)";
        let few = i64::try_from(added).unwrap_or(REMEMBERED_REQUESTS) + 8;
        connection.prepare_cached(sql)?.execute([
            few,
            oldest_remembered(now),
            REMEMBERED_REQUESTS,
        ])?;
    }
    Ok(())
}

fn oldest_remembered(now: Timestamp) -> i64 {
    now.0.saturating_sub(REMEMBERED_FOR.as_secs().cast_signed() * 1000)
}
