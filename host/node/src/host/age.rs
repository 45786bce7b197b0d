//! How long a host has had a VM, by a clock that no change of the date can move.
//!
//! A `ttl`, a back-off and the wait for a guest are all measured in this age.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Answer, Claim, Held};
use shoal_cluster::{ClaimHead, Record, Standing, VmEntry};
use shoal_model::{Stopwatch, Uid};

use super::holding::Holding;
use super::tend::Memory;
use crate::Node;
use crate::error::Result;
use crate::peers::{Request, Response};

/// A reboot loses the time since the last lap. Laps are at least this far apart, and a tenth of
/// the age, so that an old VM costs few writes.
pub(super) const LAP_GAP: Duration = Duration::from_secs(600);

impl Node {
    pub(super) fn age(&self, holding: &Holding) -> Duration {
        match holding.held.age {
            Some(stopwatch) => stopwatch.elapsed(self.uptime()),
            // An earlier release took the VM, and noted only the date.
            None => self.now().since(holding.held.scheduled_at),
        }
    }

    /// Puts the age on disk from time to time, and sets it going again after a reboot.
    pub(super) async fn save_age(
        self: &Arc<Self>,
        uid: Uid,
        holding: &mut Holding,
        memory: &mut Memory,
    ) -> Result<()> {
        let (age, now) = (self.age(holding), self.uptime());
        let since_lap = holding.held.age.and_then(|stopwatch| stopwatch.since_lap(now));
        if since_lap.is_none_or(|unsaved| unsaved >= LAP_GAP.max(age / 10)) {
            if holding.held.age.is_none() {
                let Held { started_at, scheduled_at, .. } = holding.held;
                holding.start_age = started_at.map(|at| at.since(scheduled_at));
            }
            holding.held.age = Some(Stopwatch::showing(age, now));
            // No other agent can read it, so it waits for the next claim.
            self.publish(self.holding_write(uid, holding, None)).await?;
            memory.holding = Some(holding.clone().into());
        }
        Ok(())
    }

    pub(crate) async fn age_here(&self, uid: Uid) -> Result<Option<Duration>> {
        Ok(self.read_holding(uid).await?.map(|holding| self.age(&holding)))
    }

    /// How much of a `ttl` a VM has used up. None if no host is known to have it.
    ///
    /// Its host is asked. If that is silent, this is an estimate from the two wall clocks.
    pub async fn vm_age(self: &Arc<Self>, uid: Uid) -> Result<Option<Duration>> {
        let records = self.bundle(uid).await?;
        let entry = VmEntry::of(&records);
        let Some(place) = copy_that_counts(&entry) else { return Ok(None) };
        let is_in_sight = self.sees(&self.state.lock(), place.agent);
        if is_in_sight
            && let Ok(Response::Age(Some(age))) = self.call(place.agent, Request::Age { uid }).await
        {
            return Ok(Some(age));
        }
        let mut claims = records.iter().filter_map(Record::read::<Claim>);
        let claim = claims.find(|claim| (&claim.host, claim.agent) == (&place.host, place.agent));
        Ok(claim.and_then(|claim| match claim.answer {
            Answer::Held(held) => Some(self.now().since(held.scheduled_at)),
            _ => None,
        }))
    }
}

/// Until a replacement has run, the VM may go back to an older copy, and to that copy's age.
fn copy_that_counts(entry: &VmEntry) -> Option<&ClaimHead> {
    match entry.standing() {
        Standing::Admitted(claim, copy) if copy.has_run => Some(claim),
        _ => {
            let kept = entry.replicas().filter(|(_, copy)| copy.yielded.is_none());
            kept.min_by_key(|(claim, _)| claim.answers).map(|(claim, _)| claim)
        }
    }
}
