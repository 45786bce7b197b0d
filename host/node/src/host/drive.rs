//! One round of a tender with a VM that is held: it steps the VM, and records what came of that.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Answer, Held, Yielded};
use shoal_cluster::{Marks, VmEntry, Write};
use shoal_model::life::{Reach, Restart, Then};
use shoal_model::provider::{Goal, ProviderError, State as Seen};
use shoal_model::{Phase, Power, Rejection, Rule, Subject, Uid};

use super::admit::placed_elsewhere;
use super::holding::Holding;
use super::tend::Memory;
use super::verify::StepError;
use super::wish::Wish;
use crate::busy::is_finishing;
use crate::error::Result;
use crate::node::State;
use crate::{Node, Provider};

/// However soon a provider asks to be called again.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// While a guest has not answered, or its script runs.
const VISIT_GAP: Duration = Duration::from_secs(1);
const LONGEST_VISIT: Duration = Duration::from_secs(60);

impl Node {
    /// Takes one step with a VM that a host here holds.
    pub(super) async fn drive(
        self: &Arc<Self>,
        uid: Uid,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        let Some(mut holding) = memory.holding.as_deref().cloned() else { return Ok(None) };
        self.save_age(uid, &mut holding, memory).await?;
        let mut wish = self.wish(uid, &holding, std::mem::take(&mut memory.has_looked));
        if let Some((host, id)) = wish.misdirected.take() {
            let subject = Subject::vm(&holding.spec.name, uid);
            self.publish(self.refusal(subject, uid, id, placed_elsewhere(&host, &holding.host)))
                .await?;
        }
        if self.heed_drain(uid, &mut holding, &mut wish, memory).await? {
            return Ok(None);
        }
        self.collect_script(uid, &mut holding).await;
        if holding.held.ended {
            // A restart would overwrite how it ended before anyone had heard.
            self.save(uid, &holding, &mut wish, memory).await?;
        }
        self.note_expiry(&mut holding, &wish);
        let retry = self.plan_resize(uid, &mut holding, &wish, memory).await;
        // On disk first, so that a crash cannot make one start into two boots, or undo a removal.
        let last_boot = holding.boot();
        holding.heed(&wish, self.now());
        holding.restart_if_due(&wish, self.now(), self.age(&holding));
        let is_backing_off = holding.held.reason == Held::BACK_OFF
            && holding.back_off_left(self.age(&holding)).is_some();
        self.confirm_stop(uid, &mut holding, &wish).await;
        if holding.boot() != last_boot || is_backing_off {
            self.take_next_size(&mut holding);
        }
        self.save(uid, &holding, &mut wish, memory).await?;
        let expiry = self.retire_if_due(uid, &holding, &wish).await?;
        let was_finishing = wish.is_finishing;
        let began = crate::node::instant();
        let pause = self.step(uid, holding, wish, memory).await?;
        let expiry = expiry.map(|left| left.saturating_sub(crate::node::instant() - began));
        memory.has_looked = true;
        let saved = memory.holding.as_deref().filter(|_| was_finishing);
        let has_finished = saved.is_some_and(|saved| !self.wish(uid, saved, true).is_finishing);
        Ok([pause, expiry, retry, has_finished.then_some(SHORTEST_PAUSE)]
            .into_iter()
            .flatten()
            .min())
    }

