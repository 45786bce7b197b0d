//! Checks a pool or a task against the cluster before it is stored.

use std::sync::Arc;

use shoal_cluster::kinds::Declared;
use shoal_model::image::ImageSpec;
use shoal_model::loss::Loss;
use shoal_model::part::Blueprint;
use shoal_model::pool::{PoolSpec, PoolStatus};
use shoal_model::task::{TaskSpec, TaskStatus};
use shoal_model::{Name, Uid};

use super::Charter;
use crate::error::Result;
use crate::{Kind, Node, catalogue};

impl Node {
    async fn vet_blueprint(
        self: &Arc<Self>,
        blueprint: Blueprint,
        old: Option<Uid>,
        assumed: &[ImageSpec],
    ) -> Result<Vec<ImageSpec>> {
        let (uid, mut images) = (old.unwrap_or_else(|| self.scratch_uid()), Vec::new());
        let earlier = {
            let index = &self.state.lock().index;
            let old = Charter::find(index, uid);
            let recorded = old.as_ref().map(|old| old.images(index)).unwrap_or_default();
            let earlier = old.map(|old| old.parts(&recorded)).unwrap_or_default();
            for (path, vm, _) in blueprint.entries() {
                let Some(image) = &vm.image else { continue };
                match catalogue::resolve(index, image, assumed, &recorded) {
                    Ok(found) => images.extend(found.filter(|one| !images.contains(one))),
                    // It was a provider's own reference before the catalogue had that name.
                    Err(_) if earlier.iter().any(|part| part.spec.image == vm.image) => {}
                    Err(fault) => return Err(fault.under(&path).into()),
                }
            }
            earlier
        };
        for part in blueprint.parts(uid, [0; 2], &images) {
            let same = earlier.iter().find(|other| other.spec == part.spec);
            if same.is_some_and(|same| same.replicas >= part.replicas) {
                continue;
            }
            let try_out = async |name: Option<Name>| {
                let mut spec = part.member(name.unwrap_or_else(|| part.spec.name.clone()), 0);
                // Its group could keep it from the very hosts that would find a fault.
                spec.derived.group = None;
                self.try_out(&Arc::new(spec)).await
            };
            // The last member is the one that a range of addresses may not reach. A template that
            // stays as it was is held against a larger count only where the count is at fault.
            if let Err(fault) = try_out(part.last_name()).await
                && (same.is_none() || try_out(part.names().next()).await.is_ok())
            {
                return Err(fault.under(&part.path).into());
            }
        }
        Ok(images)
    }
}

impl Kind for PoolSpec {
    type Status = PoolStatus;
    const LINGERS: bool = true;

    async fn prepare(
        node: &Arc<Node>,
        spec: &Arc<Self>,
        old: Option<Uid>,
        assumed: &[ImageSpec],
    ) -> Result<Vec<ImageSpec>> {
        node.vet_blueprint(spec.clone().into(), old, assumed).await
    }

    fn destroys(status: &mut PoolStatus) -> &mut Vec<Loss> {
        &mut status.destroys
    }

    async fn status(node: &Node, uid: Uid, declared: &Declared<Self>) -> Result<PoolStatus> {
        let charter = Charter::of(&node.state.lock().index, uid, declared);
        node.pool_status(charter).await
    }
}

impl Kind for TaskSpec {
    type Status = TaskStatus;
    const LINGERS: bool = true;

    async fn prepare(
        node: &Arc<Node>,
        spec: &Arc<Self>,
        old: Option<Uid>,
        assumed: &[ImageSpec],
    ) -> Result<Vec<ImageSpec>> {
        node.vet_blueprint(spec.clone().into(), old, assumed).await
    }

    fn destroys(status: &mut TaskStatus) -> &mut Vec<Loss> {
        &mut status.destroys
    }

    async fn status(node: &Node, uid: Uid, declared: &Declared<Self>) -> Result<TaskStatus> {
        let charter = Charter::of(&node.state.lock().index, uid, declared);
        node.task_status(charter).await
    }
}
