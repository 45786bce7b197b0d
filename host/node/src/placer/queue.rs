//! Tries the queued VMs again, in order, when something has changed for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::{Assignment, AssignmentId, Decision, Intent};
use shoal_cluster::{Fronted, Record, Standing, Write};
use shoal_model::{Event, Severity, Subject, Uid, VmSpec};
use shoal_placement::{Retry, Turn, backoff, fits};

use super::duty::Duty;
use super::line::plan;
use super::{Choice, Errand, FIRST_RETRY, LONGEST_POLICY_RETRY, LONGEST_RETRY, Manner};
use crate::Node;
use crate::decisions::Deliberation;
use crate::error::{NodeError, Result};
use crate::node::{State, instant, nap};

const FIRST_SHUN: Duration = Duration::from_secs(1);
const LONGEST_SHUN: Duration = Duration::from_secs(60);

impl Errand {
    /// Says when to try again if the VM is queued when this errand ends.
    pub(crate) fn retry_after(&mut self, vm: &Arc<VmSpec>, choice: &Choice) {
        if let Choice::Nowhere { unplaced, passing, .. } = choice {
            let longest =
                if unplaced.is_policy_failure() { LONGEST_POLICY_RETRY } else { LONGEST_RETRY };
            let at = passing.then(|| self.back_off(longest));
            if !passing
                && let Some(patience) = self.node.state.lock().placer.patience.get_mut(&self.uid)
            {
                patience.failing = None;
            }
            self.retry = Some(Retry {
                epoch: self.epoch,
                at,
                room_for: unplaced.wants_room().then(|| vm.clone()),
            });
        }
    }

    fn retry_later(&mut self) {
        self.retry = Some(Retry {
            epoch: self.epoch,
            at: Some(self.back_off(LONGEST_RETRY)),
            room_for: None,
        });
    }

    /// Waits as long again as it has been failing, however often changes have woken it meanwhile,
    /// but no longer than a host that refused it is passed over.
    fn back_off(&self, longest: Duration) -> Instant {
        let (mut state, now) = (self.node.state.lock(), instant());
        let patience = state.placer.patience.entry(self.uid).or_default();
        let failing = patience.failing.filter(|(_, kind)| *kind == longest);
        let since = failing.map_or(now, |(since, _)| since);
        patience.failing = Some((since, longest));
        let at = now + (now - since).clamp(FIRST_RETRY, longest);
        patience.shun_until.filter(|until| *until > now).map_or(at, |until| until.min(at))
    }
}

impl Node {
    pub(crate) async fn queue_loop(self: Arc<Self>) {
        loop {
            let first = self.first_in_queue(&mut self.state.lock());
            if let Some(uid) = first {
                self.try_again(uid).await;
                continue;
            }
            let timer = self.state.lock().placer.queue.next_timer();
            nap(&self.queue_changed, timer.map(|at| at.saturating_duration_since(instant()))).await;
        }
    }

    fn first_in_queue(&self, State { index, placer, peers, .. }: &mut State) -> Option<Uid> {
        placer.queue.first(instant(), |turn, vm, name| {
            let Some(Fronted { host, .. }) = index.fleet.hosts().get(name) else { return false };
            if !fits(vm, host, index.load(name)) {
                return false;
            }
            let mut load = index.load(name);
            let ahead = plan(&placer.line, (index, peers, self.me), ..turn);
            ahead.aside.get(name).into_iter().for_each(|aside| load.used += aside);
            let is_its_turn = fits(vm, host, load);
            if !is_its_turn {
                placer.reservations.withheld.insert(name.clone());
            }
            is_its_turn
        })
    }

    /// Chooses in turn, so that the order holds, and leaves the write to a task, so that a long
    /// queue shares its syncs.
    async fn try_again(self: &Arc<Self>, uid: Uid) {
        let bundle = self.bundle(uid).await.unwrap_or_default();
        let Some((mut errand, manner)) = self.take_from_queue(uid) else { return };
        let Some(last) = self.may_place(&mut errand) else { return };
        let Some(Intent { spec, .. }) = Record::find(&bundle) else { return errand.retry_later() };
        let head = self.state.lock().index.vm(uid).and_then(|vm| Some(vm.head.as_ref()?.sizing));
        if head != Some(spec.sizing()) {
            // It was resized while its records were read.
            return errand.retry_later();
        }
        let (choice, deliberation) = self.choose(uid, &spec, manner).await;
        if self.may_place(&mut errand) != Some(last) {
            return self.release(uid, &choice);
        }
        errand.retry_after(&spec, &choice);
        let (decision, stored) = (choice.decision(), Record::find::<Assignment>(&bundle));
        let is_same = stored.is_some_and(|one| (one.id, &one.decision) == (last, &decision));
        self.note_try(deliberation, is_same);
        if matches!(choice, Choice::Host { .. }) {
            // It is in flight now, and would count twice against those behind it.
            self.state.lock().placer.line.put(uid, None);
        } else if is_same {
            return;
        }
        let node = self.clone();
        self.spawn(async move {
            if node.reassign(uid, &spec, last, decision).await.is_err() {
                node.release(uid, &choice);
                errand.retry_later();
            }
            drop(errand);
        });
    }

