//! This agent's waiting VMs, and which of them is due for another try.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::Decision;
use shoal_cluster::{AdvertisedHost, Index, PlacementState};
use shoal_model::{Event, Subject, Uid, VmSpec, backoff};
use shoal_placement::{Turn, fits};

use super::choose::{Choice, PlacementOptions};
use super::guard::PlacementGuard;
use super::line::plan_line;
use super::{Scheduler, State};
use crate::error::{NodeError, Result};
use crate::runtime::{instant, sleep_until_woken};

/// How long hosts that have refused a VM are skipped. It doubles with every second refusal.
const FIRST_SKIP: Duration = Duration::from_secs(1);
const LONGEST_SKIP: Duration = Duration::from_secs(60);

impl Scheduler {
    pub(crate) fn enqueue(&self, turn: Turn) {
        let mut state = self.state.lock();
        state.queue.insert(turn);
        state.queue_changed.notify_one();
    }

    /// Forgets a VM that needs nothing from this agent as its placer.
    pub(crate) fn dequeue(&self, index: &Index, uid: Uid) {
        let mut state = self.state.lock();
        state.queue.remove(uid);
        // Until the VM has run, its provider may turn out to have no room and hand it back.
        let may_return = index
            .vm(uid)
            .is_some_and(|entry| entry.is_live() && !entry.copies().any(|(_, copy)| copy.has_run));
        if !(may_return && state.history.get(&uid).is_some_and(|history| history.is_unannounced)) {
            state.history.remove(&uid);
        }
    }

    /// Waits for a VM that is due for another try, and returns the first such in the queue's order.
    pub(crate) async fn next_due(&self) -> Uid {
        let changed = self.state.lock().queue_changed.clone();
        loop {
            if let Some(uid) = self.first_due() {
                return uid;
            }
            let timer = self.state.lock().queue.next_timer();
            let pause = timer.map(|at| at.saturating_duration_since(instant()));
            sleep_until_woken(&changed, pause).await;
        }
    }

    /// Takes a VM from the queue. None if another VM has come before it since it was due.
    pub(crate) fn take(self: &Arc<Self>, uid: Uid) -> Option<(PlacementGuard, PlacementOptions)> {
        self.first_due().filter(|first| *first == uid)?;
        let options = {
            let (view, mut state) = (self.peers.view(), self.state.lock());
            let (entry, history) = (view.index.vm(uid), state.history.entry(uid).or_default());
            if let Some(entry) = entry
                && let (PlacementState::Refused, Some(id)) =
                    (entry.placement_state(), entry.assignment)
            {
                let skip = backoff(FIRST_SKIP, id.attempt / 2, LONGEST_SKIP);
                history.skip_refusers_until = Some(instant() + skip);
            }
            let head = entry.and_then(|entry| entry.head.as_ref());
            PlacementOptions {
                turn: head.map(|head| Turn::new(uid, head.priority, head.created_at)),
                skips_refusers: history.skip_refusers_until.is_some_and(|until| instant() < until),
                ..PlacementOptions::default()
            }
        };
        Some((self.guard(uid), options))
    }

    /// Refuses a new VM that found no host, if waiting cannot help it or too many wait already.
    pub(crate) fn check_may_queue(&self, vm: &VmSpec, choice: &Choice) -> Result<()> {
        let Choice::Nowhere { unplaced, .. } = choice else { return Ok(()) };
        if let Some(fault) = unplaced.fault(vm) {
            return Err(fault.into());
        }
        let limit = self.peers.view().index.settings.queue_limit;
        if self.state.lock().queue.len() < limit {
            return Ok(());
        }
        Err(NodeError::Busy(format!(
            "{} fits nowhere now ({}), and the queue of agent {} is at its limit of {limit}; \
             try again later, or raise queue_limit with `shoal cluster set`",
            vm.name,
            unplaced.message,
            self.rt.name()
        )))
    }

    /// The warning for a decision that queues a VM. It names no account, even if a user's request
    /// was the first to find no room.
    pub(crate) fn queued_event(&self, uid: Uid, vm: &VmSpec, decision: &Decision) -> Option<Event> {
        let Decision::Queued { message, .. } = decision else { return None };
        Some(self.rt.warning(Subject::vm(&vm.name, uid), "queued", message.clone()))
    }

    fn first_due(&self) -> Option<Uid> {
        let (view, mut state) = (self.peers.view(), self.state.lock());
        let State { queue, line, in_flight, reservations, .. } = &mut *state;
        queue.first(instant(), |turn, vm, name| {
            let Some(AdvertisedHost { host, .. }) = view.index.fleet.hosts().get(name) else {
                return false;
            };
            let mut load = in_flight.add_to(name, view.index.load(name));
            if !fits(vm, host, load.clone()) {
                return false;
            }
            let ahead = plan_line(line, &view, in_flight, ..turn);
            ahead.aside.get(name).into_iter().for_each(|aside| load.used += aside);
            let is_its_turn = fits(vm, host, load);
            if !is_its_turn {
                reservations.withheld.insert(name.clone());
            }
            is_its_turn
        })
    }
}
