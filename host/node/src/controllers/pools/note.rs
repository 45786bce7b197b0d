//! Writes an owner's *note*: what only its controller knows, for every agent to show.

use std::collections::BTreeMap;
use std::time::Duration;

use shoal_cluster::kinds::{ControllerNote, Trouble};
use shoal_cluster::{Record, Write};
use shoal_model::part::PoolOrTask;
use shoal_model::{Name, Phase, clip};
use shoal_placement::{Health, Replica};

use super::PoolController;
use super::memory::OwnerMemory;
use crate::error::Result;
use crate::owners::{OwnerInventory, ReplicaSet};
use crate::runtime::instant;

/// The pause between writes of a note. Without this pause, two agents that see the fleet
/// differently would overwrite each other's note without end.
const NOTE_INTERVAL: Duration = Duration::from_secs(1);

impl PoolController {
    /// For each set whose replicas fail, the latest cause.
    pub(super) async fn read_failures(
        &self,
        owner: &OwnerInventory,
    ) -> Result<BTreeMap<Name, Trouble>> {
        let mut troubles = BTreeMap::new();
        for set in &owner.sets {
            let current = || set.replicas.iter().zip(&set.vms).filter(|(it, _)| it.is_current);
            let failed = current().filter(|(_, vm)| vm.phase == Phase::Failed);
            let is_on_trial = |it: &Replica| it.prior_failures > 0 && !it.is_proven(&set.update());
            let trouble = match failed.min_by_key(|(it, _)| (it.age, it.uid)) {
                Some((replica, _)) => self.queries.by_uid(replica.uid).await?.map(|vm| Trouble {
                    reason: if replica.health == Health::Failed { "back-off" } else { "failed" }
                        .into(),
                    message: clip(format!("{} failed: {}", replica.name, vm.status.message), 1024),
                }),
                // The last cause stands until a replacement has proved itself.
                None if current().any(|(it, _)| is_on_trial(it)) => {
                    owner.note.troubles.get(&set.part.name).filter(|it| !it.is_delay()).cloned()
                }
                None => None,
            };
            troubles.extend(trouble.map(|trouble| (set.part.name.clone(), trouble)));
        }
        Ok(troubles)
    }

    /// Writes the owner's note. Returns how long to wait, if the note has changed and it is too
    /// soon to write it.
    pub(super) async fn write_note(
        &self,
        mut owner: OwnerInventory,
        mut troubles: BTreeMap<Name, Trouble>,
        memory: &mut OwnerMemory,
    ) -> Result<Option<Duration>> {
        let (old, now) = (owner.note.clone(), self.rt.now());
        for ReplicaSet { part, .. } in &owner.sets {
            let trouble = memory.sets.get(&part.name).and_then(|it| it.trouble(part.replicas));
            // A replica's failure matters more than an update that waits.
            let trouble = trouble.filter(|it| !it.is_delay() || !troubles.contains_key(&part.name));
            troubles.extend(trouble.map(|trouble| (part.name.clone(), trouble)));
        }
        let (observed, images) = (owner.spec.rank, owner.images.clone());
        owner.note = ControllerNote { observed, images, troubles, ..owner.note };
        if let (PoolOrTask::Task(task), None) = (&owner.spec.blueprint, owner.why_not_made()) {
            owner.note.set_resources(task);
        }
        for condition in owner.conditions() {
            let since = owner.note.since.entry(condition.kind).or_insert((condition.status, now));
            *since = if since.0 == condition.status { *since } else { (condition.status, now) };
        }
        let note = owner.note;
        if note == old {
            return Ok(None);
        }
        // A user may be waiting for a new generation or its hash, and a new trouble may soon be
        // gone.
        let is_urgent = note.observed > old.observed
            || (note.observed == old.observed && note.resources_hash != old.resources_hash)
            || note.troubles.len() > old.troubles.len();
        let left = memory.note_written_at.and_then(|at| NOTE_INTERVAL.checked_sub(instant() - at));
        if left.is_some_and(|left| !left.is_zero()) && !is_urgent {
            return Ok(left);
        }
        memory.note_written_at = Some(instant());
        let note = ControllerNote { sequence: old.sequence + 1, at: now, ..note };
        self.replicator
            .publish(Write::of([Record::new(owner.spec.uid, &note)]))
            .await
            .map(|()| None)
    }
}
