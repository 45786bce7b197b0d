//! Pools and tasks: once the faults have ended, each has exactly what was asked for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use shoal_cluster::kinds::{ControllerNote, Intent};
use shoal_cluster::{Body, Record};
use shoal_model::api::{Host, Vm};
use shoal_model::derived::{Derived, Owner};
use shoal_model::image::ImageSpec;
use shoal_model::offer::OfferSpec;
use shoal_model::pool::{GroupPolicy, PoolSpec};
use shoal_model::task::{TaskPhase, TaskSpec};
use shoal_model::{Event, Name, Uid};
use shoal_node::Kind;

use super::Judge;
use super::members::AtRest;
use super::origins::kind_of;
use super::requests::name_stem;

#[derive(Default)]
pub(super) struct Declarations {
    /// By kind and name: each entry that was sent, and a null for each delete.
    asked: BTreeMap<(&'static str, String), Vec<Value>>,
    /// Each acknowledged write: the uid, the generation (`None` for a delete) and the disk count.
    promised: Vec<(Uid, Option<u64>, usize)>,
}

impl Declarations {
    pub(super) fn may_be_retired(&self, owner: &Owner) -> bool {
        let asked = self.asked.get(&(kind_of(owner), name_stem(&owner.name).into()));
        asked.is_some_and(|entries| entries.iter().any(Value::is_null))
    }

    /// Whether a VM of this name may be a replica, which its owner may delete.
    pub(super) fn may_own(&self, vm: &str) -> bool {
        let owns =
            |owner: &str| vm.strip_prefix(owner).is_some_and(|rest| rest.starts_with(['-', '.']));
        self.asked.keys().any(|(_, owner)| owns(owner))
    }
}

impl Judge {
    pub(crate) fn note_declaring(&self, kind: &'static str, name: &Name, entry: Value) {
        let asked = &mut self.facts.lock().declarations.asked;
        asked.entry((kind, name_stem(name).into())).or_default().push(entry);
    }

    pub(crate) fn note_declared(&self, uid: Uid, generation: Option<u64>, copies: usize) {
        self.facts.lock().declarations.promised.push((uid, generation, copies));
    }

    /// Reads the derived part of a VM's spec from the first running agent's disk.
    pub(super) fn derived(&self, uid: Uid) -> Derived {
        let intent = Record::find::<Intent>(&self.running_agents()[0].0.disk().bundle(uid));
        intent.map(|intent| intent.spec.derived.clone()).unwrap_or_default()
    }

    /// Whether a VM's server group lets it come to a host.
    pub(super) fn group_allows(&self, vm: &Vm, host: &Name, vms: &[Vm]) -> bool {
        let Some(group) = self.derived(vm.uid).group else { return true };
        let mates =
            vms.iter().filter(|other| self.derived(other.uid).group.as_ref() == Some(&group));
        let copies = mates.flat_map(|mate| {
            mate.status.other_copies.iter().map(|one| &one.host).chain(&mate.status.host)
        });
        let hosts: BTreeSet<_> = copies.collect();
        match group.policy {
            GroupPolicy::Affinity => hosts.iter().all(|other| *other == host),
            GroupPolicy::AntiAffinity => host.ends_with("-far") || !hosts.contains(host),
            _ => true,
        }
    }

    /// G2, G7 and G9 for one kind. Returns its objects.
    async fn check_kind<S: Kind>(&self, events: &[Event]) -> Vec<(Uid, u64, S, S::Status)> {
        let mut lists = Vec::new();
        for (_, node) in self.running_agents() {
            lists.push(node.queries.objects.list::<S>(None, 1000).await.unwrap().0);
        }
        let differ = format_args!("agents show different {}s", S::KIND);
        self.require(
            lists.iter().all(|list| comparable_json(list) == comparable_json(&lists[0])),
            "G7",
            differ,
        );
        let list = lists.swap_remove(0);
        list.iter().for_each(|one| self.check_edits(S::KIND, one.uid, &json!(one.spec), events));
        list.into_iter().map(|one| (one.uid, one.generation, one.spec, one.status)).collect()
    }

