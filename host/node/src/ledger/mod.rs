//! This agent's copy of the ledger: the database on disk, and its index in memory.
//!
//! Invariant: the index follows the disk. A change reaches the index, and then its subscribers,
//! only once it is stored. The one exception is a revocation, which takes effect sooner.

mod changes;
mod commit;
mod read;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RecursiveRwLock, RecursiveRwLockReadGuard};
use shoal_cluster::{Database, Index, StoreError};
use shoal_model::{Event, Timestamp};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::error::{Halt, NodeError, Result};
use crate::runtime::Runtime;
use crate::world::Store;
use changes::Changes;
use commit::PendingWrite;
pub(crate) use commit::{CommitHook, Committed};
pub(crate) use read::check_readable;

/// Writers wait for a place in the queue beyond this.
const PENDING_WRITES: usize = 1024;
/// A reader of events that falls further behind than this is told so.
const BUFFERED_EVENTS: usize = 1024;

pub struct Ledger {
    pub(crate) changes: Changes,
    rt: Arc<Runtime>,
    store: Arc<dyn Store>,
    /// Recursive, because a caller that reads it may already hold a view, which has it too.
    index: RecursiveRwLock<Index>,
    /// Two agents have the same fingerprint when they have the same records.
    fingerprint: AtomicU64,
    /// A write has failed, and no test of the disk has succeeded since.
    disk_fault: Mutex<Option<StoreError>>,
    writes: mpsc::Sender<PendingWrite>,
    hook: OnceLock<Weak<dyn CommitHook>>,
    /// Wakes the callers of [`wait_until`](Self::wait_until).
    progress: watch::Sender<()>,
    events: broadcast::Sender<Event>,
    /// How much the records of ended VMs have grown since they were last pruned.
    unpruned_ended_bytes: AtomicU64,
}

impl Ledger {
    /// Reads the database into the index, and begins to take writes.
    pub(crate) async fn open(rt: &Arc<Runtime>, store: Arc<dyn Store>) -> Result<Arc<Self>> {
        let (writes, pending) = mpsc::channel(PENDING_WRITES);
        let ledger = Arc::new(Self {
            changes: Changes::default(),
            rt: rt.clone(),
            store,
            index: RecursiveRwLock::default(),
            fingerprint: AtomicU64::new(0),
            disk_fault: Mutex::new(None),
            writes,
            hook: OnceLock::new(),
            progress: watch::Sender::new(()),
            events: broadcast::Sender::new(BUFFERED_EVENTS),
            unpruned_ended_bytes: AtomicU64::new(0),
        });
        let load = |database: &mut Database| Ok((Index::read(database)?, database.fingerprint()));
        let (index, fingerprint) = ledger.with_database(load).await?;
        *ledger.index.write() = index;
        ledger.fingerprint.store(fingerprint, Relaxed);
        rt.spawn(ledger.clone().commit_loop(pending));
        Ok(ledger)
    }

    pub(crate) fn index(&self) -> RecursiveRwLockReadGuard<'_, Index> {
        self.index.read()
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        self.fingerprint.load(Relaxed)
    }

    /// Runs a job on the database's own thread. Damage that the job finds halts the agent.
    pub(crate) async fn with_database<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Database) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        if self.rt.is_stopped() {
            return Err(NodeError::stopping());
        }
        self.store.submit(Box::new(move |database| {
            done.send(job(database).inspect_err(|fault| database.note_fault(fault))).ok();
        }));
        outcome.await.map_err(|_| NodeError::stopping())?.map_err(|error| match error {
            StoreError::Damaged(cause) => self.rt.halt(Halt::Damaged(cause)),
            error => error.into(),
        })
    }

    pub(crate) fn disk_fault(&self) -> Option<StoreError> {
        self.disk_fault.lock().clone()
    }

    /// Fails while the disk still refuses writes, and otherwise clears the fault.
    pub(crate) async fn check_disk(&self) -> Result<()> {
        if self.disk_fault().is_some() {
            self.with_database(|database| database.count("probes")).await?;
            if self.disk_fault.lock().take().is_some() {
                tracing::info!("the disk takes writes again");
            }
        }
        Ok(())
    }

    /// Gives the database's free pages back to the file system, in the background.
    pub(crate) fn shrink(self: &Arc<Self>) {
        let ledger = self.clone();
        self.rt.spawn(async move {
            while let Ok(true) = ledger.with_database(Database::shrink).await {}
        });
    }

    /// Returns whether `is_done` became true within `limit`. It is asked after each commit, and
    /// after each call of [`wake_waiters`](Self::wake_waiters).
    pub(crate) async fn wait_until(&self, limit: Duration, is_done: impl Fn() -> bool) -> bool {
        let mut progress = self.progress.subscribe();
        let done = async {
            while !is_done() {
                progress.changed().await.ok();
            }
        };
        timeout(limit, done).await.is_ok()
    }

    /// Has the callers of [`wait_until`](Self::wait_until) check again, for a change that no commit
    /// shows, such as the loss of a member.
    pub(crate) fn wake_waiters(&self) {
        self.progress.send_replace(());
    }

    /// Fires when the ledger has changed.
    pub fn subscribe_commits(&self) -> watch::Receiver<()> {
        self.progress.subscribe()
    }

    /// The events that are stored from now on.
    pub fn subscribe_events(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    /// How much the records of ended VMs have grown since they were last pruned.
    pub fn unpruned_ended_bytes(&self) -> u64 {
        self.unpruned_ended_bytes.load(Relaxed)
    }

    /// Drops the records of VMs that ended by `cutoff`, and then enough others that the rest fit
    /// in `limit` bytes.
    pub(crate) async fn prune_ended(&self, cutoff: Timestamp, limit: u64) -> Result<()> {
        self.unpruned_ended_bytes.store(0, Relaxed);
        self.with_database(move |database| database.prune_ended(cutoff, limit)).await
    }
}
