//! Plans one part, and lets an outdated member go only once its replacement is known to be possible.
//!
//! Possible means that some host would take the new VM if the old one were gone, and can get its
//! image. Nothing is reserved, so free room that no member holds is counted on for one at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::{Target, Trouble};
use shoal_model::pool::{Strategy, Update};
use shoal_model::{Count, Name, Resources, Uid, VmSpec, clip};
use shoal_placement::{Bounds, Health, Member, Removal, Steps, plan_pool};

use super::Crew;
use super::image_check::ImageCheck;
use super::memory::PartMemory;
use crate::Node;
use crate::node::instant;
use crate::placer::Manner;

/// Nothing tells a tender that a host has come to have room.
pub(super) const RECHECK_INTERVAL: Duration = Duration::from_secs(5);
/// Each asks the policy and a host, and a round should stay short.
const CHECKS_IN_A_ROUND: usize = 16;

/// Whether a member's replacement is possible.
#[derive(Clone)]
enum Verdict {
    /// It fits into the room that the member frees, or takes its place in the queue.
    InOwnRoom,
    /// It needs room that other VMs may be counting on.
    InSharedRoom,
    Refused(Trouble),
}

/// What a tender has found out about replacing members from one template.
#[derive(Default)]
pub(super) struct Checks {
    /// Members of one size on one host share a verdict. Each stands until its instant.
    verdicts: BTreeMap<Option<(Name, Resources)>, (Verdict, Instant)>,
    image: ImageCheck,
    /// Why the update cannot go on, if it cannot.
    pub(super) trouble: Option<Trouble>,
}

impl Crew {
    /// A task's VM has no bounds of its own, and need not prove itself before the next change.
    pub(super) fn update(&self) -> Update {
        self.part.update.unwrap_or(Update { min_ready: Duration::ZERO, ..Update::default() })
    }

    pub(super) fn blocked(&self, cause: &str) -> Trouble {
        let message = format!("{} stays as it is, since {cause}", self.part.spec.name);
        Trouble { reason: Trouble::BLOCKED.into(), message: clip(message, 1024) }
    }

    fn new_member(&self) -> Arc<VmSpec> {
        Arc::new(self.part.member(self.part.spec.name.clone(), 0))
    }
}

impl Node {
    /// `is_contested` says that another new member is already counting on free room.
    pub(super) async fn plan_crew(
        self: &Arc<Self>,
        crew: &Crew,
        memory: &mut PartMemory,
        is_contested: &mut bool,
    ) -> Steps {
        let bounds =
            Bounds { is_expiry_overdue: memory.is_expiry_overdue(), ..self.bounds(crew).await };
        let has_queued =
            crew.members.iter().any(|one| one.is_current && one.health == Health::Queued);
        let may_share = !*is_contested && !has_queued;
        let (checks, now) = (&mut memory.checks, instant());
        // A yes is good only for the round that asked.
        checks.verdicts.retain(|_, (verdict, until)| match verdict {
            Verdict::InOwnRoom => false,
            Verdict::InSharedRoom => !may_share && *until > now,
            Verdict::Refused(_) => *until > now,
        });
        if crew.outdated.is_empty() {
            checks.image.pull = None;
        }
        self.follow_image(crew, &mut checks.image).await;
        let mut checks_left = CHECKS_IN_A_ROUND;
        loop {
            let (mut unchecked, mut refusal, mut can_share) = (None, None, may_share);
            let can_replace = |member: &Member| {
                let room = crew.outdated.get(&member.uid).and_then(Option::as_ref);
                if let Some(pull) = &checks.image.pull {
                    refusal = Some(&pull.trouble);
                    return false;
                }
                match checks.verdicts.get(&key_of(room)) {
                    Some((Verdict::InOwnRoom, _)) => return true,
                    Some((Verdict::InSharedRoom, _)) => return std::mem::take(&mut can_share),
                    Some((Verdict::Refused(trouble), _)) => _ = refusal.get_or_insert(trouble),
                    None => _ = unchecked.get_or_insert((member.uid, room)),
                }
                false
            };
            let mut steps = plan_pool(&crew.members, &bounds, can_replace);
            if let Some((uid, room)) = unchecked.filter(|_| checks_left > 0) {
                let verdict = self.check_replacement(crew, uid, room, &mut checks.image).await;
                // The more hosts refuse, the less often each is asked.
                let rounds = u32::try_from(checks.verdicts.len() / CHECKS_IN_A_ROUND + 1);
                let until = instant() + RECHECK_INTERVAL * rounds.unwrap_or(1);
                checks.verdicts.extend(verdict.map(|verdict| (key_of(room), (verdict, until))));
                checks_left -= 1;
                continue;
            }
            *is_contested |= may_share && !can_share;
            let is_stuck = steps.remove.iter().all(|(_, why)| *why != Removal::Outdated);
            checks.trouble = refusal.filter(|_| is_stuck).cloned();
            let left = |until: Instant| until.saturating_duration_since(instant());
            let expiry = checks.verdicts.values().map(|(_, until)| left(*until)).min();
            let pauses = [
                steps.again,
                unchecked.map(|_| Duration::ZERO),
                expiry.map(|left| left.max(RECHECK_INTERVAL / 2)),
                checks.image.pull.as_ref().map(|pull| left(pull.due)),
                bounds.lacks_surge_room.then_some(RECHECK_INTERVAL),
                memory.until_expiry_is_overdue(),
            ];
            steps.again = pauses.into_iter().flatten().min();
            return steps;
        }
    }

