//! Sorts the members of a pool or a task, as the index has them. It acts on nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, btree_set};
use std::time::Duration;

use shoal_cluster::kinds::Note;
use shoal_cluster::{Fronted, Standing, VmEntry};
use shoal_model::api::HostState;
use shoal_model::image::ImageSpec;
use shoal_model::part::Part;
use shoal_model::pool::{GroupPolicy, HostGroup, MemberVm};
use shoal_model::upkeep::{Fate, Service};
use shoal_model::{Name, Phase, Uid};
use shoal_placement::{Health, Member};

use super::Charter;
use super::health::is_remapped;
use crate::Node;
use crate::node::State;
use crate::upkeep::fate;

pub(crate) struct Muster {
    pub(crate) charter: Charter,
    pub(crate) note: Note,
    pub(crate) images: Vec<ImageSpec>,
    pub(crate) crews: Vec<Crew>,
    /// Live members that no part wants, with why.
    pub(crate) unwanted: Vec<(Uid, &'static str)>,
    /// The hosts of the members that are being deleted, and that no part would want.
    pub(crate) leaving: Vec<Option<Name>>,
    /// The latest generation that a live member was made for.
    pub(crate) newest: [u64; 2],
    /// Of a task's host, if the cluster has that.
    pub(crate) host_state: Option<HostState>,
    /// What it is called, if another has its name.
    pub(crate) alias: Option<Name>,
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
}

impl Crew {
    fn dismiss(&mut self, uids: BTreeSet<Uid>) -> btree_set::IntoIter<Uid> {
        let mut goes = self.members.iter().map(|member| uids.contains(&member.uid));
        self.vms.retain(|_| goes.next() != Some(true));
        self.members.retain(|member| !uids.contains(&member.uid));
        uids.into_iter()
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
        let (index, uid) = (&state.index, charter.uid);
        let images = charter.images(index);
        let crew = |part| Crew {
            part,
            members: vec![],
            vms: vec![],
            groups: BTreeSet::new(),
            evicted: BTreeSet::new(),
        };
        let mut crews: Vec<_> = charter.parts(&images).into_iter().map(crew).collect();
        let (mut unwanted, mut leaving, mut newest) = (Vec::new(), Vec::new(), [0; 2]);
        for (member, entry) in index.members(uid).filter(|(_, entry)| !entry.is_withdrawn()) {
            let Some((head, owner)) = entry.head.as_ref().zip(entry.owner()) else { continue };
            let place = match crews.iter_mut().find(|crew| crew.part.has(&head.name, owner)) {
                _ if charter.is_deleting => Err("was deleted"),
                None => Err("no longer has it"),
                Some(_) if owner.is_task && head.host.as_ref() != charter.blueprint.host() => {
                    Err("has moved to another host")
                }
                Some(crew) => Ok(crew),
            };
            newest = newest.max(if entry.is_live() { owner.rank } else { [0; 2] });
            match place {
                Ok(_) if entry.deleting => {}
                Err(_) if entry.deleting => {
                    leaving.push(entry.target.as_ref().map(|to| to.host.clone()))
                }
                Err(why) => unwanted.push((member, why)),
                Ok(crew) => self.enrol(state, crew, member, entry),
            }
        }
        for crew in &mut crews {
            unwanted.extend(crew.dismiss(twins(crew)).map(|uid| (uid, "made it twice")));
            let strays = crew.dismiss(stray(state, crew).into_iter().collect());
            unwanted.extend(strays.map(|uid| (uid, "keeps its members on one host")));
        }
        let fronted = charter.blueprint.host().and_then(|host| index.fleet.hosts().get(host));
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

    fn enrol(&self, state: &State, crew: &mut Crew, uid: Uid, entry: &VmEntry) {
        let Some((head, owner)) = entry.head.as_ref().zip(entry.owner()) else { return };
        let (part, (phase, health)) = (&crew.part, self.health(state, &crew.part, uid, entry));
        let copy = match entry.standing() {
            Standing::Admitted(claim, replica) => Some((&claim.host, replica)),
            _ => None,
        };
        let is_current =
            owner.revision == part.owner.revision && !is_remapped(state, part, owner, entry);
        // One that keeps failing must not hold the room that the mended template needs.
        let is_failing = health == Health::Unready && copy.is_some_and(|(_, it)| it.is_backing_off);
        let health = if is_failing && !is_current { Health::Failed } else { health };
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
            name: state.index.alias_of(uid).unwrap_or_else(|| head.name.clone()),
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
        crew.members.push(Member {
            uid,
            name: head.name.clone(),
            health,
            age: Duration::ZERO,
            // One that is to run a script has no work until it has been reached.
            is_busy: copy.is_some_and(|(_, replica)| {
                replica.has_run
                    && !replica.ended
                    && (head.then.is_none() || replica.is_ready || replica.has_scripted)
            }),
            is_current: is_current && !is_evicted,
            is_in_step,
            setbacks: owner.setbacks,
        });
    }
}

/// Of members that two tenders gave one name, all but the best.
fn twins(crew: &Crew) -> BTreeSet<Uid> {
    let members = || crew.members.iter().zip(&crew.vms);
    let aliased = members().filter(|(member, vm)| member.name != vm.name);
    let names: BTreeSet<_> = aliased.map(|(member, _)| &member.name).collect();
    let mut twins: Vec<_> = members().filter(|(member, _)| names.contains(&member.name)).collect();
    twins.sort_by_key(|(one, vm)| {
        (&one.name, Reverse((one.is_current, one.is_busy, one.health, one.name == vm.name)))
    });
    twins
        .windows(2)
        .filter(|pair| pair[0].0.name == pair[1].0.name)
        .map(|pair| pair[1].0.uid)
        .collect()
}

/// The next member of a split affinity group to leave for the host that has most of it. The one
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
    let next = hosts.into_values().flatten().min_by_key(|(member, _)| member.health)?;
    at_home.iter().all(|(_, vm)| vm.phase != Phase::Starting).then_some(next.0.uid)
}
