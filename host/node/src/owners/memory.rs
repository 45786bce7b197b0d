//! What a tender carries from one round to the next. A new tender does without it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use shoal_cluster::kinds::Trouble;
use shoal_model::{Name, Uid, format_duration};
use shoal_placement::{Health, Member, Removal, backoff};

use super::Crew;
use super::replacement::Checks;
use crate::error::NodeError;
use crate::node::instant;

/// A member that was ready for this long ends a run of failures.
const STEADY: Duration = Duration::from_secs(600);
/// One that ends sooner than this after it is ready has done no work.
pub(super) const BRIEF: Duration = Duration::from_secs(3);
/// How many times over a pool's members may end so before it slows down.
const BRIEF_LIVES: usize = 5;
/// A generation that a member tells of may have been lost with its only disk.
const NEWS_PATIENCE: Duration = Duration::from_secs(60);
/// The agent that took a create may have died before it could confirm that.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);
/// A `ttl` must still end a hung job in a pool that is short of members.
const EXPIRY_TIMEOUT: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Memory {
    /// By the part's name.
    pub(super) parts: BTreeMap<Name, PartMemory>,
    /// A generation that only members tell of, and since when.
    awaited: Option<([u64; 2], Instant)>,
    unconfirmed_since: Option<Instant>,
    pub(super) noted_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct PartMemory {
    watched: BTreeMap<Uid, Watch>,
    /// The template that the rest is about.
    digests: [u64; 3],
    pub(super) creates: Retry,
    pub(super) changes: Retry,
    /// Members whose provider cannot carry out a change, and which are therefore replaced.
    pub(super) unchangeable: BTreeSet<Uid>,
    /// How many members in a row have ended at once, and when the last did.
    brief: Option<(usize, Instant)>,
    pub(super) checks: Checks,
    /// Why a task's VM could not be resized, and when to ask again.
    pub(super) resize_refusal: Option<(Trouble, Instant)>,
    /// Since when expired members have waited with none of them going.
    expired_since: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Watch {
    health: Health,
    since: Instant,
    longest_ready: Duration,
}

/// Spaces the tries at a write that fails.
#[derive(Default)]
pub(super) struct Retry {
    trouble: Option<Trouble>,
    failures: u64,
    until: Option<Instant>,
}

impl Retry {
    pub(super) fn wait(&self) -> Option<Duration> {
        self.until?.checked_duration_since(instant()).filter(|left| !left.is_zero())
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Takes in how a try went, and returns when to try again.
    pub(super) fn note(&mut self, fault: Option<NodeError>) -> Option<Duration> {
        let failures = std::mem::take(self).failures;
        let reason = match fault.as_ref()? {
            NodeError::Invalid(_) => Some("invalid"),
            NodeError::Busy(_) => Some("queue-full"),
            NodeError::Denied(_) => Some("name-taken"),
            _ => None,
        };
        let (message, pause) = (fault?.to_string(), backoff(FIRST_RETRY, failures, LONGEST_RETRY));
        let trouble = reason.map(|reason| Trouble { reason: reason.into(), message });
        *self = Self { trouble, failures: failures + 1, until: Some(instant() + pause) };
        Some(pause)
    }
}

impl Memory {
    /// Tells each member what only time has shown of it.
    pub(super) fn watch(&mut self, crews: &mut [Crew]) {
        let mut earlier = std::mem::take(&mut self.parts);
        for crew in crews {
            let (mut memory, owner) =
                (earlier.remove(&crew.part.name).unwrap_or_default(), &crew.part.owner);
            let digests = [owner.revision, owner.stamp, owner.refs];
            if memory.digests != digests {
                memory = PartMemory { watched: memory.watched, digests, ..PartMemory::default() };
            }
            memory.watch(&mut crew.members, crew.part.replicas);
            self.parts.insert(crew.part.name.clone(), memory);
        }
    }

    /// How much longer to wait for a generation that is newer than the known one.
    pub(super) fn await_news(&mut self, newest: [u64; 2]) -> Option<Duration> {
        let since =
            self.awaited.filter(|(rank, _)| *rank == newest).map_or_else(instant, |(_, at)| at);
        self.awaited = Some((newest, since));
        NEWS_PATIENCE.checked_sub(instant() - since).filter(|left| !left.is_zero())
    }

    /// How much longer to wait for word that the create has got its name.
    pub(super) fn await_confirmation(&mut self) -> Option<Duration> {
        let since = *self.unconfirmed_since.get_or_insert_with(instant);
        CONFIRMATION_TIMEOUT.checked_sub(instant() - since).filter(|left| !left.is_zero())
    }

    /// Whether a part lacks a member, and so will soon take free room.
    pub(super) fn is_about_to_make(&self, crew: &Crew) -> bool {
        let is_failing = self.parts.get(&crew.part.name).is_some_and(|it| it.creates.is_failing());
        crew.members.len() < crew.part.replicas && !is_failing
    }

    pub(super) fn members(&self) -> usize {
        self.parts.values().map(|part| part.watched.len()).sum()
    }
}

impl PartMemory {
    fn watch(&mut self, members: &mut [Member], replicas: usize) {
        let (mut earlier, now) = (std::mem::take(&mut self.watched), instant());
        let longest_ready = |last: &Watch| match last.health {
            Health::Ready => last.longest_ready.max(now - last.since),
            _ => last.longest_ready,
        };
        for member in &mut *members {
            let fresh = Watch { health: member.health, since: now, longest_ready: Duration::ZERO };
            let last = earlier.remove(&member.uid).unwrap_or(fresh);
            let since = if last.health == member.health { last.since } else { now };
            let watch = Watch { since, longest_ready: longest_ready(&last), ..fresh };
            member.age = now - since;
            member.setbacks = if watch.longest_ready >= STEADY { 0 } else { member.setbacks };
            if self.unchangeable.contains(&member.uid) {
                (member.is_current, member.is_in_step) = (false, true);
            }
            self.watched.insert(member.uid, watch);
        }
        let any_expired = members.iter().any(|member| member.is_expired);
        self.expired_since = any_expired.then(|| self.expired_since.unwrap_or(now));
        for gone in earlier.values() {
            let count = self.brief.map_or(0, |(count, _)| count);
            self.brief = (longest_ready(gone) < BRIEF).then_some((count + 1, now));
        }
        if members.len() >= replicas && self.watched.values().all(|one| one.longest_ready >= BRIEF)
        {
            self.brief = None;
        }
    }

    pub(super) fn note_removals(&mut self, crew: &Crew, removals: &[(Uid, Removal)]) {
        let expired = crew.expired();
        for (uid, why) in removals {
            if expired.contains(uid) {
                self.expired_since = None;
            } else if *why != Removal::Finished {
                // Its going says nothing of the template, or has a back-off of its own.
                self.watched.remove(uid);
            }
        }
    }

    pub(super) fn until_expiry_is_overdue(&self) -> Option<Duration> {
        let left = EXPIRY_TIMEOUT.checked_sub(instant() - self.expired_since?);
        left.filter(|left| !left.is_zero())
    }

    pub(super) fn is_expiry_overdue(&self) -> bool {
        self.expired_since.is_some() && self.until_expiry_is_overdue().is_none()
    }

    /// While members keep ending at once, how long until the next may be made.
    pub(super) fn brake(&self, replicas: usize) -> Option<Duration> {
        let (count, at) = self.brief?;
        let rounds = (count / replicas.max(1)).checked_sub(BRIEF_LIVES)?;
        Some(backoff(FIRST_RETRY, rounds as u64, LONGEST_RETRY).saturating_sub(instant() - at))
    }

    pub(super) fn trouble(&self, replicas: usize) -> Option<Trouble> {
        let brake = self.brake(replicas).map(|_| Trouble {
            reason: "back-off".into(),
            message: format!(
                "its members keep ending within {} of starting",
                format_duration(BRIEF)
            ),
        });
        let write = self.creates.trouble.clone().or_else(|| self.changes.trouble.clone());
        let resize = self.resize_refusal.as_ref().map(|(trouble, _)| trouble);
        write.or(brake).or_else(|| resize.or(self.checks.trouble.as_ref()).cloned())
    }
}
