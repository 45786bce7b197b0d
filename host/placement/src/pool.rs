//! Decides which members of a pool go, and how many are made. A settled pool gets no step.
//!
//! Invariants: no busy member is removed. An update removes no ready member unless
//! `replicas - max_unavailable` stay ready, none at all while that many new ones have yet to prove
//! themselves, and none whose replacement is not known to be possible.

use std::cmp::Reverse;
use std::time::Duration;

use shoal_model::pool::{MAX_REPLICAS, Strategy, Update};
use shoal_model::{Name, Uid};

use shoal_model::backoff;

const FIRST_REPLACEMENT: Duration = Duration::from_secs(1);
const LONGEST_REPLACEMENT: Duration = Duration::from_secs(300);

/// A replica's health, ordered from the least useful to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Finished,
    Failed,
    /// No host has admitted the replica.
    Queued,
    Unready,
    /// The replica's host is silent, so the replica may well be ready.
    Unseen,
    Ready,
}

/// What planning needs to know of one member of a pool.
#[derive(Clone, Debug)]
pub struct Replica {
    pub uid: Uid,
    pub name: Name,
    pub health: Health,
    /// How long the replica has had its current `health`.
    pub age: Duration,
    /// The replica looks queued, but a host may have it without this agent having heard.
    pub may_have_disk: bool,
    /// The replica has work that it must be left to finish.
    pub is_busy: bool,
    /// The replica's `ttl` is up. It then counts as neither busy nor current.
    pub is_expired: bool,
    /// The replica matches the template in everything that would require replacing it.
    pub is_current: bool,
    /// The replica has the template's values for the fields that can change in place.
    pub is_in_step: bool,
    /// How many of this replica's predecessors failed in a row.
    pub prior_failures: u32,
}

/// How many members a pool should have, and how far it may stray from that on the way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub replicas: usize,
    pub update: Update,
    /// Members that are being deleted, and whose successors must wait until they are gone.
    pub leaving: usize,
    /// An outdated member must be gone before its replacement is made.
    pub never_overlaps: bool,
    /// No host has room for a member above `replicas`, so none is made.
    pub lacks_surge_room: bool,
    /// An expired member has waited so long that it goes whatever `update` allows.
    pub is_expiry_overdue: bool,
}

/// Why a replica is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Finished,
    Failed,
    Outdated,
    Surplus,
}

/// The replicas that a pool is to remove, change and create next.
#[derive(Debug, Default, PartialEq)]
pub struct Steps {
    pub remove: Vec<(Uid, Removal)>,
    /// Members to change in place.
    pub change: Vec<Uid>,
    /// One entry for each replica to create, which holds that replica's `prior_failures`.
    pub create: Vec<u32>,
    /// How long until the pool must be planned again, even if nothing else changes.
    pub again: Option<Duration>,
}

impl Replica {
    /// How long a failed replica is kept before it is replaced, so that its logs can be read.
    fn replacement_delay(&self) -> Duration {
        backoff(FIRST_REPLACEMENT, self.prior_failures.into(), LONGEST_REPLACEMENT)
    }

    /// Whether the replica is ready and, if it is current, has been so for `min_ready`.
    pub fn is_proven(&self, update: &Update) -> bool {
        self.health == Health::Ready && (!self.is_current || self.age >= update.min_ready)
    }
}

/// Sorts replicas with the least useful first. Among equals, the highest number comes first.
pub fn in_removal_order(members: &[Replica]) -> Vec<&Replica> {
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_key(|one| {
        (one.is_busy, one.health, one.is_current, Reverse((one.name.len(), &one.name)))
    });
    members
}

