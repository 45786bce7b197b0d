//! Decides which members of a pool go, and how many are made. A settled pool gets no step.
//!
//! Invariant: an update removes no ready member unless `replicas - max_unavailable` stay ready, and
//! removes none at all while that many new ones have yet to prove themselves.

use std::cmp::Reverse;
use std::time::Duration;

use shoal_model::pool::{MAX_REPLICAS, Strategy, Update};
use shoal_model::{Name, Uid};

use crate::backoff;

const FIRST_REPLACEMENT: Duration = Duration::from_secs(1);
const LONGEST_REPLACEMENT: Duration = Duration::from_secs(300);

/// From the least use to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Finished,
    Failed,
    /// No host has it.
    Queued,
    Unready,
    /// Its host is silent, so it may well be ready.
    Unseen,
    Ready,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub uid: Uid,
    pub name: Name,
    pub health: Health,
    /// How long it has had that health.
    pub age: Duration,
    /// It has begun to run, with its script if it has one, and has not ended.
    pub is_busy: bool,
    /// A new VM would differ from it in nothing that matters.
    pub is_current: bool,
    /// It has the template's values for what changes in place.
    pub is_in_step: bool,
    /// How many in a row failed in its place.
    pub setbacks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Finished,
    Failed,
    Outdated,
    Surplus,
}

#[derive(Debug, Default, PartialEq)]
pub struct Steps {
    pub remove: Vec<(Uid, Removal)>,
    /// Members to change in place.
    pub change: Vec<Uid>,
    /// The setbacks of each new member.
    pub create: Vec<u32>,
    /// When time alone calls for more.
    pub again: Option<Duration>,
}

impl Member {
    /// A failed member stays that long, so that its logs can be read.
    fn replacement_delay(&self) -> Duration {
        backoff(FIRST_REPLACEMENT, self.setbacks.into(), LONGEST_REPLACEMENT)
    }

    pub fn is_proven(&self, update: &Update) -> bool {
        self.health == Health::Ready && (!self.is_current || self.age >= update.min_ready)
    }
}

pub fn plan_pool(members: &[Member], replicas: usize, update: &Update) -> Steps {
    let mut steps = Steps::default();
    let mut kept: Vec<_> = members.iter().collect();
    // The least use first, and of equals the highest number.
    kept.sort_by_key(|one| (one.health, one.is_current, Reverse((one.name.len(), &one.name))));
    kept.retain(|one| {
        let removal = end_of(one, update.strategy);
        if removal == Some(Removal::Failed) {
            steps.create.push(one.setbacks.saturating_add(1));
        }
        steps.remove.extend(removal.map(|why| (one.uid, why)));
        removal.is_none()
    });
    let current = |kept: &[&Member]| kept.iter().filter(|one| one.is_current).count();
    let limit = |kept: &[&Member]| {
        let rolls = update.strategy == Strategy::Rolling && current(kept) < kept.len();
        let surge = if rolls { update.max_surge.0.try_into().unwrap_or(replicas) } else { 0 };
        replicas + surge.min(replicas)
    };

    let mut extra = current(&kept).saturating_sub(replicas);
    take(&mut kept, &mut steps, Removal::Surplus, |one| one.is_current && spend(&mut extra));
    let mut extra = kept.len().saturating_sub(limit(&kept));
    take(&mut kept, &mut steps, Removal::Surplus, |_| spend(&mut extra));
    if update.strategy == Strategy::Rolling {
        roll(&mut kept, &mut steps, replicas, update);
    }

    let missing = (replicas - current(&kept)).min(limit(&kept).saturating_sub(kept.len()));
    // A peer's record has been through no check here, and may ask for any number.
    let most = usize::try_from(MAX_REPLICAS).unwrap_or_default().saturating_sub(current(&kept));
    steps.create.resize(missing.min(most), 0);
    steps.change = kept.iter().filter(|one| !one.is_in_step).map(|one| one.uid).collect();
    let is_rolling = current(&kept) < kept.len();
    let wait = |one: &&Member| match one.health {
        Health::Failed => one.replacement_delay().checked_sub(one.age),
        Health::Ready if !one.is_proven(update) && (is_rolling || one.setbacks > 0) => {
            update.min_ready.checked_sub(one.age)
        }
        _ => None,
    };
    steps.again = kept.iter().filter_map(wait).min();
    steps
}

/// Why a member goes, whatever the others do.
fn end_of(one: &Member, strategy: Strategy) -> Option<Removal> {
    match one.health {
        Health::Finished => Some(Removal::Finished),
        Health::Failed | Health::Queued if !one.is_current => Some(Removal::Outdated),
        Health::Failed => (one.age >= one.replacement_delay()).then_some(Removal::Failed),
        Health::Queued | Health::Unseen => None,
        Health::Unready | Health::Ready => {
            let is_idle = strategy == Strategy::OnFinish && !one.is_busy;
            (is_idle && !one.is_current).then_some(Removal::Outdated)
        }
    }
}

fn roll(kept: &mut Vec<&Member>, steps: &mut Steps, replicas: usize, update: &Update) {
    let floor = replicas.saturating_sub(update.max_unavailable.0.try_into().unwrap_or(replicas));
    let proven = kept.iter().filter(|one| one.is_proven(update)).count();
    let unproven = kept.iter().filter(|one| one.is_current && !one.is_proven(update)).count();
    let (mut budget, mut spare) =
        (kept.len().saturating_sub(floor + unproven), proven.saturating_sub(floor));
    take(kept, steps, Removal::Outdated, |one| {
        // A tender on the other side of a partition may be counting on one that is unseen here.
        let may_go = !one.is_current && one.health != Health::Unseen && budget > 0;
        may_go && (one.health != Health::Ready || spend(&mut spare)) && spend(&mut budget)
    });
}

fn take(
    kept: &mut Vec<&Member>,
    steps: &mut Steps,
    why: Removal,
    mut goes: impl FnMut(&Member) -> bool,
) {
    steps.remove.extend(kept.extract_if(.., |one| goes(one)).map(|one| (one.uid, why)));
}

fn spend(count: &mut usize) -> bool {
    count.checked_sub(1).map(|left| *count = left).is_some()
}
