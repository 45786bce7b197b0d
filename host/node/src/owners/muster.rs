//! Sorts the members of a pool or a task, as the index has them. It acts on nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, btree_set};
use std::time::Duration;

use shoal_cluster::kinds::{Note, Target};
use shoal_cluster::{Fronted, Index, Standing, VmEntry};
use shoal_model::api::HostState;
use shoal_model::image::ImageSpec;
use shoal_model::part::Part;
use shoal_model::pool::{GroupPolicy, HostGroup, MemberVm};
use shoal_model::upkeep::{Fate, Service};
use shoal_model::{Name, Phase, Uid};
use shoal_placement::{Health, Member};

use self::DismissalKind::{Graceful, Immediate};
use super::Charter;
use super::health::{Absence, Condition, absence, is_remapped};
use crate::Node;
use crate::busy::is_finishing;
use crate::node::State;
use crate::upkeep::fate;

pub(crate) struct Muster {
    pub(crate) charter: Charter,
    pub(crate) note: Note,
    pub(crate) images: Vec<ImageSpec>,
    pub(crate) crews: Vec<Crew>,
    /// Members that no part wants.
    pub(crate) unwanted: Vec<Dismissal>,
    /// The hosts of the members that are being deleted, and that no part would want.
    pub(crate) leaving: Vec<Option<Name>>,
    /// The latest generation that a live member was made for.
    pub(crate) newest: [u64; 2],
    /// Of a task's host, if the cluster has that.
    pub(crate) host_state: Option<HostState>,
    /// What it is called, if another has its name.
    pub(crate) alias: Option<Name>,
}

/// A member that is to be deleted.
pub(crate) struct Dismissal {
    pub(crate) uid: Uid,
    pub(crate) why: String,
    pub(crate) kind: DismissalKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DismissalKind {
    /// Its host lets it finish, if it is busy.
    Graceful,
    /// A user has asked for it.
    Immediate,
    /// Its `ttl` is up, which waits for no work either.
    Expiry,
}

/// The live members of one part.
pub(crate) struct Crew {
    pub(crate) part: Part,
    pub(crate) members: Vec<Member>,
    /// The same ones, as users see them.
    pub(crate) vms: Vec<MemberVm>,
    pub(crate) groups: BTreeSet<HostGroup>,
    /// Those that count as outdated only because an operator drains their host.
    pub(crate) evicted: BTreeSet<Uid>,
    /// One that counts as outdated only because its affinity group is on another host.
    pub(crate) stray: Option<Uid>,
    /// A task's VM that differs from its entry only in its size, and keeps its disk.
    pub(crate) resizing: Option<Uid>,
    /// Where each outdated one is, and what it takes there. None for one that is queued.
    pub(super) outdated: BTreeMap<Uid, Option<Target>>,
    /// Those that may still be busy on a lost host. Others take their place, and they count again
    /// when it returns.
    pub(crate) lost: BTreeMap<Uid, MemberVm>,
    /// How many are being deleted, and must be gone before their successors are made.
    pub(crate) leaving: usize,
}

impl Crew {
    fn new(part: Part) -> Self {
        let (members, vms, groups, evicted, stray, resizing, outdated, lost, leaving) =
            Default::default();
        Self { part, members, vms, groups, evicted, stray, resizing, outdated, lost, leaving }
    }

    /// Call it again whenever more members have come to count as outdated.
    pub(super) fn locate_outdated(&mut self, index: &Index) {
        for member in self.members.iter().filter(|member| !member.is_current) {
            self.outdated
                .entry(member.uid)
                .or_insert_with(|| index.vm(member.uid).and_then(room_of));
        }
    }

    fn dismiss(&mut self, uids: BTreeSet<Uid>) -> btree_set::IntoIter<Uid> {
        let mut goes = self.members.iter().map(|member| uids.contains(&member.uid));
        self.vms.retain(|_| goes.next() != Some(true));
        self.members.retain(|member| !uids.contains(&member.uid));
        uids.into_iter()
    }

    pub(super) fn expired(&self) -> BTreeSet<Uid> {
        self.members.iter().filter(|member| member.is_expired).map(|member| member.uid).collect()
    }

    pub(crate) fn ready(&self) -> usize {
        self.vms.iter().filter(|vm| vm.ready).count()
    }

    pub(crate) fn updated(&self) -> usize {
        self.vms.iter().filter(|vm| vm.updated).count()
    }

    /// It has the members that it should, whatever they are doing.
    pub(crate) fn is_made(&self) -> bool {
        self.members.len() == self.part.replicas && self.updated() == self.part.replicas
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.ready() >= self.part.replicas
    }
}

impl Node {
    pub(crate) fn muster(&self, state: &State, charter: Charter) -> Muster {
        let images = charter.images(&state.index);
        self.muster_with(state, charter, images)
    }