    async fn step(
        self: &Arc<Self>,
        uid: Uid,
        mut holding: Holding,
        mut wish: Wish,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        let goal = match (holding.power, holding.back_off_left(self.age(&holding))) {
            _ if wish.power.is_none() || wish.yielded == Some(Yielded::Leaving) => Goal::Deleted,
            _ if holding.held.ended => return Ok(None),
            (Power::Running, _) if holding.sequel() == Then::Stop => Goal::Stopped,
            (Power::Running, None) => Goal::Running,
            (Power::Running, left) => return Ok(left),
            (Power::Stopped, _) => Goal::Stopped,
        };
        let inventory = self.inventory_of(&holding.place());
        let outcome = match &inventory {
            Some(inventory) => {
                self.step_and_verify(uid, &mut holding, goal, inventory, memory).await
            }
            None => Err(StepError::Provider(ProviderError::TryAgain(format!(
                "{} no longer has the provider {}; put it back in agent.toml",
                holding.host, holding.held.provider
            )))),
        };
        let provider = inventory.map(|inventory| inventory.provider.clone());
        let mut pause = match outcome {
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
                holding.follow_boot(self.age(&holding));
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
        self.note_doubt(uid, &holding);
        self.save(uid, &holding, &mut wish, memory).await?;
        if let Some(provider) = provider.filter(|_| {
            goal == Goal::Running && holding.held.phase == Phase::Running && holding.awaits_guest()
        }) {
            let Some(reach) = self.visit(uid, &holding, &*provider).await else {
                return Ok(Some(SHORTEST_PAUSE));
            };
            holding.note_reach(reach, self.now(), self.age(&holding));
            self.save(uid, &holding, &mut wish, memory).await?;
            let soon = if holding.awaits_guest() { VISIT_GAP } else { SHORTEST_PAUSE };
            pause = pause.into_iter().chain([soon]).min();
        }
        Ok(match goal != Goal::Deleted && holding.held.ended {
            // The next round restarts or deletes it.
            true => (wish.restart != Restart::Never || holding.sequel() == Then::Delete)
                .then_some(SHORTEST_PAUSE),
            false => pause.map(|pause| pause.max(SHORTEST_PAUSE)),
        })
    }

    /// None if the VM is stopped or deleted first, since a guest that is booting may leave a login
    /// unanswered for long. A script's start is never cut short.
    async fn visit(&self, uid: Uid, holding: &Holding, provider: &dyn Provider) -> Option<Reach> {
        let order = holding.order_to_visit(uid);
        let is_unwanted = |state: &State| {
            let stays = |entry: &&VmEntry| !entry.deleting || is_finishing(&state.index, entry);
            let head = state.index.vm(uid).filter(stays).map(|entry| &entry.head);
            head.is_none_or(|head| head.as_ref().is_some_and(|head| head.power == Power::Stopped))
        };
        tokio::select! {
            biased;
            reach = provider.visit(&order, &holding.held.reach) => Some(reach),
            true = self.await_state(LONGEST_VISIT, is_unwanted), if order.spec.startup.is_none() => None,
        }
    }

    /// Commits the holding and its claim, if they have changed.
    pub(super) async fn save(
        self: &Arc<Self>,
        uid: Uid,
        holding: &Holding,
        wish: &mut Wish,
        memory: &mut Memory,
    ) -> Result<()> {
        self.free_spare_room(uid, holding);
        let is_reinstated = std::mem::take(&mut wish.is_reinstated);
        let Some(saved) =
            memory.holding.as_deref().filter(|saved| is_reinstated || *saved != holding)
        else {
            return Ok(());
        };
        // Much of a holding is the host's own business, and is no news to the cluster.
        let answers = wish.answers.filter(|_| is_reinstated || saved.held != holding.held);
        let mut write = self.holding_write(uid, holding, answers);
        write.can_wait = !is_reinstated;
        let held = &holding.held;
        let is_trouble = matches!(held.phase, Phase::Failed | Phase::Unknown)
            || ["delete-failed", Held::BACK_OFF].contains(&&*held.reason);
        if held.reason != saved.held.reason && (is_trouble || held.phase != saved.held.phase) {
            let subject = Subject::vm(&holding.spec.name, uid);
            let detail =
                if held.message.is_empty() { String::new() } else { format!(": {}", held.message) };
            let message = format!("{} on {}{detail}", held.phase, holding.host);
            let event = if is_trouble { Self::warning } else { Self::event };
            write.events.push(event(self, subject, &held.reason, message));
        }
        write.events.extend(self.overdue_event(uid, &saved.held, holding));
        write.events.extend(self.resize_event(uid, saved, holding));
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
        memory.holding = Some(holding.clone().into());
        Ok(())
    }

    /// The provider has confirmed that the VM is absent, so its room is free.
    pub(super) async fn let_go(
        self: &Arc<Self>,
        uid: Uid,
        holding: Holding,
        wish: &Wish,
    ) -> Result<()> {
        let Holding { host, spec, held, giving_up, needs_group, .. } = holding;
        let lives_on = wish.power.is_some() || wish.may_finish_elsewhere;
        let write = match (wish.answers.filter(|_| lives_on), giving_up) {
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
        self.publish(Write { holding: Some((uid, None)), ..write }).await?;
        if let Some(group) = spec.derived.group.as_ref().filter(|_| needs_group) {
            let (node, group) = (self.clone(), group.name.clone());
            self.spawn(async move { node.drop_group(&host, &held.provider, &group).await });
        }
        Ok(())
    }
}
