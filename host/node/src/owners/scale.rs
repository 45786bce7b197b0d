//! Sets how many members a pool has.

use std::sync::Arc;

use shoal_cluster::Write;
use shoal_model::loss::sort_by_name;
use shoal_model::pool::{Pool, PoolSpec, check_replicas};
use shoal_model::{Count, Name, Uid};
use shoal_placement::Removal;

use super::{Charter, Dismissal, DismissalKind};
use crate::error::Result;
use crate::{Declare, Node, Outcome, Stored};

impl Node {
    /// With `force`, the members above the count go at once, busy or not.
    pub async fn scale_pool(
        self: &Arc<Self>,
        name: Name,
        replicas: Count,
        force: bool,
        how: Declare,
    ) -> Result<(Stored<Pool>, Outcome)> {
        check_replicas(replicas)?;
        let set = move |pool: &mut PoolSpec| {
            pool.replicas = replicas;
            Ok(())
        };
        let dry_run = how.dry_run;
        let (mut stored, outcome) = self.amend(name, set, how).await?;
        if !force {
            return Ok((stored, outcome));
        }
        let surplus = self.surplus_of(stored.value.uid, replicas);
        let losses = &mut stored.value.status.destroys;
        {
            let index = &self.state.lock().index;
            let forced = surplus.iter().flat_map(|one| index.losses_of(one.uid, &one.why, false));
            losses.splice(..0, forced.collect::<Vec<_>>());
        }
        sort_by_name(losses);
        losses.dedup_by(|later, first| (&later.vm, &later.host) == (&first.vm, &first.host));
        if !dry_run {
            let node = self.clone();
            self.take_request(async move { node.remove_members(&surplus, Write::default()).await })
                .await?;
        }
        Ok((stored, outcome))
    }

    /// The members above a count. Those that are finishing or lost go first.
    fn surplus_of(&self, pool: Uid, Count(replicas): Count) -> Vec<Dismissal> {
        let state = self.state.lock();
        let muster = Charter::find(&state.index, pool).map(|charter| self.muster(&state, charter));
        let Some(mut crew) = muster.and_then(|mut muster| muster.crews.pop()) else {
            return Vec::new();
        };
        crew.part.replicas = replicas.try_into().unwrap_or(usize::MAX);
        let finishing =
            state.index.members(pool).filter(|(_, vm)| vm.may_finish).map(|(uid, _)| uid);
        let uncounted: Vec<_> = finishing.chain(crew.lost.keys().copied()).collect();
        let extra = (crew.members.len() + uncounted.len()).saturating_sub(crew.part.replicas);
        let uids = uncounted.into_iter().chain(crew.surplus().map(|one| one.uid)).take(extra);
        let dismiss = |uid| Dismissal {
            kind: DismissalKind::Immediate,
            ..crew.dismissal(uid, Removal::Surplus, false)
        };
        uids.map(dismiss).collect()
    }
}
