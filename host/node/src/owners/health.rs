//! What use one member is to its owner.

use shoal_cluster::{ClaimHead, Replica, Standing, VmEntry};
use shoal_model::life::Restart;
use shoal_model::part::Part;
use shoal_model::{Phase, Power, Uid};
use shoal_placement::Health;

use crate::Node;
use crate::busy::{BusyRule, is_never_copied};
use crate::host::is_known_to_lack;
use crate::node::State;

/// Why a member that is never copied no longer counts.
pub(super) enum Absence {
    /// Its host or placer is lost, and may have it at work.
    Lost,
    /// No host has admitted it, and the agent that was to see to that has joined again.
    Abandoned,
}

pub(super) fn absence(state: &State, uid: Uid, entry: &VmEntry) -> Option<Absence> {
    let (fleet, head) = (&state.index.fleet, entry.head.as_ref()?);
    let (agent, is_admitted) = match entry.standing() {
        Standing::Queued | Standing::Refused => (entry.assignment?.placer, false),
        Standing::Unanswered(target) => (target.agent, false),
        Standing::Admitted(claim, _) => (claim.agent, true),
        Standing::Incomplete | Standing::Withdrawn => return None,
    };
    let is_lost = state.is_gone(agent) && !fleet.is_forgotten(agent) && state.may_judge();
    if !is_lost || head.at_most_once || !is_never_copied(&state.index, head) {
        return None;
    }
    let stays = match entry.standing() {
        Standing::Admitted(claim, copy) => {
            !entry.moves_if_lost(claim, fleet) || is_gone_for_good(state, uid, entry, claim, copy)
        }
        Standing::Unanswered(target) => entry.needs_forgetting(&target.host, agent, fleet),
        _ => false,
    };
    let is_abandoned = !is_admitted && fleet.has_departed(agent);
    (!stays).then_some(if is_abandoned { Absence::Abandoned } else { Absence::Lost })
}

/// What a member is doing, as far as its owner can tell.
pub(super) struct Condition {
    pub(super) phase: Phase,
    pub(super) health: Health,
    pub(super) is_busy: bool,
}

impl Node {
    pub(super) fn condition(
        &self,
        state: &State,
        part: &Part,
        uid: Uid,
        entry: &VmEntry,
        is_current: bool,
    ) -> Condition {
        let (phase, health) = self.reported_health(state, part, uid, entry);
        let (Some(head), Standing::Admitted(claim, copy)) = (&entry.head, entry.standing()) else {
            let is_forgotten =
                entry.target.as_ref().is_some_and(|at| state.index.fleet.is_forgotten(at.agent));
            let health = if is_forgotten { Health::Queued } else { health };
            return Condition { phase, health, is_busy: false };
        };
        let rule = BusyRule::under(part.update.map(|update| update.strategy), head);
        let is_at_work = rule.is_met(head, copy);
        let (health, is_busy) = match health {
            Health::Finished | Health::Failed => (health, false),
            // One that keeps failing must not hold the room that the mended template needs.
            Health::Unready if copy.is_backing_off && !is_current && part.update.is_some() => {
                (Health::Failed, false)
            }
            // It is about to be placed again.
            _ if state.index.fleet.is_forgotten(claim.agent) => (Health::Queued, false),
            // However long its host has been silent, it may still be at work.
            _ if is_at_work && phase == Phase::Unknown => (Health::Unseen, true),
            _ => (health, is_at_work),
        };
        Condition { phase, health, is_busy }
    }