/// Plans a pool's next steps. `can_replace` is called for each outdated replica that is about to be
/// removed before its replacement is ready. That replica is removed exactly when it returns true.
pub fn plan_pool(
    members: &[Replica],
    bounds: &Bounds,
    can_replace: impl FnMut(&Replica) -> bool,
) -> Steps {
    let Bounds { replicas, ref update, .. } = *bounds;
    let (mut steps, mut kept) = (Steps::default(), in_removal_order(members));
    kept.retain(|one| {
        let removal = reason_to_remove(one);
        if removal == Some(Removal::Failed) {
            steps.create.push(one.prior_failures.saturating_add(1));
        }
        steps.remove.extend(removal.map(|why| (one.uid, why)));
        removal.is_none()
    });
    let current = |kept: &[&Replica]| kept.iter().filter(|one| one.is_current).count();
    let limit = |kept: &[&Replica]| {
        let rolls = update.strategy == Strategy::Rolling && current(kept) < kept.len();
        let surge = if rolls { update.max_surge.0.try_into().unwrap_or(replicas) } else { 0 };
        replicas + surge.min(replicas)
    };

    trim(&mut kept, &mut steps, replicas, |one| one.is_current);
    let most = limit(&kept);
    trim(&mut kept, &mut steps, most, |_| true);
    let before = kept.len();
    replace_outdated(&mut kept, &mut steps, bounds, can_replace);

    let most = if bounds.lacks_surge_room { replicas } else { limit(&kept) };
    let room = most
        .saturating_sub(if bounds.never_overlaps { before } else { kept.len() } + bounds.leaving);
    // A peer's record was not validated here, so it may ask for any number of replicas.
    let wanted = replicas.min(usize::try_from(MAX_REPLICAS).unwrap_or_default());
    steps.create.resize(wanted.saturating_sub(current(&kept)).min(room), 0);
    steps.change = kept.iter().filter(|one| !one.is_in_step).map(|one| one.uid).collect();
    let is_rolling = current(&kept) < kept.len();
    let wait = |one: &&Replica| match one.health {
        Health::Failed => one.replacement_delay().checked_sub(one.age),
        Health::Ready if !one.is_proven(update) && (is_rolling || one.prior_failures > 0) => {
            update.min_ready.checked_sub(one.age)
        }
        _ => None,
    };
    steps.again = kept.iter().filter_map(wait).min();
    steps
}

/// The reason, if any, to remove this replica regardless of the state of the others.
fn reason_to_remove(one: &Replica) -> Option<Removal> {
    match one.health {
        Health::Finished => Some(Removal::Finished),
        Health::Queued if one.may_have_disk => None,
        Health::Failed | Health::Queued if !one.is_current => Some(Removal::Outdated),
        Health::Failed => (one.age >= one.replacement_delay()).then_some(Removal::Failed),
        _ => None,
    }
}

/// Removes idle members from those that `counts` picks, until `most` are left.
fn trim(kept: &mut Vec<&Replica>, steps: &mut Steps, most: usize, counts: fn(&Replica) -> bool) {
    // A busy replica on a silent host may be dead, so it must not make a healthy replica surplus.
    let counts = |one: &Replica| counts(one) && !(one.is_busy && one.health == Health::Unseen);
    let mut extra = kept.iter().filter(|one| counts(one)).count().saturating_sub(most);
    remove_where(kept, steps, Removal::Surplus, |one| {
        counts(one) && !one.is_busy && try_decrement(&mut extra)
    });
}

fn replace_outdated(
    kept: &mut Vec<&Replica>,
    steps: &mut Steps,
    &Bounds { replicas, ref update, is_expiry_overdue, .. }: &Bounds,
    mut can_replace: impl FnMut(&Replica) -> bool,
) {
    let rolls = update.strategy == Strategy::Rolling;
    // With no surge, an `on-finish` pool can only renew an expired member by taking it down.
    let unavailable = update.max_unavailable.0.max((!rolls).into());
    let floor = replicas.saturating_sub(unavailable.try_into().unwrap_or(replicas));
    let count = |counts: &dyn Fn(&Replica) -> bool| kept.iter().filter(|one| counts(one)).count();
    let unproven = count(&|one| one.is_current && !one.is_proven(update));
    let mut budget = kept.len().saturating_sub(floor + unproven);
    let mut spare = count(&|one| one.is_proven(update)).saturating_sub(floor);
    let mut ready = count(&|one| one.health == Health::Ready);
    let mut overdue = usize::from(is_expiry_overdue);
    remove_where(kept, steps, Removal::Outdated, |one| {
        // A controller across a partition may be counting on a replica that is unseen here.
        if one.is_current || one.is_busy || one.health == Health::Unseen {
            return false;
        }
        let is_ready = one.health == Health::Ready;
        // Only replicas that are seen to be ready can stand in for this replica's replacement.
        let is_covered = ready >= replicas + usize::from(is_ready);
        let is_in_bounds = budget > 0 && (spare > 0 || !is_ready);
        // A queued replica is exempt from the bounds, since its successor may be queued behind it.
        let may_go = is_in_bounds || !rolls || one.health == Health::Queued;
        let goes = match one.is_expired {
            true => try_decrement(&mut overdue) || is_in_bounds || !is_ready,
            false => may_go && (is_covered || can_replace(one)),
        };
        if goes {
            try_decrement(&mut budget);
            ready -= usize::from(is_ready);
            spare = spare.saturating_sub(is_ready.into());
        }
        goes
    });
}

fn remove_where(
    kept: &mut Vec<&Replica>,
    steps: &mut Steps,
    why: Removal,
    mut goes: impl FnMut(&Replica) -> bool,
) {
    steps.remove.extend(kept.extract_if(.., |one| goes(one)).map(|one| (one.uid, why)));
}

fn try_decrement(count: &mut usize) -> bool {
    count.checked_sub(1).map(|left| *count = left).is_some()
}
