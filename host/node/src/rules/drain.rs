//! What an operator's drain does with one VM. Hosts, pools and reports all go by this.

use shoal_cluster::{Index, PlacementState, VmEntry};
use shoal_model::life::Then;
use shoal_model::upkeep::Fate;
use shoal_model::{OnHostLost, Phase, Power};

use super::busy::{is_busy, is_finishing};

/// The VM's fate, and the reason in users' words. The fate is never `Blocked`, which only a search
/// for another host can tell.
pub(crate) fn drain_fate(index: &Index, entry: &VmEntry) -> (Fate, &'static str) {
    let (Some(head), PlacementState::Admitted(_, copy)) = (&entry.head, entry.placement_state())
    else {
        return (Fate::Moving, "it is being placed again");
    };
    if is_finishing(index, entry) {
        return (Fate::Busy, "it is being deleted, and finishes its work first");
    } else if !entry.is_live() {
        return (Fate::Moving, "it is being deleted, with its disk");
    } else if copy.yielded.is_some() {
        return (Fate::Moving, "it is being removed, with its disk, to start afresh elsewhere");
    }
    let is_on = head.power == Power::Running && !copy.ended;
    let pool = entry.owner().and_then(|owner| index.pools.get(owner.uid));
    // A job ends with its script, and would run that again if it moved a moment sooner.
    let is_job = matches!(head.then, Some(Then::Stop | Then::Delete));
    let is_busy = is_busy(index, head, copy);
    if is_job && is_on && copy.has_scripted {
        (Fate::Busy, "its script is running")
    } else if head.then == Some(Then::Delete) && copy.phase == Phase::Succeeded {
        (Fate::Moving, "it has finished, and is being deleted")
    } else if entry.owner().is_some_and(|owner| owner.is_task) {
        (Fate::Staying, "its task is for this host")
    } else if entry.loan().is_some() {
        (Fate::Staying, "it is lent to another cluster")
    } else if pool.is_some() && is_busy {
        (Fate::Busy, "its pool is `on-finish`, so it runs until it ends or is deleted")
    } else if pool.is_some() && head.power == Power::Running && !entry.should_run() {
        (Fate::Moving, "it has ended, and its pool replaces it")
    } else if head.host.is_some() {
        (Fate::Staying, "its `host` names this host")
    } else if head.on_host_lost == OnHostLost::Wait {
        (
            Fate::Staying,
            "its `on_host_lost` is `wait`; with `replace`, its disk is destroyed and it starts afresh \
             elsewhere",
        )
    } else if entry.owner().is_some() {
        (Fate::Moving, "it is replaced, and its disk destroyed, as soon as its pool can spare it")
    } else if !entry.should_run() {
        (Fate::Staying, "it is stopped or has ended, and keeps its disk until it is deleted")
    } else if is_busy {
        (
            Fate::Busy,
            "its script is running; afterwards its disk is destroyed, and it starts afresh",
        )
    } else {
        (Fate::Moving, "when its turn comes, its disk is destroyed and it starts afresh elsewhere")
    }
}

/// Whether an operator's drain ends with the VM's disk gone.
pub(crate) fn is_destroyed_by_drain(index: &Index, entry: &VmEntry) -> bool {
    let is_pooled = entry.owner().is_some_and(|owner| owner.pool.is_some());
    // A VM with `then = "stop"` is stopped once its script is done, and so stays.
    let stops = entry.head.as_ref().is_some_and(|head| head.then == Some(Then::Stop));
    match drain_fate(index, entry).0 {
        Fate::Staying => false,
        Fate::Busy => !stops || is_pooled || !entry.is_live(),
        Fate::Moving | Fate::Blocked => true,
    }
}
