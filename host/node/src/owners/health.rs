//! What use one replica is to its owner.

use shoal_cluster::{AdvertisedHost, ClaimHead, Fleet, Index, PlacementState, VmCopy, VmEntry};
use shoal_model::life::Restart;
use shoal_model::part::ReplicaTemplate;
use shoal_model::{Phase, Power, ProviderStatus, Uid};
use shoal_placement::Health;

use crate::rules::{BusyRule, is_known_to_lack, is_never_copied};
use crate::view::ClusterView;

/// Why a replica that is [never copied](is_never_copied) no longer counts.
pub(super) enum UncountedReason {
    /// Its host or placer is lost, and the replica may be at work there.
    Lost,
    /// No host has admitted it, and the agent that was to see to that has joined again.
    Abandoned,
}

pub(super) fn why_uncounted(
    view: &ClusterView<'_>,
    uid: Uid,
    entry: &VmEntry,
) -> Option<UncountedReason> {
    let (fleet, head) = (&view.index.fleet, entry.head.as_ref()?);
    let (agent, is_admitted) = match entry.placement_state() {
        PlacementState::Queued | PlacementState::Refused => (entry.assignment?.placer, false),
        PlacementState::Unanswered(target) => (target.agent, false),
        PlacementState::Admitted(claim, _) => (claim.agent, true),
        PlacementState::Incomplete | PlacementState::Withdrawn => return None,
    };
    let is_lost = view.is_gone(agent) && !fleet.is_forgotten(agent) && view.is_caught_up();
    if !is_lost || head.at_most_once || !is_never_copied(&view.index, head) {
        return None;
    }
    let still_counts = match entry.placement_state() {
        PlacementState::Admitted(claim, copy) => {
            !entry.moves_if_lost(claim, fleet) || is_gone_for_good(view, uid, entry, claim, copy)
        }
        PlacementState::Unanswered(target) => {
            entry.moves_only_if_agent_forgotten(&target.host, agent, fleet)
        }
        _ => false,
    };
    let is_abandoned = !is_admitted && fleet.has_departed(agent);
    (!still_counts).then_some(if is_abandoned {
        UncountedReason::Abandoned
    } else {
        UncountedReason::Lost
    })
}

/// What a replica is doing, as far as its owner can tell.
pub(super) struct ReplicaState {
    pub(super) phase: Phase,
    pub(super) health: Health,
    pub(super) is_busy: bool,
}

impl ReplicaState {
    /// `is_current` says whether the replica was made from the template as it is now.
    pub(super) fn of(
        view: &ClusterView<'_>,
        part: &ReplicaTemplate,
        uid: Uid,
        entry: &VmEntry,
        is_current: bool,
    ) -> Self {
        let (fleet, (phase, health)) =
            (&view.index.fleet, phase_and_health(view, part, uid, entry));
        let (Some(head), PlacementState::Admitted(claim, copy)) =
            (&entry.head, entry.placement_state())
        else {
            let is_forgotten = entry.target.as_ref().is_some_and(|at| fleet.is_forgotten(at.agent));
            let health = if is_forgotten { Health::Queued } else { health };
            return Self { phase, health, is_busy: false };
        };
        let rule = BusyRule::under(part.update.map(|update| update.strategy), head);
        let is_at_work = rule.is_met(head, copy);
        let (health, is_busy) = match health {
            Health::Finished | Health::Failed => (health, false),
            // A replica that keeps failing must not hold the room that the mended template needs.
            Health::Unready if copy.is_backing_off && !is_current && part.update.is_some() => {
                (Health::Failed, false)
            }
            // The replica of a forgotten host is about to be placed again.
            _ if fleet.is_forgotten(claim.agent) => (Health::Queued, false),
            // However long its host has been silent, the replica may still be at work.
            _ if is_at_work && phase == Phase::Unknown => (Health::Unseen, true),
            _ => (health, is_at_work),
        };
        Self { phase, health, is_busy }
    }
}

