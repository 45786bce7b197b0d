//! The one way in for every write: to disk, then to the index, then to subscribers.
//!
//! Writes that arrive during a sync share the next one. A write that no user waits for also waits a
//! moment, so that it can share the sync of a write that somebody does wait for.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use shoal_cluster::{Affected, Applied, Author, Database, Record, StoredEnding, VmChange, Write};
use shoal_model::{Event, Uid};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Ledger;
use crate::error::{Halt, NodeError, Result};
use crate::runtime::Stage;

const BATCH_WRITES: usize = 256;
const BATCH_DELAY: Duration = Duration::from_millis(5);
/// A counter in the database that marks its directory as out of date. It keeps the agent stopped
/// at its next start, when no peer may be there to show that again.
const BEHIND: &str = "behind";

pub(super) struct PendingWrite {
    write: Write,
    done: oneshot::Sender<Result<Committed>>,
}

pub(crate) struct Committed {
    /// If nothing was stored, the uid that broke one of the write's conditions.
    pub(crate) taken_by: Option<Uid>,
    /// The write's events, each with how often it has now happened.
    pub(crate) events: Vec<Event>,
}

/// Adds to a write before it is stored, so that both are stored or neither is.
#[async_trait]
pub(crate) trait CommitHook: Send + Sync {
    async fn before_commit(&self, write: &mut Write) -> Result<()>;
}

impl Ledger {
    pub(crate) fn set_hook(&self, hook: Weak<dyn CommitHook>) {
        assert!(self.hook.set(hook).is_ok(), "the ledger has one hook");
    }

    /// Returns once the write is on this agent's disk and in its index.
    pub(crate) async fn commit(&self, mut write: Write) -> Result<Committed> {
        if let Some(hook) = self.hook.get().and_then(Weak::upgrade) {
            hook.before_commit(&mut write).await?;
        }
        let ended_bytes = write.endings.iter().map(StoredEnding::bytes).sum();
        let (done, outcome) = oneshot::channel();
        let write = Write { now: self.rt.now(), ..write };
        self.writes.send(PendingWrite { write, done }).await.map_err(|_| NodeError::stopping())?;
        let committed = outcome.await.map_err(|_| NodeError::stopping())??;
        // Counted only now, or a pruning that ran before the commit would reset the count.
        self.unpruned_ended_bytes.fetch_add(ended_bytes, Relaxed);
        Ok(committed)
    }

    /// Commits records that came from a peer.
    pub(crate) async fn merge(&self, records: Vec<Record>) -> Result<()> {
        self.merge_with_events(records, Vec::new()).await
    }

    pub(crate) async fn merge_with_events(
        &self,
        records: Vec<Record>,
        heard_events: Vec<Event>,
    ) -> Result<()> {
        // A revocation takes effect first, since a full disk would refuse the write.
        if self.index.write().tokens.heed_marks(&records) {
            self.changes.revocation_heard.emit(&());
        }
        if !records.is_empty() || !heard_events.is_empty() {
            let member = self.index().fleet.member(self.rt.me).map(|(uid, _)| uid);
            let heard_by = member.map(|uid| Author { member: self.rt.me, uid });
            self.commit(Write { records, heard_events, heard_by, ..Write::default() }).await?;
        }
        Ok(())
    }

    /// Halts the agent if its own disk shows that it has left the cluster, or is out of date.
    pub(crate) async fn check_not_halted(&self) -> Result<()> {
        let departure = self.own_departure();
        let is_behind = self.with_database(|database| database.has_counted(BEHIND)).await?;
        match departure.or(is_behind.then_some(Halt::Behind)) {
            Some(cause) => Err(self.rt.halt(cause)),
            None => Ok(()),
        }
    }

    fn own_departure(&self) -> Option<Halt> {
        Some(Halt::of_departure(self.index().fleet.departure(self.rt.me)?.1.forgotten))
    }

    pub(super) async fn commit_loop(self: Arc<Self>, mut pending: mpsc::Receiver<PendingWrite>) {
        let mut batch = Vec::new();
        while pending.recv_many(&mut batch, BATCH_WRITES).await > 0 {
            let fill = async {
                while batch.len() < BATCH_WRITES
                    && batch.iter().all(|pending| pending.write.can_wait)
                    && pending.recv_many(&mut batch, BATCH_WRITES).await > 0
                {}
            };
            timeout(BATCH_DELAY, fill).await.ok();
            let (writes, waiters): (Vec<_>, Vec<_>) =
                batch.drain(..).map(|pending| (pending.write, pending.done)).unzip();
            match self.commit_batch(writes).await {
                Ok(outcomes) => {
                    for (applied, done) in outcomes.into_iter().zip(waiters) {
                        let Applied { taken_by, events, overruled, .. } = applied;
                        events.iter().for_each(|event| _ = self.events.send(event.clone()));
                        if !overruled.is_empty() {
                            self.changes.edits_overruled.emit(&overruled);
                        }
                        done.send(Ok(Committed { taken_by, events })).ok();
                    }
                    self.wake_waiters();
                }
                Err(error) => {
                    if let NodeError::Store(fault) = &error
                        && self.disk_fault.lock().replace(fault.clone()).is_none()
                    {
                        tracing::error!("writes are refused: {error}");
                    }
                    waiters.into_iter().for_each(|done| _ = done.send(Err(error.clone())));
                }
            }
        }
    }

    async fn commit_batch(&self, writes: Vec<Write>) -> Result<Vec<Applied>> {
        let commit =
            move |database: &mut Database| Ok((database.commit(&writes)?, database.fingerprint()));
        let (outcomes, fingerprint) = self.with_database(commit).await?;
        if outcomes.iter().any(|applied| applied.is_behind) {
            self.with_database(|database| database.count(BEHIND)).await.ok();
            return Err(self.rt.halt(Halt::Behind));
        }
        self.fingerprint.store(fingerprint, Relaxed);
        let touched: Vec<_> = {
            let mut index = self.index.write();
            let changes = outcomes.iter().flat_map(|applied| &applied.changes);
            changes.map(|change| index.apply(change)).collect()
        };
        if let Some(cause) = self.own_departure() {
            return Err(self.rt.halt(cause));
        }
        for touched in &touched {
            if let Affected::Vm(VmChange { uid, is_assigned: true, .. }) = touched {
                self.changes.vm_assigned.emit(uid);
            }
        }
        // Before this stage the controllers have not begun, and each looks at everything as it
        // does.
        if self.rt.has_reached(Stage::Answering) {
            touched.iter().for_each(|touched| self.changes.emit(touched));
        }
        Ok(outcomes)
    }
}
