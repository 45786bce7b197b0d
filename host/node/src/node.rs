//! A node's state, and what all of its parts share.

use std::collections::BTreeSet;
use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use shoal_cluster::{Body, Database, Index, Marks, Record, StoreError};
use shoal_model::{Event, MemberId, Name, Severity, Subject, Timestamp, Uid};
use tokio::sync::{Notify, Semaphore, broadcast, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::accounts::{acting, acting_as};
use crate::code::LastWanted;
use crate::commit::Pending;
use crate::decisions::Deliberation;
use crate::edit::EDIT_LOCKS;
use crate::error::{NodeError, Result};
use crate::host::Hosts;
use crate::offers::Errands;
use crate::owners::Tenders;
use crate::peers::Peers;
use crate::placer::Placer;
use crate::policy::{Loaded, Shadowing};
use crate::start::Stage;
use crate::{Config, Halt, World};

/// Writers wait for a place beyond this.
const PENDING_WRITES: usize = 1024;
/// Counted here, since a change outlives a client that hangs up.
const CHANGES_UNDER_WAY: u32 = 1024;
/// Enough to go on without a few keepers that are silent.
const FINISHING_PATIENCE: Duration = Duration::from_secs(5);
const RECOVERIES_UNDER_WAY: usize = 32;

/// One agent. Call [`open`](Self::open), pass it peers' messages, then [`start`](Self::start).
pub struct Node {
    pub(crate) me: MemberId,
    pub(crate) config: Config,
    pub(crate) world: World,
    /// Never held across an await.
    pub(crate) state: Mutex<State>,
    pub(crate) writes: mpsc::Sender<Pending>,
    /// Fires after each commit has reached the index, and when a member is lost.
    pub(crate) committed: watch::Sender<()>,
    pub(crate) revoked: watch::Sender<()>,
    pub(crate) events: broadcast::Sender<Event>,
    pub(crate) stage: watch::Sender<Stage>,
    pub(crate) halt: watch::Sender<Option<Halt>>,
    changes: Arc<Semaphore>,
    is_finishing: AtomicBool,
    pub(crate) unpruned_ended_bytes: AtomicU64,
    pub(crate) recovering: Semaphore,
    pub(crate) queue_changed: Notify,
    pub(crate) policy_changed: Notify,
    pub(crate) shadow_changed: Notify,
    pub(crate) plugins_changed: Notify,
    pub(crate) hosts_changed: Notify,
    pub(crate) offers_changed: Notify,
    pub(crate) decided: Notify,
    pub(crate) advert_changed: Notify,
    pub(crate) advertising: tokio::sync::Mutex<()>,
    pub(crate) loading_policy: tokio::sync::Mutex<()>,
    /// Or two changes through this agent could give one generation to different plugins.
    pub(crate) numbering: tokio::sync::Mutex<()>,
    /// One of these is held while an edit is numbered, so that each builds on the one before.
    pub(crate) editing: [tokio::sync::Mutex<()>; EDIT_LOCKS],
    pub(crate) cordoning: tokio::sync::Mutex<()>,
    pub(crate) ranking: tokio::sync::Mutex<()>,
    pub(crate) revoking: tokio::sync::Mutex<()>,
    pub(crate) guessing: tokio::sync::Mutex<()>,
    pub(crate) deadlines: Mutex<crate::deadlines::Deadlines>,
    stopped: CancellationToken,
}

pub(crate) struct State {
    pub(crate) index: Index,
    pub(crate) fingerprint: u64,
    /// A write has failed, and no probe has succeeded since.
    pub(crate) disk_fault: Option<StoreError>,
    pub(crate) peers: Peers,
    pub(crate) hosts: Hosts,
    pub(crate) placer: Placer,
    pub(crate) owners: Tenders,
    pub(crate) offers: Errands,
    /// The policy in use, or why there is none.
    pub(crate) policy: std::result::Result<Loaded, String>,
    pub(crate) shadow: Shadowing,
    /// Decisions that are not on disk yet.
    pub(crate) unwritten: Vec<Arc<Deliberation>>,
    pub(crate) wanted_code: LastWanted,
    /// Creates that a crash of this agent left provisional, until it has asked its peers of them.
    pub(crate) unexamined: BTreeSet<Uid>,
    /// Those of them that it heard of only after its start.
    pub(crate) examining: BTreeSet<Uid>,
    /// Creates of this run that failed, and may have left a provisional record on some disk.
    pub(crate) failed_creates: BTreeSet<Uid>,
    /// Pools and tasks of this run that did not get their name, and have yet to be removed.
    pub(crate) refused_creates: BTreeSet<Uid>,
    pub(crate) rng: fastrand::Rng,
    last_uid: Uid,
}

impl State {
    pub(crate) fn is_of_this_run(&self, uid: Uid) -> bool {
        uid.origin == self.last_uid.origin
    }
}

/// The outcome of a write.
#[derive(Clone, Debug)]
pub struct Stored<T> {
    pub value: T,
    /// How many agents had it on disk when this was returned. Zero if nothing was written.
    pub copies: usize,
}

impl Node {
    /// Reads the ledger. The node then answers repair, but takes no work.
    pub async fn open(config: Config, world: World) -> Result<Arc<Self>> {
        let mut rng = fastrand::Rng::with_seed(config.seed);
        let (writes, pending) = mpsc::channel(PENDING_WRITES);
        let node = Arc::new(Self {
            me: config.member,
            state: Mutex::new(State {
                index: Index::default(),
                fingerprint: 0,
                disk_fault: None,
                peers: Peers::default(),
                hosts: Hosts::default(),
                placer: Placer::default(),
                owners: Tenders::new(),
                offers: Errands::default(),
                policy: Err("no policy is loaded yet".into()),
                shadow: Shadowing::default(),
                unwritten: Vec::new(),
                wanted_code: LastWanted::new(),
                unexamined: BTreeSet::new(),
                examining: BTreeSet::new(),
                failed_creates: BTreeSet::new(),
                refused_creates: BTreeSet::new(),
                last_uid: Uid { origin: rng.u64(1..), counter: 0 },
                rng,
            }),
            config,
            world,
            writes,
            committed: watch::Sender::new(()),
            revoked: watch::Sender::new(()),
            events: broadcast::Sender::new(1024),
            stage: watch::Sender::new(Stage::Starting),
            halt: watch::Sender::new(None),
            changes: Arc::new(Semaphore::new(CHANGES_UNDER_WAY as usize)),
            is_finishing: AtomicBool::new(false),
            unpruned_ended_bytes: AtomicU64::new(0),
            recovering: Semaphore::new(RECOVERIES_UNDER_WAY),
            queue_changed: Notify::new(),
            policy_changed: Notify::new(),
            shadow_changed: Notify::new(),
            plugins_changed: Notify::new(),
            hosts_changed: Notify::new(),
            offers_changed: Notify::new(),
            decided: Notify::new(),
            advert_changed: Notify::new(),
            advertising: tokio::sync::Mutex::new(()),
            loading_policy: tokio::sync::Mutex::new(()),
            numbering: tokio::sync::Mutex::new(()),
            editing: std::array::from_fn(|_| tokio::sync::Mutex::new(())),
            cordoning: tokio::sync::Mutex::new(()),
            ranking: tokio::sync::Mutex::new(()),
            revoking: tokio::sync::Mutex::new(()),
            guessing: tokio::sync::Mutex::new(()),
            deadlines: Mutex::default(),
            stopped: CancellationToken::new(),
        });
        let load = |database: &mut Database| Ok((Index::read(database)?, database.fingerprint()));
        let (index, fingerprint) = node.store(load).await?;
        {
            let mut state = node.state.lock();
            (state.index, state.fingerprint) = (index, fingerprint);
        }
        node.spawn(node.clone().commit_loop(pending));
        Ok(node)
    }

    /// Does whatever each VM needs next from this agent.
    pub(crate) fn review_all(self: &Arc<Self>, state: &mut State) {
        let uids: Vec<_> = state.index.vm_uids().collect();
        for uid in uids {
            self.review_placing(state, uid);
            if !state.hosts.holds(uid) {
                self.review_hosting(state, uid);
            }
        }
        self.review_holdings(state);
        self.review_owners(state);
        self.review_tokens(state);
        self.committed.send_replace(());
    }

    /// Refuses new changes, and waits a little for those under way. A create that was cut off may
    /// be on this disk alone, and its repeat would then make a twin for this agent to remove.
    pub async fn finish_changes(&self) {
        self.is_finishing.store(true, SeqCst);
        let all = self.changes.acquire_many(CHANGES_UNDER_WAY);
        if tokio::time::timeout(FINISHING_PATIENCE, all).await.is_err() {
            tracing::warn!("some requests are still under way, and get no answer");
        }
    }

    /// Ends every task at its next await, as a crash would. No VM is touched.
    pub fn stop(&self) {
        self.stopped.cancel();
        self.state.lock().peers.gossip = None;
    }

    pub fn name(&self) -> &Name {
        &self.config.name
    }

    /// Events from now on. A reader that falls behind is told so by the channel.
    pub fn subscribe_events(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    /// Fires when the ledger has changed.
    pub fn subscribe_commits(&self) -> watch::Receiver<()> {
        self.committed.subscribe()
    }

    /// Work is boxed before it is wrapped, here and below, since each wrapper would double its size.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let (stopped, task) = (self.stopped.clone(), task.boxed());
        self.world.tasks.spawn(Box::pin(async move {
            tokio::select! {
                biased;
                () = stopped.cancelled() => {}
                () = task => {}
            }
        }));
    }

    /// Runs a change to its end even if the caller goes away, so that none is half applied.
    pub(crate) async fn detach<T: Send + 'static>(
        &self,
        change: BoxFuture<'static, Result<T>>,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        self.spawn(acting_as(acting(), change.map(|value| _ = done.send(value))));
        outcome.await.map_err(|_| NodeError::stopping())?
    }

    /// Detaches a user's change, unless too many are under way.
    pub(crate) fn take_request<T: Send + 'static>(
        &self,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let change = change.boxed();
        let busy = |_| {
            NodeError::Busy("the agent has too many changes under way; try again shortly".into())
        };
        async move {
            // In this order, so that `finish_changes` misses none.
            let place = self.changes.clone().try_acquire_owned();
            if self.is_finishing.load(SeqCst) {
                return Err(NodeError::stopping());
            }
            let place = place.map_err(busy)?;
            self.detach(change.inspect(move |_| drop(place)).boxed()).await
        }
    }

    pub(crate) async fn store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Database) -> std::result::Result<T, StoreError> + Send + 'static,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        if self.stopped.is_cancelled() {
            return Err(NodeError::stopping());
        }
        self.world.store.submit(Box::new(move |database| {
            done.send(job(database).inspect_err(|fault| database.note_fault(fault))).ok();
        }));
        outcome.await.map_err(|_| NodeError::stopping())?.map_err(|error| match error {
            StoreError::Damaged(cause) => self.halt(Halt::Damaged(cause)),
            error => error.into(),
        })
    }

    /// All that this agent has on disk of a uid: its records, or the mark that covers it.
    pub(crate) async fn bundle(&self, uid: Uid) -> Result<Vec<Record>> {
        self.store(move |database| database.bundle(uid)).await
    }

    /// Whether a delete mark covers the uid, which tells one that is gone from one not yet heard of.
    pub(crate) async fn is_marked(&self, uid: Uid) -> Result<bool> {
        Ok(self.bundle(uid).await?.iter().any(|record| record.kind == Marks::KIND))
    }

    /// A VM's records, from memory if it is new. It is then as far on as the index, not the disk.
    pub(crate) async fn vm_bundle(&self, uid: Uid) -> Result<Vec<Record>> {
        let recent = self.state.lock().index.recent_records(uid);
        match recent {
            Some(records) => Ok(records),
            None => self.bundle(uid).await,
        }
    }

    /// Waits until a commit makes `is_done` true, or the time is up, and says which.
    pub(crate) async fn await_state(
        &self,
        patience: Duration,
        is_done: impl Fn(&State) -> bool,
    ) -> bool {
        let mut committed = self.committed.subscribe();
        // Not `wait_for`, which would take the two locks in the other order than a sender does.
        let done = async {
            while !is_done(&self.state.lock()) {
                committed.changed().await.ok();
            }
        };
        tokio::time::timeout(patience, done).await.is_ok()
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.world.clock.now()
    }

    pub(crate) fn uptime(&self) -> shoal_model::Uptime {
        self.world.clock.uptime()
    }

    pub(crate) fn new_uid(&self) -> Uid {
        let mut state = self.state.lock();
        state.last_uid.counter += 1;
        state.last_uid.counter += u64::from(Marks::is_home(state.last_uid));
        state.last_uid
    }

    /// For a VM that is never stored. A counted uid would leave a gap between marks.
    pub(crate) fn scratch_uid(&self) -> Uid {
        Uid { origin: self.state.lock().rng.u64(1..), counter: 1 }
    }

    pub(crate) fn event(&self, subject: Subject, reason: &str, message: String) -> Event {
        Event::new(Severity::Normal, subject, reason, message, self.config.name.clone(), self.now())
            .by(acting())
    }

    pub(crate) fn warning(&self, subject: Subject, reason: &str, message: String) -> Event {
        Event { severity: Severity::Warning, ..self.event(subject, reason, message) }
    }
}

/// The present on tokio's clock, which tests pause.
pub(crate) fn instant() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}

/// Sleeps until notified, or for `pause` if there is one.
pub(crate) async fn nap(notify: &Notify, pause: Option<Duration>) {
    match pause {
        Some(pause) => drop(tokio::time::timeout(pause, notify.notified()).await),
        None => notify.notified().await,
    }
}
