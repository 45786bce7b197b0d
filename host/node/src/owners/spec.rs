//! What a pool or a task asks for now.

use std::sync::Arc;

use shoal_cluster::kinds::Declared;
use shoal_cluster::{Index, Indexed};
use shoal_model::image::ImageSpec;
use shoal_model::part::{PoolOrTask, ReplicaTemplate};
use shoal_model::{Subject, Timestamp, Uid};

use crate::rules::find_image;

pub(crate) struct OwnerSpec {
    pub(crate) uid: Uid,
    pub(crate) blueprint: PoolOrTask,
    /// The generation, and its writer.
    pub(crate) rank: [u64; 2],
    pub(crate) is_deleting: bool,
    /// When a user last changed or deleted the owner.
    pub(crate) changed_at: Timestamp,
    /// The catalogue's entries for its images, as they were at that change.
    recorded_images: Vec<ImageSpec>,
}

impl OwnerSpec {
    pub(crate) fn find(index: &Index, uid: Uid) -> Option<Self> {
        let pool = index.pools.get(uid).map(|pool| Self::of(index, uid, pool));
        pool.or_else(|| index.tasks.get(uid).map(|task| Self::of(index, uid, task)))
    }

    pub(crate) fn of<S: Indexed>(index: &Index, uid: Uid, declared: &Declared<S>) -> Self
    where
        PoolOrTask: From<Arc<S>>,
    {
        let deleted_at = S::objects(index).deleted_at(uid);
        Self {
            uid,
            blueprint: declared.spec.clone().into(),
            rank: [declared.generation, declared.writer.to_u64()],
            is_deleting: deleted_at.is_some(),
            changed_at: deleted_at.unwrap_or(declared.at),
            recorded_images: declared.images.clone(),
        }
    }

    /// Whether the index still has this very version.
    pub(crate) fn is_latest(&self, index: &Index) -> bool {
        Self::find(index, self.uid)
            .is_some_and(|now| (now.rank, now.is_deleting) == (self.rank, self.is_deleting))
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject::of(self.blueprint.kind(), self.blueprint.name(), self.uid)
    }

    /// The images that the owner names, as the catalogue has them or last had them.
    pub(crate) fn images(&self, index: &Index) -> Vec<ImageSpec> {
        let note = index.note(self.uid).filter(|note| note.observed == self.rank);
        let recorded =
            || note.into_iter().flat_map(|note| &note.images).chain(&self.recorded_images);
        let mut images = Vec::<ImageSpec>::new();
        for image in self.blueprint.entries().into_iter().flat_map(|(_, vm, _)| &vm.image) {
            if !images.iter().any(|entry| entry.is(image)) {
                images.extend(find_image(index, image, recorded()));
            }
        }
        images
    }

    /// The template and count of each set of replicas.
    pub(crate) fn parts(&self, images: &[ImageSpec]) -> Vec<ReplicaTemplate> {
        self.blueprint.parts(self.uid, self.rank, images)
    }
}
