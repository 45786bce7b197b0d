//! What the ledger wants of a copy that a host holds.

use std::sync::Arc;

use shoal_cluster::kinds::{AssignmentId, Yielded};
use shoal_cluster::{Standing, VmEntry};
use shoal_model::life::{Restart, Ttl};
use shoal_model::{Name, OnHostLost, Power, Sizing, Uid};

use super::holding::Holding;
use crate::Node;
use crate::busy::{BusyRule, is_allowed_to_finish};
use crate::node::State;

#[derive(Default)]
pub(super) struct Wish {
    /// None to delete it.
    pub(super) power: Option<Power>,
    pub(super) boot: u32,
    /// None if its entry cannot be read.
    pub(super) sizing: Option<Sizing>,
    pub(super) restart: Restart,
    pub(super) ttl: Option<Ttl>,
    /// This copy is the one that counts.
    pub(super) is_assigned_here: bool,
    pub(super) yielded: Option<Yielded>,
    /// The assignment that the host's claim answers; none once a mark has removed that.
    pub(super) answers: Option<AssignmentId>,
    /// That is a newer one, so the claim must be written again.
    pub(super) is_reinstated: bool,
    /// An assignment to another host of this agent, which can hold a VM only once.
    pub(super) misdirected: Option<(Name, AssignmentId)>,
    /// It has work to finish, or may have.
    pub(super) is_busy: bool,
    /// It would be deleted or give way, were it not busy.
    pub(super) is_finishing: bool,
    /// It is to be deleted now, and would not be if it were busy.
    pub(super) has_finished: bool,
    /// Its removal here must write no mark.
    pub(super) may_finish_elsewhere: bool,
    /// Its pool ends it once its `ttl` is up.
    pub(super) is_pooled: bool,
}

impl Node {
    /// Without `has_looked`, the guest may have begun its work since the holding was saved.
    pub(super) fn wish(&self, uid: Uid, holding: &Holding, has_looked: bool) -> Wish {
        let (Holding { host, held, power, .. }, mut state) = (holding, self.state.lock());
        state.hosts.finishing.remove(&uid);
        let Some(entry) = state.index.vm(uid) else {
            if state.hosts.orphans.insert(uid) {
                self.advert_changed.notify_one();
            }
            return Wish::default();
        };
        let head = entry.head.as_ref();
        // What was last read of it may be out of date.
        let current = head.filter(|_| !entry.is_unread());
        let own = entry.claim_of(host, self.me);
        // A script begins only once its boot is on disk as having run. Before that there is no work
        // to wait for, and a step to find out would boot a copy that ought to give way.
        let may_have_begun =
            holding.spec.startup.is_none() || held.started_at.is_some() || holding.is_adopted;
        let is_busy =
            head.zip(own.and_then(|it| it.replica.as_ref())).is_some_and(|(head, copy)| {
                let rule = BusyRule::of(&state.index, head);
                let is_coming_up = head.power == Power::Running && !copy.ended && !copy.is_ready;
                let is_in_doubt =
                    !has_looked && may_have_begun && is_coming_up && copy.yielded.is_none();
                rule.is_met(head, copy) || (is_in_doubt && rule != BusyRule::Never)
            });
        let mut wish = Wish {
            is_busy,
            is_pooled: !entry.deleting && entry.owner().is_some_and(|owner| owner.pool.is_some()),
            power: Some(head.map_or(*power, |head| head.power)),
            boot: head.map_or(0, |head| head.boot),
            sizing: current.map(|head| head.sizing),
            restart: current.map(|head| head.restart).unwrap_or_default(),
            ttl: current.and_then(|head| head.ttl),
            is_assigned_here: entry
                .target
                .as_ref()
                .is_some_and(|to| (&to.host, to.agent) == (host, self.me)),
            yielded: held.yielded,
            answers: own.map(|claim| claim.answers),
            ..Wish::default()
        };
        match entry.standing() {
            _ if entry.may_finish && is_busy && !holding.has_finished => wish.is_finishing = true,
            _ if entry.deleting => {
                wish.power = None;
                wish.has_finished = is_allowed_to_finish(&state.index, entry);
                wish.may_finish_elsewhere = self.may_finish_elsewhere(&state, entry);
            }
            _ if held.yielded == Some(Yielded::Leaving) => {}
            Standing::Unanswered(target) if target.agent == self.me && target.host == *host => {
                (wish.answers, wish.yielded, wish.is_reinstated) = (entry.assignment, None, true);
            }
            Standing::Unanswered(target) if target.agent == self.me => {
                wish.misdirected = entry.assignment.map(|id| (target.host.clone(), id));
            }
            // A copy that has run gives way only to one that has run too, and is not gone itself.
            Standing::Admitted(claim, other)
                if claim.agent != self.me
                    && other.yielded.is_none()
                    && (other.has_run || (other.ended && !held.has_run))
                    && !state.is_lost(claim.agent)
                    && !state.index.fleet.has_departed(claim.agent) =>
            {
                let is_disposable =
                    head.is_some_and(|head| head.on_host_lost == OnHostLost::Replace);
                let fate = if is_disposable { Yielded::Leaving } else { Yielded::Kept };
                (wish.yielded, wish.is_finishing) = (Some(fate).filter(|_| !is_busy), is_busy);
            }
            _ => {}
        }
        if wish.is_finishing {
            wish.restart = Restart::Never;
            state.hosts.finishing.insert(uid);
        }
        wish
    }

    /// Whether another member's host may have a deleted VM at work, which a mark would end.
    pub(super) fn may_finish_elsewhere(&self, state: &State, entry: &VmEntry) -> bool {
        let fleet = &state.index.fleet;
        let sent_to = entry.target.iter().filter(|_| entry.has_host(fleet)).map(|to| to.agent);
        let mut agents = sent_to.chain(entry.replicas().map(|(claim, _)| claim.agent));
        is_allowed_to_finish(&state.index, entry)
            && agents.any(|agent| agent != self.me && !fleet.has_departed(agent))
    }

    /// A pool's strategy may have changed, and with it whether its members are busy.
    pub(crate) fn review_finishing(self: &Arc<Self>, state: &mut State) {
        state.hosts.finishing.clone().into_iter().for_each(|uid| self.wake_tender(state, uid));
    }
}