    /// As it would be if the catalogue had these images.
    pub(crate) fn muster_with(
        &self,
        state: &State,
        charter: Charter,
        images: Vec<ImageSpec>,
    ) -> Muster {
        let (index, uid) = (&state.index, charter.uid);
        let mut crews: Vec<_> = charter.parts(&images).into_iter().map(Crew::new).collect();
        let (mut unwanted, mut leaving, mut newest) = (Vec::new(), Vec::new(), [0; 2]);
        let fronted = charter.blueprint.host().and_then(|host| index.fleet.hosts().get(host));
        let mut dismiss = |uid, why: &str, kind| {
            let why =
                format!("its {}, {}, {why}", charter.blueprint.kind(), charter.blueprint.name());
            unwanted.push(Dismissal { uid, why, kind });
        };
        for (member, entry) in index.members(uid).filter(|(_, entry)| !entry.is_withdrawn()) {
            let Some((head, owner)) = entry.head.as_ref().zip(entry.owner()) else { continue };
            let place = match crews.iter_mut().find(|crew| crew.part.has(&head.name, owner)) {
                _ if charter.is_deleting => Err("is deleted"),
                crew => crew.ok_or("no longer has it"),
            };
            newest = newest.max(if entry.is_live() { owner.rank } else { [0; 2] });
            let has_moved = owner.is_task && head.host.as_ref() != charter.blueprint.host();
            let host = || entry.target.as_ref().map(|to| to.host.clone());
            match place {
                Ok(crew) if entry.deleting => {
                    crew.leaving += usize::from(self.holds_up_successor(state, &crew.part, entry));
                    leaving.extend(has_moved.then(host));
                }
                // The task's new host cannot know that it never left the old host's queue.
                Ok(_) if has_moved && fronted.is_some() && self.is_surely_queued(state, entry) => {
                    dismiss(member, "has moved to another host", Graceful);
                }
                Ok(crew) => match absence(state, member, entry) {
                    None => self.enrol(state, crew, member, entry),
                    Some(Absence::Lost) => {
                        let Some(name) = index.shown_name(member) else { continue };
                        let updated = owner.revision == crew.part.owner.revision;
                        let (phase, host) = (Phase::Unknown, host());
                        crew.lost
                            .insert(member, MemberVm { name, phase, host, ready: false, updated });
                    }
                    Some(Absence::Abandoned) => dismiss(member, "has replaced it", Graceful),
                },
                Err(_) if entry.deleting && !entry.may_finish => leaving.push(host()),
                Err(why) => dismiss(member, why, Immediate),
            }
        }
        for crew in &mut crews {
            crew.dismiss(twins(crew)).for_each(|uid| dismiss(uid, "made it twice", Graceful));
            crew.stray = stray(state, crew);
            for member in &mut crew.members {
                member.is_current &= Some(member.uid) != crew.stray;
            }
            crew.locate_outdated(index);
        }
        Muster {
            note: index.note(uid).cloned().unwrap_or_default(),
            host_state: fronted.map(|fronted| self.state_of(state, fronted.agent)),
            alias: index.pools.alias_of(uid).or_else(|| index.tasks.alias_of(uid)),
            charter,
            images,
            crews,
            unwanted,
            leaving,
            newest,
        }
    }

    /// Whether a member that is being deleted must be gone before another is made in its place.
    fn holds_up_successor(&self, state: &State, part: &Part, entry: &VmEntry) -> bool {
        let fleet = &state.index.fleet;
        let Some(target) = entry.target.as_ref().filter(|_| entry.has_host(fleet)) else {
            return false;
        };
        let never_overlaps = part.update.is_none() || is_finishing(&state.index, entry);
        part.spec.at_most_once || (never_overlaps && !state.is_gone(target.agent))
    }

    pub(super) fn is_surely_queued(&self, state: &State, entry: &VmEntry) -> bool {
        entry.target.is_none() && !self.may_have_been_sent(state, entry)
    }

