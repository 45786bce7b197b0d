//! Drives each VM on this agent's hosts toward its goal.
//!
//! A VM has at most one tender, which alone calls its provider and writes its claim. A tender ends
//! when its VM needs nothing, and any change to the VM's goal starts another.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use shoal_cluster::kinds::{Answer, Yielded};
use shoal_cluster::{Marks, Write};
use shoal_model::provider::{Goal, ProviderError, State as Seen};
use shoal_model::{Phase, Power, Rejection, Rule, Subject, Uid};
use shoal_placement::backoff;
use tokio::sync::Notify;

use super::admit::placed_elsewhere;
use super::holding::Holding;
use super::wish::Wish;
use crate::Node;
use crate::error::Result;
use crate::node::{State, nap};

/// A keeper sees an assignment before the name is surely taken, so a host waits to be asked. If
/// the placer has died, it answers by itself after this long.
const UNASKED_PATIENCE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// However soon a provider asks to be called again.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Tender {
    wake: Arc<Notify>,
    /// Something changed after it last looked.
    stale: bool,
    /// The placer is waiting for an answer.
    urged: bool,
}

/// What a tender carries from one round to the next.
#[derive(Default)]
struct Memory {
    holding: Option<Holding>,
    failures: u64,
    unasked_since: Option<tokio::time::Instant>,
}

impl Node {
    /// Wakes the VM's tender, if the VM concerns one of this agent's hosts.
    pub(crate) fn review_hosting(self: &Arc<Self>, state: &mut State, uid: Uid) {
        let target = state.index.vm(uid).and_then(|entry| entry.target.as_ref());
        if target.is_some_and(|target| target.agent == self.me)
            || state.hosts.holds(uid)
            || state.hosts.tenders.contains_key(&uid)
        {
            self.wake_tender(state, uid);
        }
    }

    /// Wakes the tenders of copies that may have to give way, and of all when the agent starts.
    pub(crate) fn review_holdings(self: &Arc<Self>, state: &mut State) {
        let is_first = !std::mem::replace(&mut state.hosts.is_tended, true);
        let is_contested = |uid: &Uid| {
            let target = state.index.vm(*uid).and_then(|entry| entry.target.as_ref());
            target.is_some_and(|target| target.agent != self.me)
        };
        let uids: Vec<_> =
            state.hosts.held.keys().copied().filter(|uid| is_first || is_contested(uid)).collect();
        uids.into_iter().for_each(|uid| self.wake_tender(state, uid));
        if is_first {
            self.review_found(state);
        }
    }

    pub(super) fn wake_tender(self: &Arc<Self>, state: &mut State, uid: Uid) {
        if let Some(tender) = state.hosts.tenders.get_mut(&uid) {
            tender.stale = true;
            tender.wake.notify_one();
        } else {
            let wake = Arc::new(Notify::new());
            state
                .hosts
                .tenders
                .insert(uid, Tender { wake: wake.clone(), stale: false, urged: false });
            self.spawn(self.clone().tend(uid, wake));
        }
    }

    pub(super) fn urge(self: &Arc<Self>, uid: Uid) {
        let mut state = self.state.lock();
        self.review_hosting(&mut state, uid);
        if let Some(tender) = state.hosts.tenders.get_mut(&uid) {
            tender.urged = true;
        }
    }

    async fn tend(self: Arc<Self>, uid: Uid, wake: Arc<Notify>) {
        let mut memory = Memory::default();
        loop {
            // This round sees every change so far, so none of them calls for another.
            self.state.lock().hosts.tenders.entry(uid).and_modify(|tender| tender.stale = false);
            wake.notified().now_or_never();
            let pause = self.tend_once(uid, &mut memory).await.unwrap_or_else(|error| {
                tracing::warn!("VM {uid} cannot be tended for now: {error}");
                Some(memory.retry())
            });
            if pause.is_some() {
                nap(&wake, pause).await;
            }
            let tenders = &mut self.state.lock().hosts.tenders;
            let stale = tenders.get(&uid).is_some_and(|tender| tender.stale);
            if pause.is_none() && !stale {
                tenders.remove(&uid);
                return;
            }
        }
    }

    /// Returns when to look again, if at all.
    async fn tend_once(
        self: &Arc<Self>,
        uid: Uid,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        let is_held = self.state.lock().hosts.held.contains_key(&uid);
        if is_held && memory.holding.is_none() {
            memory.holding = self.read_holding(uid).await?;
        }
        if memory.holding.is_none() {
            memory.holding = self.adopt(uid).await?;
        }
        if memory.holding.is_none() {
            let pause = self.consider(uid, memory).await?;
            if memory.holding.is_none() {
                return Ok(pause);
            }
        }
        self.drive(uid, memory).await
    }

    /// Deals with a VM that no host here holds.
    async fn consider(self: &Arc<Self>, uid: Uid, memory: &mut Memory) -> Result<Option<Duration>> {
        let (deleting, unanswered, urged) = {
            let state = self.state.lock();
            let entry = state.index.vm(uid);
            let Some(entry) = entry.filter(|entry| {
                entry.target.as_ref().is_some_and(|target| target.agent == self.me)
            }) else {
                return Ok(None);
            };
            let urged = state.hosts.tenders.get(&uid).is_some_and(|tender| tender.urged);
            (entry.deleting, self.owes_answer(&state, uid), urged)
        };
        if deleting {
            self.publish(Write::of([Marks::of(uid)])).await?;
        } else if unanswered {
            let waited =
                memory.unasked_since.get_or_insert_with(tokio::time::Instant::now).elapsed();
            if !urged && waited < UNASKED_PATIENCE {
                return Ok(Some(UNASKED_PATIENCE - waited));
            }
            memory.holding = self.admit(uid).await?;
        }
        Ok(None)
    }

