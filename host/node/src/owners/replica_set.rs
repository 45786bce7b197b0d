//! The live replicas that are made from one template.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use shoal_cluster::kinds::Target;
use shoal_cluster::{AdvertisedHost, Index, PlacementState, VmEntry};
use shoal_model::part::ReplicaTemplate;
use shoal_model::pool::{GroupPolicy, HostGroup, MemberVm, Update};
use shoal_model::upkeep::{Fate, Service};
use shoal_model::{Phase, Uid};
use shoal_placement::{Health, Removal, Replica, in_removal_order};

use super::health::{ReplicaState, is_remapped, may_have_used_disk};
use crate::rules::{drain_fate, may_have_been_sent};
use crate::view::ClusterView;

pub(crate) struct ReplicaSet {
    pub(crate) part: ReplicaTemplate,
    pub(crate) replicas: Vec<Replica>,
    /// The same replicas in the same order, as users see them.
    pub(crate) vms: Vec<MemberVm>,
    pub(crate) groups: BTreeSet<HostGroup>,
    /// The replicas that count as outdated only because an operator drains their host.
    pub(crate) drained: BTreeSet<Uid>,
    /// A replica that counts as outdated only because its affinity group is on another host.
    pub(crate) stray: Option<Uid>,
    /// A task's VM that differs from its template only in its size, and so keeps its disk.
    pub(crate) resizing: Option<Uid>,
    /// Where each outdated replica is, and what it takes there. None for one that is queued.
    pub(crate) outdated: BTreeMap<Uid, Option<Target>>,
    /// Replicas that may still be busy on a lost host. Others take their place, and they count
    /// again when the host returns.
    pub(crate) lost: BTreeMap<Uid, MemberVm>,
    /// How many replicas are being deleted, and must be gone before their successors are made.
    pub(crate) leaving: usize,
    /// How many of those are busy, and finish their work first.
    pub(crate) finishing: usize,
    /// The replicas that had no disk to lose when this set was read.
    diskless: BTreeSet<Uid>,
}

/// A replica that is to be deleted.
pub(crate) struct ReplicaDeletion {
    pub(crate) uid: Uid,
    pub(crate) why: String,
    pub(crate) kind: DeletionKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeletionKind {
    /// Its host lets it finish, if it is busy.
    Graceful,
    /// A user has asked for its end, which waits for no work.
    Immediate,
    /// Its `ttl` is up, which waits for no work either.
    Expiry,
}

impl ReplicaSet {
    pub(super) fn new(part: ReplicaTemplate) -> Self {
        let (replicas, vms, groups, drained, stray, resizing) = Default::default();
        let (outdated, lost, leaving, finishing, diskless) = Default::default();
        Self {
            part,
            replicas,
            vms,
            groups,
            drained,
            stray,
            resizing,
            outdated,
            lost,
            leaving,
            finishing,
            diskless,
        }
    }

    /// Whether a replica that had no disk when this set was read may have one by now.
    pub(crate) fn has_gained_disk(&self, index: &Index, uid: Uid) -> bool {
        self.diskless.contains(&uid) && index.vm(uid).is_some_and(may_have_used_disk)
    }

    /// Fills in `outdated`. Call it again whenever more replicas have come to count as that.
    pub(crate) fn locate_outdated(&mut self, index: &Index) {
        let location = |entry: &VmEntry| match entry.placement_state() {
            PlacementState::Admitted(claim, _) => Some(claim.target()),
            _ => entry.target.clone(),
        };
        for replica in self.replicas.iter().filter(|replica| !replica.is_current) {
            self.outdated
                .entry(replica.uid)
                .or_insert_with(|| index.vm(replica.uid).and_then(location));
        }
    }

    /// The settings for replacing replicas. A task's VM has none, so it gets the defaults, with no
    /// wait for it to stay ready.
    pub(crate) fn update(&self) -> Update {
        self.part.update.unwrap_or(Update { min_ready: Duration::ZERO, ..Update::default() })
    }

