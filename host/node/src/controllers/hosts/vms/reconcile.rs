//! One round for an admitted VM: it takes in what is wanted, steps the provider, and saves the
//! outcome.

use std::time::Duration;

use shoal_cluster::kinds::{Answer, Deletion};
use shoal_cluster::{Marks, Record, Write};
use shoal_lifecycle::{Action, DesiredState, Expiry, LocalVm, StepError};
use shoal_model::life::{Reach, Restart, Then};
use shoal_model::provider::{Goal, ProviderError, State};
use shoal_model::{Event, Phase, Power, Subject};

use super::desired::DesiredCopy;
use super::worker::{VmWorker, WorkerMemory};
use crate::controllers::hosts::holds::placed_elsewhere_rejection;
use crate::controllers::hosts::local::Backend;
use crate::error::Result;
use crate::rules::is_finishing;
use crate::runtime::instant;
use crate::world::Provider;

/// No round follows sooner than this, however soon a provider asks to be called again.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// How often a guest is visited while it has not answered, or its script runs.
const VISIT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a visit can be cut short for. One that takes longer is simply waited for.
const VISIT_WATCH_TIMEOUT: Duration = Duration::from_secs(60);

impl VmWorker {
    /// Runs one round for an admitted VM. Returns when to run the next, if the VM needs one even
    /// though nothing changes.
    pub(super) async fn reconcile(&mut self, mut vm: LocalVm) -> Result<Option<Duration>> {
        if vm.refresh_age(self.now()) {
            // No other agent can read the age, so it needs no claim of its own.
            self.publish(self.write_of(&vm, None)).await?;
            self.memory.saved = Some(vm.clone().into());
        }
        let is_fresh = std::mem::take(&mut self.memory.is_fresh);
        let mut desired = self.read_desired(&vm, is_fresh);
        if let Some((host, id)) = desired.misdirected.take() {
            self.publish(self.refusal(
                &vm.spec.name,
                id,
                placed_elsewhere_rejection(&host, &vm.host),
            ))
            .await?;
        }
        self.evict_if_due(&mut vm, &mut desired.state).await;
        if vm.is_abandoned {
            return self.settle_abandoned(vm, desired).await.map(|()| None);
        }
        self.collect_script(&mut vm).await;
        if vm.status.ended {
            // The end of a boot is saved now, since a restart would overwrite it before anyone had
            // heard.
            self.save(&vm, &mut desired).await?;
        }
        vm.mark_if_outlived(&desired.state, self.now());
        let resize_retry = self.plan_resize(&mut vm, &desired.state).await;

        let last_boot = vm.boot();
        vm.handle_desired(&desired.state, self.now());
        vm.restart_if_due(&desired.state, self.now());
        let is_unstarted = vm.boot() != last_boot || vm.is_backing_off(self.now());
        self.confirm_stop(&mut vm, &desired.state).await;
        if is_unstarted && self.vms.local.provider_status(&vm).is_some_and(|it| it.can_resize()) {
            vm.take_next_size();
        }
        // This is saved before the provider is called, so that a crash cannot make one start into
        // two boots, or undo a removal.
        self.save(&vm, &mut desired).await?;
        let expiry = self.delete_if_expired(&vm, &desired.state).await?;

        let (was_finishing, began) = (desired.state.is_finishing, instant());
        let pause = match vm.next_action(&desired.state, self.now()) {
            Action::Step(goal) => self.step(vm, goal, desired).await?,
            Action::Wait(pause) => pause,
        };
        let expiry = expiry.map(|left| left.saturating_sub(instant() - began));
        self.memory.is_fresh = true;
        let saved = self.memory.saved.as_deref().filter(|_| was_finishing);
        let has_finished =
            saved.is_some_and(|saved| !self.read_desired(saved, true).state.is_finishing);
        Ok([pause, expiry, resize_retry, has_finished.then_some(SHORTEST_PAUSE)]
            .into_iter()
            .flatten()
            .min())
    }

