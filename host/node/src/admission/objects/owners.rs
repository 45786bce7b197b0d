//! Checks a pool or a task against the cluster before it is stored.

use std::sync::Arc;

use shoal_model::image::ImageSpec;
use shoal_model::loss::Loss;
use shoal_model::part::PoolOrTask;
use shoal_model::pool::{PoolSpec, PoolStatus};
use shoal_model::task::{TaskSpec, TaskStatus};
use shoal_model::{Name, Uid};

use super::{Kind, ObjectAdmission};
use crate::actor::Actor;
use crate::error::Result;
use crate::owners::OwnerSpec;
use crate::rules::resolve_image;

impl Kind for PoolSpec {
    const LINGERS: bool = true;

    async fn validate(
        objects: &ObjectAdmission,
        _: &Actor,
        spec: &Arc<Self>,
        old: Option<Uid>,
        assumed: &[ImageSpec],
    ) -> Result<Vec<ImageSpec>> {
        objects.validate_owner(spec.clone().into(), old, assumed).await
    }

    fn destroys(status: &mut PoolStatus) -> &mut Vec<Loss> {
        &mut status.destroys
    }
}

impl Kind for TaskSpec {
    const LINGERS: bool = true;

    async fn validate(
        objects: &ObjectAdmission,
        _: &Actor,
        spec: &Arc<Self>,
        old: Option<Uid>,
        assumed: &[ImageSpec],
    ) -> Result<Vec<ImageSpec>> {
        objects.validate_owner(spec.clone().into(), old, assumed).await
    }

    fn destroys(status: &mut TaskStatus) -> &mut Vec<Loss> {
        &mut status.destroys
    }
}

impl ObjectAdmission {
    /// Looks up each image, and has hosts validate each template that is new or has grown.
    async fn validate_owner(
        &self,
        blueprint: PoolOrTask,
        old: Option<Uid>,
        assumed: &[ImageSpec],
    ) -> Result<Vec<ImageSpec>> {
        let (uid, mut images) = (old.unwrap_or_else(|| self.rt.scratch_uid()), Vec::new());
        let earlier = {
            let index = self.ledger.index();
            let old = OwnerSpec::find(&index, uid);
            let recorded = old.as_ref().map(|old| old.images(&index)).unwrap_or_default();
            let earlier = old.map(|old| old.parts(&recorded)).unwrap_or_default();
            for (path, vm, _) in blueprint.entries() {
                let Some(image) = &vm.image else { continue };
                match resolve_image(&index, image, assumed, &recorded) {
                    Ok(found) => images.extend(found.filter(|it| !images.contains(it))),
                    // The image was a provider's own reference before the catalogue had that name.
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
            let validate = async |name: Option<Name>| {
                let mut spec = part.member(name.unwrap_or_else(|| part.spec.name.clone()), 0);
                // A server group could keep the VM from the very hosts that would find a fault.
                spec.derived.group = None;
                self.scheduler.validate(&Arc::new(spec)).await
            };
            // The last VM is the one that a range of addresses may not reach. If only the count has
            // changed, a fault that the first VM shares is not this request's, and is let through.
            if let Err(fault) = validate(part.last_name()).await
                && (same.is_none() || validate(part.names().next()).await.is_ok())
            {
                return Err(fault.under(&part.path).into());
            }
        }
        Ok(images)
    }
}
