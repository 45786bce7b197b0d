//! One run of an agent: its identity, clocks, tasks and end.

mod deadlines;
mod signal;
mod time;
mod work_queue;

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use shoal_cluster::Marks;
use shoal_lifecycle::Now;
use shoal_model::{Event, MemberId, Name, Severity, Subject, Timestamp, Uid};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::error::{Halt, NodeError, Result};
use crate::world::{Clock, Config, Tasks, World};
pub(crate) use deadlines::Deadlines;
pub(crate) use signal::Signal;
pub(crate) use time::{instant, sleep_until_woken};
pub(crate) use work_queue::WorkQueue;

/// How far the agent's start has got.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// The agent answers only peers' repairs.
    Starting,
    /// The agent keeps names and runs VMs.
    Answering,
    /// The agent takes users' requests too.
    Serving,
}

pub(crate) struct Runtime {
    pub(crate) me: MemberId,
    pub(crate) config: Config,
    pub(crate) stopped: Signal,
    clock: Arc<dyn Clock>,
    tasks: Arc<dyn Tasks>,
    cancellation: CancellationToken,
    stage: watch::Sender<Stage>,
    halt: watch::Sender<Option<Halt>>,
    rng: Mutex<fastrand::Rng>,
    last_uid: Mutex<Uid>,
}

impl Runtime {
    pub(crate) fn new(config: Config, world: &World) -> Arc<Self> {
        let mut rng = fastrand::Rng::with_seed(config.seed);
        Arc::new(Self {
            me: config.member,
            config,
            stopped: Signal::default(),
            clock: world.clock.clone(),
            tasks: world.tasks.clone(),
            cancellation: CancellationToken::new(),
            stage: watch::Sender::new(Stage::Starting),
            halt: watch::Sender::new(None),
            last_uid: Mutex::new(Uid { origin: rng.u64(1..), counter: 0 }),
            rng: Mutex::new(rng),
        })
    }

    pub(crate) fn name(&self) -> &Name {
        &self.config.name
    }

    /// The wall clock, for what users read.
    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(crate) fn both_clocks(&self) -> Now {
        Now { wall: self.clock.now(), uptime: self.clock.uptime() }
    }

    /// The random number generator. It is seeded, so that a simulation can replay a run.
    pub(crate) fn rng(&self) -> MutexGuard<'_, fastrand::Rng> {
        self.rng.lock()
    }

    /// Makes the next uid. Uids are counted, so that their delete marks join up into ranges.
    pub(crate) fn new_uid(&self) -> Uid {
        let mut last = self.last_uid.lock();
        last.counter += 1;
        last.counter += u64::from(Marks::is_block_uid(*last));
        *last
    }

    /// A uid for something that is never stored. A counted one would leave a gap between marks.
    pub(crate) fn scratch_uid(&self) -> Uid {
        Uid { origin: self.rng().u64(1..), counter: 1 }
    }

    pub(crate) fn is_of_this_run(&self, uid: Uid) -> bool {
        uid.origin == self.last_uid.lock().origin
    }

    /// An event that happens at this agent, now.
    pub(crate) fn event(&self, subject: Subject, reason: &str, message: String) -> Event {
        Event::new(Severity::Normal, subject, reason, message, self.name().clone(), self.now())
    }

    pub(crate) fn warning(&self, subject: Subject, reason: &str, message: String) -> Event {
        Event { severity: Severity::Warning, ..self.event(subject, reason, message) }
    }

    /// Runs a task until it ends or the agent stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // The task is boxed first, since each wrapper around an unboxed future doubles its size.
        let (cancellation, task) = (self.cancellation.clone(), task.boxed());
        self.tasks.spawn(Box::pin(async move {
            tokio::select! {
                biased;
                () = cancellation.cancelled() => {}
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
        self.spawn(change.map(|value| _ = done.send(value)).in_current_span());
        outcome.await.map_err(|_| NodeError::stopping())?
    }

    pub(crate) fn enter(&self, stage: Stage) {
        self.stage.send_replace(stage);
    }

    pub(crate) fn has_reached(&self, stage: Stage) -> bool {
        *self.stage.borrow() >= stage
    }

    /// Returns whether the stage was reached within `limit`.
    pub(crate) async fn wait_for_stage(&self, stage: Stage, limit: Duration) -> bool {
        let mut now = self.stage.subscribe();
        self.has_reached(stage) || timeout(limit, now.wait_for(|now| *now >= stage)).await.is_ok()
    }

    /// Ends every task at its next await, as a crash would.
    pub(crate) fn stop(&self) {
        self.cancellation.cancel();
        self.stopped.emit(&());
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    /// Stops the agent for good, and returns the error for whatever found the cause.
    pub(crate) fn halt(&self, cause: Halt) -> NodeError {
        self.halt.send_modify(|first| _ = first.get_or_insert_with(|| cause.clone()));
        self.stop();
        NodeError::Halted(cause)
    }

    pub(crate) async fn halted(&self) -> Halt {
        let mut halt = self.halt.subscribe();
        let cause = halt.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.expect("the runtime holds the sender")
    }
}
