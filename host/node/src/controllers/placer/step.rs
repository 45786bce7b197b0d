//! What a VM needs next from a placer, and whether that is this agent's to do.
//!
//! This only reads the index and who is gone. Invariant: no step sends a VM to a new host while a
//! copy that binds it is known, or while its own host is merely silent.

use shoal_cluster::kinds::{AssignmentId, Target, Yielded};
use shoal_cluster::{ClaimHead, PlacementState, VmCopy, VmEntry};
use shoal_model::{MemberId, OnHostLost, Uid};

use crate::rules::{is_allowed_to_finish, is_never_copied, may_be_busy_unseen};
use crate::view::ClusterView;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    /// Find the VM a host.
    Queue,
    /// Get the answer of the agent that the VM was sent to.
    Ask(MemberId),
    Recover(Recovery),
}

/// What follows a loss, a failed create, or a delete that no host will finish.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Recovery {
    /// Queue the VM in a new term, since its host is gone.
    Replace,
    /// Queue the VM in a new term, since its placer is gone.
    TakeOver,
    /// Delete the VM gracefully, so that its pool makes another. This takes the place of `Replace`
    /// and `TakeOver` for a VM that is [never copied](is_never_copied).
    Delete,
    /// Assign the VM to a host that has a copy already.
    Reinstate(Target),
    /// Write the VM's delete mark, since no host will.
    Mark,
    /// Write the mark once every member has said that it has no vouch for the VM, and no busy copy.
    MarkAfterPoll,
}

pub(super) fn next_step(view: &ClusterView<'_>, uid: Uid) -> Option<Step> {
    let entry = view.index.vm(uid)?;
    let (head, placer) = (entry.head.as_ref()?, entry.assignment?.placer);
    if let Some(own) = inherited_copy(view, entry) {
        return Some(Step::Recover(Recovery::Reinstate(own.target())));
    }
    let step = if placer == view.me {
        needed_step(view, entry)
    } else {
        step_for_gone_placer(view, uid, entry, placer)
    };
    match step? {
        // Even on a forgotten host the VM may have finished its job, which agents out of sight may
        // know.
        Step::Recover(Recovery::Replace | Recovery::TakeOver)
            if is_never_copied(&view.index, head) =>
        {
            Some(Step::Recover(Recovery::Delete))
        }
        step => Some(step),
    }
}

/// The VMs of a placer that is gone are shared out among the listeners, by rendezvous hash.
fn step_for_gone_placer(
    view: &ClusterView<'_>,
    uid: Uid,
    entry: &VmEntry,
    placer: MemberId,
) -> Option<Step> {
    if !view.is_gone(placer) || !view.is_caught_up() {
        return None;
    }
    let (head, may_be_alive) = (entry.head.as_ref()?, !view.index.fleet.is_forgotten(placer));
    let step = match needed_step(view, entry)? {
        step @ Step::Recover(Recovery::Mark | Recovery::MarkAfterPoll) => step,
        // The host answers without being asked.
        Step::Ask(_) => return None,
        // A placer that is only lost may be sending the VM somewhere right now.
        _ if head.at_most_once && may_be_alive => return None,
        Step::Queue if is_never_copied(&view.index, head) && may_be_alive => return None,
        Step::Queue => Step::Recover(Recovery::TakeOver),
        step => step,
    };
    view.is_first_keeper(uid.to_bytes()).then_some(step)
}

/// What the VM needs from whichever agent is its placer.
fn needed_step(view: &ClusterView<'_>, entry: &VmEntry) -> Option<Step> {
    let fleet = &view.index.fleet;
    Some(Step::Recover(match entry.placement_state() {
        PlacementState::Incomplete => return None,
        // Its host writes the mark, once the VM has finished its work.
        PlacementState::Withdrawn if entry.may_finish && entry.has_copy(fleet) => return None,
        PlacementState::Withdrawn => Recovery::MarkAfterPoll,
        _ if entry.deleting => recovery_once_deleted(view, entry)?,
        PlacementState::Queued | PlacementState::Refused => match fallback_copy(view, entry) {
            Some(claim) => Recovery::Reinstate(claim.target()),
            None => return Some(Step::Queue),
        },
        PlacementState::Unanswered(target) if is_given_up(view, entry, target) => {
            match fallback_copy(view, entry) {
                Some(claim) if claim.is_at(target) => return None,
                Some(claim) => Recovery::Reinstate(claim.target()),
                None => Recovery::Replace,
            }
        }
        PlacementState::Unanswered(target) => {
            return (!fleet.has_departed(target.agent)).then_some(Step::Ask(target.agent));
        }
        PlacementState::Admitted(claim, copy) => {
            let target = entry.target.as_ref()?;
            let is_replaceable = entry.head.as_ref()?.on_host_lost == OnHostLost::Replace;
            match better_copy(view, entry, claim, copy) {
                Some(other) => Recovery::Reinstate(other.target()),
                None if is_replaceable
                    && entry.should_run()
                    && is_given_up(view, entry, target) =>
                {
                    Recovery::Replace
                }
                None => return None,
            }
        }
    }))
}

