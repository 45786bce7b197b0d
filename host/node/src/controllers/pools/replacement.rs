//! Plans one set, and lets an outdated replica go only once its replacement is known to be
//! possible.
//!
//! *Possible* means that some host would take the new VM if the old one were gone, and can get its
//! image. Nothing is reserved, so only one replacement at a time may count on free room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::{Target, Trouble};
use shoal_model::part::ReplicaTemplate;
use shoal_model::pool::Strategy;
use shoal_model::{Count, Name, Resources, Uid, VmSpec, clip};
use shoal_placement::{Bounds, Health, Removal, Replica, Steps, plan_pool};

use super::PoolController;
use super::image_check::ImageCheck;
use super::memory::SetMemory;
use crate::owners::ReplicaSet;
use crate::runtime::instant;
use crate::scheduler::PlacementOptions;

/// Nothing tells this controller that a host has come to have room, so it asks again this often.
pub(super) const RECHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The most replacement checks in one round. Each check asks the policy and a host, and a round
/// should stay short.
const CHECKS_IN_A_ROUND: usize = 16;

/// Whether a replica's replacement is possible.
#[derive(Clone)]
enum Feasibility {
    /// It fits into the room that the old replica frees, or takes its place in the queue.
    InOwnRoom,
    /// It needs free room, which other VMs may be counting on.
    InSharedRoom,
    Refused(Trouble),
}

/// What has been found out about replacing replicas from one template.
#[derive(Default)]
pub(super) struct ReplacementChecks {
    /// Replicas of one size on one host share an answer. Each answer stands until its instant.
    answers: BTreeMap<Option<(Name, Resources)>, (Feasibility, Instant)>,
    image: ImageCheck,
    /// Why the update cannot go on, if it cannot.
    pub(super) trouble: Option<Trouble>,
}

pub(super) fn blocked_trouble(part: &ReplicaTemplate, cause: &str) -> Trouble {
    let message = format!("{} stays as it is, since {cause}", part.spec.name);
    Trouble { reason: Trouble::BLOCKED.into(), message: clip(message, 1024) }
}

fn sample_replica(part: &ReplicaTemplate) -> Arc<VmSpec> {
    Arc::new(part.member(part.spec.name.clone(), 0))
}

fn answer_key(room: Option<&Target>) -> Option<(Name, Resources)> {
    room.map(|room| (room.host.clone(), room.size.clone()))
}

