//! The tables of each format, and the steps from one format to the next.
//!
//! A new file goes through every step too, so it cannot differ from one that was migrated.
//! Invariant: all steps share one transaction, so a failure leaves the older format whole.

use rusqlite::Connection;

use super::Result;

/// The format version of an agent's directory and of a backup. SQLite keeps it in `user_version`.
pub const FORMAT: u32 = 2;

/// The step at index N turns format N into format N + 1. A released step never changes.
const STEPS: [&str; FORMAT as usize] = [TO_FORMAT_1, TO_FORMAT_2];

const TO_FORMAT_1: &str = "
    CREATE TABLE records (
        uid BLOB NOT NULL, kind TEXT NOT NULL, part TEXT NOT NULL,
        rank BLOB NOT NULL, hash BLOB NOT NULL, name TEXT, body TEXT NOT NULL,
        PRIMARY KEY (uid, kind, part)
    ) WITHOUT ROWID;
    CREATE INDEX records_by_name ON records (kind, name) WHERE name IS NOT NULL;
    CREATE TABLE holdings (uid BLOB PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE blobs (
        digest BLOB NOT NULL, number INTEGER NOT NULL, bytes BLOB NOT NULL,
        PRIMARY KEY (digest, number)
    );
    CREATE TABLE events (
        id TEXT NOT NULL, last_at INTEGER NOT NULL, count INTEGER NOT NULL,
        kind TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL
    );
    CREATE UNIQUE INDEX events_by_name ON events (name, id);
    CREATE TABLE decisions (
        uid BLOB NOT NULL UNIQUE, at INTEGER NOT NULL, ranked INTEGER NOT NULL, body TEXT NOT NULL
    );
    CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
";

/// Only adds tables. Records written in format 1 need no conversion.
const TO_FORMAT_2: &str = "
    CREATE TABLE ended (
        uid BLOB NOT NULL UNIQUE, name TEXT NOT NULL, owner TEXT, at INTEGER NOT NULL,
        bytes INTEGER NOT NULL, body TEXT NOT NULL
    );
    CREATE INDEX ended_by_name ON ended (name);
    CREATE INDEX ended_by_time ON ended (at, uid, owner, bytes);
    CREATE TABLE requests (
        digest TEXT NOT NULL UNIQUE, uid BLOB NOT NULL, created_at TEXT NOT NULL,
        gone_at INTEGER NOT NULL
    );
";

/// Brings a database of format `from` up to [`FORMAT`]. An empty one has format 0.
pub(super) fn migrate(connection: &mut Connection, from: u32) -> Result<()> {
    if from < FORMAT {
        let transaction = connection.transaction()?;
        STEPS[from as usize..].iter().try_for_each(|step| transaction.execute_batch(step))?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
        transaction.commit()?;
    }
    Ok(())
}
