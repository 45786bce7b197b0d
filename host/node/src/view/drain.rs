//! Tells a VM on a host that drains what will become of it.

use shoal_cluster::{Standing, VmEntry};
use shoal_model::api::VmStatus;
use shoal_model::{Closure, Condition, Timestamp};

use crate::node::State;
use crate::upkeep::fate;

pub(super) fn explain_drain(state: &State, entry: &VmEntry, at: Timestamp, status: &mut VmStatus) {
    let Standing::Admitted(claim, copy) = entry.standing() else { return };
    let closure =
        state.index.fleet.hosts().get(&claim.host).and_then(|one| one.host.closure.as_ref());
    let Some(Closure { reason, message, deadline, .. }) = closure.filter(|one| one.is_draining())
    else {
        return;
    };
    if !entry.is_live() || status.reason == *reason || copy.yielded.is_some() {
        return;
    }
    let message = match deadline {
        None => format!("{} is being drained; {}", claim.host, fate(&state.index, entry).1),
        Some(deadline) if entry.moves_when_drained() => {
            format!("{message}; the VM starts afresh elsewhere by {deadline}")
        }
        Some(deadline) => {
            format!("{message}; at {deadline} the VM is removed with its disk, and fails")
        }
    };
    status.message = match &*status.message {
        "" => message.clone(),
        rest => format!("{message} ({rest})"),
    };
    let (kind, reason) = ("draining".into(), reason.clone());
    let condition =
        Condition { kind, status: true, reason, message, changed_at: at, updated_at: at };
    status.conditions.push(condition);
}
