//! An agent's SQLite file, which holds the whole ledger and the data that is private to this agent.
//!
//! Invariant: a commit is atomic, and is synced before it returns if any guarantee relies on this
//! disk having it. A power cut may lose an unsynced commit, as if it had never arrived.

mod blobs;
mod decisions;
mod edits;
mod ended;
mod events;
mod file;
mod migrate;
mod records;
mod requests;

use rusqlite::{Connection, ErrorCode, OptionalExtension, ffi, params};
use shoal_model::{Event, Timestamp, Uid};

use crate::kinds::Claim;
use crate::{Author, Body, Record};
pub use decisions::{RECENT_DECISIONS, StoredDecision};
pub use ended::{EndedQuery, StoredEnding};
pub use events::EventQuery;
pub use migrate::FORMAT;
pub use requests::{Attempt, AttemptState, CreateKey, KnownAttempts};

/// Why the database could not be read or written.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the agent's disk is full; free some space and try again")]
    Full,
    #[error(
        "the database has format {0}, and this shoal reads up to {FORMAT}. It is left as it is; \
         install the later release that wrote it"
    )]
    TooNew(u32),
    #[error("the agent's database is damaged ({0})")]
    Damaged(String),
    #[error("the agent's database failed: {0}")]
    Other(String),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType, Utf8Error};
        let is_misread =
            matches!(error, FromSqlConversionFailure(..) | InvalidColumnType(..) | Utf8Error(..));
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            // SQLite uses a separate code when the write-ahead log's index cannot grow.
            _ if error.sqlite_extended_error_code() == Some(ffi::SQLITE_IOERR_SHMSIZE) => {
                Self::Full
            }
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            _ if is_misread => Self::Damaged(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

type Result<T> = std::result::Result<T, StoreError>;

/// Things to store together.
#[derive(Clone, Debug, Default)]
pub struct Write {
    pub records: Vec<Record>,
    /// Store nothing if another live uid has a name that these records bear, or if what an
    /// earlier try of their create made is gone.
    pub exclusive: bool,
    /// Store nothing if this VM is withdrawn or marked here.
    pub unless_withdrawn: Option<Uid>,
    /// Store nothing if this object is deleted here, or has an edit that this record lacks.
    pub unless_changed: Option<Record>,
    /// Set to this agent if the records come from a peer. If they include a write by this agent
    /// that this disk lacks, nothing is stored and `Applied::is_behind` is set.
    pub heard_by: Option<Author>,
    /// Events that happened here. A repeat raises the count.
    pub events: Vec<Event>,
    /// Events that a peer has already counted.
    pub heard_events: Vec<Event>,
    /// This agent's private state for a VM on one of its hosts. A body of `None` deletes that
    /// state.
    pub local_vm: Option<(Uid, Option<String>)>,
    /// What is kept of the VMs that this write ends.
    pub endings: Vec<StoredEnding>,
    /// No user is waiting for this write, so it may be delayed briefly to share another write's
    /// sync.
    pub can_wait: bool,
    /// The time for the events and request history that the database adds itself. It never decides
    /// a merge.
    pub now: Timestamp,
}

impl Write {
    pub fn of(records: impl IntoIterator<Item = Record>) -> Self {
        Self { records: records.into_iter().collect(), ..Self::default() }
    }

    pub fn with_event(mut self, event: Event) -> Self {
        self.events.push(event);
        self
    }

    /// Whether the write must be synced. Events need no sync. Nor do claims heard from peers, since
    /// their hosts have synced them and repair would bring them again.
    fn needs_sync(&self) -> bool {
        let is_hearsay = |record: &Record| self.heard_by.is_some() && record.kind == Claim::KIND;
        self.local_vm.is_some() || !self.records.iter().all(is_hearsay)
    }
}

/// What a write did.
#[derive(Debug, Default)]
pub struct Applied {
    /// The uid that stopped the write, by its name, its withdrawal or a change.
    pub taken_by: Option<Uid>,
    /// A peer has a write of this agent's own that this disk lacks.
    pub is_behind: bool,
    pub changes: Vec<Change>,
    pub events: Vec<Event>,
    /// The subset of `events` that report edits which a merge on this agent has undone.
    pub overruled: Vec<Event>,
}

/// One change that a write made to the ledger.
#[derive(Debug)]
pub enum Change {
    Put(Record),
    /// A mark has removed every record of this uid.
    Purged(Uid),
}

/// An open connection to an agent's SQLite file.
#[derive(Debug)]
pub struct Database {
    connection: Connection,
    /// The XOR of every record's hash.
    fingerprint: u128,
    /// The bytes of decisions written since decisions were last pruned.
    unpruned_bytes: usize,
    /// How many uids have been purged since `shrink` last dropped stale decisions.
    purged: usize,
    is_log_doubtful: bool,
}

impl Database {
    /// Applies the writes in order, with one sync for all.
    pub fn commit(&mut self, writes: &[Write]) -> Result<Vec<Applied>> {
        if self.is_log_doubtful {
            self.empty_log()?;
        }
        match writes.iter().any(Write::needs_sync) {
            true => self.apply_all(writes),
            false => self.unsynced(|database| database.apply_all(writes)),
        }
    }

    /// Runs `write` without syncing. What it writes becomes durable at the next synced commit.
    fn unsynced<T>(&mut self, write: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        let outcome = write(self);
        let restored = self.connection.execute_batch("PRAGMA synchronous = FULL");
        restored.expect("it fails only inside a transaction, and no other write may go unsynced");
        outcome
    }

    fn apply_all(&mut self, writes: &[Write]) -> Result<Vec<Applied>> {
        let mut fingerprint = self.fingerprint;
        let transaction = self.connection.transaction()?;
        let apply = |write| apply(&transaction, write, &mut fingerprint);
        let outcomes: Vec<_> = writes.iter().map(apply).collect::<Result<_>>()?;
        events::prune(&transaction, &outcomes)?;
        transaction.commit()?;
        self.fingerprint = fingerprint;
        let changes = outcomes.iter().flat_map(|applied| &applied.changes);
        self.purged += changes.filter(|change| matches!(change, Change::Purged(_))).count();
        Ok(outcomes)
    }

    /// A hash of the whole ledger. Two agents with equal ledgers have equal fingerprints.
    pub fn fingerprint(&self) -> u64 {
        (self.fingerprint >> 64) as u64
    }

    /// Raises one of this agent's own counters, and returns it.
    pub fn count(&mut self, name: &str) -> Result<u64> {
        let transaction = self.connection.transaction()?;
        let sql = "INSERT INTO counters VALUES (?, 1)
                   ON CONFLICT DO UPDATE SET value = value + 1 RETURNING value";
        let value: i64 = transaction.query_row(sql, [name], |row| row.get(0))?;
        transaction.commit()?;
        Ok(value.cast_unsigned())
    }

    pub fn has_counted(&self, name: &str) -> Result<bool> {
        Ok(self.connection.prepare("SELECT 1 FROM counters WHERE name = ?")?.exists([name])?)
    }

    /// Reads this agent's private state for a VM that one of its hosts has admitted.
    pub fn local_vm(&self, uid: Uid) -> Result<Option<String>> {
        let mut query =
            self.connection.prepare_cached("SELECT body FROM holdings WHERE uid = ?")?;
        Ok(query.query_row([uid.to_bytes()], |row| row.get(0)).optional()?)
    }

    /// Visits this agent's private state for each VM that its hosts have admitted.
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
    for record in &write.records {
        if write.heard_by.is_some_and(|author| author.wrote(record))
            && records::is_unseen(connection, record)?
        {
            return Ok(Applied { is_behind: true, ..applied });
        }
    }
    if let Some(uid) = write.unless_withdrawn
        && records::is_withdrawn(connection, uid)?
    {
        return Ok(Applied { taken_by: Some(uid), ..applied });
    }
    if let Some(seen) = &write.unless_changed
        && edits::has_moved_on(connection, seen)?
    {
        return Ok(Applied { taken_by: Some(seen.uid), ..applied });
    }
    if write.exclusive {
        applied.taken_by = records::rival(connection, &write.records)?;
        if let (None, Some(first)) = (applied.taken_by, write.records.first()) {
            applied.taken_by = requests::deleted_earlier_try(connection, first, write.now)?;
        }
        if applied.taken_by.is_some() {
            return Ok(applied);
        }
    }
    for record in &write.records {
        if let Some(merged) =
            records::merge(connection, record, write.now, fingerprint, &mut applied.changes)?
        {
            for event in edits::events(connection, &merged, write.now)? {
                applied.overruled.extend(events::store(connection, &event, false)?);
            }
        }
    }
    applied.events.clone_from(&applied.overruled);
    let own = write.events.iter().map(|event| (event, true));
    for (event, own) in own.chain(write.heard_events.iter().map(|event| (event, false))) {
        applied.events.extend(events::store(connection, event, own)?);
    }
    write.endings.iter().try_for_each(|ending| ended::store(connection, ending))?;
    match &write.local_vm {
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