    async fn bounds(self: &Arc<Self>, crew: &Crew) -> Bounds {
        let (mut update, replicas) = (crew.update(), crew.part.replicas);
        let mut outdated = crew.members.iter().filter(|one| !one.is_current);
        let is_drain =
            !crew.evicted.is_empty() && outdated.all(|one| crew.evicted.contains(&one.uid));
        let mut lacks_surge_room = false;
        if crew.part.spec.at_most_once {
            let most = if is_drain { 1 } else { update.max_unavailable.0.max(1) };
            (update.max_surge, update.max_unavailable) = (Count(0), Count(most));
        } else if is_drain && update.strategy == Strategy::Rolling {
            (update.max_surge, update.max_unavailable) = (Count(1), Count(0));
            lacks_surge_room = self.why_nowhere(&crew.new_member()).await.is_some();
        }
        let never_overlaps = crew.part.spec.at_most_once || crew.part.update.is_none();
        let leaving = crew.leaving;
        Bounds { replicas, update, leaving, never_overlaps, lacks_surge_room, ..Bounds::default() }
    }

    /// None while the image is in doubt. `room` is none for a member that is queued.
    async fn check_replacement(
        self: &Arc<Self>,
        crew: &Crew,
        old: Uid,
        room: Option<&Target>,
        image: &mut ImageCheck,
    ) -> Option<Verdict> {
        let new = crew.new_member();
        // A pool on a fleet that always has a queue must still be able to update, and a queued VM
        // must not stand in its own successor's way.
        let ignores_queue =
            room.is_none() || (crew.part.update.is_some() && !crew.evicted.contains(&old));
        let manner = Manner { instead_of: Some(old), ignores_queue, ..Manner::default() };
        let mut outcome = Err(String::new());
        if let Some(room) = room.filter(|_| new.host.is_none()) {
            let pinned = VmSpec { host: Some(room.host.clone()), ..VmSpec::clone(&new) };
            outcome = self.where_to(&Arc::new(pinned), manner).await;
        }
        if outcome.is_err() {
            outcome = self.where_to(&new, manner).await;
        }
        let target = match outcome {
            Ok(target) => target,
            Err(cause) => {
                let cause = format!("no host would take its replacement: {cause}");
                return Some(Verdict::Refused(crew.blocked(&cause)));
            }
        };
        if !self.has_image(crew, old, &target.host, image).await {
            return None;
        }
        let Some(room) = room else { return Some(Verdict::InOwnRoom) };
        let mut extra = target.size;
        extra -= &room.size;
        let is_own = target.host == room.host && extra == Resources::default();
        Some(if is_own { Verdict::InOwnRoom } else { Verdict::InSharedRoom })
    }
}

fn key_of(room: Option<&Target>) -> Option<(Name, Resources)> {
    room.map(|room| (room.host.clone(), room.size.clone()))
}
