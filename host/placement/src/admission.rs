//! Decides whether this host accepts a VM.
//!
//! Peers rank hosts from what they have heard, which may be stale, so the last word on capacity
//! is here. Invariant: nothing is held or admitted unless it fits beside all that already is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use shoal_model::{HostAdvert, Name, Rejection, Resources, Uid};

use crate::check_room;
use crate::group::has_member;

/// Long enough to take a name past a silent keeper; short enough that a dead placer costs little.
const HOLD_TIME: Duration = Duration::from_secs(5);

/// What a host sets aside for one VM.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub provider: Name,
    pub size: Resources,
    pub group: Option<Name>,
    /// No other member of its group may be here.
    pub is_alone: bool,
}

/// One host's account of its capacity.
#[derive(Debug, Default)]
pub struct Book {
    admitted: BTreeMap<Uid, (Resources, Option<Name>)>,
    grouped: BTreeSet<(Name, Uid)>,
    admitted_sum: Resources,
    holds: BTreeMap<Uid, (Grant, Instant)>,
}

impl Book {
    /// Sets room aside for a short while. Asking again renews it.
    pub fn hold(
        &mut self,
        host: &HostAdvert,
        unknown: &Resources,
        uid: Uid,
        grant: Grant,
        now: Instant,
    ) -> Result<(), Rejection> {
        self.holds.retain(|other, (_, until)| *until > now && *other != uid);
        if grant.is_alone && grant.group.as_ref().is_some_and(|group| self.has_group(group, now)) {
            return Err(has_member(&host.name));
        }
        let mut used = self.used();
        used += unknown;
        check_room(host, &used, &grant.size)?;
        self.holds.insert(uid, (grant, now + HOLD_TIME));
        Ok(())
    }

    /// What is admitted or held.
    pub fn used(&self) -> Resources {
        let mut used = self.admitted_sum.clone();
        self.holds.values().for_each(|(grant, _)| used += &grant.size);
        used
    }

    /// How many VMs that is, without this one's hold.
    pub fn count_beside(&self, uid: Uid) -> u32 {
        let holds = self.holds.len() - usize::from(self.holds.contains_key(&uid));
        (self.admitted.len() + holds).try_into().unwrap_or(u32::MAX)
    }

    /// Turns a hold that has not lapsed into an admission.
    pub fn admit(&mut self, uid: Uid, now: Instant) -> Option<Grant> {
        let (grant, _) = self.holds.remove(&uid).filter(|(_, until)| *until > now)?;
        self.restore(uid, grant.size.clone(), grant.group.clone());
        Some(grant)
    }

    /// Counts a VM that was admitted earlier, whether or not it still fits.
    pub fn restore(&mut self, uid: Uid, size: Resources, group: Option<Name>) {
        self.release(uid);
        self.admitted_sum += &size;
        self.grouped.extend(group.clone().map(|group| (group, uid)));
        self.admitted.insert(uid, (size, group));
    }

    pub fn drop_hold(&mut self, uid: Uid) {
        self.holds.remove(&uid);
    }

    pub fn drop_holds(&mut self) {
        self.holds.clear();
    }

    /// Frees a VM's room. Call it only once its provider has confirmed its absence.
    pub fn release(&mut self, uid: Uid) {
        if let Some((size, group)) = self.admitted.remove(&uid) {
            group.map(|group| self.grouped.remove(&(group, uid)));
            self.admitted_sum -= &size;
        }
    }

    pub fn size_of(&self, uid: Uid) -> Option<&Resources> {
        self.admitted.get(&uid).map(|(size, _)| size)
    }

    /// Whether a member of a server group is admitted or held.
    pub fn has_group(&self, group: &Name, now: Instant) -> bool {
        self.grouped.range((group.clone(), Uid::MIN)..=(group.clone(), Uid::MAX)).next().is_some()
            || self
                .holds
                .values()
                .any(|(grant, until)| *until > now && grant.group.as_ref() == Some(group))
    }
}
