//! One round for one owner: it plans each set, and then removes, changes and makes replicas.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use shoal_cluster::kinds::{Intent, Trouble};
use shoal_cluster::{Index, Marks, Record, Write};
use shoal_model::part::ReplicaTemplate;
use shoal_model::{Name, Uid};
use shoal_placement::Steps;

use super::memory::{OwnerMemory, SHORT_LIFE, SetMemory};
use super::replacement::{RECHECK_INTERVAL, blocked_trouble};
use super::{PoolController, Role};
use crate::actor::Actor;
use crate::admission::Create;
use crate::error::{NodeError, Result};
use crate::owners::{DeletionKind, OwnerInventory, OwnerSpec, ReplicaDeletion, ReplicaSet};
use crate::runtime::instant;
use crate::view::ClusterView;

/// A round ends after this many writes, so that a change to the pool is heeded soon, however large
/// it is.
const WRITES_IN_A_ROUND: usize = 512;
const WRITES_AT_ONCE: usize = 64;

impl PoolController {
    /// Runs one round. Returns when to run the next, if nothing changes before then.
    pub(super) async fn run_round(
        &self,
        uid: Uid,
        role: Role,
        memory: &mut OwnerMemory,
    ) -> Result<Option<Duration>> {
        let Some(mut owner) = OwnerInventory::find(&self.peers.view(), uid) else {
            return self.delete_orphans(uid).await.map(|()| None);
        };
        if owner.newest > owner.spec.rank
            && !owner.spec.is_deleting
            && let Some(left) = memory.wait_for_generation(owner.newest)
        {
            return Ok(Some(left));
        }
        // A create that loses its name is withdrawn, and must have started no VM by then.
        let is_unconfirmed = self.ledger.index().provisional(uid).is_some();
        if is_unconfirmed && let Some(left) = memory.wait_for_confirmation() {
            return Ok(Some(left));
        }
        self.vms.delete_replicas(&Actor::Agent, &owner.unwanted, Vec::new()).await?;
        if role == Role::CleanUp {
            return Ok(None);
        } else if owner.spec.is_deleting {
            if owner.unwanted.is_empty() && owner.leaving.is_empty() {
                let event =
                    self.rt.event(owner.spec.subject(), "cleaned", "its members are gone".into());
                self.replicator.publish(Write::of([Marks::of(uid)]).with_event(event)).await?;
            }
            return Ok(None);
        }
        owner.spare_resizable(&self.ledger, &self.peers).await?;
        memory.observe(&mut owner.sets);
        // `observe` has marked as outdated each replica that refused a change in place.
        owner.sets.iter_mut().for_each(|set| set.locate_outdated(&self.ledger.index()));
        let (mut pauses, failures) = (Vec::new(), self.read_failures(&owner).await?);
        let mut is_room_contested = owner.sets.iter().any(|set| memory.is_about_to_create(set));
        for set in &owner.sets {
            let memory = memory.sets.entry(set.part.name.clone()).or_default();
            let steps = self.plan(set, memory, &mut is_room_contested).await;
            // Planning has asked hosts. Meanwhile the user may have taken a mistake back, or a
            // replica that was to go may have started.
            let is_stale = |index: &Index| {
                !owner.spec.is_latest(index)
                    || steps.remove.iter().any(|(uid, _)| set.has_gained_disk(index, *uid))
            };
            if is_stale(&self.ledger.index()) {
                return Ok(Some(Duration::ZERO));
            }
            self.delete_planned(&owner.spec, set, &steps, failures.get(&set.part.name)).await?;
            memory.note_removals(set, &steps.remove);
            pauses.push(self.create_replicas(&set.part, &steps.create, memory).await);
            pauses.extend([
                steps.again,
                self.update_replicas(&set.part, &steps.change, memory).await,
            ]);
            pauses.push(self.resize_replica(set, memory).await);
        }
        pauses.push(self.write_note(owner, failures, memory).await?);
        Ok(pauses.into_iter().flatten().min())
    }

    /// Deletes the replicas of an owner that is gone. An owner's delete mark also covers replicas
    /// that nobody had heard of when it was written.
    async fn delete_orphans(&self, owner: Uid) -> Result<()> {
        if !self.ledger.is_marked(owner).await? {
            return Ok(());
        }
        let (why, kind) = ("its pool or task is gone", DeletionKind::Immediate);
        let orphan = |uid| ReplicaDeletion { uid, why: why.into(), kind };
        let orphans: Vec<_> =
            self.ledger.index().replicas(owner).map(|(uid, _)| orphan(uid)).collect();
        self.vms.delete_replicas(&Actor::Agent, &orphans, Vec::new()).await
    }

    async fn delete_planned(
        &self,
        owner: &OwnerSpec,
        set: &ReplicaSet,
        steps: &Steps,
        failure: Option<&Trouble>,
    ) -> Result<()> {
        let replaces_failure = steps.create.iter().any(|prior_failures| *prior_failures > 0);
        let failure = failure.filter(|_| replaces_failure);
        let event =
            failure.map(|it| self.rt.warning(owner.subject(), "member-failed", it.message.clone()));
        let expired = set.expired();
        let deletions = Vec::from_iter(
            steps.remove.iter().map(|&(uid, why)| set.deletion(uid, why, expired.contains(&uid))),
        );
        self.vms.delete_replicas(&Actor::Agent, &deletions, Vec::from_iter(event)).await
    }

