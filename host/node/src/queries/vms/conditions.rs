//! The conditions that a VM has only at times: a drain, a name conflict and a pending resize.

use shoal_cluster::kinds::{CopyStatus, Intent, ResizeState};
use shoal_cluster::{Fleet, Index, PlacementState, VmEntry};
use shoal_model::api::{RESIZE_CONDITION, VmStatus};
use shoal_model::{Condition, HostClosure, Name, Power, Reason, Timestamp};

use crate::rules::drain_fate;

/// Adds a condition that matters enough to lead the VM's message.
fn lead_with(status: &mut VmStatus, kind: &str, reason: &str, message: String, at: Timestamp) {
    status.message = match &*status.message {
        "" => message.clone(),
        rest => format!("{message} ({rest})"),
    };
    status.conditions.push(true_condition(kind, reason, message, at));
}

fn true_condition(kind: &str, reason: &str, message: String, at: Timestamp) -> Condition {
    let (kind, reason) = (kind.into(), reason.into());
    Condition { kind, status: true, reason, message, changed_at: at, updated_at: at }
}

pub(super) fn explain_alias(name: &Name, at: Timestamp, status: &mut VmStatus) {
    let message = format!("an older VM has its name, {name}; delete the one that is not wanted");
    lead_with(status, "name-conflict", "created-apart", message, at);
}

/// Says what will become of a VM on a host that drains.
pub(super) fn explain_drain(index: &Index, entry: &VmEntry, at: Timestamp, status: &mut VmStatus) {
    let PlacementState::Admitted(claim, copy) = entry.placement_state() else { return };
    let closure = index.fleet.hosts().get(&claim.host).and_then(|it| it.host.closure.as_ref());
    let Some(HostClosure { reason, message, deadline, .. }) = closure.filter(|it| it.is_draining())
    else {
        return;
    };
    // A VM that the drain has already ended has the drain's own reason.
    if !entry.is_live() || status.reason == Reason::from(&**reason) || copy.yielded.is_some() {
        return;
    }
    let message = match deadline {
        None => format!("{} is being drained; {}", claim.host, drain_fate(index, entry).1),
        Some(deadline) if entry.moves_when_drained() => {
            format!("{message}; the VM starts afresh elsewhere by {deadline}")
        }
        Some(deadline) => {
            format!("{message}; at {deadline} the VM is removed with its disk, and fails")
        }
    };
    lead_with(status, "draining", reason, message, at);
}

/// If the VM's spec has another size than it was booted with, says what that size waits for.
pub(super) fn pending_resize(
    fleet: &Fleet,
    Intent { spec, boot, .. }: &Intent,
    copy: &CopyStatus,
    host: &Name,
    at: Timestamp,
) -> Option<Condition> {
    let given = Some(copy.given_sizing(spec.sizing())).filter(|given| *given != spec.sizing())?;
    if copy.sizing.is_none() {
        // If the provider cannot resize, the difference is only what the provider adds to a VM.
        let mut providers = fleet.hosts().get(host)?.host.providers.iter();
        providers.find(|it| it.name == copy.provider && it.can_resize())?;
    }
    let (name, change) = (&spec.name, given.describe_change(spec.sizing()));
    // The host may not have heard of the edit yet.
    let next = copy.next_size().filter(|next| next.sizing == spec.sizing());
    let reason = match next.map(|next| &next.outlook) {
        None | Some(ResizeState::Booked(_)) => "next-boot",
        Some(ResizeState::NoRoom(_)) => "no-room",
        Some(ResizeState::Refused(_)) => "invalid",
        Some(ResizeState::Unanswered(_)) => "provider-not-ready",
    };
    let message = match next.and_then(|next| next.obstacle(host)) {
        Some(obstacle) => format!("{change} waits, and boots keep the old size: {obstacle}"),
        None if spec.power == Power::Running && *boot > copy.boot => {
            format!("it gets {change} as it starts")
        }
        None if spec.power == Power::Stopped || copy.ended => {
            format!("it gets {change} at its next boot; run `shoal start {name}`")
        }
        None => format!(
            "it gets {change} at its next boot; run `shoal stop {name}`, then `shoal start {name}`"
        ),
    };
    Some(true_condition(RESIZE_CONDITION, reason, message, at))
}