    /// Reads what the cluster wants of the copy. Also keeps the controller's lists of finishing and
    /// orphaned VMs up to date.
    fn read_desired(&self, vm: &LocalVm, is_fresh: bool) -> DesiredCopy {
        let (vms, uid) = (&self.vms, self.uid);
        let desired = DesiredCopy::read(&vms.peers.view(), uid, vm, is_fresh);
        if desired.is_none() && vms.local.lock().orphans.insert(uid) {
            vms.local.mark_advert_stale();
        }
        let (desired, finishing) = (desired.unwrap_or_default(), &mut vms.state.lock().finishing);
        if desired.state.is_finishing {
            finishing.insert(uid)
        } else {
            finishing.remove(&uid)
        };
        desired
    }

    async fn step(
        &mut self,
        mut vm: LocalVm,
        goal: Goal,
        mut desired: DesiredCopy,
    ) -> Result<Option<Duration>> {
        let inventory = self.vms.local.inventory(&Backend::of(&vm));
        let outcome = match &inventory {
            Some(inventory) => self.step_and_verify(&mut vm, goal, inventory).await,
            None => Err(StepError::Provider(ProviderError::TryAgain(format!(
                "{} no longer has the provider {}; put it back in agent.toml",
                vm.host, vm.status.provider
            )))),
        };
        tracing::debug!(?goal, outcome = ?outcome.as_ref().map(|report| report.state), "the provider took a step");
        let mut pause = match outcome {
            // A copy that was to be kept is released too, if it turns out to have nothing to keep.
            Ok(report)
                if report.state == State::Absent
                    && (goal == Goal::Deleted || desired.state.yielded.is_some()) =>
            {
                self.release(vm, &desired).await?;
                // The VM may have been assigned here again meanwhile.
                return Ok(self.vms.owes_answer(self.uid).then_some(SHORTEST_PAUSE));
            }
            Ok(report) => {
                let (again, is_at_goal) =
                    (report.again, goal == Goal::Running && report.state == State::Running);
                vm.handle_report(goal, report, self.now());
                if again.is_some() || is_at_goal {
                    self.memory.failures = 0;
                }
                // A VM that is off its goal is looked at again, whether or not its provider asks.
                again.or_else(|| (!is_at_goal).then(|| self.memory.back_off()))
            }
            Err(error) => {
                vm.handle_error(goal, error, self.now());
                Some(self.memory.back_off())
            }
        };
        self.update_doctor_warning(&vm);
        self.save(&vm, &mut desired).await?;
        let needs_visit =
            goal == Goal::Running && vm.status.phase == Phase::Running && vm.awaits_guest();
        if let Some(inventory) = inventory.filter(|_| needs_visit) {
            let Some(reach) = self.visit(&vm, &*inventory.provider).await else {
                return Ok(Some(SHORTEST_PAUSE));
            };
            vm.handle_reach(reach, self.now());
            self.save(&vm, &mut desired).await?;
            let soon = if vm.awaits_guest() { VISIT_INTERVAL } else { SHORTEST_PAUSE };
            pause = pause.into_iter().chain([soon]).min();
        }
        Ok(match goal != Goal::Deleted && vm.status.ended {
            // A VM that has ended needs another round only to be restarted or deleted.
            true => (desired.state.restart != Restart::Never || vm.after_script() == Then::Delete)
                .then_some(SHORTEST_PAUSE),
            false => pause.map(|pause| pause.max(SHORTEST_PAUSE)),
        })
    }

    /// Visits the guest. None if the VM is stopped or deleted first, since a guest that is booting
    /// may leave a login unanswered for long. A script's start is never cut short.
    async fn visit(&self, vm: &LocalVm, provider: &dyn Provider) -> Option<Reach> {
        let (order, ledger) = (vm.order_to_visit(self.uid), &self.vms.ledger);
        let is_unwanted = || {
            let index = ledger.index();
            let entry =
                index.vm(self.uid).filter(|entry| !entry.deleting || is_finishing(&index, entry));
            entry.is_none_or(|entry| {
                entry.head.as_ref().is_some_and(|head| head.power == Power::Stopped)
            })
        };
        tokio::select! {
            biased;
            reach = provider.visit(&order, &vm.status.reach) => Some(reach),
            true = ledger.wait_until(VISIT_WATCH_TIMEOUT, is_unwanted), if order.spec.startup.is_none() => None,
        }
    }

