//! Drives each VM on this agent's hosts toward its goal.
//!
//! A VM has at most one tender, which alone calls its provider and writes its claim. A tender ends
//! when its VM needs nothing, and any change to the VM's goal starts another.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use shoal_cluster::kinds::{Answer, AssignmentId};
use shoal_cluster::{Marks, Standing, Write};
use shoal_model::provider::{Goal, ProviderError, State as Seen};
use shoal_model::{Name, Phase, Power, Rejection, Rule, Subject, Uid};
use shoal_placement::backoff;
use tokio::sync::Notify;

use super::holding::Holding;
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

/// What the ledger wants of a VM that a host holds.
struct Wish {
    /// None to delete it.
    power: Option<Power>,
    boot: u32,
    /// The assignment that the host's claim answers; none once a mark has removed that.
    answers: Option<AssignmentId>,
}

impl Node {
    /// Wakes the VM's tender, if the VM concerns one of this agent's hosts.
    pub(crate) fn review_hosting(self: &Arc<Self>, state: &mut State, uid: Uid) {
        let entry = state.index.vm(uid);
        let is_sent_here = entry
            .and_then(|entry| entry.target.as_ref())
            .is_some_and(|target| target.agent == self.me);
        if let Some(tender) = state.hosts.tenders.get_mut(&uid) {
            tender.stale = true;
            tender.wake.notify_one();
        } else if is_sent_here || state.hosts.held.contains_key(&uid) {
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
            (entry.deleting, matches!(entry.standing(), Standing::Unanswered(_)), urged)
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

    fn wish(&self, uid: Uid, host: &Name) -> Wish {
        let mut state = self.state.lock();
        let Some(entry) = state.index.vm(uid) else {
            if state.hosts.orphans.insert(uid) {
                self.advert_changed.notify_one();
            }
            return Wish { power: None, boot: 0, answers: None };
        };
        let (power, boot) =
            entry.head.as_ref().map_or((Power::Running, 0), |head| (head.power, head.boot));
        let answers = entry.claim_of(host, self.me).map(|claim| claim.answers);
        Wish { power: Some(power).filter(|_| !entry.deleting), boot, answers }
    }

    /// Takes one step with a VM that a host here holds.
    async fn drive(self: &Arc<Self>, uid: Uid, memory: &mut Memory) -> Result<Option<Duration>> {
        let Some(mut holding) = memory.holding.clone() else { return Ok(None) };
        let wish = self.wish(uid, &holding.host);
        if let Some(power) = wish.power {
            // On disk first, so that a crash cannot make one start into two boots.
            holding.switch(power, wish.boot, self.now());
            self.save(uid, &holding, &wish, memory).await?;
        }
        let goal = match wish.power.filter(|_| holding.giving_up.is_none()) {
            None => Goal::Deleted,
            Some(_) if holding.ended => return Ok(None),
            Some(Power::Running) => Goal::Running,
            Some(Power::Stopped) => Goal::Stopped,
        };
        let outcome = match self.provider_of(&holding.host, &holding.held.provider) {
            Some(setup) => setup.provider.step(&holding.order(uid), goal).await,
            None => Err(ProviderError::TryAgain(format!(
                "{} no longer has the provider {}; put it back in agent.toml",
                holding.host, holding.held.provider
            ))),
        };
        let pause = match outcome {
            Ok(report) if goal == Goal::Deleted && report.state == Seen::Absent => {
                self.let_go(uid, holding, &wish).await?;
                *memory = Memory::default();
                return Ok(None);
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
        self.save(uid, &holding, &wish, memory).await?;
        Ok(pause
            .filter(|_| goal == Goal::Deleted || !holding.ended)
            .map(|pause| pause.max(SHORTEST_PAUSE)))
    }

    /// Commits the holding and its claim, if they have changed.
    async fn save(
        self: &Arc<Self>,
        uid: Uid,
        holding: &Holding,
        wish: &Wish,
        memory: &mut Memory,
    ) -> Result<()> {
        let Some(saved) = memory.holding.as_ref().filter(|saved| *saved != holding) else {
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
        self.publish(write).await?;
        memory.holding = Some(holding.clone());
        Ok(())
    }

    /// The provider has confirmed that the VM is absent, so its room is free.
    async fn let_go(self: &Arc<Self>, uid: Uid, holding: Holding, wish: &Wish) -> Result<()> {
        let Holding { host, spec, held, giving_up, .. } = holding;
        let write = match (giving_up, wish.power, wish.answers) {
            (Some(cause), Some(_), Some(answers)) => {
                let rejection =
                    Rejection::new(&host, Rule::NoRoom, format!("{}: {cause}", held.provider));
                let event = self.warning(
                    Subject::vm(&spec.name, uid),
                    "refused",
                    format!("{host}: {}", rejection.message),
                );
                Write::of([self.claim(uid, &host, answers, Answer::Refused(rejection))])
                    .with_event(event)
            }
            _ => Write::of([Marks::of(uid)]),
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