    pub(super) async fn check_owners(&self, vms: &[Vm], hosts: &[Host], events: &[Event]) {
        let rest = AtRest { vms, hosts };
        let hold_back =
            |members: &[&Vm]| self.facts.lock().held_back.extend(members.iter().map(|vm| vm.uid));
        let (pools, tasks) =
            (self.check_kind::<PoolSpec>(events).await, self.check_kind::<TaskSpec>(events).await);
        let images = self.check_kind::<ImageSpec>(events).await;
        let offers = self.check_kind::<OfferSpec>(events).await;
        let mut crews = BTreeMap::<Uid, Vec<&Vm>>::new();
        for vm in vms {
            self.derived(vm.uid)
                .owner
                .into_iter()
                .for_each(|owner| crews.entry(owner.uid).or_default().push(vm));
        }
        for (uid, _, pool, status) in &pools {
            self.require(
                !status.deleting,
                "G7",
                format_args!("the pool {uid} is still being deleted"),
            );
            let members = crews.remove(uid).unwrap_or_default();
            if self.check_pool(pool, None, &members, rest) {
                hold_back(&members);
            }
        }
        for (uid, _, task, status) in &tasks {
            self.require(
                status.phase != TaskPhase::Deleting,
                "G7",
                format_args!("the task {uid} is still being deleted"),
            );
            let members = crews.remove(uid).unwrap_or_default();
            // Only a task's host reconciles the task, so skip a task whose host does not exist.
            if hosts.iter().any(|host| host.name == task.host) {
                if self.check_task(task, members.clone(), rest) {
                    hold_back(&members);
                    continue;
                }
                let is_well = status.members.iter().all(|member| member.ready);
                let is_idle = status.phase == TaskPhase::Waiting
                    && is_well
                    && !status.message.contains("up to date");
                self.require(
                    !is_idle,
                    "G7",
                    format_args!("the task {uid} waits: {}", status.message),
                );
            }
        }
        let facts = self.facts.lock();
        for (owner, members) in crews {
            // A note on an owner's progress may outlive the only disk that had the owner itself.
            let records = self.running_agents()[0].0.disk().bundle(owner);
            let is_lost = !facts.disks_lost.is_empty()
                && records.iter().all(|it| it.kind == ControllerNote::KIND);
            self.require(is_lost, "G7", format_args!("{} has outlived its owner", members[0].uid));
        }
        let all =
            pools.iter().map(|one| (one.0, one.1)).chain(tasks.iter().map(|one| (one.0, one.1)));
        let all = all.chain(offers.iter().map(|one| (one.0, one.1)));
        let all: BTreeMap<_, _> = all.chain(images.iter().map(|one| (one.0, one.1))).collect();
        let any_deleted = facts.declarations.asked.values().flatten().any(Value::is_null);
        for (uid, generation, copies) in &facts.declarations.promised {
            let is_kept = match (generation, all.get(uid)) {
                (None, found) => found.is_none(),
                (Some(promised), found) => found.map_or(any_deleted, |found| found >= promised),
            };
            self.require(
                is_kept || *copies <= facts.disks_lost.len(),
                "G2",
                format_args!("a write to {uid} was undone"),
            );
        }
        for backend in
            self.backends().iter().filter(|one| hosts.iter().any(|host| host.name == one.host))
        {
            let members = vms.iter().filter(|vm| vm.status.host.as_ref() == Some(&backend.host));
            let wanted =
                members.filter_map(|vm| Some(self.derived(vm.uid).group?.name.to_string()));
            let used = backend.inventory().into_iter().filter_map(|(_, machine)| machine.group);
            let (used, groups): (BTreeSet<_>, _) =
                (used.chain(wanted).collect(), backend.groups.lock().clone());
            self.require(
                groups.is_subset(&used),
                "G7",
                format_args!("{} still has the groups {groups:?}", backend.host),
            );
        }
    }
}

/// The objects as JSON, without their replicas' events, which repair does not copy between agents.
fn comparable_json(objects: &impl serde::Serialize) -> Value {
    let mut objects = json!(objects);
    for object in objects.as_array_mut().unwrap() {
        let members = object["status"].get_mut("members").and_then(Value::as_array_mut);
        members.into_iter().flatten().for_each(|member| member["events"] = Value::Null);
    }
    objects
}