    /// Takes in a script's exit code before anything can end its boot, or the script could run
    /// again.
    async fn collect_script(&self, vm: &mut LocalVm) {
        if vm.may_have_script_outcome()
            && let Some(provider) = self.vms.local.provider(&vm.host, &vm.status.provider)
            && let Some(reach @ Reach::ScriptEnded { code: Some(_), .. }) =
                provider.script_outcome(&vm.order(self.uid)).await
        {
            vm.handle_reach(reach, self.now());
        }
    }

    /// Deletes a VM whose time is up or whose work is done. Otherwise it says when to ask again.
    async fn delete_if_expired(
        &self,
        vm: &LocalVm,
        desired: &DesiredState,
    ) -> Result<Option<Duration>> {
        let (reason, message) = match vm.expiry(desired, self.now()) {
            Expiry::NotYet(left) => return Ok(left),
            Expiry::ScriptDone => ("deleted", "deleted, as its script is done".into()),
            Expiry::TtlUp(ttl) => ("expired", format!("deleted, as its ttl of {ttl} is up")),
        };
        let event = self.vms.rt.event(Subject::vm(&vm.spec.name, self.uid), reason, message);
        let deletion = Record::new(self.uid, &Deletion::immediate(self.vms.rt.now()));
        self.publish(Write::of([deletion]).with_event(event)).await.map(|()| None)
    }

    /// Commits the VM, with its claim and events, if it has changed.
    pub(super) async fn save(&mut self, vm: &LocalVm, desired: &mut DesiredCopy) -> Result<()> {
        self.vms.free_spare_room(self.uid, vm);
        let is_reinstated = std::mem::take(&mut desired.is_reinstated);
        let Some(saved) =
            self.memory.saved.as_deref().filter(|saved| is_reinstated || *saved != vm)
        else {
            return Ok(());
        };
        // Only a change to `status` is news to the cluster, and needs a claim.
        let answers = desired.answers.filter(|_| is_reinstated || saved.status != vm.status);
        let events = vm.events_since(saved).map(|event| {
            let subject = Subject::vm(&vm.spec.name, self.uid);
            Event {
                severity: event.severity,
                ..self.vms.rt.event(subject, &event.reason, event.message)
            }
        });
        let write = Write {
            events: events.collect(),
            can_wait: !is_reinstated,
            ..self.write_of(vm, answers)
        };
        self.publish(write).await?;
        self.memory.saved = Some(vm.clone().into());
        Ok(())
    }

    /// Forgets a VM that is gone from its host. If the VM lives on elsewhere this refuses or
    /// releases its assignment, and otherwise it writes the delete mark.
    pub(super) async fn release(&mut self, vm: LocalVm, desired: &DesiredCopy) -> Result<()> {
        let LocalVm { host, spec, status, eviction, needs_group, .. } = vm;
        let lives_on = desired.state.power.is_some() || desired.may_finish_elsewhere;
        let write = match (desired.answers.filter(|_| lives_on), eviction) {
            (Some(answers), Some(eviction)) => {
                self.refusal(&spec.name, answers, eviction.rejection(&host, &status.provider))
            }
            (Some(answers), None) => Write::of([self.claim(&host, answers, Answer::Released)]),
            (None, _) => Write::of([Marks::of(self.uid)]),
        };
        // The room is freed first, since the commit wakes queued VMs, which must find it there.
        self.vms.free_room(self.uid);
        self.publish(Write { local_vm: Some((self.uid, None)), ..write }).await?;
        if let Some(group) = spec.derived.group.as_ref().filter(|_| needs_group) {
            let (groups, group) = (self.vms.groups.clone(), group.name.clone());
            self.vms.rt.spawn(async move {
                groups.remove_if_unused(&host, &status.provider, &group).await
            });
        }
        self.memory = WorkerMemory::default();
        Ok(())
    }
}