/// A delete mark ends any copy at once, even a busy one. So it waits while a copy may be at work.
fn recovery_once_deleted(view: &ClusterView<'_>, entry: &VmEntry) -> Option<Recovery> {
    let (fleet, may_finish) = (&view.index.fleet, is_allowed_to_finish(&view.index, entry));
    if entry.has_host(fleet) || (may_finish && entry.has_copy(fleet)) {
        return None;
    }
    Some(if may_be_busy_unseen(view, entry) { Recovery::MarkAfterPoll } else { Recovery::Mark })
}

/// This agent's copy of a VM that a former member left: one that is assigned to the member which
/// this machine used to be, or one whose assignment was lost with its placer's disk.
fn inherited_copy<'a>(view: &ClusterView<'_>, entry: &'a VmEntry) -> Option<&'a ClaimHead> {
    let (own, copy) = entry.copies().find(|(claim, _)| claim.agent == view.me)?;
    let former = match entry.placement_state() {
        PlacementState::Queued | PlacementState::Refused => entry.assignment?.placer,
        // A move between two hosts of one agent may have been on that agent's disk alone.
        _ if own.answers == AssignmentId::NONE => {
            entry.target.as_ref().filter(|target| view.fronts(&target.host))?.agent
        }
        _ => entry.target.as_ref().filter(|target| target.host == own.host)?.agent,
    };
    let stays = entry.is_live() && copy.yielded != Some(Yielded::Leaving);
    (stays && view.index.fleet.has_departed(former)).then_some(own)
}

/// The copy that a VM with no host goes back to: one that is in sight, or that binds the VM.
fn fallback_copy<'a>(view: &ClusterView<'_>, entry: &'a VmEntry) -> Option<&'a ClaimHead> {
    let fleet = &view.index.fleet;
    let usable = entry.copies().filter(|(claim, copy)| {
        copy.yielded != Some(Yielded::Leaving)
            && (view.sees(claim.agent) || entry.is_bound_by(claim, fleet))
    });
    let best = usable.max_by_key(|(claim, copy)| {
        let is_member = !fleet.has_departed(claim.agent);
        (is_member, copy.yielded.is_none(), copy.has_run, claim.answers, claim.agent)
    });
    best.map(|(claim, _)| claim)
}

/// Another copy, in sight, to go back to. That is done if the `assigned` copy never ran and has
/// ended or lost its agent, or if its agent has left the cluster.
fn better_copy<'a>(
    view: &ClusterView<'_>,
    entry: &'a VmEntry,
    claim: &ClaimHead,
    assigned: &VmCopy,
) -> Option<&'a ClaimHead> {
    let is_void = view.is_gone(claim.agent)
        && (!assigned.has_run || view.index.fleet.has_departed(claim.agent));
    let others = entry.copies().filter(|(other, copy)| {
        (&other.host, other.agent) != (&claim.host, claim.agent)
            && copy.yielded.is_none()
            && view.sees(other.agent)
            && (is_void || (assigned.ended && !assigned.has_run && copy.has_run))
    });
    others.max_by_key(|(other, copy)| (copy.has_run, other.answers)).map(|(other, _)| other)
}

/// Whether the VM may be sent elsewhere without this host's answer.
fn is_given_up(view: &ClusterView<'_>, entry: &VmEntry, target: &Target) -> bool {
    let fleet = &view.index.fleet;
    let is_left_to_pool =
        entry.head.as_ref().is_some_and(|head| is_never_copied(&view.index, head));
    view.is_gone(target.agent)
        && (!is_left_to_pool || fleet.is_forgotten(target.agent))
        && !entry.moves_only_if_agent_forgotten(&target.host, target.agent, fleet)
        && view.is_caught_up()
}
