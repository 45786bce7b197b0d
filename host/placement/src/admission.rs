//! Decides whether this host accepts a VM.
//!
//! Peers rank hosts from what they have heard, which may be stale, so the last word on capacity
//! is here. Invariant: nothing is held or admitted unless it fits beside all that already is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use shoal_model::{HostAdvert, Name, Rejection, Resources, Sizing, Uid};

use crate::check_room;
use crate::filter::lacking;
use crate::group::anti_affinity_rejection;

/// How long a hold lasts. That is long enough to register a name despite a silent keeper, and short
/// enough that a dead placer does not tie up room for long.
const HOLD_TIME: Duration = Duration::from_secs(5);

/// What a host sets aside for one VM.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub provider: Name,
    pub size: Resources,
    /// The size that the VM's spec asked for, which an edit may change before the VM is admitted.
    pub sizing: Sizing,
    pub group: Option<Name>,
    /// No other member of the VM's group may be here.
    pub is_alone: bool,
}

/// The first resource that a VM cannot have more of.
#[derive(Debug, PartialEq)]
pub struct Shortage {
    pub resource: String,
    /// How much the VM needs beyond what is already booked for it.
    pub needed: u64,
    pub free: u64,
}

/// One host's account of its capacity.
#[derive(Debug, Default)]
pub struct Allocations {
    admitted: BTreeMap<Uid, (Resources, Option<Name>)>,
    grouped: BTreeSet<(Name, Uid)>,
    admitted_sum: Resources,
    holds: BTreeMap<Uid, (Grant, Instant)>,
    /// The sizes that admitted VMs have been promised, until the edits that ask for them arrive.
    growths: BTreeMap<Uid, (Resources, Instant)>,
}

impl Allocations {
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
        self.growths.retain(|_, (_, until)| *until > now);
        if grant.is_alone && grant.group.as_ref().is_some_and(|group| self.has_group(group, now)) {
            return Err(anti_affinity_rejection(&host.name));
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
        self.growths.iter().for_each(|(uid, (size, _))| used += &self.excess(*uid, size));
        used
    }

    /// How much `size` is beyond what is booked for a VM.
    fn excess(&self, uid: Uid, size: &Resources) -> Resources {
        let mut excess = size.clone();
        self.size_of(uid).into_iter().for_each(|booked| excess -= booked);
        excess
    }

    /// Whether an admitted VM could have `size` as well as what is booked for it.
    pub fn check_growth(
        &self,
        host: &HostAdvert,
        unknown: &Resources,
        uid: Uid,
        size: &Resources,
        now: Instant,
    ) -> Result<(), Shortage> {
        let mut used = self.admitted_sum.clone();
        used += unknown;
        for (grant, _) in self.holds.values().filter(|(_, until)| *until > now) {
            used += &grant.size;
        }
        for (other, (size, until)) in &self.growths {
            if *other != uid && *until > now {
                used += &self.excess(*other, size);
            }
        }
        match lacking(&host.capacity, &used, &self.excess(uid, size)).next() {
            None => Ok(()),
            Some((name, needed)) => {
                let free = host.capacity.get(name).saturating_sub(used.get(name));
                Err(Shortage { resource: name.into(), needed, free })
            }
        }
    }

    /// Sets room aside for a short while, for a size that [`check_growth`](Self::check_growth) has
    /// just passed.
    pub fn hold_growth(&mut self, uid: Uid, size: &Resources, now: Instant) {
        // Either of two edits of one VM may win, so hold enough room for both sizes.
        let earlier = self.growths.remove(&uid).filter(|(_, until)| *until > now);
        let size = earlier.map_or_else(|| size.clone(), |(earlier, _)| earlier.cover(size));
        if self.admitted.contains_key(&uid) {
            self.growths.insert(uid, (size, now + HOLD_TIME));
        }
    }

    /// Books at least `size` for an admitted VM, if that fits.
    pub fn grow(
        &mut self,
        host: &HostAdvert,
        unknown: &Resources,
        uid: Uid,
        size: &Resources,
        now: Instant,
    ) -> Result<(), Shortage> {
        self.check_growth(host, unknown, uid, size, now)?;
        let excess = self.excess(uid, size);
        if let Some((booked, _)) = self.admitted.get_mut(&uid) {
            *booked += &excess;
            self.admitted_sum += &excess;
            self.growths.retain(|other, (held, _)| *other != uid || !booked.covers(held));
        }
        Ok(())
    }

    /// Books no more than `size` for a VM, and says whether that freed any room. Call it only once
    /// the guest cannot take more.
    pub fn shrink(&mut self, uid: Uid, size: &Resources) -> bool {
        let Some((booked, _)) = self.admitted.get_mut(&uid) else { return false };
        let mut spare = booked.clone();
        spare -= size;
        *booked -= &spare;
        self.admitted_sum -= &spare;
        spare != Resources::default()
    }

    /// How many VMs are admitted or held, not counting a hold for `uid`.
    pub fn count_beside(&self, uid: Uid) -> u32 {
        let holds = self.holds.len() - usize::from(self.holds.contains_key(&uid));
        (self.admitted.len() + holds).try_into().unwrap_or(u32::MAX)
    }

    /// Turns a hold into an admission, unless it has lapsed or was for another size.
    pub fn admit(&mut self, uid: Uid, sizing: Sizing, now: Instant) -> Option<Grant> {
        let hold = self.holds.remove(&uid);
        let (grant, _) = hold.filter(|(grant, until)| *until > now && grant.sizing == sizing)?;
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
        self.growths.remove(&uid);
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