    fn enrol(&self, state: &State, crew: &mut Crew, uid: Uid, entry: &VmEntry) {
        let Some((head, owner)) = entry.head.as_ref().zip(entry.owner()) else { return };
        let Some(name) = state.index.shown_name(uid) else { return };
        let part = &crew.part;
        let copy = match entry.standing() {
            Standing::Admitted(claim, replica) => Some((&claim.host, replica)),
            _ => None,
        };
        let is_current = owner.revision == part.owner.revision && !is_remapped(state, part, entry);
        let Condition { phase, health, is_busy } =
            self.condition(state, part, uid, entry, is_current);
        let is_in_step = owner.stamp == part.owner.stamp;
        if let Some(((host, replica), group)) = copy.zip(part.spec.derived.group.as_ref())
            && let Some(id) =
                replica.group_id.as_ref().filter(|_| head.labels.contains(&group.label()))
        {
            crew.groups.insert(HostGroup {
                host: host.clone(),
                id: id.to_string(),
                name: group.name.clone(),
            });
        }
        crew.vms.push(MemberVm {
            name,
            phase,
            host: copy.map(|(host, _)| host.clone()),
            ready: health == Health::Ready,
            updated: is_current && is_in_step,
        });
        // One that has ended is replaced anyway, and its failure must still count.
        let is_evicted = is_current
            && health > Health::Failed
            && copy.is_some_and(|(host, _)| state.index.fleet.service(host) == Service::Draining)
            && !owner.is_task
            && fate(&state.index, entry).0 == Fate::Moving;
        crew.evicted.extend(is_evicted.then_some(uid));
        let working = copy.map(|(_, copy)| copy).filter(|_| health > Health::Failed);
        // Its host may have yet to hear of a `ttl` that was raised or taken out.
        let outlived = working.and_then(|copy| copy.outlived).zip(part.spec.ttl);
        let is_expired = outlived.is_some_and(|(outlived, ttl)| outlived.0 >= ttl.0);
        crew.members.push(Member {
            uid,
            name: head.name.clone(),
            health,
            age: Duration::ZERO,
            may_have_disk: entry.target.is_none() && self.may_have_been_sent(state, entry),
            is_busy: is_busy && !is_expired,
            is_expired,
            is_current: is_current && !is_evicted && !is_expired,
            is_in_step,
            setbacks: owner.setbacks,
        });
    }
}

fn room_of(entry: &VmEntry) -> Option<Target> {
    match entry.standing() {
        Standing::Admitted(claim, _) => Some(claim.target()),
        _ => entry.target.clone(),
    }
}

/// Of members that two tenders gave one name, the idle ones but the best.
fn twins(crew: &Crew) -> BTreeSet<Uid> {
    let members = || crew.members.iter().zip(&crew.vms);
    let aliased = members().filter(|(member, vm)| member.name != vm.name);
    let names: BTreeSet<_> = aliased.map(|(member, _)| &member.name).collect();
    let mut twins: Vec<_> = members().filter(|(member, _)| names.contains(&member.name)).collect();
    twins.sort_by_key(|(one, vm)| {
        // One with no host is not known to be possible, and so displaces none that has one.
        let is_placed = one.health > Health::Queued;
        (
            &one.name,
            Reverse((one.is_busy, is_placed, one.is_current, one.health, one.name == vm.name)),
        )
    });
    twins
        .windows(2)
        .filter(|pair| pair[0].0.name == pair[1].0.name && !pair[1].0.is_busy)
        .map(|pair| pair[1].0.uid)
        .collect()
}

/// The next idle member of a split affinity group to leave for the host that has most of it. The one
/// before it must have started there.
fn stray(state: &State, crew: &Crew) -> Option<Uid> {
    let group = crew.part.spec.derived.group.as_ref();
    let label = group.filter(|group| group.policy == GroupPolicy::Affinity)?.label();
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for (member, vm) in crew.members.iter().zip(&crew.vms) {
        let head = state.index.vm(member.uid).and_then(|entry| entry.head.as_ref());
        let host = vm.host.as_ref().and_then(|host| state.index.fleet.hosts().get(host));
        if let Some((head, Fronted { host, .. })) = head.zip(host)
            && head.labels.contains(&label)
            && vm.phase != Phase::Unknown
            && !host.is_draining()
        {
            hosts.entry((host.closure.is_none(), &host.name)).or_default().push((member, vm));
        }
    }
    // As placement chooses it.
    let (home, _) =
        hosts.iter().max_by_key(|((is_open, name), all)| (*is_open, all.len(), *name))?;
    let at_home = hosts.remove(&{ *home })?;
    let idle = hosts.into_values().flatten().filter(|(member, _)| !member.is_busy);
    let next = idle.min_by_key(|(member, _)| member.health)?;
    // With a surge, the one that is starting is its replacement, which would otherwise be surplus.
    let is_being_replaced = crew.members.len() > crew.part.replicas;
    let is_settled = at_home.iter().all(|(_, vm)| vm.phase != Phase::Starting);
    (is_being_replaced || is_settled).then_some(next.0.uid)
}
