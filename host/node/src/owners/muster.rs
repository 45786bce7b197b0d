//! Sorts the members of a pool or a task, as the index has them. It acts on nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use shoal_cluster::kinds::Note;
use shoal_cluster::{Standing, VmEntry};
use shoal_model::api::HostState;
use shoal_model::image::ImageSpec;
use shoal_model::life::Restart;
use shoal_model::part::Part;
use shoal_model::pool::{GroupPolicy, HostGroup, MemberVm};
use shoal_model::{MemberId, Name, OnHostLost, Phase, Power, Uid};
use shoal_placement::{Health, Member};

use super::Charter;
use crate::Node;
use crate::node::State;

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
    pub(crate) has_alias: bool,
}

/// The live members of one part.
pub(crate) struct Crew {
    pub(crate) part: Part,
    pub(crate) members: Vec<Member>,
    /// The same ones, as users see them.
    pub(crate) vms: Vec<MemberVm>,
    pub(crate) groups: BTreeSet<HostGroup>,
}

impl Crew {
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
        let crew = |part| Crew { part, members: vec![], vms: vec![], groups: BTreeSet::new() };
        let mut crews: Vec<_> = charter.parts(&images).into_iter().map(crew).collect();
        let (mut unwanted, mut leaving, mut newest) = (Vec::new(), Vec::new(), [0; 2]);
        for (member, entry) in index.members(uid).filter(|(_, entry)| !entry.is_withdrawn()) {
            let Some((head, owner)) = entry.head.as_ref().zip(entry.owner()) else { continue };
            let holder = index.vm_named(&head.name).filter(|(other, _)| *other != member);
            let place = match crews.iter_mut().find(|crew| crew.part.has(&head.name, owner)) {
                _ if charter.is_deleting => Err("was deleted"),
                None => Err("no longer has it"),
                Some(_) if owner.is_task && head.host.as_ref() != charter.bundle.host() => {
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
                Ok(_)
                    if holder.is_some_and(|(_, other)| {
                        other.owner().is_some_and(|it| it.uid == uid)
                    }) =>
                {
                    unwanted.push((member, "made it twice"));
                }
                Ok(crew) => self.enrol(state, crew, member, entry),
            }
        }
        for crew in &mut crews {
            unwanted.extend(strays(state, crew).map(|uid| (uid, "keeps its members on one host")));
        }
        let fronted = charter.bundle.host().and_then(|host| index.fleet.hosts().get(host));
        Muster {
            note: index.note(uid).cloned().unwrap_or_default(),
            host_state: fronted.map(|fronted| self.state_of(state, fronted.agent)),
            has_alias: index.pools.alias_of(uid).or_else(|| index.tasks.alias_of(uid)).is_some(),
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
        let (part, (phase, health)) = (&crew.part, self.health(state, entry));
        let copy = match entry.standing() {
            Standing::Admitted(claim, replica) => Some((&claim.host, replica)),
            _ => None,
        };
        // The disk of a task's VM is worth more than following the catalogue.
        let follows = copy.filter(|(_, replica)| part.update.is_some() || !replica.has_run);
        let is_remapped =
            follows.and_then(|(_, it)| it.image_ref.as_deref()).is_some_and(|(key, used)| {
                part.spec.derived.refs.iter().flat_map(|refs| refs.get(key)).any(|now| now != used)
            });
        let is_current = owner.revision == part.owner.revision && !is_remapped;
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
            ready: health == Health::Ready && (head.power == Power::Running || is_in_step),
            updated: is_current && is_in_step,
        });
        crew.members.push(Member {
            uid,
            name: head.name.clone(),
            health,
            age: Duration::ZERO,
            is_busy: copy.is_some_and(|(_, replica)| replica.has_run && !replica.ended),
            is_current,
            is_in_step,
            setbacks: owner.setbacks,
        });
    }

    fn health(&self, state: &State, entry: &VmEntry) -> (Phase, Health) {
        let (Some(head), Standing::Admitted(claim, copy)) = (&entry.head, entry.standing()) else {
            let health = if entry.target.is_some() { Health::Unready } else { Health::Queued };
            return (Phase::Pending, health);
        };
        let is_pooled = entry.owner().is_some_and(|owner| owner.pool.is_some());
        let has_ended = copy.ended && copy.boot >= head.boot;
        let restarts = match head.restart {
            Restart::Never => false,
            Restart::OnFailure => copy.phase == Phase::Failed,
            Restart::Always => true,
        };
        let is_placed_again = head.on_host_lost == OnHostLost::Replace && entry.should_run();
        let is_seen = self.sees(state, claim.agent);
        let health = match (has_ended, head.power) {
            _ if !is_placed_again && is_gone_for_good(state, &claim.host, claim.agent) => {
                return (Phase::Failed, Health::Failed);
            }
            (true, _) if copy.has_vanished => Health::Failed,
            (true, Power::Running) if is_pooled && !restarts => match copy.phase {
                Phase::Failed => Health::Failed,
                _ => Health::Finished,
            },
            _ if !is_seen && state.is_gone(claim.agent) && state.may_judge() => Health::Unready,
            _ if !is_seen || copy.phase == Phase::Unknown => Health::Unseen,
            (true, Power::Stopped) if copy.phase == Phase::Stopped => Health::Ready,
            (true, Power::Running) if copy.phase == Phase::Succeeded && !restarts => Health::Ready,
            (false, Power::Running) if copy.is_ready && copy.boot >= head.boot => Health::Ready,
            _ => Health::Unready,
        };
        (if is_seen { copy.phase } else { Phase::Unknown }, health)
    }
}

/// Its host was forgotten; or has joined again, has listed its VMs, and lacks this one.
fn is_gone_for_good(state: &State, host: &Name, agent: MemberId) -> bool {
    let fleet = &state.index.fleet;
    fleet.has_departed(agent)
        && match fleet.hosts().get(host).map(|fronted| &fronted.host.providers) {
            Some(all) => state.is_gone(agent) && !all.is_empty() && all.iter().all(|one| one.ready),
            None => fleet.is_forgotten(agent),
        }
}

/// Takes out the members of a split affinity group that are not on its oldest member's host.
fn strays(state: &State, crew: &mut Crew) -> impl Iterator<Item = Uid> + use<> {
    let group = crew.part.spec.derived.group.as_ref();
    let label =
        group.filter(|group| group.policy == GroupPolicy::Affinity).map(|group| group.label());
    let placed = crew.members.iter().zip(&crew.vms).filter_map(|(member, vm)| {
        let head = state.index.vm(member.uid)?.head.as_ref()?;
        let counts = head.labels.contains(label.as_ref()?) && vm.phase != Phase::Unknown;
        counts.then_some((head.created_at, member.uid, vm.host.as_ref()?))
    });
    let placed: Vec<_> = placed.collect();
    let home = placed.iter().min().map(|(.., host)| *host);
    let away = placed.iter().filter(|(.., host)| Some(*host) != home);
    let away: BTreeSet<_> = away.map(|(_, uid, _)| *uid).collect();
    let mut goes = crew.members.iter().map(|member| away.contains(&member.uid));
    crew.vms.retain(|_| goes.next() != Some(true));
    crew.members.retain(|member| !away.contains(&member.uid));
    away.into_iter()
}
