//! Asks where a VM would go, without holding any room.

use std::sync::Arc;

use shoal_cluster::kinds::Target;
use shoal_model::document::Invalid;
use shoal_model::pull::PullState;
use shoal_model::{Uid, VmSpec};

use super::Scheduler;
use super::choose::{Choice, PlacementOptions};
use crate::error::Result;

/// Whether a VM that must leave its host could start afresh on another.
pub(crate) enum Destination {
    Ready,
    /// A host has room, and is getting the image.
    Pulling,
    None(String),
}

impl Scheduler {
    pub(crate) async fn dry_run(&self, vm: &Arc<VmSpec>, options: PlacementOptions) -> Choice {
        // Ties break by the uid, so asking again about a VM that exists names the same host.
        let uid = options.away_from.unwrap_or_else(|| self.rt.scratch_uid());
        self.choose(uid, vm, PlacementOptions { dry_run: true, ..options }).await.0
    }

    /// Where such a VM would go now, or why no host would take it.
    pub(crate) async fn find_host(
        &self,
        vm: &Arc<VmSpec>,
        options: PlacementOptions,
    ) -> Result<Target, String> {
        match self.dry_run(vm, options).await {
            Choice::Host { target, .. } => Ok(target),
            Choice::Nowhere { unplaced, .. } => Err(unplaced.message),
        }
    }

    /// Refuses a spec that is invalid on every host which could take it.
    pub(crate) async fn validate(&self, vm: &Arc<VmSpec>) -> Result<(), Invalid> {
        match self.dry_run(vm, PlacementOptions::default()).await {
            Choice::Nowhere { unplaced, .. } => unplaced.fault(vm).map_or(Ok(()), Err),
            Choice::Host { .. } => Ok(()),
        }
    }

    /// Looks for another host for a VM that must leave its own. With `may_pull`, the host that
    /// would take the VM gets its image first, since that may have left its registry since the VM
    /// was made.
    pub(crate) async fn find_destination(
        &self,
        uid: Uid,
        vm: &Arc<VmSpec>,
        may_pull: bool,
    ) -> Destination {
        let options = PlacementOptions { away_from: Some(uid), ..PlacementOptions::default() };
        let host = match self.find_host(vm, options).await {
            Ok(target) if may_pull => target.host,
            Ok(_) => return Destination::Ready,
            Err(cause) => return Destination::None(cause),
        };
        // The pull is named for the VM, so that every agent which asks follows the same one.
        match self.images.pull_for(&uid.to_name(), &host, vm).await {
            None => Destination::Ready,
            Some(pull) if pull.state == PullState::Pulling => Destination::Pulling,
            Some(pull) => {
                Destination::None(format!("{host} cannot pull its image: {}", pull.message))
            }
        }
    }
}
