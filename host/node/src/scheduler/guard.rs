//! Gives one task at a time the right to place a VM.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_model::{Uid, VmSpec};
use shoal_placement::{Epoch, Retry};

use super::choose::Choice;
use super::{FIRST_RETRY, LONGEST_RETRY, Scheduler};
use crate::runtime::instant;

/// The longest pause before a VM is tried again after the policy has failed. Each try may cost the
/// policy's whole deadline, and a new policy wakes the VM anyway.
const LONGEST_POLICY_RETRY: Duration = Duration::from_secs(3600);

/// One task's right to place a VM. While the guard lives, the VM is out of the queue and no other
/// task acts as its placer. Dropping it emits [`Scheduler::released`].
pub(crate) struct PlacementGuard {
    scheduler: Arc<Scheduler>,
    uid: Uid,
    /// How many changes the queue had been told of when this guard was made.
    epoch: Epoch,
    /// When to try again, if the VM is queued once this guard is dropped.
    retry: Option<Retry>,
}

impl Scheduler {
    pub(crate) fn guard(self: &Arc<Self>, uid: Uid) -> PlacementGuard {
        let mut state = self.state.lock();
        state.guarded.insert(uid);
        state.queue.remove(uid);
        PlacementGuard { scheduler: self.clone(), uid, epoch: state.queue.epoch(), retry: None }
    }

    pub(crate) fn is_guarded(&self, uid: Uid) -> bool {
        self.state.lock().guarded.contains(&uid)
    }
}

impl PlacementGuard {
    pub(crate) fn uid(&self) -> Uid {
        self.uid
    }

    /// Ends the guard of a create that has got its name.
    pub(crate) fn finish_create(self) {
        if !self.scheduler.peers.view().is_caught_up() {
            self.scheduler.state.lock().history.entry(self.uid).or_default().is_unannounced = true;
        }
    }

    /// If the VM found no host, says what should make the queue try it again.
    pub(crate) fn retry_after(&mut self, vm: &Arc<VmSpec>, choice: &Choice) {
        let Choice::Nowhere { unplaced, is_transient, .. } = choice else { return };
        let longest =
            if unplaced.is_policy_failure() { LONGEST_POLICY_RETRY } else { LONGEST_RETRY };
        let at = is_transient.then(|| self.back_off(longest));
        if !is_transient
            && let Some(history) = self.scheduler.state.lock().history.get_mut(&self.uid)
        {
            history.failing = None;
        }
        let room_for = unplaced.wants_room().then(|| vm.clone());
        self.retry = Some(Retry { epoch: self.epoch, at, room_for });
    }

    /// Has the queue try the VM again after a pause.
    pub(crate) fn retry_later(&mut self) {
        let at = Some(self.back_off(LONGEST_RETRY));
        self.retry = Some(Retry { epoch: self.epoch, at, room_for: None });
    }

    /// Has the queue try the VM again only once the fleet has changed.
    pub(crate) fn retry_on_change(&mut self) {
        self.retry = Some(Retry { epoch: self.epoch, at: None, room_for: None });
    }

    /// When to try a failing VM again. The VM waits as long again as it has been failing, however
    /// often changes have woken it meanwhile. It waits no longer than hosts that refused it are
    /// skipped.
    fn back_off(&self, longest: Duration) -> Instant {
        let (mut state, now) = (self.scheduler.state.lock(), instant());
        let history = state.history.entry(self.uid).or_default();
        let failing = history.failing.filter(|(_, kind)| *kind == longest);
        let since = failing.map_or(now, |(since, _)| since);
        history.failing = Some((since, longest));
        let at = now + (now - since).clamp(FIRST_RETRY, longest);
        history.skip_refusers_until.filter(|until| *until > now).map_or(at, |until| until.min(at))
    }
}

impl Drop for PlacementGuard {
    fn drop(&mut self) {
        // A stopped agent drops its tasks, and must start no others in their place.
        if self.scheduler.rt.is_stopped() {
            return;
        }
        {
            let mut state = self.scheduler.state.lock();
            if let Some(host) = state.in_flight.remove(self.uid) {
                state.offer_room(host);
            }
            state.guarded.remove(&self.uid);
        }
        self.scheduler.released.emit(&self.uid);
        if let Some(retry) = self.retry.take() {
            self.scheduler.state.lock().queue.rest(self.uid, retry);
        }
    }
}