impl PoolController {
    /// Plans what to do with one set's replicas. `is_room_contested` says that another new replica
    /// of this owner is already counting on free room. This sets it if a replacement in this set
    /// now does.
    pub(super) async fn plan(
        &self,
        set: &ReplicaSet,
        memory: &mut SetMemory,
        is_room_contested: &mut bool,
    ) -> Steps {
        let bounds =
            Bounds { is_expiry_overdue: memory.is_expiry_overdue(), ..self.bounds(set).await };
        let has_queued = set.replicas.iter().any(|it| it.is_current && it.health == Health::Queued);
        let may_share = !*is_room_contested && !has_queued;
        let (checks, now) = (&mut memory.checks, instant());
        // An answer that lets a replica go is good only for the round that asked.
        checks.answers.retain(|_, (answer, until)| match answer {
            Feasibility::InOwnRoom => false,
            Feasibility::InSharedRoom => !may_share && *until > now,
            Feasibility::Refused(_) => *until > now,
        });
        if set.outdated.is_empty() {
            checks.image.pull = None;
        }
        self.follow_pull(&set.part, &mut checks.image).await;
        let mut checks_left = CHECKS_IN_A_ROUND;
        loop {
            let (mut unchecked, mut refusal, mut can_share) = (None, None, may_share);
            let can_replace = |replica: &Replica| {
                let room = set.outdated.get(&replica.uid).and_then(Option::as_ref);
                if let Some(pull) = &checks.image.pull {
                    refusal = Some(&pull.trouble);
                    return false;
                }
                match checks.answers.get(&answer_key(room)) {
                    Some((Feasibility::InOwnRoom, _)) => return true,
                    Some((Feasibility::InSharedRoom, _)) => return std::mem::take(&mut can_share),
                    Some((Feasibility::Refused(trouble), _)) => _ = refusal.get_or_insert(trouble),
                    None => _ = unchecked.get_or_insert((replica.uid, room)),
                }
                false
            };
            let mut steps = plan_pool(&set.replicas, &bounds, can_replace);
            if let Some((uid, room)) = unchecked.filter(|_| checks_left > 0) {
                let answer = self.check_replacement(set, uid, room, &mut checks.image).await;
                // The more hosts refuse, the less often each is asked.
                let rounds = u32::try_from(checks.answers.len() / CHECKS_IN_A_ROUND + 1);
                let until = instant() + RECHECK_INTERVAL * rounds.unwrap_or(1);
                checks.answers.extend(answer.map(|answer| (answer_key(room), (answer, until))));
                checks_left -= 1;
                continue;
            }
            *is_room_contested |= may_share && !can_share;
            let is_stuck = steps.remove.iter().all(|(_, why)| *why != Removal::Outdated);
            checks.trouble = refusal.filter(|_| is_stuck).cloned();
            let left = |until: Instant| until.saturating_duration_since(instant());
            let expiry = checks.answers.values().map(|(_, until)| left(*until)).min();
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

    /// The update's own bounds, narrowed for `at_most_once` and for a drain.
    async fn bounds(&self, set: &ReplicaSet) -> Bounds {
        let (part, mut update) = (&set.part, set.update());
        let mut outdated = set.replicas.iter().filter(|it| !it.is_current);
        let is_drain = !set.drained.is_empty() && outdated.all(|it| set.drained.contains(&it.uid));
        let mut lacks_surge_room = false;
        if part.spec.at_most_once {
            let most = if is_drain { 1 } else { update.max_unavailable.0.max(1) };
            (update.max_surge, update.max_unavailable) = (Count(0), Count(most));
        } else if is_drain && update.strategy == Strategy::Rolling {
            (update.max_surge, update.max_unavailable) = (Count(1), Count(0));
            let options = PlacementOptions::default();
            lacks_surge_room =
                self.scheduler.find_host(&sample_replica(part), options).await.is_err();
        }
        let never_overlaps = part.spec.at_most_once || part.update.is_none();
        let (replicas, leaving) = (part.replicas, set.leaving);
        Bounds { replicas, update, leaving, never_overlaps, lacks_surge_room, ..Bounds::default() }
    }

    /// Checks whether a replica's replacement is possible. None while the image is in doubt. `room`
    /// is what the old replica takes, and none if it is queued.
    async fn check_replacement(
        &self,
        set: &ReplicaSet,
        old: Uid,
        room: Option<&Target>,
        image: &mut ImageCheck,
    ) -> Option<Feasibility> {
        let new = sample_replica(&set.part);
        // A pool on a fleet that always has a queue must still be able to update, and a queued VM
        // must not stand in its own successor's way.
        let ignores_queue =
            room.is_none() || (set.part.update.is_some() && !set.drained.contains(&old));
        let options = PlacementOptions {
            instead_of: Some(old),
            ignores_queue,
            ..PlacementOptions::default()
        };
        let mut outcome = Err(String::new());
        if let Some(room) = room.filter(|_| new.host.is_none()) {
            let pinned = VmSpec { host: Some(room.host.clone()), ..VmSpec::clone(&new) };
            outcome = self.scheduler.find_host(&Arc::new(pinned), options).await;
        }
        if outcome.is_err() {
            outcome = self.scheduler.find_host(&new, options).await;
        }
        let target = match outcome {
            Ok(target) => target,
            Err(cause) => {
                let cause = format!("no host would take its replacement: {cause}");
                return Some(Feasibility::Refused(blocked_trouble(&set.part, &cause)));
            }
        };
        if !self.has_image(set, old, &target.host, image).await {
            return None;
        }
        let Some(room) = room else { return Some(Feasibility::InOwnRoom) };
        let mut extra = target.size;
        extra -= &room.size;
        let is_own = target.host == room.host && extra == Resources::default();
        Some(if is_own { Feasibility::InOwnRoom } else { Feasibility::InSharedRoom })
    }
}
