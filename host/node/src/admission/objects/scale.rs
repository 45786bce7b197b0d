//! Sets how many VMs a pool has.

use std::sync::Arc;

use shoal_model::loss::sort_by_name;
use shoal_model::pool::{Pool, PoolSpec, check_replicas};
use shoal_model::{Count, Name, Uid};
use shoal_placement::Removal;

use super::{Declare, ObjectAdmission};
use crate::actor::Actor;
use crate::admission::{Outcome, Stored};
use crate::error::Result;
use crate::owners::{DeletionKind, OwnerInventory, ReplicaDeletion};
use crate::view::ClusterView;

impl ObjectAdmission {
    /// Sets a pool's count of VMs. With `force`, the VMs above the count go at once, busy or not.
    pub async fn scale(
        self: &Arc<Self>,
        actor: Actor,
        name: Name,
        replicas: Count,
        force: bool,
        how: Declare,
    ) -> Result<(Stored<Pool>, Outcome)> {
        check_replicas(replicas)?;
        let set_count = move |pool: &mut PoolSpec| {
            pool.replicas = replicas;
            Ok(())
        };
        let dry_run = how.dry_run;
        let (mut stored, outcome) = self.patch(actor.clone(), name, set_count, how).await?;
        if !force {
            return Ok((stored, outcome));
        }
        let surplus = forced_surplus(&self.peers.view(), stored.value.uid, replicas);
        let losses = &mut stored.value.status.destroys;
        let forced =
            surplus.iter().flat_map(|it| self.ledger.index().losses_of(it.uid, &it.why, false));
        losses.splice(..0, Vec::from_iter(forced));
        sort_by_name(losses);
        losses.dedup_by(|later, first| (&later.vm, &later.host) == (&first.vm, &first.host));
        if !dry_run {
            let vms = self.vms.clone();
            self.gate
                .run(async move { vms.delete_replicas(&actor, &surplus, Vec::new()).await })
                .await?;
        }
        Ok((stored, outcome))
    }
}

/// The VMs above a count. Those that are finishing or lost go first.
fn forced_surplus(
    view: &ClusterView<'_>,
    pool: Uid,
    Count(replicas): Count,
) -> Vec<ReplicaDeletion> {
    let Some(mut set) = OwnerInventory::find(view, pool).and_then(|mut pool| pool.sets.pop())
    else {
        return Vec::new();
    };
    set.part.replicas = replicas.try_into().unwrap_or(usize::MAX);
    let finishing = view.index.replicas(pool).filter(|(_, vm)| vm.may_finish).map(|(uid, _)| uid);
    let uncounted: Vec<_> = finishing.chain(set.lost.keys().copied()).collect();
    let extra = (set.replicas.len() + uncounted.len()).saturating_sub(set.part.replicas);
    let uids = uncounted.into_iter().chain(set.surplus().map(|replica| replica.uid)).take(extra);
    let kind = DeletionKind::Immediate;
    uids.map(|uid| ReplicaDeletion { kind, ..set.deletion(uid, Removal::Surplus, false) }).collect()
}
