//! The status of a pool or a task.

use shoal_cluster::kinds::Declared;
use shoal_cluster::{Database, Fleet};
use shoal_model::image::ImageSpec;
use shoal_model::loss::Loss;
use shoal_model::pool::{MemberVm, PoolSpec, PoolStatus};
use shoal_model::task::{TaskMember, TaskPhase, TaskSpec, TaskStatus};
use shoal_model::{Event, Uid, VmSpec, plural};
use shoal_placement::{Unplaced, check_rules};

use super::{HasStatus, ObjectQueries};
use crate::error::Result;
use crate::owners::{OwnerInventory, OwnerSpec, ReplicaSet};

const SHOWN_EVENTS: usize = 5;
/// How many of a set's VMs its events are taken from.
const VMS_WITH_EVENTS: usize = 5;

impl HasStatus for PoolSpec {
    type Status = PoolStatus;

    async fn status(
        queries: &ObjectQueries,
        uid: Uid,
        declared: &Declared<Self>,
    ) -> Result<PoolStatus> {
        let spec = OwnerSpec::of(&queries.ledger.index(), uid, declared);
        let (pool, destroys) = queries.inventory_with_losses(spec).await?;
        let mut status = PoolStatus {
            destroys,
            deleting: pool.spec.is_deleting,
            observed_generation: pool.note.observed[0],
            conditions: pool.conditions(),
            machine_images: pool.images.iter().flat_map(ImageSpec::machine_images).collect(),
            ..PoolStatus::default()
        };
        for set in &pool.sets {
            (status.replicas, status.ready) = (set.replicas.len(), set.ready_count());
            (status.updated, status.vms) = (set.updated_count(), vms_in_order(set));
            status.server_groups = set.groups.iter().cloned().collect();
            status.message = queries.obstacle(&pool, set).await?;
            let unplaceable = why_unplaceable(&queries.ledger.index().fleet, &set.part.spec);
            status.unplaceable = unplaceable.filter(|_| !status.deleting);
        }
        for condition in status.conditions.iter_mut().filter(|condition| !condition.status) {
            if !status.message.is_empty() && !condition.message.contains(&status.message) {
                condition.message += &format!("; {}", status.message);
            }
        }
        if let Some((_, lag)) = pool.why_not_made().filter(|_| status.message.is_empty()) {
            status.message = lag;
        }
        Ok(status)
    }
}

impl HasStatus for TaskSpec {
    type Status = TaskStatus;

    async fn status(
        queries: &ObjectQueries,
        uid: Uid,
        declared: &Declared<Self>,
    ) -> Result<TaskStatus> {
        let spec = OwnerSpec::of(&queries.ledger.index(), uid, declared);
        let (task, destroys) = queries.inventory_with_losses(spec).await?;
        let (conditions, mut members) = (task.conditions(), Vec::new());
        for set in &task.sets {
            members.push(TaskMember {
                kind: if set.part.update.is_some() { "pool" } else { "vm" }.into(),
                name: set.part.name.clone(),
                images: set.part.spec.image.iter().cloned().collect(),
                exists: !set.replicas.is_empty() || set.part.replicas == 0,
                ready: set.is_ready(),
                message: queries.obstacle(&task, set).await?,
                events: queries.latest_events(set).await?,
                vms: vms_in_order(set),
                server_groups: set.groups.iter().cloned().collect(),
            });
        }
        let message = |cause: Option<(String, String)>| cause.map(|(_, message)| message);
        let trouble =
            task.sets.iter().find_map(|set| task.trouble_of(set).filter(|it| !it.is_delay()));
        let unready = members.iter().map(|it| it.message.clone()).find(|it| !it.is_empty());
        let lag = message(task.why_not_made()).or(unready).or(message(task.why_not_ready()));
        let (phase, message) = match (message(task.why_offline()), trouble, lag) {
            _ if task.spec.is_deleting => {
                (TaskPhase::Deleting, message(task.why_not_cleaned()).unwrap_or_default())
            }
            (Some(offline), ..) => (TaskPhase::Waiting, offline),
            (None, Some(trouble), _) => (TaskPhase::Failed, trouble.message.clone()),
            (None, None, Some(lag)) => (TaskPhase::Waiting, lag),
            (None, None, None) => (TaskPhase::Running, queries.pending_resizes(&task).await?),
        };
        let (observed_generation, resources_hash) = (task.note.observed[0], task.note.public_hash);
        Ok(TaskStatus {
            phase,
            message,
            conditions,
            observed_generation,
            resources_hash,
            members,
            destroys,
        })
    }
}