fn phase_and_health(
    view: &ClusterView<'_>,
    part: &ReplicaTemplate,
    uid: Uid,
    entry: &VmEntry,
) -> (Phase, Health) {
    if entry.is_unread() {
        return (Phase::Unknown, Health::Unseen);
    }
    let (Some(head), PlacementState::Admitted(claim, copy)) =
        (&entry.head, entry.placement_state())
    else {
        let health = if entry.target.is_some() { Health::Unready } else { Health::Queued };
        return (Phase::Pending, health);
    };
    let (fleet, is_pooled) = (&view.index.fleet, part.update.is_some());
    let has_ended = copy.ended && copy.boot >= head.boot;
    let restarts = match head.restart {
        Restart::Never => false,
        Restart::OnFailure => copy.was_interrupted,
        Restart::Always => true,
    };
    let is_placed_again = entry.moves_if_lost(claim, fleet)
        && (!is_never_copied(&view.index, head) || fleet.is_forgotten(claim.agent));
    let is_seen = view.sees(claim.agent);
    let health = match (has_ended, head.power) {
        _ if (!is_placed_again || is_from_backup(fleet, claim))
            && is_gone_for_good(view, uid, entry, claim, copy) =>
        {
            return (Phase::Failed, Health::Failed);
        }
        (true, _) if copy.has_vanished => Health::Failed,
        // The claim of a replica that a user has stopped may arrive before that user's edit.
        (true, Power::Running) if is_pooled && !restarts && !copy.was_stopped => match copy.phase {
            Phase::Failed => Health::Failed,
            _ => Health::Finished,
        },
        _ if !is_seen && view.is_gone(claim.agent) && view.is_caught_up() => Health::Unready,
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

/// Whether a claim is from before the cluster was restored. Its agent cannot then be merely cut
/// off, so there is no need to wait until it is lost.
fn is_from_backup(fleet: &Fleet, claim: &ClaimHead) -> bool {
    fleet.departure(claim.agent).is_some_and(|(_, left)| left.restored)
}

/// Whether a copy's host was forgotten, or has joined again and does not list the VM.
fn is_gone_for_good(
    view: &ClusterView<'_>,
    uid: Uid,
    entry: &VmEntry,
    claim: &ClaimHead,
    copy: &VmCopy,
) -> bool {
    let fleet = &view.index.fleet;
    let is_adopter =
        |other: &ClaimHead| other.host == claim.host && !fleet.has_departed(other.agent);
    if !fleet.has_departed(claim.agent) || entry.copies().any(|(other, _)| is_adopter(other)) {
        return false;
    }
    let Some(AdvertisedHost { host, .. }) = fleet.hosts().get(&claim.host) else {
        return fleet.is_forgotten(claim.agent);
    };
    let lacks_it =
        |it: &ProviderStatus| it.name == copy.provider && is_known_to_lack(host, it, uid);
    (view.is_gone(claim.agent) || is_from_backup(fleet, claim))
        && host.providers.iter().any(lacks_it)
}

/// Whether the catalogue now gives another reference than the one that a replica was made from.
pub(super) fn is_remapped(index: &Index, part: &ReplicaTemplate, entry: &VmEntry) -> bool {
    // An entry that has left the catalogue is only recorded, and the record may be out of date.
    let is_catalogued = || {
        let mut names = part.spec.image.iter().flat_map(|image| image.parse());
        names.any(|name| index.images.live_named(&name).is_some())
    };
    if entry.owner().is_none_or(|owner| owner.refs == part.owner.refs) || !is_catalogued() {
        return false;
    }
    // The disk of a task's VM is worth more than following the catalogue.
    if part.update.is_none() && may_have_used_disk(entry) {
        return false;
    }
    let PlacementState::Admitted(claim, copy) = entry.placement_state() else { return true };
    let host = index.fleet.hosts().get(&claim.host).zip(entry.provider(&index.fleet));
    let now =
        host.and_then(|(advertised, provider)| advertised.host.image_ref(provider, &part.spec));
    now.zip(copy.image_ref.as_deref()).is_some_and(|(now, used)| now != used)
}

/// Whether a replica may have written to its disk. A claim lags behind its guest, so a VM that a
/// host has been told to boot may have run, unless that boot has failed.
pub(super) fn may_have_used_disk(entry: &VmEntry) -> bool {
    let may_have_run = |copy: &VmCopy| copy.has_run || !(copy.ended || copy.is_backing_off);
    entry.copies().any(|(_, copy)| may_have_run(copy))
        || matches!(entry.placement_state(), PlacementState::Unanswered(_))
}
