//! Checks G7 for pools and tasks at rest: each has what was asked for, except for replicas that G8
//! protects.

use std::collections::BTreeSet;

use shoal_model::api::{Host, Vm};
use shoal_model::pool::{GroupPolicy, PoolSpec, Strategy};
use shoal_model::task::TaskSpec;
use shoal_model::{Name, Phase, VmSpec};

use super::Judge;
use super::losses::is_busy;
use super::requests::name_stem;
use crate::world::backend::MISTYPED_IMAGE;

/// The cluster once the faults have ended.
#[derive(Clone, Copy)]
pub(super) struct AtRest<'a> {
    pub(super) vms: &'a [Vm],
    pub(super) hosts: &'a [Host],
}

/// What a VM takes of a host's slots and CPUs. The back end adds a slot for a Mac.
pub(super) fn needs(spec: &VmSpec) -> [(&'static str, u64); 2] {
    let slots = spec.resources.get("slots").map_or(0, |count| count.0);
    let slots = slots + u64::from(spec.image.as_deref() == Some("macos"));
    [("slots", slots), ("cpu", spec.cpu.map_or(4, |cpus| cpus.0))]
}

/// Whether `host` could take `spec` if it were empty.
pub(super) fn suits(spec: &VmSpec, host: &Host) -> bool {
    spec.requires.iter().all(|(key, value)| host.settings.labels.get(key) == Some(value))
        && spec.host.as_ref().is_none_or(|name| *name == host.name)
        && !host.status.cordoned
        && needs(spec).iter().all(|(what, count)| *count <= host.status.capacity.get(what))
}

/// Whether `spec` fits on `host`, counting the room of `old` as free if `old` is on that host.
pub(super) fn has_room(spec: &VmSpec, host: &Host, old: Option<&Vm>) -> bool {
    let old = old.filter(|old| old.status.host.as_ref() == Some(&host.name));
    let freed = old.map_or([("", 0); 2], |old| needs(&old.spec));
    needs(spec).into_iter().zip(freed).all(|((what, count), (_, freed))| {
        count == 0 || host.status.used.get(what) + count <= host.status.capacity.get(what) + freed
    })
}

impl Judge {
    fn is_at_work(&self, vm: &Vm, pool: Option<&PoolSpec>) -> bool {
        let is_on_finish = pool.map(|pool| pool.update.strategy == Strategy::OnFinish);
        let histories = &self.facts.lock().histories;
        self.copies(vm.uid).iter().any(|(_, it)| is_busy(&histories[&vm.uid], it, is_on_finish))
    }

    /// Whether some host that no queued VM waits for would take `new` in the place of `old`.
    fn can_replace(&self, old: &Vm, new: &VmSpec, AtRest { vms, hosts }: AtRest<'_>) -> bool {
        let queued = || vms.iter().filter(|vm| vm.status.phase == Phase::Pending);
        new.image.as_deref() != Some(MISTYPED_IMAGE)
            && self.has_policy()
            && hosts.iter().any(|host| {
                suits(new, host)
                    && has_room(new, host, Some(old))
                    && !queued().any(|vm| suits(&vm.spec, host))
            })
    }

    /// Checks a pool's replicas, and returns whether an update or removal is still held back.
    /// `host` is the host of the pool's task, if it has one.
    pub(super) fn check_pool(
        &self,
        pool: &PoolSpec,
        host: Option<&Name>,
        all: &[&Vm],
        rest: AtRest<'_>,
    ) -> bool {
        self.count("pool at rest");
        let template = &pool.template.0;
        let template =
            VmSpec { host: host.or(template.host.as_ref()).cloned(), ..template.clone() };
        let (name, replicas) = (&pool.name, pool.replicas.0);
        let policy = pool.server_group.map(|group| group.policy);
        let is_at_work = |vm: &Vm| self.is_at_work(vm, Some(pool));
        let (finishing, members): (Vec<&Vm>, Vec<&Vm>) =
            all.iter().partition(|vm| vm.status.phase == Phase::Deleting && is_at_work(vm));
        let (current, outdated): (Vec<&Vm>, Vec<&Vm>) = members.iter().partition(|vm| {
            vm.spec == VmSpec { name: vm.spec.name.clone(), ..template.clone() }
                && self.derived(vm.uid).group.map(|group| group.policy) == policy
        });
        // A new replica that finds no room rightly holds up an update.
        let is_held_up = members.iter().any(|vm| vm.status.phase == Phase::Pending);
        let hosts: BTreeSet<_> = current.iter().flat_map(|vm| &vm.status.host).collect();
        let is_split = policy == Some(GroupPolicy::Affinity) && hosts.len() > 1;
        let is_draining = |vm: &&Vm| {
            rest.hosts
                .iter()
                .any(|it| it.status.draining && Some(&it.name) == vm.status.host.as_ref())
        };
        let rolls = pool.update.strategy == Strategy::Rolling;
        // During an update that follows the image catalogue, replicas share a spec but differ in
        // `refs`.
        let refs = Vec::from_iter(members.iter().map(|vm| self.derived(vm.uid).refs));
        let is_remapping = is_held_up && refs.iter().any(|one| *one != refs[0]);
        let surge = match rolls {
            true if !outdated.is_empty() || is_split || is_remapping => pool.update.max_surge.0,
            true => members.iter().any(is_draining).into(),
            false => 0,
        };
        let count = members.len() as u64;
        let wrong = format_args!("{name} has {count} members for {replicas} replicas");
        let is_spared = count > replicas + surge && members.iter().all(|vm| is_at_work(vm));
        self.require(all.len() as u64 >= replicas, "G7", wrong);
        self.require(count <= replicas + surge || is_spared, "G7", wrong);
        self.count_if(is_spared, "busy member spared");

        // With a hard server group, each replacement changes which hosts are allowed.
        let is_bound = matches!(policy, Some(GroupPolicy::Affinity | GroupPolicy::AntiAffinity));
        let has_free_host = |old: &Vm| {
            let group = self.derived(old.uid).group;
            let is_in = |vm: &&&Vm| self.derived(vm.uid).group == group && vm.uid != old.uid;
            // New replicas of an affinity group must go to the host of its existing replicas.
            let is_held = group.as_ref().is_some_and(|it| it.policy == GroupPolicy::Affinity)
                && policy == Some(GroupPolicy::Affinity)
                && (&old.spec.host, &old.spec.requires) == (&template.host, &template.requires)
                && all.iter().any(|vm| is_in(&vm));
            let is_open = |host: &&Host| {
                let is_on_it = |vm: &&Vm| vm.status.host.as_ref() == Some(&host.name);
                if is_held { all.iter().all(is_on_it) } else { !all.iter().any(is_on_it) }
            };
            let hosts = Vec::from_iter(rest.hosts.iter().filter(is_open).cloned());
            current.is_empty() && self.can_replace(old, &template, AtRest { hosts: &hosts, ..rest })
        };
        for old in &outdated {
            let is_possible =
                if is_bound { has_free_host(old) } else { self.can_replace(old, &template, rest) };
            let waits = is_at_work(old) || (rolls && (is_held_up || !finishing.is_empty()));
            self.require(
                waits || !is_possible,
                "G7",
                format_args!("{} of {name} is outdated", old.uid),
            );
            self.count_if(!waits, "update blocked");
        }
        for Vm { uid, status, .. } in &members {
            let is_settled = [Phase::Running, Phase::Pending].contains(&status.phase);
            self.require(is_settled, "G7", format_args!("{uid} of {name} is {}", status.phase));
        }
        let mut used = rest.hosts.iter().filter(|host| hosts.contains(&host.name));
        let can_gather = used.all(|host| {
            current.iter().all(|vm| {
                self.can_replace(
                    vm,
                    &template,
                    AtRest { hosts: std::slice::from_ref(host), ..rest },
                )
            })
        });
        let stays_split = !can_gather
            || is_held_up
            || !outdated.is_empty()
            || all.iter().any(|vm| is_at_work(vm));
        self.require(
            !is_split || stays_split,
            "G7",
            format_args!("{name} is split over {hosts:?}"),
        );
        is_held_up || is_split || is_spared || !outdated.is_empty() || !finishing.is_empty()
    }

    /// Checks a task's replicas, and returns whether an update or removal is still held back.
    pub(super) fn check_task(
        &self,
        task: &TaskSpec,
        mut members: Vec<&Vm>,
        rest: AtRest<'_>,
    ) -> bool {
        self.count("task at rest");
        let (name, mut is_kept) = (name_stem(&task.name), false);
        for pool in &task.pool {
            let own = members.extract_if(.., |vm| vm.status.pool.as_ref() == Some(&pool.name));
            is_kept |= self.check_pool(pool, Some(&task.host), &own.collect::<Vec<_>>(), rest);
        }
        for entry in &task.vm {
            let full = format!("{name}.{}", entry.name);
            let own: Vec<_> =
                members.extract_if(.., |vm| name_stem(&vm.spec.name) == full).collect();
            let is_met = match own[..] {
                [vm] => {
                    let (name, host) = (vm.spec.name.clone(), Some(task.host.clone()));
                    let wanted = VmSpec { name, host, ..entry.clone() };
                    let is_blocked = vm.spec != wanted && !self.can_replace(vm, &wanted, rest);
                    self.count_if(is_blocked, "update blocked");
                    is_kept |= is_blocked;
                    vm.spec == wanted || is_blocked
                }
                // The VM's name may be taken by a user's VM, or by another task of the same name.
                [] => rest.vms.iter().any(|vm| *vm.spec.name == full),
                _ => false,
            };
            self.require(is_met, "G7", format_args!("{full} is not as its task has it"));
        }
        self.require(members.is_empty(), "G7", format_args!("{name} has members that it dropped"));
        is_kept
    }
}