impl ObjectQueries {
    async fn inventory_with_losses(&self, spec: OwnerSpec) -> Result<(OwnerInventory, Vec<Loss>)> {
        let mut inventory = OwnerInventory::of(&self.peers.view(), spec);
        inventory.spare_resizable(&self.ledger, &self.peers).await?;
        let losses = inventory.losses(&self.ledger.index(), self.rt.now());
        Ok((inventory, losses))
    }

    /// Names the VMs of a task whose new size waits for a boot.
    async fn pending_resizes(&self, task: &OwnerInventory) -> Result<String> {
        let mut messages = Vec::new();
        let single_vms = task.sets.iter().filter(|set| set.part.update.is_none());
        for replica in single_vms.flat_map(|set| &set.replicas) {
            let vm = self.vms.by_uid(replica.uid).await?;
            let pending = vm.as_ref().and_then(|vm| vm.status.pending_resize());
            messages.extend(pending.map(|it| format!("{}: {}", replica.name, it.message)));
        }
        Ok(messages.join("; "))
    }

    /// What keeps a set's replicas from being ready, in the words of the one that is worst off.
    async fn obstacle(&self, owner: &OwnerInventory, set: &ReplicaSet) -> Result<String> {
        if let Some(trouble) = owner.trouble_of(set) {
            return Ok(trouble.message.clone());
        }
        let unready = set.replicas.iter().zip(&set.vms).filter(|(_, vm)| !vm.ready);
        let Some((worst, _)) = unready.min_by_key(|(replica, _)| (replica.health, &replica.name))
        else {
            let missing = set.part.replicas.saturating_sub(set.replicas.len());
            let is_due = missing > 0 && !owner.spec.is_deleting;
            let after = if set.leaving > 0 { ", once those being deleted are gone" } else { "" };
            let message = is_due.then(|| format!("{} to be made{after}", plural(missing, "VM")));
            return Ok(message.unwrap_or_default());
        };
        let Some(vm) = self.vms.by_uid(worst.uid).await? else { return Ok(String::new()) };
        let separator = if vm.status.message.is_empty() { "" } else { ": " };
        Ok(format!("{} is {}{separator}{}", vm.spec.name, vm.status.phase, vm.status.message))
    }

    /// The latest events of a set's VMs. Events are found by name, so they include those of earlier
    /// VMs, which say why each was replaced.
    async fn latest_events(&self, set: &ReplicaSet) -> Result<Vec<Event>> {
        let mut replicas: Vec<_> = set.replicas.iter().collect();
        replicas.sort_by_key(|replica| replica.health);
        let names: Vec<_> =
            replicas.iter().take(VMS_WITH_EVENTS).map(|it| it.name.clone()).collect();
        let read = move |database: &mut Database| {
            let each = names.iter().map(|name| database.latest_events("vm", name, SHOWN_EVENTS));
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        };
        let mut events = self.ledger.with_database(read).await?;
        events.sort_by_key(|event| event.last_at);
        Ok(events.split_off(events.len().saturating_sub(SHOWN_EVENTS)))
    }
}

/// Why no host could take such a VM, even if it were empty.
fn why_unplaceable(fleet: &Fleet, vm: &VmSpec) -> Option<String> {
    let hosts = fleet.hosts().values().map(|advertised| &advertised.host);
    let hosts = hosts.filter(|host| vm.host.as_ref().is_none_or(|name| *name == host.name));
    let rejections = hosts.map(|host| check_rules(host, vm, &host.settings.size_of(vm)).err());
    Some(Unplaced::rejected(vm, rejections.collect::<Option<_>>()?).message)
}

/// A set's VMs, sorted by name. Shorter names come first, so that `web-2` is before `web-10`.
fn vms_in_order(set: &ReplicaSet) -> Vec<MemberVm> {
    let mut vms = Vec::from_iter(set.vms.iter().chain(set.lost.values()).cloned());
    vms.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
    vms
}