    /// Makes one replica for each of `prior_failures`, which counts the failures of those before
    /// it. Returns when to try again, if it is too soon or a create has failed.
    async fn create_replicas(
        &self,
        part: &ReplicaTemplate,
        prior_failures: &[u32],
        memory: &mut SetMemory,
    ) -> Option<Duration> {
        let slow_down = memory.crash_loop_delay(part.replicas);
        if prior_failures.is_empty() {
            // After a short life's time, the replicas may have lasted and so ended the crash loop.
            return memory.creates.record(None).or(slow_down.map(|_| SHORT_LIFE));
        } else if let Some(left) =
            memory.creates.time_left().max(slow_down.filter(|left| !left.is_zero()))
        {
            return Some(left);
        }
        let most = if memory.creates.is_failing() { 1 } else { WRITES_IN_A_ROUND };
        let names = match free_names(&self.peers.view(), part, prior_failures.len().min(most)) {
            Ok(names) => names,
            Err(fault) => return memory.creates.record(Some(fault)),
        };
        let create = async |(name, prior_failures): (Name, u32)| {
            let spec = Arc::new(part.member(name, prior_failures));
            let created = self.vms.try_create(&Actor::Agent, &spec, Create::default()).await?;
            created.map_err(|_| NodeError::vm_changed_meanwhile())
        };
        // Each VM of a server group must know where the one before it went.
        let at_once = if part.spec.derived.group.is_some() { 1 } else { WRITES_AT_ONCE };
        let creates: Vec<_> = names.into_iter().zip(prior_failures.to_vec()).map(&create).collect();
        let outcomes: Vec<_> = futures::stream::iter(creates).buffered(at_once).collect().await;
        memory.creates.record(outcomes.into_iter().find_map(Result::err))
    }

    /// Brings replicas into step with their template, in place. Returns when to try again, if an
    /// edit has failed.
    async fn update_replicas(
        &self,
        part: &ReplicaTemplate,
        uids: &[Uid],
        memory: &mut SetMemory,
    ) -> Option<Duration> {
        if let Some(left) = memory.updates.time_left().filter(|_| !uids.is_empty()) {
            return Some(left);
        }
        let update = async |uid: Uid| {
            let records = self.ledger.bundle(uid).await?;
            let Intent { spec, .. } =
                Record::find(&records).ok_or_else(NodeError::vm_changed_meanwhile)?;
            self.vms.update_replica(records, part.amend(&spec)).await
        };
        let updates: Vec<_> = uids.iter().copied().take(WRITES_IN_A_ROUND).map(&update).collect();
        let outcomes: Vec<_> =
            futures::stream::iter(updates).buffered(WRITES_AT_ONCE).collect().await;
        let (mut fault, mut again) = (None, None);
        for (uid, outcome) in uids.iter().zip(outcomes) {
            match outcome {
                Err(NodeError::Invalid(_)) if part.update.is_some() => {
                    memory.unchangeable.insert(*uid);
                    again = Some(Duration::ZERO);
                }
                outcome => fault = fault.or(outcome.err()),
            }
        }
        again.into_iter().chain(memory.updates.record(fault)).min()
    }

    /// Gives a task's VM a new size on the same disk. Returns when to try again, if its host has
    /// said no.
    async fn resize_replica(&self, set: &ReplicaSet, memory: &mut SetMemory) -> Option<Duration> {
        let refusal = memory.resize_refusal.take();
        let uid = set.resizing?;
        if let Some((trouble, until)) = refusal.filter(|(_, until)| *until > instant()) {
            memory.resize_refusal = Some((trouble, until));
            return Some(until - instant());
        }
        let resize = async {
            let records = self.ledger.bundle(uid).await?;
            let resized = Record::find(&records).and_then(|it: Intent| set.part.resize(&it.spec));
            let Some(spec) = resized else { return Ok(()) };
            self.vms.update_replica(records, spec).await
        };
        let trouble =
            blocked_trouble(&set.part, &format!("it cannot be resized: {}", resize.await.err()?));
        memory.resize_refusal = Some((trouble, instant() + RECHECK_INTERVAL));
        Some(RECHECK_INTERVAL)
    }
}

/// Up to `count` names for new replicas. Fails if there is none.
fn free_names(view: &ClusterView<'_>, part: &ReplicaTemplate, count: usize) -> Result<Vec<Name>> {
    let is_free = |name: &Name| view.index.vm_named(name).is_none_or(|(_, vm)| !vm.is_live());
    let mut names: Vec<_> = part.names().filter(is_free).take(count).collect();
    let mut cause = format!("another VM is named {}; delete that one", part.spec.name);
    if let Some(awaited) = names.iter().find(|name| is_still_in_use(view, name)) {
        cause = format!("the last {awaited} must be gone first, since the next takes its address");
        // No higher number is taken instead, since a range of addresses need have no room for it.
        let surge = part.update.map_or(0, |update| update.max_surge.0.try_into().unwrap_or(0));
        let within = part.names().take(part.replicas.saturating_add(surge));
        let is_open = |name: &Name| is_free(name) && !is_still_in_use(view, name);
        names = within.filter(is_open).take(count).collect();
    }
    if names.is_empty() { Err(NodeError::Denied(cause)) } else { Ok(names) }
}

/// Whether a VM that is being deleted would clash with a new one of its name. A lost host is not
/// waited for.
fn is_still_in_use(view: &ClusterView<'_>, name: &Name) -> bool {
    view.index.vm_named(name).is_some_and(|(_, old)| {
        old.copies().any(|(claim, copy)| copy.has_exclusive_name && !view.is_gone(claim.agent))
    })
}