    /// Takes one step with a VM that a host here holds.
    async fn drive(self: &Arc<Self>, uid: Uid, memory: &mut Memory) -> Result<Option<Duration>> {
        let Some(mut holding) = memory.holding.clone() else { return Ok(None) };
        let mut wish = self.wish(uid, &holding);
        if let Some((host, id)) = wish.misdirected.take() {
            let subject = Subject::vm(&holding.spec.name, uid);
            self.publish(self.refusal(subject, uid, id, placed_elsewhere(&host, &holding.host)))
                .await?;
        }
        // On disk first, so that a crash cannot make one start into two boots, or undo a removal.
        holding.heed(&wish, self.now());
        self.save(uid, &holding, &mut wish, memory).await?;
        let goal = match holding.power {
            _ if wish.power.is_none() || wish.yielded == Some(Yielded::Leaving) => Goal::Deleted,
            _ if holding.held.ended => return Ok(None),
            Power::Running => Goal::Running,
            Power::Stopped => Goal::Stopped,
        };
        let outcome = match self.provider_of(&holding.host, &holding.held.provider) {
            Some(provider) => provider.step(&holding.order(uid), goal).await,
            None => Err(ProviderError::TryAgain(format!(
                "{} no longer has the provider {}; put it back in agent.toml",
                holding.host, holding.held.provider
            ))),
        };
        let pause = match outcome {
            // A copy that was to be kept may turn out to have nothing to keep.
            Ok(report)
                if report.state == Seen::Absent
                    && (goal == Goal::Deleted || wish.yielded.is_some()) =>
            {
                self.let_go(uid, holding, &wish).await?;
                *memory = Memory::default();
                // It may have been assigned here again meanwhile.
                return Ok(self.owes_answer(&self.state.lock(), uid).then_some(SHORTEST_PAUSE));
            }
            Ok(report) => {
                let (again, at_goal) =
                    (report.again, goal == Goal::Running && report.state == Seen::Running);
                holding.note_report(goal, report, self.now());
                if again.is_some() || at_goal {
                    memory.failures = 0;
                }
                // A VM that is off its goal is looked at again, whether or not its provider asks.
                again.or_else(|| (!at_goal).then(|| memory.retry()))
            }
            Err(error) => {
                holding.note_error(goal, error, self.now());
                Some(memory.retry())
            }
        };
        self.save(uid, &holding, &mut wish, memory).await?;
        Ok(pause
            .filter(|_| goal == Goal::Deleted || !holding.held.ended)
            .map(|pause| pause.max(SHORTEST_PAUSE)))
    }

    /// Commits the holding and its claim, if they have changed.
    async fn save(
        self: &Arc<Self>,
        uid: Uid,
        holding: &Holding,
        wish: &mut Wish,
        memory: &mut Memory,
    ) -> Result<()> {
        let is_reinstated = std::mem::take(&mut wish.is_reinstated);
        let Some(saved) =
            memory.holding.as_ref().filter(|saved| is_reinstated || *saved != holding)
        else {
            return Ok(());
        };
        let mut write = self.holding_write(uid, holding, wish.answers);
        let held = &holding.held;
        let is_trouble =
            matches!(held.phase, Phase::Failed | Phase::Unknown) || held.reason == "delete-failed";
        if held.reason != saved.held.reason && (is_trouble || held.phase != saved.held.phase) {
            let subject = Subject::vm(&holding.spec.name, uid);
            let detail =
                if held.message.is_empty() { String::new() } else { format!(": {}", held.message) };
            let message = format!("{} on {}{detail}", held.phase, holding.host);
            let event = if is_trouble { Self::warning } else { Self::event };
            write.events.push(event(self, subject, &held.reason, message));
        }
        if let Some(yielded) = held.yielded.filter(|_| held.yielded != saved.held.yielded)
            && holding.giving_up.is_none()
        {
            let (reason, fate) = match yielded {
                Yielded::Leaving => ("copy-removed", "is removed"),
                Yielded::Kept => ("copy-kept", "is stopped, and its disk is kept"),
            };
            let message =
                format!("another host has it now, so the copy on {} {fate}", holding.host);
            write.events.push(self.warning(Subject::vm(&holding.spec.name, uid), reason, message));
        }
        self.publish(write).await?;
        memory.holding = Some(holding.clone());
        Ok(())
    }

    /// The provider has confirmed that the VM is absent, so its room is free.
    async fn let_go(self: &Arc<Self>, uid: Uid, holding: Holding, wish: &Wish) -> Result<()> {
        let Holding { host, spec, held, giving_up, .. } = holding;
        let write = match (wish.power.and(wish.answers), giving_up) {
            (Some(answers), Some(cause)) => {
                let rejection =
                    Rejection::new(&host, Rule::NoRoom, format!("{}: {cause}", held.provider));
                self.refusal(Subject::vm(&spec.name, uid), uid, answers, rejection)
            }
            (Some(answers), None) => Write::of([self.claim(uid, &host, answers, Answer::Released)]),
            (None, _) => Write::of([Marks::of(uid)]),
        };
        // Freed first: the commit prompts queued VMs, which must find the room there.
        self.free_room(uid);
        self.publish(Write { holding: Some((uid, None)), ..write }).await
    }
}

impl Memory {
    fn retry(&mut self) -> Duration {
        self.failures += 1;
        backoff(FIRST_RETRY, self.failures - 1, LONGEST_RETRY)
    }
}
