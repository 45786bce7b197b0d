//! The one way in for every write: to disk, then to the index, then to whoever must act on it.
//!
//! Writes that arrive during a sync share the next one.

use std::sync::Arc;

use shoal_cluster::{Applied, Record, Touched, Write};
use shoal_model::{Event, Uid};
use tokio::sync::{mpsc, oneshot};

use crate::Node;
use crate::error::{NodeError, Result};
use crate::node::State;

const BATCH_WRITES: usize = 256;

pub(crate) struct Pending {
    write: Write,
    done: oneshot::Sender<Result<Committed>>,
}

pub(crate) struct Committed {
    /// The uid whose name stopped an exclusive write.
    pub(crate) taken_by: Option<Uid>,
    /// With their counts.
    pub(crate) events: Vec<Event>,
}

impl Node {
    /// Returns once the write is on this agent's disk and in its index.
    pub(crate) async fn commit(&self, write: Write) -> Result<Committed> {
        let (done, outcome) = oneshot::channel();
        self.writes.send(Pending { write, done }).await.map_err(|_| NodeError::stopping())?;
        outcome.await.map_err(|_| NodeError::stopping())?
    }

    /// Commits what a peer sent.
    pub(crate) async fn absorb(
        &self,
        records: Vec<Record>,
        heard_events: Vec<Event>,
    ) -> Result<()> {
        if !records.is_empty() || !heard_events.is_empty() {
            self.commit(Write { records, heard_events, ..Write::default() }).await?;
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

    pub(crate) async fn commit_loop(self: Arc<Self>, mut pending: mpsc::Receiver<Pending>) {
        let mut batch = Vec::new();
        while pending.recv_many(&mut batch, BATCH_WRITES).await > 0 {
            let (writes, waiters): (Vec<_>, Vec<_>) =
                batch.drain(..).map(|one| (one.write, one.done)).unzip();
            match self
                .store(move |database| Ok((database.commit(&writes)?, database.fingerprint())))
                .await
            {
                Ok((outcomes, fingerprint)) => {
                    self.apply(&outcomes, fingerprint);
                    for (Applied { taken_by, events, .. }, done) in
                        outcomes.into_iter().zip(waiters)
                    {
                        events.iter().for_each(|event| _ = self.events.send(event.clone()));
                        done.send(Ok(Committed { taken_by, events })).ok();
                    }
                    self.committed.send_replace(());
                }
                Err(error) => {
                    tracing::error!("a write was refused: {error}");
                    waiters.into_iter().for_each(|done| _ = done.send(Err(error.clone())));
                }
            }
        }
    }

    fn apply(self: &Arc<Self>, outcomes: &[Applied], fingerprint: u64) {
        let mut state = self.state.lock();
        state.fingerprint = fingerprint;
        let changes = outcomes.iter().flat_map(|applied| &applied.changes);
        // All of them first, so that nothing acts on half of a VM's records.
        let touched: Vec<_> = changes.map(|change| state.index.apply(change)).collect();
        // Until then, `start` has yet to look at everything.
        if self.is_ready() {
            touched.into_iter().for_each(|touched| self.react(&mut state, touched));
        }
    }

    fn react(self: &Arc<Self>, state: &mut State, touched: Touched) {
        match touched {
            Touched::Vm { uid, freed, claim } => {
                if !claim {
                    self.review_hosting(state, uid);
                }
                self.review_placing(state, uid);
                freed.into_iter().for_each(|host| self.offer_room(state, host));
            }
            Touched::Fleet => self.retry_queue(state),
            Touched::Policy => self.policy_changed.notify_one(),
            Touched::Nothing => {}
        }
    }
}