    pub(crate) fn expired(&self) -> BTreeSet<Uid> {
        self.replicas
            .iter()
            .filter(|replica| replica.is_expired)
            .map(|replica| replica.uid)
            .collect()
    }

    pub(crate) fn ready_count(&self) -> usize {
        self.vms.iter().filter(|vm| vm.ready).count()
    }

    pub(crate) fn updated_count(&self) -> usize {
        self.vms.iter().filter(|vm| vm.updated).count()
    }

    /// Whether the set has just the replicas that it should, whatever they are doing.
    pub(crate) fn is_made(&self) -> bool {
        self.replicas.len() == self.part.replicas && self.updated_count() == self.part.replicas
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.ready_count() >= self.part.replicas
    }

    /// The replicas above the count, as a scale-down that waits for nothing would choose them.
    pub(crate) fn surplus(&self) -> impl Iterator<Item = &Replica> {
        let count = self.replicas.len().saturating_sub(self.part.replicas);
        in_removal_order(&self.replicas).into_iter().take(count)
    }

    /// Puts the removal of a replica into users' words.
    pub(crate) fn deletion(&self, uid: Uid, removal: Removal, is_expired: bool) -> ReplicaDeletion {
        let (name, host) = (&self.part.spec.name, &self.part.spec.host);
        let hosts = self.outdated.get(&uid).and_then(Option::as_ref).zip(host.as_ref());
        let why = match (removal, hosts.filter(|(at, wanted)| at.host != **wanted)) {
            (Removal::Finished, _) => "it has finished, and is replaced".into(),
            (Removal::Failed, _) => "it has failed, and is replaced".into(),
            _ if is_expired => "its ttl is up".into(),
            (Removal::Surplus, _) => format!("{name} has more than it needs"),
            _ if self.drained.contains(&uid) => "its host is being drained".into(),
            _ if self.stray == Some(uid) => format!("{name} keeps its members on one host"),
            (Removal::Outdated, Some((_, host))) => format!("{name} moves to {host}"),
            (Removal::Outdated, None) => format!("{name} has changed"),
        };
        let kind = if is_expired { DeletionKind::Expiry } else { DeletionKind::Graceful };
        ReplicaDeletion { uid, why, kind }
    }

    /// Adds a live VM to the set.
    pub(super) fn add(&mut self, view: &ClusterView<'_>, uid: Uid, entry: &VmEntry) {
        let Some((head, owner)) = entry.head.as_ref().zip(entry.owner()) else { return };
        let (index, part) = (&view.index, &self.part);
        let Some(name) = index.shown_name(uid) else { return };
        let copy = match entry.placement_state() {
            PlacementState::Admitted(claim, copy) => Some((&claim.host, copy)),
            _ => None,
        };
        let is_current = owner.revision == part.owner.revision && !is_remapped(index, part, entry);
        let ReplicaState { phase, health, is_busy } =
            ReplicaState::of(view, part, uid, entry, is_current);
        let is_in_step = owner.in_place == part.owner.in_place;
        if let Some(((host, copy), group)) = copy.zip(part.spec.derived.group.as_ref())
            && let Some(id) =
                copy.group_id.as_ref().filter(|_| head.labels.contains(&group.label()))
        {
            let (host, id, name) = (host.clone(), id.to_string(), group.name.clone());
            self.groups.insert(HostGroup { host, id, name });
        }
        self.vms.push(MemberVm {
            name,
            phase,
            host: copy.map(|(host, _)| host.clone()),
            ready: health == Health::Ready,
            updated: is_current && is_in_step,
        });
        // A replica that has ended is replaced anyway, and its failure must still count as one.
        let working = copy.filter(|_| health > Health::Failed);
        let is_drained = is_current
            && working.is_some_and(|(host, _)| index.fleet.service(host) == Service::Draining)
            && !owner.is_task
            && drain_fate(index, entry).0 == Fate::Moving;
        self.drained.extend(is_drained.then_some(uid));
        // The host may have yet to hear of a `ttl` that was raised or taken out.
        let outlived = working.and_then(|(_, copy)| copy.outlived).zip(part.spec.ttl);
        let is_expired = outlived.is_some_and(|(outlived, ttl)| outlived.0 >= ttl.0);
        self.diskless.extend((!may_have_used_disk(entry)).then_some(uid));
        self.replicas.push(Replica {
            uid,
            name: head.name.clone(),
            health,
            age: Duration::ZERO,
            may_have_disk: entry.target.is_none() && may_have_been_sent(view, entry),
            is_busy: is_busy && !is_expired,
            is_expired,
            is_current: is_current && !is_drained && !is_expired,
            is_in_step,
            prior_failures: owner.prior_failures,
        });
    }

