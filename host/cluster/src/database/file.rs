//! Making the file, and opening it.
//!
//! Invariant: a file that is damaged or too new is left byte for byte as it was found.

use std::panic::resume_unwind;
use std::path::Path;
use std::thread;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, OpenFlags};

use super::decisions::{PRUNE_AFTER_BYTES, RECENT_DECISIONS, drop_stale};
use super::migrate::{FORMAT, migrate};
use super::{Database, Result, StoreError};
use crate::Record;

/// Free pages that are kept for new records.
const SPARE_PAGES: u32 = 1024;
/// How many pages one `shrink` frees. It is small so that commits do not wait long.
const SHRINK_PAGES: u32 = 512;

impl Database {
    fn from_connection(connection: Connection) -> Self {
        Self {
            connection,
            fingerprint: 0,
            unpruned_bytes: PRUNE_AFTER_BYTES,
            purged: 0,
            is_log_doubtful: false,
        }
    }

    /// Makes an empty ledger in a new or empty file. The path may be one of SQLite's URIs.
    pub fn create(path: &Path) -> Result<Self> {
        let mut connection = Connection::open(path)?;
        configure(&connection)?;
        migrate(&mut connection, 0)?;
        Ok(Self::from_connection(connection))
    }

    pub fn in_memory() -> Result<Self> {
        Self::create(Path::new(":memory:"))
    }

    /// Moves the write-ahead log into the main file. Closing does so too, but reports no failure.
    pub fn empty_log(&mut self) -> Result<()> {
        let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
        if self.connection.query_row(sql, [], |row| row.get(0))? {
            return Err(StoreError::Other("another program is reading it; close that one".into()));
        }
        self.is_log_doubtful = false;
        Ok(())
    }

    /// Makes the next commit begin a new log if this fault may be a failed sync. Such a failure can
    /// leave a hole in the log, and a power cut would then lose everything after the hole.
    pub fn note_fault(&mut self, fault: &StoreError) {
        self.is_log_doubtful |= matches!(fault, StoreError::Other(_));
    }

    /// Returns some free pages to the file system if many have built up, and says whether it did.
    pub fn shrink(&mut self) -> Result<bool> {
        if self.purged > RECENT_DECISIONS.into() {
            drop_stale(&self.connection)?;
            self.purged = 0;
        }
        let free: u32 =
            self.connection.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
        if free > SPARE_PAGES {
            self.connection.pragma(None, "incremental_vacuum", SHRINK_PAGES, |_| Ok(()))?;
        }
        Ok(free > SPARE_PAGES)
    }

    /// Opens a ledger, once every page and record of it has proved sound. One of an older format
    /// is then migrated.
    pub fn open(path: &Path) -> Result<Self> {
        let (mut database, format) = Self::check(path)?;
        configure(&database.connection)?;
        migrate(&mut database.connection, format)?;
        database.connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(database)
    }

    /// Checks a ledger and reads its records. It migrates nothing, so the release that wrote the
    /// file can still open it.
    pub fn inspect(path: &Path, visit: impl FnMut(Record)) -> Result<()> {
        Self::check(path)?.0.each_record(visit)
    }

    /// Returns a sound ledger, and its format.
    fn check(path: &Path) -> Result<(Self, u32)> {
        let damaged = |cause: &str| Err(StoreError::Damaged(cause.into()));
        // SQLite takes an empty file for a new one, and deletes the log beside it.
        if path.metadata().is_ok_and(|file| file.len() == 0) {
            return damaged("the file is empty");
        }
        let connection = connect(path)?;
        let format = match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => return damaged("it holds no ledger"),
            format if format > FORMAT => return Err(StoreError::TooNew(format)),
            format => format,
        };
        let mut database = Self::from_connection(connection);
        // Run the two checks in parallel, since each reads the whole file.
        let (pages, records) = thread::scope(|scope| {
            let pages = scope.spawn(|| check_pages(path));
            let records = database.check_records();
            (pages.join().unwrap_or_else(|panic| resume_unwind(panic)), records)
        });
        database.fingerprint = pages.and(records)?;
        Ok((database, format))
    }
}

/// Opens an existing file, with a connection that changes nothing in the file when it closes.
fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_CREATE);
    let connection = Connection::open_with_flags(path, flags)?;
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(connection)
}

fn check_pages(path: &Path) -> Result<()> {
    let verdict: String =
        connect(path)?.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    match &*verdict {
        "ok" => Ok(()),
        _ => Err(StoreError::Damaged(verdict.lines().last().unwrap_or_default().into())),
    }
}

fn configure(connection: &Connection) -> Result<()> {
    connection.set_prepared_statement_cache_capacity(48);
    // Setting `auto_vacuum` writes even if the value is unchanged, which would fail on a full disk.
    if connection.pragma_query_value(None, "auto_vacuum", |row| row.get::<_, u8>(0))? == 0 {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    // On macOS only `fullfsync` reaches the disk; elsewhere it is ignored.
    Ok(connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 8388608;",
    )?)
}