    /// The same answer from the same policy is not written again, or a waiting fleet would never rest.
    pub(crate) fn note_try(&self, deliberation: Deliberation, is_same: bool) {
        let policy = deliberation.policy.clone();
        let last = {
            let patience = &mut self.state.lock().placer.patience;
            patience.entry(deliberation.uid).or_default().noted_under.replace(policy)
        };
        if !is_same || last.as_ref() != Some(&deliberation.policy) {
            self.note_decision(deliberation);
        }
    }

    /// The assignment to follow, if the VM is still this agent's to place, and it may do that now.
    fn may_place(&self, errand: &mut Errand) -> Option<AssignmentId> {
        let (state, uid) = (self.state.lock(), errand.uid);
        if self.duty(&state, uid) != Some(Duty::Queue) {
            return None;
        }
        // The others may have taken it over.
        if !state.may_judge() && !self.may_place_alone(&state, uid) {
            errand.retry = Some(Retry { epoch: errand.epoch, at: None, room_for: None });
            return None;
        }
        state.index.vm(uid)?.assignment
    }

    /// Whether no other placer can send the VM elsewhere.
    pub(crate) fn may_place_alone(&self, state: &State, uid: Uid) -> bool {
        let head = state.index.vm(uid).and_then(|entry| entry.head.as_ref());
        let of_task = head.filter(|head| head.owner.as_ref().is_some_and(|owner| owner.is_task));
        let host = of_task.and_then(|head| head.host.as_ref());
        state.placer.is_new_work(uid) || host.is_some_and(|host| self.fronts(state, host))
    }

    /// None if another VM has come before it while its records were read.
    fn take_from_queue(self: &Arc<Self>, uid: Uid) -> Option<(Errand, Manner)> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        self.first_in_queue(state).filter(|first| *first == uid)?;
        let entry = state.index.vm(uid);
        let patience = state.placer.patience.entry(uid).or_default();
        if let Some(entry) = entry
            && let (Standing::Refused, Some(id)) = (entry.standing(), entry.assignment)
        {
            patience.shun_until =
                Some(instant() + backoff(FIRST_SHUN, id.attempt / 2, LONGEST_SHUN));
        }
        let head = entry.and_then(|entry| entry.head.as_ref());
        let manner = Manner {
            turn: head.map(|head| Turn::new(uid, head.priority, head.created_at)),
            shun_refusers: patience.shun_until.is_some_and(|until| instant() < until),
            ..Manner::default()
        };
        Some((self.begin_errand(state, uid), manner))
    }

    async fn reassign(
        self: &Arc<Self>,
        uid: Uid,
        vm: &VmSpec,
        last: AssignmentId,
        decision: Decision,
    ) -> Result<()> {
        let events = Vec::from_iter(self.queued_event(uid, vm, &decision));
        let assignment = Assignment {
            id: AssignmentId { attempt: last.attempt + 1, ..last },
            at: self.now(),
            decision,
        };
        self.publish(Write { events, ..Write::of([Record::new(uid, &assignment)]) }).await
    }

    /// Refuses a new VM that found no host, if waiting cannot help it or too many wait already.
    pub(crate) fn check_queueing(&self, vm: &VmSpec, choice: &Choice) -> Result<()> {
        let Choice::Nowhere { unplaced, .. } = choice else { return Ok(()) };
        if let Some(fault) = unplaced.fault(vm) {
            return Err(fault.into());
        }
        let state = self.state.lock();
        let (queued, limit) = (state.placer.queue.len(), state.index.settings.queue_limit);
        if queued < limit {
            return Ok(());
        }
        Err(NodeError::Busy(format!(
            "{} fits nowhere now ({}), and the queue of agent {} is at its limit of {limit}; \
             try again later, or raise queue_limit with `shoal cluster set`",
            vm.name,
            unplaced.message,
            self.name()
        )))
    }

    pub(crate) fn queued_event(&self, uid: Uid, vm: &VmSpec, decision: &Decision) -> Option<Event> {
        let Decision::Queued { message, .. } = decision else { return None };
        // No account's deed, though a request may be the first to find it so.
        let (subject, agent) = (Subject::vm(&vm.name, uid), self.name().clone());
        Some(Event::new(Severity::Warning, subject, "queued", message.clone(), agent, self.now()))
    }
}