    /// Of replicas that two agents made under one name, takes out the idle ones but the best.
    pub(super) fn take_twins(&mut self) -> BTreeSet<Uid> {
        let all = || self.replicas.iter().zip(&self.vms);
        let aliased = all().filter(|(replica, vm)| replica.name != vm.name);
        let names: BTreeSet<_> = aliased.map(|(replica, _)| &replica.name).collect();
        let mut twins: Vec<_> =
            all().filter(|(replica, _)| names.contains(&replica.name)).collect();
        twins.sort_by_key(|(it, vm)| {
            // A replica with no host is not known to be possible, so it displaces none that has
            // one.
            let is_placed = it.health > Health::Queued;
            (
                &it.name,
                Reverse((it.is_busy, is_placed, it.is_current, it.health, it.name == vm.name)),
            )
        });
        let worse =
            twins.windows(2).filter(|pair| pair[0].0.name == pair[1].0.name && !pair[1].0.is_busy);
        let uids: BTreeSet<_> = worse.map(|pair| pair[1].0.uid).collect();
        let mut goes = self.replicas.iter().map(|replica| uids.contains(&replica.uid));
        self.vms.retain(|_| goes.next() != Some(true));
        self.replicas.retain(|replica| !uids.contains(&replica.uid));
        uids
    }

    /// If the set's affinity group is split over hosts, marks one idle replica as outdated, so that
    /// it is made again on the host that has most of the group.
    pub(super) fn mark_stray(&mut self, index: &Index) {
        self.stray = self.next_stray(index);
        for replica in &mut self.replicas {
            replica.is_current &= Some(replica.uid) != self.stray;
        }
    }

    /// The next replica to move to its affinity group's host. None until the replica that moved
    /// before has started.
    fn next_stray(&self, index: &Index) -> Option<Uid> {
        let group = self.part.spec.derived.group.as_ref();
        let label = group.filter(|group| group.policy == GroupPolicy::Affinity)?.label();
        let mut hosts = BTreeMap::<_, Vec<_>>::new();
        for (replica, vm) in self.replicas.iter().zip(&self.vms) {
            let head = index.vm(replica.uid).and_then(|entry| entry.head.as_ref());
            let host = vm.host.as_ref().and_then(|host| index.fleet.hosts().get(host));
            if let Some((head, AdvertisedHost { host, .. })) = head.zip(host)
                && head.labels.contains(&label)
                && vm.phase != Phase::Unknown
                && !host.is_draining()
            {
                hosts.entry((host.closure.is_none(), &host.name)).or_default().push((replica, vm));
            }
        }
        // This must pick the same host that placement picks for the group.
        let (home, _) =
            hosts.iter().max_by_key(|((is_open, name), all)| (*is_open, all.len(), *name))?;
        let at_home = hosts.remove(&{ *home })?;
        let idle = hosts.into_values().flatten().filter(|(replica, _)| !replica.is_busy);
        let (next, _) = idle.min_by_key(|(replica, _)| replica.health)?;
        // With a surge, the replica that is starting replaces the stray, and must not count as
        // surplus.
        let is_being_replaced = self.replicas.len() > self.part.replicas;
        let is_settled = at_home.iter().all(|(_, vm)| vm.phase != Phase::Starting);
        (is_being_replaced || is_settled).then_some(next.uid)
    }
}
