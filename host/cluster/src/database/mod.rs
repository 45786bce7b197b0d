//! An agent's SQLite file: the whole ledger, and what is this agent's alone.
//!
//! Invariant: a commit is all or nothing, and is synced before it returns.

mod blobs;
mod events;
mod records;

use std::path::Path;

use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use shoal_model::{Event, Uid};

use crate::Record;
pub use events::EventQuery;

/// Kept in `user_version`.
const FORMAT: u32 = 1;

const SCHEMA: &str = "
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
        id TEXT NOT NULL UNIQUE, last_at INTEGER NOT NULL, count INTEGER NOT NULL,
        kind TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL
    );
    CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
";

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the agent's disk is full; free some space and try again")]
    Full,
    #[error("the database has format {0}, and this shoal reads up to {FORMAT}; upgrade shoal")]
    TooNew(u32),
    #[error("the agent's database failed: {0}")]
    Other(String),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Other(error.to_string()),
        }
    }
}

type Result<T> = std::result::Result<T, StoreError>;

/// Things to store together.
#[derive(Clone, Debug, Default)]
pub struct Write {
    pub records: Vec<Record>,
    /// Store nothing if another live uid has a name that these records bear.
    pub exclusive: bool,
    /// Events that happened here. A repeat raises the count.
    pub events: Vec<Event>,
    /// Events that a peer has already counted.
    pub heard_events: Vec<Event>,
    /// What this agent keeps about a VM on one of its hosts; none forgets it.
    pub holding: Option<(Uid, Option<String>)>,
}

impl Write {
    pub fn of(records: impl IntoIterator<Item = Record>) -> Self {
        Self { records: records.into_iter().collect(), ..Self::default() }
    }

    pub fn with_event(mut self, event: Event) -> Self {
        self.events.push(event);
        self
    }
}

/// What a write did.
#[derive(Debug, Default)]
pub struct Applied {
    /// The uid whose name stopped an exclusive write.
    pub taken_by: Option<Uid>,
    pub changes: Vec<Change>,
    pub events: Vec<Event>,
}

#[derive(Debug)]
pub enum Change {
    Put(Record),
    /// A mark has removed every record of this uid.
    Purged(Uid),
}

#[derive(Debug)]
pub struct Database {
    connection: Connection,
    /// The XOR of every record's hash.
    fingerprint: u128,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        Self::prepare(Connection::open(path)?)
    }

    pub fn in_memory() -> Result<Self> {
        Self::prepare(Connection::open_in_memory()?)
    }

    fn prepare(connection: Connection) -> Result<Self> {
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if format > FORMAT {
            return Err(StoreError::TooNew(format));
        }
        // On macOS only `fullfsync` reaches the disk; elsewhere it is ignored.
        connection.execute_batch(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 8388608;",
        )?;
        connection.set_prepared_statement_cache_capacity(32);
        if format == 0 {
            connection.execute_batch(&format!(
                "BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
            ))?;
        }
        let mut database = Self { connection, fingerprint: 0 };
        let mut fingerprint = 0;
        database.each_hash(|_, hash| fingerprint ^= hash)?;
        database.fingerprint = fingerprint;
        Ok(database)
    }

    /// Applies the writes in order, with one sync for all.
    pub fn commit(&mut self, writes: &[Write]) -> Result<Vec<Applied>> {
        let mut fingerprint = self.fingerprint;
        let transaction = self.connection.transaction()?;
        let apply = |write| apply(&transaction, write, &mut fingerprint);
        let outcomes = writes.iter().map(apply).collect::<Result<_>>()?;
        transaction.commit()?;
        self.fingerprint = fingerprint;
        Ok(outcomes)
    }

    /// Equal on two agents when their ledgers are.
    pub fn fingerprint(&self) -> u64 {
        (self.fingerprint >> 64) as u64
    }

    /// Counts one more start of the agent, and returns the count.
    pub fn count_start(&mut self) -> Result<u64> {
        let transaction = self.connection.transaction()?;
        let sql = "INSERT INTO counters VALUES ('starts', 1)
                   ON CONFLICT DO UPDATE SET value = value + 1 RETURNING value";
        let starts: i64 = transaction.query_row(sql, [], |row| row.get(0))?;
        transaction.commit()?;
        Ok(starts.cast_unsigned())
    }

    pub fn holding(&self, uid: Uid) -> Result<Option<String>> {
        let mut query =
            self.connection.prepare_cached("SELECT body FROM holdings WHERE uid = ?")?;
        Ok(query.query_row([uid.to_bytes()], |row| row.get(0)).optional()?)
    }

    pub fn each_holding(&self, mut visit: impl FnMut(Uid, String)) -> Result<()> {
        let mut query = self.connection.prepare("SELECT uid, body FROM holdings")?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            visit(Uid::from_bytes(row.get(0)?), row.get(1)?);
        }
        Ok(())
    }
}

fn apply(connection: &Connection, write: &Write, fingerprint: &mut u128) -> Result<Applied> {
    let mut applied = Applied::default();
    if write.exclusive {
        applied.taken_by = records::rival(connection, &write.records)?;
        if applied.taken_by.is_some() {
            return Ok(applied);
        }
    }
    for record in &write.records {
        records::merge(connection, record, fingerprint, &mut applied.changes)?;
    }
    let own = write.events.iter().map(|event| (event, true));
    for (event, own) in own.chain(write.heard_events.iter().map(|event| (event, false))) {
        applied.events.extend(events::store(connection, event, own)?);
    }
    match &write.holding {
        Some((uid, Some(body))) => connection
            .prepare_cached("INSERT OR REPLACE INTO holdings VALUES (?, ?)")?
            .execute(params![uid.to_bytes(), body])?,
        Some((uid, None)) => connection
            .prepare_cached("DELETE FROM holdings WHERE uid = ?")?
            .execute([uid.to_bytes()])?,
        None => 0,
    };
    Ok(applied)
}
