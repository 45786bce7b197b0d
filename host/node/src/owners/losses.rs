//! Names the replicas that the spec of a pool or a task will destroy, so that users are told first.

use std::collections::BTreeSet;

use shoal_cluster::{Index, PlacementState};
use shoal_model::image::ImageSpec;
use shoal_model::loss::{Loss, sort_by_name};
use shoal_model::object::Spec;
use shoal_model::{Timestamp, Uid};
use shoal_placement::{Health, Removal, Replica};

use super::health::is_remapped;
use super::inventory::OwnerInventory;
use super::replica_set::{DeletionKind, ReplicaDeletion, ReplicaSet};
use super::spec::OwnerSpec;
use crate::view::ClusterView;

impl ReplicaSet {
    /// The replicas that will go, each with whether it is busy. Those that have finished are left
    /// out, since they are replaced whatever the spec says.
    fn doomed_replicas(&self, index: &Index, now: Timestamp) -> Vec<(ReplicaDeletion, bool)> {
        let surplus: BTreeSet<_> = self.surplus().map(|replica| replica.uid).collect();
        let is_past_ttl = |uid: Uid| match index.vm(uid).map(|entry| entry.placement_state()) {
            Some(PlacementState::Admitted(_, copy)) => {
                self.part.spec.ttl.is_some_and(|ttl| now.since(copy.scheduled_at) >= ttl.0)
            }
            _ => false,
        };
        let cannot_change_in_place = |uid: Uid| {
            let provider = index.vm(uid).and_then(|entry| entry.provider(&index.fleet));
            let provider = provider.filter(|it| it.ready && self.part.update.is_some());
            provider.is_some_and(|it| it.check_stop(&self.part.spec).is_err())
        };
        let doom = |replica: &Replica| {
            let is_outdated =
                !replica.is_current || (!replica.is_in_step && cannot_change_in_place(replica.uid));
            let is_expired = is_past_ttl(replica.uid);
            let removal = match surplus.contains(&replica.uid) {
                true => Removal::Surplus,
                false if is_expired || is_outdated => Removal::Outdated,
                false => return None,
            };
            let mut deletion = self.deletion(replica.uid, removal, is_expired);
            if removal == Removal::Outdated && !is_expired {
                deletion.why += " (it stays until its replacement is possible)";
            }
            Some((deletion, replica.is_busy && !is_expired))
        };
        let lost = self.lost.keys().map(|&uid| {
            let why = "its host is lost, so it no longer counts".into();
            (ReplicaDeletion { uid, why, kind: DeletionKind::Graceful }, true)
        });
        let replicas = self.replicas.iter().filter(|replica| replica.health != Health::Finished);
        replicas.filter_map(doom).chain(lost).collect()
    }
}

impl OwnerInventory {
    pub(crate) fn losses(&self, index: &Index, now: Timestamp) -> Vec<Loss> {
        let doomed: Vec<_> =
            self.sets.iter().flat_map(|set| set.doomed_replicas(index, now)).collect();
        let doomed = doomed.iter().map(|(deletion, is_busy)| (deletion, *is_busy));
        let all = doomed.chain(self.unwanted.iter().map(|deletion| (deletion, false)));
        let mut losses: Vec<_> =
            all.flat_map(|(it, is_busy)| index.losses_of(it.uid, &it.why, is_busy)).collect();
        sort_by_name(&mut losses);
        losses
    }
}

/// The replicas that were made from another reference than this entry of the catalogue gives.
pub(crate) fn losses_to_image(view: &ClusterView<'_>, image: &ImageSpec) -> Vec<Loss> {
    let (index, mut losses) = (&view.index, Vec::new());
    for spec in index.owners().into_iter().filter_map(|uid| OwnerSpec::find(index, uid)) {
        let mut images = spec.images(index);
        let Some(used) = images.iter_mut().find(|it| it.name() == image.name()) else { continue };
        *used = image.clone();
        for set in OwnerInventory::with_images(view, spec, images).sets {
            let uses_it = set.part.spec.image.as_ref().is_some_and(|named| image.is(named));
            for replica in set.replicas.iter().filter(|_| uses_it) {
                if index.vm(replica.uid).is_some_and(|entry| is_remapped(index, &set.part, entry)) {
                    let why = format!("{} follows the catalogue", set.part.spec.name);
                    losses.extend(index.losses_of(replica.uid, &why, replica.is_busy));
                }
            }
        }
    }
    sort_by_name(&mut losses);
    losses
}
