//! What a pool or a task asks for, in the one form in which both are reconciled.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::derived::{Derived, Group, Owner};
use crate::image::ImageSpec;
use crate::object::Spec;
use crate::pool::{GroupPolicy, PoolSpec, Update};
use crate::task::TaskSpec;
use crate::vm::MUTABLE;
use crate::{Digest, Name, Uid, VmSpec};

/// A pool or a task.
#[derive(Clone, Debug)]
pub enum PoolOrTask {
    Pool(Arc<PoolSpec>),
    Task(Arc<TaskSpec>),
}

/// What an owner makes its replicas from: one pool, or one VM of a task.
#[derive(Clone, Debug)]
pub struct ReplicaTemplate {
    /// The name of the pool or the VM as the user wrote it, without any task's prefix.
    pub name: Name,
    /// The path to the VM's keys within the owner's entry.
    pub path: Vec<String>,
    /// The full spec of a replica. A pool's replicas append a number to its name.
    pub spec: VmSpec,
    pub owner: Owner,
    pub replicas: usize,
    /// How a pool updates its replicas. `None` for a task's single VM.
    pub update: Option<Update>,
}

impl From<Arc<PoolSpec>> for PoolOrTask {
    fn from(pool: Arc<PoolSpec>) -> Self {
        Self::Pool(pool)
    }
}

impl From<Arc<TaskSpec>> for PoolOrTask {
    fn from(task: Arc<TaskSpec>) -> Self {
        Self::Task(task)
    }
}

impl PoolOrTask {
    pub fn kind(&self) -> &'static str {
        if self.host().is_some() { TaskSpec::KIND } else { PoolSpec::KIND }
    }

    pub fn name(&self) -> &Name {
        match self {
            Self::Pool(pool) => &pool.name,
            Self::Task(task) => &task.name,
        }
    }

    /// The host that a task runs on. `None` for a pool.
    pub fn host(&self) -> Option<&Name> {
        match self {
            Self::Pool(_) => None,
            Self::Task(task) => Some(&task.host),
        }
    }

    /// Each VM's entry or template, with its place and its pool.
    pub fn entries(&self) -> Vec<(Vec<String>, &VmSpec, Option<&PoolSpec>)> {
        match self {
            Self::Pool(pool) => vec![(vec!["template".into()], &pool.template.0, Some(&**pool))],
            Self::Task(task) => {
                let vms = task.vm.iter().enumerate();
                let vms = vms.map(|(at, vm)| (vec!["vm".into(), at.to_string()], vm, None));
                let pools = task.pool.iter().enumerate().map(|(at, pool)| {
                    let path = vec!["pool".into(), at.to_string(), "template".into()];
                    (path, &pool.template.0, Some(pool))
                });
                vms.chain(pools).collect()
            }
        }
    }

    /// Splits the owner into its replica templates. `images` are the catalogue images that the
    /// owner uses.
    pub fn parts(&self, uid: Uid, rank: [u64; 2], images: &[ImageSpec]) -> Vec<ReplicaTemplate> {
        let to_template = |(path, vm, pool): (_, &VmSpec, Option<&PoolSpec>)| {
            let name = pool.map_or(&vm.name, |pool| &pool.name).clone();
            let (stem, host) = match self {
                Self::Pool(_) => (name.clone(), vm.host.clone()),
                Self::Task(task) => (task.stem(&name)?, Some(task.host.clone())),
            };
            let image = images.iter().find(|one| vm.image.as_ref().is_some_and(|it| one.is(it)));
            let group = pool.and_then(|pool| pool.server_group).and_then(|group| {
                // The group's name is derived only from the owner, so it can always be computed
                // again.
                let place = json!([host, vm.requires, vm.provider]);
                // An affinity group is renamed when its placement changes. Otherwise its old
                // replicas would tie the group to a host where the new ones may not go.
                let place = (group.policy == GroupPolicy::Affinity).then_some(place);
                let id = fingerprint(&json!([uid, stem, group.policy, place]));
                let name = format!("{}-{id:016x}", &stem[..stem.len().min(64)]);
                Some(Group { name: name.parse().ok()?, policy: group.policy })
            });
            let derived =
                Derived { refs: image.map(ImageSpec::to_refs), group, ..vm.derived.clone() };
            let spec = VmSpec { name: stem, host, derived, ..vm.clone() };
            let owner = Owner {
                uid,
                name: self.name().clone(),
                is_task: self.host().is_some(),
                pool: pool.map(|_| name.clone()),
                rank,
                revision: compute_revision(&spec) ^ spec.revision_salt(),
                in_place: fingerprint(&json!(select_fields(&spec, true))).max(1),
                refs: fingerprint(&json!(spec.derived.refs)),
                prior_failures: 0,
            };
            let replicas = pool.map_or(Ok(1), |pool| pool.replicas.0.try_into()).ok()?;
            Some(ReplicaTemplate {
                name,
                path,
                spec,
                owner,
                replicas,
                update: pool.map(|pool| pool.update),
            })
        };
        self.entries().into_iter().filter_map(to_template).collect()
    }
}

