//! The status of an entry in the catalogue.

use std::collections::BTreeSet;

use shoal_cluster::Index;
use shoal_cluster::kinds::Declared;
use shoal_model::image::{ImageSpec, ImageStatus};
use shoal_model::{Uid, VmSpec};

use super::{HasStatus, ObjectQueries};
use crate::error::Result;
use crate::owners::losses_to_image;

impl HasStatus for ImageSpec {
    type Status = ImageStatus;

    async fn status(
        queries: &ObjectQueries,
        _: Uid,
        declared: &Declared<Self>,
    ) -> Result<ImageStatus> {
        let view = queries.peers.view();
        let Index { pools, tasks, .. } = &*view.index;
        let uses_it = |vm: &VmSpec| vm.image.as_ref().is_some_and(|image| declared.spec.is(image));
        let pools = pools.uids().filter_map(|uid| Some(&pools.get(uid)?.spec));
        let pools = pools
            .filter(|pool| uses_it(&pool.template.0))
            .map(|pool| format!("pool/{}", pool.name));
        let tasks = tasks.uids().filter_map(|uid| Some(&tasks.get(uid)?.spec)).filter(|task| {
            task.vm.iter().chain(task.pool.iter().map(|pool| &pool.template.0)).any(uses_it)
        });
        let used_by =
            BTreeSet::from_iter(pools.chain(tasks.map(|task| format!("task/{}", task.name))));
        let destroys = losses_to_image(&view, &declared.spec);
        Ok(ImageStatus { used_by: Vec::from_iter(used_by), destroys })
    }
}
