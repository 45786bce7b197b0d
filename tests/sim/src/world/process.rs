//! One run of an agent, whose async tasks can all be frozen, or ended at any await.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use shoal_model::{Digest, MemberId, Name};
use shoal_node::{Node, Tasks};
use tokio::sync::watch;

use crate::chance;
use crate::judge::Judge;
use crate::trace::{self, SPEAKER};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProcessState {
    Running,
    Frozen,
    /// The process is dead, but its machine is up, so links are closed and new ones refused.
    Killed,
    /// The machine has lost power, so nothing answers at all.
    Silenced,
}

pub(crate) struct Process {
    pub(crate) name: Name,
    pub(crate) key: Digest,
    pub(crate) is_outbound_only: bool,
    pub(crate) began: Duration,
    pub(crate) judge: Arc<Judge>,
    pub(crate) node: OnceLock<Arc<Node>>,
    state: watch::Sender<ProcessState>,
    /// How many more polls the process gets, and the fate that it then meets.
    fuse: Mutex<Option<(u32, ProcessState)>>,
    sleepers: Mutex<Vec<Waker>>,
}

impl Process {
    pub(crate) fn new(
        name: Name,
        key: Digest,
        is_outbound_only: bool,
        judge: Arc<Judge>,
    ) -> Arc<Self> {
        let (node, fuse, sleepers) = Default::default();
        let state = watch::Sender::new(ProcessState::Running);
        Arc::new(Self {
            name,
            key,
            is_outbound_only,
            began: trace::now(),
            judge,
            node,
            state,
            fuse,
            sleepers,
        })
    }

    pub(crate) fn member(&self) -> MemberId {
        MemberId::of_key(&self.key)
    }

    pub(crate) fn state(&self) -> ProcessState {
        *self.state.borrow()
    }

    pub(crate) fn is_dead(&self) -> bool {
        matches!(self.state(), ProcessState::Killed | ProcessState::Silenced)
    }

    pub(crate) async fn await_death(&self) {
        self.state.subscribe().wait_for(|_| self.is_dead()).await.ok();
    }

    pub(crate) fn set_state(&self, state: ProcessState) {
        *self.fuse.lock() = None;
        if self.is_dead() || self.state.send_replace(state) == state {
            return;
        }
        trace::say(&self.name, format_args!("process: {state:?}"));
        if let Some(node) = self.node.get().filter(|_| self.is_dead()) {
            node.stop();
        }
        std::mem::take(&mut *self.sleepers.lock()).into_iter().for_each(Waker::wake);
    }

    pub(crate) fn set_state_after(&self, polls: u32, state: ProcessState) {
        *self.fuse.lock() = Some((polls, state));
    }

    fn burn_fuse(&self) {
        let fuse = *self.fuse.lock();
        match fuse {
            Some((0, state)) => self.set_state(state),
            Some((polls, state)) => self.set_state_after(polls - 1, state),
            None => {}
        }
    }

    /// Runs `task` as part of this process. None if the process dies first.
    pub(crate) async fn run<T>(self: Arc<Self>, task: impl Future<Output = T>) -> Option<T> {
        let mut task = std::pin::pin!(task);
        poll_fn(|context| {
            trace::note_poll(&self.name);
            self.burn_fuse();
            match self.state() {
                ProcessState::Killed | ProcessState::Silenced => return Poll::Ready(None),
                ProcessState::Frozen => self.sleepers.lock().push(context.waker().clone()),
                // Sometimes let other tasks go first, to vary the order as threads would.
                ProcessState::Running if chance(10) => context.waker().wake_by_ref(),
                ProcessState::Running => {
                    let outer = SPEAKER.replace(Some(self.clone()));
                    let outcome = task.as_mut().poll(context);
                    SPEAKER.set(outer);
                    return outcome.map(Some);
                }
            }
            Poll::Pending
        })
        .await
    }
}

pub(crate) struct Spawner(pub(crate) Arc<Process>);

impl Tasks for Spawner {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(self.0.clone().run(task));
    }
}