impl ReplicaTemplate {
    /// Whether the VM with this name and owner was made from this template.
    pub fn has(&self, name: &Name, owner: &Owner) -> bool {
        owner.pool == self.owner.pool && (owner.pool.is_some() || *name == self.spec.name)
    }

    /// The names that this template's replicas may have, in the order in which they are given out.
    pub fn names(&self) -> impl Iterator<Item = Name> {
        let count = if self.update.is_some() { u32::MAX } else { 1 };
        (0..count).map_while(|number| self.name_at(number))
    }

    /// The name of the last replica, when the template has its full count.
    pub fn last_name(&self) -> Option<Name> {
        self.name_at(self.replicas.checked_sub(1)?.try_into().ok()?)
    }

    fn name_at(&self, number: u32) -> Option<Name> {
        match self.update {
            Some(_) => format!("{}-{number}", self.spec.name).parse().ok(),
            None => Some(self.spec.name.clone()),
        }
    }

    /// Builds the spec of a new replica with this name.
    pub fn member(&self, name: Name, prior_failures: u32) -> VmSpec {
        let mut spec = VmSpec { name, ..self.spec.clone() };
        spec.derived.owner = Some(Box::new(Owner { prior_failures, ..self.owner.clone() }));
        spec
    }

    /// Returns a replica's spec with this template's values for the fields that change in place:
    /// those in `MUTABLE`, and `pull_policy`. The size is not among them; see
    /// [`resize`](Self::resize).
    pub fn amend(&self, member: &VmSpec) -> VmSpec {
        let entry = Map::from_iter(
            select_fields(member, false).into_iter().chain(select_fields(&self.spec, true)),
        );
        let mut spec = serde_json::from_value(entry.into()).unwrap_or_else(|_| member.clone());
        spec.derived = member.derived.clone();
        if let Some(owner) = &mut spec.derived.owner {
            (owner.in_place, owner.rank) = (self.owner.in_place, self.owner.rank);
        }
        spec
    }

    /// Returns a replica's spec with this template's size, if nothing else about it calls for a new
    /// VM.
    pub fn resize(&self, member: &VmSpec) -> Option<VmSpec> {
        let mut spec = self.amend(member).resized(self.spec.sizing());
        spec.derived.owner.as_mut()?.revision = self.owner.revision;
        // Secrets from a writer without `connect` are compared only with that writer's own.
        // Otherwise the result would confirm a guess.
        let may_compare = [0, member.revision_salt()].contains(&self.spec.revision_salt());
        (may_compare && select_fields(&spec, false) == select_fields(&self.spec, false))
            .then_some(spec)
    }
}

/// Returns the spec's fields that change in place if `in_place` is true, or else all the others.
/// The size (`cpu`, `memory` and `disk`) is among the others.
fn select_fields(spec: &VmSpec, in_place: bool) -> Map<String, Value> {
    let Value::Object(mut entry) = spec.to_written() else { return Map::new() };
    entry.retain(|key, _| (MUTABLE.contains(&key.as_str()) || key == "pull_policy") == in_place);
    entry
}

/// Fingerprints the fields that cannot change in place. A change to the result replaces replicas,
/// so it must be the same in every release. A field that is added later must leave no trace where
/// it has its default.
fn compute_revision(spec: &VmSpec) -> u64 {
    fingerprint(&json!([
        select_fields(spec, false),
        spec.derived.group.as_ref().map(|group| group.policy)
    ]))
}

fn fingerprint(value: &Value) -> u64 {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    (Digest::of(sorted.to_string()).short() >> 64) as u64
}

impl VmSpec {
    /// The number that [`ReplicaTemplate::names`] gave a pool's member.
    pub fn replica(&self) -> Option<u32> {
        let owner = self.derived.owner.as_ref()?;
        let task = if owner.is_task { format!("{}.", owner.name) } else { String::new() };
        self.name.strip_prefix(&format!("{task}{}-", owner.pool.as_ref()?))?.parse().ok()
    }
}
