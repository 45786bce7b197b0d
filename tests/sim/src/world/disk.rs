//! A real SQLite database in memory, which outlives an agent's process and can be slow or full.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::backup::Backup;
use shoal_cluster::{Database, EventQuery, Record, Write};
use shoal_model::{Digest, Event, Uid};
use shoal_node::{Store, StoreJob};
use tokio::sync::mpsc;

use super::process::Process;
use crate::sleep_up_to_ms;

const TABLES: [&str; 6] = ["records", "holdings", "blobs", "events", "decisions", "counters"];

pub(crate) struct Disk {
    uri: PathBuf,
    /// A separate connection, for inspecting the database and injecting faults.
    side: Mutex<Connection>,
    reader: Mutex<Database>,
    /// The longest that a job waits, in milliseconds.
    pub(crate) latency: AtomicU64,
}

struct Queue(mpsc::UnboundedSender<StoreJob>);

impl Store for Queue {
    fn submit(&self, job: StoreJob) {
        self.0.send(job).ok();
    }
}

impl Disk {
    pub(crate) fn with(records: Vec<Record>) -> Arc<Self> {
        let uri = PathBuf::from(format!("file:/{:x}?vfs=memdb", fastrand::u64(..)));
        let mut reader = Database::create(&uri).unwrap();
        reader.commit(&[Write::of(records)]).unwrap();
        let side = Connection::open(&uri).unwrap();
        // A table that has used up its row ids makes SQLite itself say that the disk is full.
        let ballast = "CREATE TABLE ballast (id INTEGER PRIMARY KEY AUTOINCREMENT);
                       INSERT INTO ballast VALUES (9223372036854775807);";
        side.execute_batch(ballast).unwrap();
        Arc::new(Self { uri, side: side.into(), reader: reader.into(), latency: 2.into() })
    }

    pub(crate) fn put_code(&self, code: &[Vec<u8>]) {
        code.iter().for_each(|bytes| self.reader.lock().put_blob(bytes).unwrap());
    }

    /// Opens the disk for a process. Jobs still queued when it dies are lost, like unsynced writes.
    pub(crate) fn attach(self: &Arc<Self>, process: &Arc<Process>) -> Arc<dyn Store> {
        let (jobs, mut queue) = mpsc::unbounded_channel::<StoreJob>();
        let (disk, mut database) = (self.clone(), Database::open(&self.uri).unwrap());
        let process = process.clone();
        tokio::spawn(async move {
            let mut shown = Vec::new();
            while let Some(job) = queue.recv().await {
                sleep_up_to_ms(disk.latency.load(Relaxed)).await;
                if process.is_dead() {
                    return process.judge.count("unsynced work lost");
                }
                job(&mut database);
                process.judge.note_write(&process.name, &disk);
                crate::evidence::show_changes(&process.name, &disk, &mut shown);
            }
        });
        Arc::new(Queue(jobs))
    }

    pub(crate) fn set_full(&self, is_full: bool) {
        for table in TABLES {
            for change in ["INSERT", "UPDATE", "DELETE"] {
                let sql = match is_full {
                    true => format!(
                        "CREATE TRIGGER IF NOT EXISTS {table}{change} BEFORE {change} ON {table}
                         BEGIN INSERT INTO ballast VALUES (NULL); END"
                    ),
                    false => format!("DROP TRIGGER IF EXISTS {table}{change}"),
                };
                self.side.lock().execute_batch(&sql).unwrap();
            }
        }
    }

    /// Makes the disk report each later write of a record as done, and keep none.
    pub(crate) fn drop_writes(&self) {
        for change in ["INSERT", "UPDATE"] {
            let sql = format!(
                "CREATE TRIGGER drop{change} BEFORE {change} ON records
                 BEGIN SELECT RAISE(IGNORE); END"
            );
            self.side.lock().execute_batch(&sql).unwrap();
        }
    }

    pub(crate) fn copy(&self) -> Arc<Self> {
        let copy = Self::with(Vec::new());
        let (from, mut to) = (self.side.lock(), copy.side.lock());
        Backup::new(&from, &mut to)
            .unwrap()
            .run_to_completion(1 << 20, Duration::ZERO, None)
            .unwrap();
        drop(to);
        copy.set_full(false);
        copy
    }

    pub(crate) fn bundle(&self, uid: Uid) -> Vec<Record> {
        self.reader.lock().bundle(uid).unwrap()
    }

    pub(crate) fn holds(&self, uid: Uid) -> bool {
        self.reader.lock().local_vm(uid).unwrap().is_some()
    }

    /// The entry of each VM or object that has this name.
    pub(crate) fn entries_named(&self, kind: &str, name: &str) -> Vec<Record> {
        let uids = self.reader.lock().named(kind, name).unwrap();
        uids.into_iter().flat_map(|uid| self.bundle(uid)).filter(|it| it.kind == kind).collect()
    }

    /// The reason that an event gives for a VM's deletion.
    pub(crate) fn why_deleted(&self, name: &str, uid: Uid) -> Option<String> {
        let events = self.reader.lock().latest_events("vm", name, 50).unwrap().into_iter();
        let mut own = events.filter(|event| event.subject.uid == Some(uid));
        own.find(|event| event.message.starts_with("deleted"))
            .map(|event| format!("{}: {}", event.agent, event.message))
    }

    pub(crate) fn events_of(&self, uid: Uid) -> Vec<Event> {
        let all = EventQuery { limit: u32::MAX, ..EventQuery::default() };
        let mut events = self.reader.lock().events(&all).unwrap();
        events.retain(|event| event.subject.uid == Some(uid));
        events
    }

    pub(crate) fn clear_events(&self) {
        self.side.lock().execute_batch("DELETE FROM events").unwrap();
    }

    pub(crate) fn has_blob(&self, digest: &Digest) -> bool {
        self.reader.lock().blob(digest).unwrap().is_some()
    }

    /// Every record, as text.
    pub(crate) fn ledger(&self) -> Vec<String> {
        let mut all = Vec::new();
        self.reader
            .lock()
            .each_record(|one| all.push(serde_json::to_string(&one).unwrap()))
            .unwrap();
        all
    }

    /// A number that changes whenever the agent writes.
    pub(crate) fn version(&self) -> i64 {
        self.side.lock().pragma_query_value(None, "data_version", |row| row.get(0)).unwrap()
    }
}