    fn reported_health(
        &self,
        state: &State,
        part: &Part,
        uid: Uid,
        entry: &VmEntry,
    ) -> (Phase, Health) {
        if entry.is_unread() {
            return (Phase::Unknown, Health::Unseen);
        }
        let (Some(head), Standing::Admitted(claim, copy)) = (&entry.head, entry.standing()) else {
            let health = if entry.target.is_some() { Health::Unready } else { Health::Queued };
            return (Phase::Pending, health);
        };
        let is_pooled = part.update.is_some();
        let has_ended = copy.ended && copy.boot >= head.boot;
        let restarts = match head.restart {
            Restart::Never => false,
            Restart::OnFailure => copy.was_interrupted,
            Restart::Always => true,
        };
        let is_placed_again = entry.moves_if_lost(claim, &state.index.fleet)
            && (!is_never_copied(&state.index, head)
                || state.index.fleet.is_forgotten(claim.agent));
        let is_seen = self.sees(state, claim.agent);
        let health = match (has_ended, head.power) {
            _ if (!is_placed_again || is_from_backup(state, claim))
                && is_gone_for_good(state, uid, entry, claim, copy) =>
            {
                return (Phase::Failed, Health::Failed);
            }
            (true, _) if copy.has_vanished => Health::Failed,
            // The claim of a member that a user has stopped may arrive before that user's edit.
            (true, Power::Running) if is_pooled && !restarts && !copy.was_stopped => {
                match copy.phase {
                    Phase::Failed => Health::Failed,
                    _ => Health::Finished,
                }
            }
            _ if !is_seen && state.is_gone(claim.agent) && state.may_judge() => Health::Unready,
            _ if !is_seen || copy.phase == Phase::Unknown => Health::Unseen,
            (true, Power::Stopped)
                if copy.phase == Phase::Stopped && part.spec.power == Power::Stopped =>
            {
                Health::Ready
            }
            (true, Power::Running) if copy.phase == Phase::Succeeded && !restarts => Health::Ready,
            (false, Power::Running) if copy.is_ready && copy.boot >= head.boot => Health::Ready,
            _ => Health::Unready,
        };
        (if is_seen { copy.phase } else { Phase::Unknown }, health)
    }
}

/// Its agent cannot be merely cut off, so there is no need to wait until it is lost.
fn is_from_backup(state: &State, claim: &ClaimHead) -> bool {
    state.index.fleet.departure(claim.agent).is_some_and(|(_, left)| left.restored)
}

/// Its host was forgotten; or has joined again, has listed its VMs, and lacks this one.
fn is_gone_for_good(
    state: &State,
    uid: Uid,
    entry: &VmEntry,
    claim: &ClaimHead,
    copy: &Replica,
) -> bool {
    let fleet = &state.index.fleet;
    if !fleet.has_departed(claim.agent)
        || entry
            .replicas()
            .any(|(other, _)| other.host == claim.host && !fleet.has_departed(other.agent))
    {
        return false;
    }
    let Some(host) = fleet.hosts().get(&claim.host).map(|fronted| &fronted.host) else {
        return fleet.is_forgotten(claim.agent);
    };
    (state.is_gone(claim.agent) || is_from_backup(state, claim))
        && host
            .providers
            .iter()
            .any(|one| one.name == copy.provider && is_known_to_lack(host, one, uid))
}

/// Whether the catalogue now has another reference than the one that a member is made from.
pub(super) fn is_remapped(state: &State, part: &Part, entry: &VmEntry) -> bool {
    let index = &state.index;
    // What is only recorded of an image may be out of date.
    let is_catalogued = || {
        part.spec
            .image
            .iter()
            .flat_map(|it| it.parse())
            .any(|it| index.images.live_named(&it).is_some())
    };
    if entry.owner().is_none_or(|owner| owner.refs == part.owner.refs) || !is_catalogued() {
        return false;
    }
    // The disk of a task's VM is worth more than following the catalogue. A claim lags behind its
    // guest, so a VM that a host has been told to boot may have run, unless that boot has failed.
    let may_have_run = |copy: &Replica| copy.has_run || !(copy.ended || copy.is_backing_off);
    let may_have_disk = entry.replicas().any(|(_, copy)| may_have_run(copy))
        || matches!(entry.standing(), Standing::Unanswered(_));
    if part.update.is_none() && may_have_disk {
        return false;
    }
    let Standing::Admitted(claim, copy) = entry.standing() else { return true };
    let host = index.fleet.hosts().get(&claim.host).zip(entry.provider(&index.fleet));
    let now = host.and_then(|(fronted, provider)| fronted.host.image_ref(provider, &part.spec));
    now.zip(copy.image_ref.as_deref()).is_some_and(|(now, used)| now != used)
}
