//! Reads from the index what the cluster wants of a copy that a host has admitted.

use shoal_cluster::kinds::{AssignmentId, Yielded};
use shoal_cluster::{PlacementState, VmEntry};
use shoal_lifecycle::{DesiredState, LocalVm};
use shoal_model::life::Restart;
use shoal_model::{Name, OnHostLost, Power, Uid};

use crate::rules::{BusyRule, is_allowed_to_finish};
use crate::view::ClusterView;

/// The desired state, and what the host's next claim must say.
#[derive(Default)]
pub(super) struct DesiredCopy {
    pub(super) state: DesiredState,
    /// The assignment that the host's claim answers. None once a delete mark has removed the claim.
    pub(super) answers: Option<AssignmentId>,
    /// The VM has been assigned here again, so the claim must be written even if nothing changes.
    pub(super) is_reinstated: bool,
    /// An assignment to another host of this agent. It must be refused, since an agent can have
    /// only one copy of a VM.
    pub(super) misdirected: Option<(Name, AssignmentId)>,
    /// The VM is deleted, and its removal here must write no mark.
    pub(super) may_finish_elsewhere: bool,
}

impl DesiredCopy {
    /// Reads what is wanted of a copy. None if the VM's delete mark has arrived. Without
    /// `is_fresh`, the guest may have begun its work since `vm` was saved.
    pub(super) fn read(
        view: &ClusterView<'_>,
        uid: Uid,
        vm: &LocalVm,
        is_fresh: bool,
    ) -> Option<Self> {
        let (index, entry) = (&view.index, view.index.vm(uid)?);
        let (head, own) = (entry.head.as_ref(), entry.claim_of(&vm.host, view.me));
        // If a later release has edited the VM, what was last read of its spec may be out of date.
        let current = head.filter(|_| !entry.is_unread());
        let is_busy = head.zip(own.and_then(|it| it.copy.as_ref())).is_some_and(|(head, copy)| {
            let rule = BusyRule::of(index, head);
            let is_coming_up = head.power == Power::Running && !copy.ended && !copy.is_ready;
            // A copy in doubt is stepped to find out, which would boot one that has not begun.
            let is_in_doubt =
                !is_fresh && vm.may_have_begun_work() && is_coming_up && copy.yielded.is_none();
            rule.is_met(head, copy) || (is_in_doubt && rule != BusyRule::Never)
        });
        let state = DesiredState {
            is_busy,
            is_pooled: !entry.deleting && entry.owner().is_some_and(|owner| owner.pool.is_some()),
            power: Some(head.map_or(vm.power, |head| head.power)),
            boot: head.map_or(0, |head| head.boot),
            sizing: current.map(|head| head.sizing),
            restart: current.map(|head| head.restart).unwrap_or_default(),
            ttl: current.and_then(|head| head.ttl),
            is_assigned_here: entry
                .target
                .as_ref()
                .is_some_and(|to| (&to.host, to.agent) == (&vm.host, view.me)),
            yielded: vm.status.yielded,
            ..DesiredState::default()
        };
        let mut desired =
            Self { state, answers: own.map(|claim| claim.answers), ..Self::default() };
        let state = &mut desired.state;
        match entry.placement_state() {
            _ if entry.may_finish && is_busy && !vm.has_finished => state.is_finishing = true,
            _ if entry.deleting => {
                (state.power, state.has_finished) = (None, is_allowed_to_finish(index, entry));
                desired.may_finish_elsewhere = may_finish_elsewhere(view, entry);
            }
            _ if vm.status.yielded == Some(Yielded::Leaving) => {}
            PlacementState::Unanswered(target)
                if target.agent == view.me && target.host == vm.host =>
            {
                (desired.answers, state.yielded, desired.is_reinstated) =
                    (entry.assignment, None, true);
            }
            PlacementState::Unanswered(target) if target.agent == view.me => {
                desired.misdirected = entry.assignment.map(|id| (target.host.clone(), id));
            }
            // A copy that has run gives way only to one that has run too, and whose host is not
            // lost.
            PlacementState::Admitted(claim, other)
                if claim.agent != view.me
                    && other.yielded.is_none()
                    && (other.has_run || (other.ended && !vm.status.has_run))
                    && !view.membership.is_lost(claim.agent)
                    && !index.fleet.has_departed(claim.agent) =>
            {
                let is_disposable =
                    head.is_some_and(|head| head.on_host_lost == OnHostLost::Replace);
                let fate = if is_disposable { Yielded::Leaving } else { Yielded::Kept };
                (state.yielded, state.is_finishing) = ((!is_busy).then_some(fate), is_busy);
            }
            _ => {}
        }
        if state.is_finishing {
            state.restart = Restart::Never;
        }
        Some(desired)
    }
}

/// Whether another member's host may have a deleted VM at work, which a delete mark would end.
pub(super) fn may_finish_elsewhere(view: &ClusterView<'_>, entry: &VmEntry) -> bool {
    let fleet = &view.index.fleet;
    let sent_to = entry.target.iter().filter(|_| entry.has_host(fleet)).map(|to| to.agent);
    let mut agents = sent_to.chain(entry.copies().map(|(claim, _)| claim.agent));
    is_allowed_to_finish(&view.index, entry)
        && agents.any(|agent| agent != view.me && !fleet.has_departed(agent))
}
