//! Sorts all the VMs of one owner into those that it wants and those that it does not.

use shoal_cluster::VmEntry;
use shoal_cluster::kinds::{ControllerNote, Intent};
use shoal_model::api::HostState;
use shoal_model::image::ImageSpec;
use shoal_model::part::ReplicaTemplate;
use shoal_model::pool::MemberVm;
use shoal_model::{Name, Phase, Uid};
use shoal_placement::Health;

use super::DeletionKind::{Graceful, Immediate};
use super::health::{UncountedReason, why_uncounted};
use super::replica_set::{ReplicaDeletion, ReplicaSet};
use super::spec::OwnerSpec;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::rpc::Peers;
use crate::rules::{is_finishing, is_surely_queued};
use crate::view::ClusterView;

pub(crate) struct OwnerInventory {
    pub(crate) spec: OwnerSpec,
    /// What the owner's controller last told the cluster.
    pub(crate) note: ControllerNote,
    pub(crate) images: Vec<ImageSpec>,
    pub(crate) sets: Vec<ReplicaSet>,
    /// Replicas that belong in no set.
    pub(crate) unwanted: Vec<ReplicaDeletion>,
    /// The hosts of the replicas that are being deleted, and that no set would want.
    pub(crate) leaving: Vec<Option<Name>>,
    /// The latest generation, with its writer, that a live replica was made for.
    pub(crate) newest: [u64; 2],
    /// The state of a task's host, if the cluster has that host.
    pub(crate) host_state: Option<HostState>,
    /// What the owner is called, if another has its name.
    pub(crate) alias: Option<Name>,
}

impl OwnerInventory {
    pub(crate) fn find(view: &ClusterView<'_>, uid: Uid) -> Option<Self> {
        OwnerSpec::find(&view.index, uid).map(|spec| Self::of(view, spec))
    }

    pub(crate) fn of(view: &ClusterView<'_>, spec: OwnerSpec) -> Self {
        let images = spec.images(&view.index);
        Self::with_images(view, spec, images)
    }

    /// The inventory as it would be if the catalogue had these images.
    pub(super) fn with_images(
        view: &ClusterView<'_>,
        spec: OwnerSpec,
        images: Vec<ImageSpec>,
    ) -> Self {
        let (index, blueprint) = (&view.index, &spec.blueprint);
        let mut sets: Vec<_> = spec.parts(&images).into_iter().map(ReplicaSet::new).collect();
        let (mut unwanted, mut leaving, mut newest) = (Vec::new(), Vec::new(), [0; 2]);
        let task_host = blueprint.host().and_then(|host| index.fleet.hosts().get(host));
        let mut delete = |uid, why: &str, kind| {
            let why = format!("its {}, {}, {why}", blueprint.kind(), blueprint.name());
            unwanted.push(ReplicaDeletion { uid, why, kind });
        };
        for (uid, entry) in index.replicas(spec.uid).filter(|(_, entry)| !entry.is_withdrawn()) {
            let Some((head, owner)) = entry.head.as_ref().zip(entry.owner()) else { continue };
            let set = match sets.iter_mut().find(|set| set.part.has(&head.name, owner)) {
                _ if spec.is_deleting => Err("is deleted"),
                set => set.ok_or("no longer has it"),
            };
            newest = newest.max(if entry.is_live() { owner.rank } else { [0; 2] });
            let has_moved = owner.is_task && head.host.as_ref() != blueprint.host();
            let host = || entry.target.as_ref().map(|to| to.host.clone());
            match set {
                Ok(set) if entry.deleting => {
                    if holds_up_successor(view, &set.part, entry) {
                        set.leaving += 1;
                        set.finishing += usize::from(is_finishing(index, entry));
                    }
                    leaving.extend(has_moved.then(host));
                }
                // Only the old host knows that the VM never left its queue, so the old host deletes
                // it.
                Ok(_) if has_moved && task_host.is_some() && is_surely_queued(view, entry) => {
                    delete(uid, "has moved to another host", Graceful);
                }
                Ok(set) => match why_uncounted(view, uid, entry) {
                    None => set.add(view, uid, entry),
                    Some(UncountedReason::Lost) => {
                        let Some(name) = index.shown_name(uid) else { continue };
                        let updated = owner.revision == set.part.owner.revision;
                        let (phase, host) = (Phase::Unknown, host());
                        set.lost.insert(uid, MemberVm { name, phase, host, ready: false, updated });
                    }
                    Some(UncountedReason::Abandoned) => delete(uid, "has replaced it", Graceful),
                },
                Err(_) if entry.deleting && !entry.may_finish => leaving.push(host()),
                Err(why) => delete(uid, why, Immediate),
            }
        }
        for set in &mut sets {
            set.take_twins().into_iter().for_each(|uid| delete(uid, "made it twice", Graceful));
            set.mark_stray(index);
            set.locate_outdated(index);
        }
        Self {
            note: index.note(spec.uid).cloned().unwrap_or_default(),
            host_state: task_host.map(|host| view.membership.state_of(host.agent)),
            alias: index.pools.alias_of(spec.uid).or_else(|| index.tasks.alias_of(spec.uid)),
            spec,
            images,
            sets,
            unwanted,
            leaving,
            newest,
        }
    }

    /// Takes each VM of a task that can be resized in place off the list of those to replace.
    pub(crate) async fn spare_resizable(&mut self, ledger: &Ledger, peers: &Peers) -> Result<()> {
        for set in self.sets.iter_mut().filter(|set| set.part.update.is_none()) {
            let outdated = set.replicas.iter_mut().filter(|replica| !replica.is_current);
            for replica in outdated.filter(|replica| replica.health > Health::Failed) {
                let Some(Intent { spec, .. }) = ledger.intent(replica.uid).await? else { continue };
                let owner = spec.derived.owner.as_ref();
                // A concurrent edit of the VM may have left it the new size with the old revision.
                if owner.is_some_and(|owner| owner.revision != set.part.owner.revision)
                    && (spec.sizing() == set.part.spec.sizing()
                        || may_resize(&peers.view(), replica.uid))
                    && set.part.resize(&spec).is_some()
                {
                    (replica.is_current, set.resizing) = (true, Some(replica.uid));
                }
            }
        }
        Ok(())
    }
}

/// Whether a VM's provider may be able to resize it. A disk is destroyed for a new size only on its
/// provider's own word that it cannot resize.
fn may_resize(view: &ClusterView<'_>, uid: Uid) -> bool {
    view.index.vm(uid).is_some_and(|entry| {
        !is_surely_queued(view, entry)
            && entry.provider(&view.index.fleet).is_none_or(|it| !it.ready || it.can_resize())
    })
}

/// Whether a replica that is being deleted must be gone before another is made in its place.
fn holds_up_successor(view: &ClusterView<'_>, part: &ReplicaTemplate, entry: &VmEntry) -> bool {
    let Some(target) = entry.target.as_ref().filter(|_| entry.has_host(&view.index.fleet)) else {
        return false;
    };
    let never_overlaps = part.update.is_none() || is_finishing(&view.index, entry);
    part.spec.at_most_once || (never_overlaps && !view.is_gone(target.agent))
}
