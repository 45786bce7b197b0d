//! What an owner's worker carries from one round to the next. None of it is stored, so an agent
//! that takes the owner over starts without it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use shoal_cluster::kinds::Trouble;
use shoal_model::{Name, Uid, backoff, format_duration};
use shoal_placement::{Health, Removal, Replica};

use super::replacement::ReplacementChecks;
use crate::error::NodeError;
use crate::owners::ReplicaSet;
use crate::runtime::instant;

/// A replica that was ready for this long ends a run of failures.
const STEADY_UPTIME: Duration = Duration::from_secs(600);
/// A replica that ends sooner than this after it is ready has done no work.
pub(super) const SHORT_LIFE: Duration = Duration::from_secs(3);
/// How many times over a set's replicas may have short lives before that counts as a crash loop.
const SHORT_LIVES_ALLOWED: usize = 5;
/// How long to wait for a newer generation of the owner. A generation that only a replica tells of
/// may have been lost with its only disk.
const GENERATION_TIMEOUT: Duration = Duration::from_secs(60);
/// How long to wait for an owner's create to be confirmed. The agent that took an owner's create
/// may have died before it could confirm that.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long an expired replica goes whatever the update's bounds, since a `ttl` must still
/// end a hung job in a pool that is short of replicas.
const EXPIRY_TIMEOUT: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct OwnerMemory {
    /// By the name of each set's part.
    pub(super) sets: BTreeMap<Name, SetMemory>,
    /// A generation that only replicas tell of, and since when.
    awaited: Option<([u64; 2], Instant)>,
    unconfirmed_since: Option<Instant>,
    pub(super) note_written_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct SetMemory {
    observed: BTreeMap<Uid, HealthHistory>,
    /// The digests of the template that the fields below are about.
    digests: [u64; 3],
    pub(super) creates: WriteRetry,
    pub(super) updates: WriteRetry,
    /// Replicas whose provider cannot carry out a change in place, and which are therefore
    /// replaced.
    pub(super) unchangeable: BTreeSet<Uid>,
    /// How many replicas in a row have had short lives, and when the last of them ended.
    short_lives: Option<(usize, Instant)>,
    pub(super) checks: ReplacementChecks,
    /// Why a task's VM could not be resized, and when to ask again.
    pub(super) resize_refusal: Option<(Trouble, Instant)>,
    /// Since when expired replicas have waited with none of them going.
    expired_since: Option<Instant>,
}

/// One replica's health over time.
#[derive(Clone, Copy)]
struct HealthHistory {
    health: Health,
    since: Instant,
    longest_ready: Duration,
}

/// Spaces the tries at a write that fails.
#[derive(Default)]
pub(super) struct WriteRetry {
    trouble: Option<Trouble>,
    failures: u64,
    until: Option<Instant>,
}

/// What is left of `limit`, counted from `since`. None once it is up.
fn time_left(limit: Duration, since: Instant) -> Option<Duration> {
    limit.checked_sub(instant() - since).filter(|left| !left.is_zero())
}

impl WriteRetry {
    pub(super) fn time_left(&self) -> Option<Duration> {
        self.until?.checked_duration_since(instant()).filter(|left| !left.is_zero())
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Takes in how a try went, and returns when to try again.
    pub(super) fn record(&mut self, fault: Option<NodeError>) -> Option<Duration> {
        let (failures, fault) = (std::mem::take(self).failures, fault?);
        let reason = match fault {
            NodeError::Invalid(_) => Some("invalid"),
            NodeError::Busy(_) => Some("queue-full"),
            NodeError::Denied(_) => Some("name-taken"),
            _ => None,
        };
        let pause = backoff(FIRST_RETRY, failures, LONGEST_RETRY);
        let trouble =
            reason.map(|reason| Trouble { reason: reason.into(), message: fault.to_string() });
        *self = Self { trouble, failures: failures + 1, until: Some(instant() + pause) };
        Some(pause)
    }
}

impl OwnerMemory {
    /// Notes each replica's health, and fills in what only earlier rounds have shown of it.
    pub(super) fn observe(&mut self, sets: &mut [ReplicaSet]) {
        let mut earlier = std::mem::take(&mut self.sets);
        for set in sets {
            let (mut memory, owner) =
                (earlier.remove(&set.part.name).unwrap_or_default(), &set.part.owner);
            let digests = [owner.revision, owner.in_place, owner.refs];
            if memory.digests != digests {
                memory = SetMemory { observed: memory.observed, digests, ..SetMemory::default() };
            }
            memory.observe(&mut set.replicas, set.part.replicas);
            self.sets.insert(set.part.name.clone(), memory);
        }
    }

    /// How much longer to wait for a generation that is newer than the known one.
    pub(super) fn wait_for_generation(&mut self, newest: [u64; 2]) -> Option<Duration> {
        let since =
            self.awaited.filter(|(rank, _)| *rank == newest).map_or_else(instant, |(_, at)| at);
        self.awaited = Some((newest, since));
        time_left(GENERATION_TIMEOUT, since)
    }

    /// How much longer to wait for word that the owner's create has got its name.
    pub(super) fn wait_for_confirmation(&mut self) -> Option<Duration> {
        time_left(CONFIRMATION_TIMEOUT, *self.unconfirmed_since.get_or_insert_with(instant))
    }

    /// Whether a set lacks a replica, and so will soon take free room. A successor that waits for a
    /// busy replica does not count, since that may take hours.
    pub(super) fn is_about_to_create(&self, set: &ReplicaSet) -> bool {
        let is_failing = self.sets.get(&set.part.name).is_some_and(|it| it.creates.is_failing());
        set.replicas.len() + set.finishing < set.part.replicas && !is_failing
    }

    pub(super) fn replicas(&self) -> usize {
        self.sets.values().map(|set| set.observed.len()).sum()
    }
}

impl SetMemory {
    fn observe(&mut self, replicas: &mut [Replica], wanted: usize) {
        let (mut earlier, now) = (std::mem::take(&mut self.observed), instant());
        let longest_ready = |last: &HealthHistory| match last.health {
            Health::Ready => last.longest_ready.max(now - last.since),
            _ => last.longest_ready,
        };
        for replica in &mut *replicas {
            let fresh =
                HealthHistory { health: replica.health, since: now, longest_ready: Duration::ZERO };
            let last = earlier.remove(&replica.uid).unwrap_or(fresh);
            let since = if last.health == replica.health { last.since } else { now };
            let observed = HealthHistory { since, longest_ready: longest_ready(&last), ..fresh };
            replica.age = now - since;
            if observed.longest_ready >= STEADY_UPTIME {
                replica.prior_failures = 0;
            }
            if self.unchangeable.contains(&replica.uid) {
                (replica.is_current, replica.is_in_step) = (false, true);
            }
            self.observed.insert(replica.uid, observed);
        }
        let any_expired = replicas.iter().any(|replica| replica.is_expired);
        self.expired_since = any_expired.then(|| self.expired_since.unwrap_or(now));
        for gone in earlier.values() {
            let count = self.short_lives.map_or(0, |(count, _)| count);
            self.short_lives = (longest_ready(gone) < SHORT_LIFE).then_some((count + 1, now));
        }
        if replicas.len() >= wanted
            && self.observed.values().all(|it| it.longest_ready >= SHORT_LIFE)
        {
            self.short_lives = None;
        }
    }

    pub(super) fn note_removals(&mut self, set: &ReplicaSet, removals: &[(Uid, Removal)]) {
        let expired = set.expired();
        for (uid, why) in removals {
            if expired.contains(uid) {
                self.expired_since = None;
            } else if *why != Removal::Finished {
                // Such a removal counts as no short life. It says nothing of the template, or it
                // has a back-off of its own.
                self.observed.remove(uid);
            }
        }
    }

    pub(super) fn until_expiry_is_overdue(&self) -> Option<Duration> {
        time_left(EXPIRY_TIMEOUT, self.expired_since?)
    }

    pub(super) fn is_expiry_overdue(&self) -> bool {
        self.expired_since.is_some() && self.until_expiry_is_overdue().is_none()
    }

    /// While replicas keep ending at once, how long until the next may be made.
    pub(super) fn crash_loop_delay(&self, wanted: usize) -> Option<Duration> {
        let (count, at) = self.short_lives?;
        let rounds = (count / wanted.max(1)).checked_sub(SHORT_LIVES_ALLOWED)?;
        Some(backoff(FIRST_RETRY, rounds as u64, LONGEST_RETRY).saturating_sub(instant() - at))
    }

    /// The worst of the troubles that only this worker knows of.
    pub(super) fn trouble(&self, wanted: usize) -> Option<Trouble> {
        let crash_loop = self.crash_loop_delay(wanted).map(|_| Trouble {
            reason: "back-off".into(),
            message: format!(
                "its members keep ending within {} of starting",
                format_duration(SHORT_LIFE)
            ),
        });
        let write = self.creates.trouble.clone().or_else(|| self.updates.trouble.clone());
        let resize = self.resize_refusal.as_ref().map(|(trouble, _)| trouble);
        write.or(crash_loop).or_else(|| resize.or(self.checks.trouble.as_ref()).cloned())
    }
}
