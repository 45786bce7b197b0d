//! The one way in for every write: to disk, then to the index, then to whoever must act on it.
//!
//! Writes that arrive during a sync share the next one. One that nobody waits for also waits a
//! moment, to share the sync of one that somebody does.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shoal_cluster::{Applied, Author, Database, Record, Touched, Write};
use shoal_model::{Event, Uid};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::error::{NodeError, Result};
use crate::halt::BEHIND;
use crate::node::State;
use crate::start::Stage;
use crate::{Halt, Node};

const BATCH_WRITES: usize = 256;
const PATIENCE: Duration = Duration::from_millis(5);

pub(crate) struct Pending {
    write: Write,
    done: oneshot::Sender<Result<Committed>>,
}

pub(crate) struct Committed {
    /// The uid that stopped the write, by its name, its withdrawal or a change.
    pub(crate) taken_by: Option<Uid>,
    /// With their counts.
    pub(crate) events: Vec<Event>,
}

impl Node {
    /// Returns once the write is on this agent's disk and in its index.
    pub(crate) async fn commit(&self, mut write: Write) -> Result<Committed> {
        let ended_bytes = self.record_endings(&mut write).await?;
        let (done, outcome) = oneshot::channel();
        let write = Write { now: self.now(), ..write };
        self.writes.send(Pending { write, done }).await.map_err(|_| NodeError::stopping())?;
        let committed = outcome.await.map_err(|_| NodeError::stopping())??;
        // Only now, or a pruning that ran before the commit would count as having seen the records.
        self.unpruned_ended_bytes.fetch_add(ended_bytes, Relaxed);
        Ok(committed)
    }

    /// Commits what a peer sent.
    pub(crate) async fn absorb(
        &self,
        records: Vec<Record>,
        heard_events: Vec<Event>,
    ) -> Result<()> {
        // Before the write, which a full disk would refuse.
        if self.state.lock().index.tokens.heed_marks(&records) {
            self.revoked.send_replace(());
        }
        if !records.is_empty() || !heard_events.is_empty() {
            let member = self.state.lock().index.fleet.member(self.me).map(|(uid, _)| uid);
            let heard_by = member.map(|uid| Author { member: self.me, uid });
            self.commit(Write { records, heard_events, heard_by, ..Write::default() }).await?;
        }
        Ok(())
    }

    /// Commits, then sends to every peer without waiting for any.
    pub(crate) async fn publish(self: &Arc<Self>, write: Write) -> Result<()> {
        let records = write.records.clone();
        let committed = self.commit(write).await?;
        self.spread(records, committed.events, &[]);
        Ok(())
    }

    /// Publishes an event, whose loss would harm nothing.
    pub(crate) async fn tell(self: &Arc<Self>, event: Event) {
        self.publish(Write::default().with_event(event)).await.ok();
    }

    /// Fails while the disk still refuses writes, and otherwise lifts the fault.
    pub(crate) async fn check_disk(&self) -> Result<()> {
        if self.state.lock().disk_fault.is_some() {
            self.store(|database| database.count("probes")).await?;
            if self.state.lock().disk_fault.take().is_some() {
                tracing::info!("the disk takes writes again");
            }
        }
        Ok(())
    }

    pub(crate) async fn commit_loop(self: Arc<Self>, mut pending: mpsc::Receiver<Pending>) {
        let mut batch = Vec::new();
        while pending.recv_many(&mut batch, BATCH_WRITES).await > 0 {
            let company = async {
                while batch.len() < BATCH_WRITES
                    && batch.iter().all(|one| one.write.can_wait)
                    && pending.recv_many(&mut batch, BATCH_WRITES).await > 0
                {}
            };
            timeout(PATIENCE, company).await.ok();
            let (writes, waiters): (Vec<_>, Vec<_>) =
                batch.drain(..).map(|one| (one.write, one.done)).unzip();
            match self.commit_batch(writes).await {
                Ok(outcomes) => {
                    for (Applied { taken_by, events, overruled, .. }, done) in
                        outcomes.into_iter().zip(waiters)
                    {
                        events.iter().for_each(|event| _ = self.events.send(event.clone()));
                        if !overruled.is_empty() {
                            self.spread(Vec::new(), overruled, &[]);
                        }
                        done.send(Ok(Committed { taken_by, events })).ok();
                    }
                    self.committed.send_replace(());
                }
                Err(error) => {
                    if let NodeError::Store(fault) = &error
                        && self.state.lock().disk_fault.replace(fault.clone()).is_none()
                    {
                        tracing::error!("writes are refused: {error}");
                    }
                    waiters.into_iter().for_each(|done| _ = done.send(Err(error.clone())));
                }
            }
        }
    }

    async fn commit_batch(self: &Arc<Self>, writes: Vec<Write>) -> Result<Vec<Applied>> {
        let commit =
            move |database: &mut Database| Ok((database.commit(&writes)?, database.fingerprint()));
        let (outcomes, fingerprint) = self.store(commit).await?;
        if outcomes.iter().any(|applied| applied.is_behind) {
            self.store(|database| database.count(BEHIND)).await.ok();
            return Err(self.halt(Halt::Behind));
        }
        let mut state = self.state.lock();
        state.fingerprint = fingerprint;
        let changes = outcomes.iter().flat_map(|applied| &applied.changes);
        // All of them first, so that nothing acts on half of a VM's records.
        let touched: Vec<_> = changes.map(|change| state.index.apply(change)).collect();
        if let Some(cause) = self.own_departure(&state) {
            drop(state);
            return Err(self.halt(cause));
        }
        // Until then, `start` has yet to look at everything.
        if self.has_reached(Stage::Answering) {
            touched.into_iter().for_each(|touched| self.react(&mut state, touched));
        }
        Ok(outcomes)
    }

    fn react(self: &Arc<Self>, state: &mut State, touched: Touched) {
        match touched {
            Touched::Vm { uid, freed, arrived, resized, claim_by, owner } => {
                if resized {
                    self.retry_queue(state);
                }
                owner.into_iter().for_each(|owner| self.review_member_of(state, owner, uid));
                if claim_by != Some(self.me) {
                    self.review_hosting(state, uid);
                }
                self.review_placing(state, uid);
                self.review_unconfirmed(state, uid);
                if arrived || !freed.is_empty() {
                    self.note_moves(state, freed);
                }
            }
            Touched::Owner(uid) => {
                self.review_owner(state, uid);
                self.review_finishing(state);
                self.review_unconfirmed(state, uid);
            }
            Touched::Catalogue => state.owners.values().for_each(|wake| wake.notify_one()),
            Touched::Offer => {
                self.offers_changed.notify_one();
                self.advert_changed.notify_one();
            }
            Touched::Fleet => self.count_heads(state),
            Touched::Cordon => {
                self.retry_queue(state);
                self.review_drains(state);
                self.review_owners(state);
            }
            Touched::Cluster => {
                state.peers.drop_departed(&state.index.fleet);
                self.count_heads(state);
                self.review_all(state);
            }
            Touched::Plugins => {
                self.policy_changed.notify_one();
                self.shadow_changed.notify_one();
                self.plugins_changed.notify_one();
            }
            Touched::Revocation => self.review_tokens(state),
            Touched::Nothing => {}
        }
    }
}
