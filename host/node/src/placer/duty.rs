//! What a VM needs next from a placer, and whether that is this agent's to do.
//!
//! It reads the index and who is gone, and acts on nothing. Invariant: no duty sends a VM to a new
//! host while a copy that binds it is known, or while its own host is merely silent.

use shoal_cluster::kinds::{AssignmentId, Target, Yielded};
use shoal_cluster::{ClaimHead, Replica, Standing, VmEntry, rank_keepers};
use shoal_model::{MemberId, Name, OnHostLost, Uid};

use crate::Node;
use crate::busy::{is_allowed_to_finish, is_never_copied};
use crate::node::State;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Duty {
    /// Find it a host.
    Queue,
    /// Get the answer of the agent that it was sent to.
    Ask(MemberId),
    /// Queue it in a new term, since its host is gone.
    Replace,
    /// Queue it in a new term, since its placer is gone.
    TakeOver,
    /// Delete it gracefully, so that its pool makes another member. This is in place of `Replace`
    /// and `TakeOver` for a member that is [never copied](is_never_copied).
    Dismiss,
    /// Assign it to a host that has a copy already.
    Reinstate(Target),
    /// Mark it: it is deleted, and no host will.
    Bury,
    /// Mark it once every member has said that it has no vouch for it, and no copy to finish.
    Sweep,
}

impl Node {
    pub(super) fn duty(&self, state: &State, uid: Uid) -> Option<Duty> {
        let entry = state.index.vm(uid)?;
        match self.duty_of_any_vm(state, uid, entry)? {
            // Even on a forgotten host it may have finished, which agents out of sight may know.
            Duty::Replace | Duty::TakeOver
                if is_never_copied(&state.index, entry.head.as_ref()?) =>
            {
                Some(Duty::Dismiss)
            }
            duty => Some(duty),
        }
    }

    fn duty_of_any_vm(&self, state: &State, uid: Uid, entry: &VmEntry) -> Option<Duty> {
        let (head, placer) = (entry.head.as_ref()?, entry.assignment?.placer);
        if let Some(own) = self.inherited(state, entry) {
            return Some(Duty::Reinstate(own.target()));
        }
        if placer == self.me {
            return self.need(state, entry);
        }
        if !state.is_gone(placer) || !state.may_judge() {
            return None;
        }
        let fleet = &state.index.fleet;
        let duty = match self.need(state, entry)? {
            duty @ (Duty::Bury | Duty::Sweep) => duty,
            // Its host answers without being asked.
            Duty::Ask(_) => return None,
            // The placer may be alive, and sending it somewhere.
            _ if head.at_most_once && !fleet.is_forgotten(placer) => return None,
            Duty::Queue if is_never_copied(&state.index, head) && !fleet.is_forgotten(placer) => {
                return None;
            }
            Duty::Queue => Duty::TakeOver,
            duty => duty,
        };
        let heirs = rank_keepers(uid.to_bytes(), self.listeners_in_sight(state).into_iter());
        (heirs.first() == Some(&self.me)).then_some(duty)
    }

    /// Whether a host may have a VM that reads as queued here. Only its first placer knows that none
    /// has, and only while no other agent can have taken it over.
    pub(crate) fn may_have_been_sent(&self, state: &State, entry: &VmEntry) -> bool {
        entry.assignment.is_none_or(|id| id.placer != self.me || id.term > 0)
            || entry.has_copy(&state.index.fleet)
            || !state.may_judge()
    }

    /// What a deleted VM needs. A mark ends any copy at once, even one that is busy.
    fn need_once_deleted(&self, state: &State, entry: &VmEntry) -> Option<Duty> {
        let index = &state.index;
        let may_finish = is_allowed_to_finish(index, entry);
        if entry.has_host(&index.fleet) || (may_finish && entry.has_copy(&index.fleet)) {
            return None;
        }
        let is_in_doubt = may_finish
            && (self.may_have_been_sent(state, entry)
                || rejoined_hosts(state, entry).next().is_some());
        Some(if is_in_doubt { Duty::Sweep } else { Duty::Bury })
    }

    /// This agent's copy of a VM that a former member left: one assigned to the member which this
    /// machine used to be, or one whose assignment was lost with its placer's disk.
    fn inherited<'a>(&self, state: &State, entry: &'a VmEntry) -> Option<&'a ClaimHead> {
        let (own, replica) = entry.replicas().find(|(claim, _)| claim.agent == self.me)?;
        let former = match entry.standing() {
            Standing::Queued | Standing::Refused => entry.assignment?.placer,
            // A move between two hosts of one agent may have been on that agent's disk alone.
            _ if own.answers == AssignmentId::NONE => {
                entry.target.as_ref().filter(|target| self.fronts(state, &target.host))?.agent
            }
            _ => entry.target.as_ref().filter(|target| target.host == own.host)?.agent,
        };
        let stays = entry.is_live() && replica.yielded != Some(Yielded::Leaving);
        (stays && state.index.fleet.has_departed(former)).then_some(own)
    }

    fn need(&self, state: &State, entry: &VmEntry) -> Option<Duty> {
        let fleet = &state.index.fleet;
        match entry.standing() {
            Standing::Incomplete => None,
            // Its host writes the mark, once the member has finished.
            Standing::Withdrawn if entry.may_finish && entry.has_copy(fleet) => None,
            Standing::Withdrawn => Some(Duty::Sweep),
            _ if entry.deleting => self.need_once_deleted(state, entry),
            Standing::Queued | Standing::Refused => Some(match self.fallback(state, entry) {
                Some(claim) => Duty::Reinstate(claim.target()),
                None => Duty::Queue,
            }),
            Standing::Unanswered(target) if is_given_up(state, entry, target) => {
                match self.fallback(state, entry) {
                    Some(claim) if claim.is_at(target) => None,
                    Some(claim) => Some(Duty::Reinstate(claim.target())),
                    None => Some(Duty::Replace),
                }
            }
            Standing::Unanswered(target) => {
                (!fleet.has_departed(target.agent)).then_some(Duty::Ask(target.agent))
            }
            Standing::Admitted(claim, replica) => {
                let target = entry.target.as_ref()?;
                let is_replaceable = entry.head.as_ref()?.on_host_lost == OnHostLost::Replace;
                match self.better_copy(state, entry, claim, replica) {
                    Some(other) => Some(Duty::Reinstate(other.target())),
                    None => {
                        (is_replaceable && entry.should_run() && is_given_up(state, entry, target))
                            .then_some(Duty::Replace)
                    }
                }
            }
        }
    }

    /// The copy that a VM with no host goes back to: one that is in sight, or that binds it.
    fn fallback<'a>(&self, state: &State, entry: &'a VmEntry) -> Option<&'a ClaimHead> {
        let fleet = &state.index.fleet;
        let usable = entry.replicas().filter(|(claim, replica)| {
            replica.yielded != Some(Yielded::Leaving)
                && (self.sees(state, claim.agent) || entry.is_bound_by(claim, fleet))
        });
        let best = usable.max_by_key(|(claim, replica)| {
            let is_member = !fleet.has_departed(claim.agent);
            (is_member, replica.yielded.is_none(), replica.has_run, claim.answers, claim.agent)
        });
        best.map(|(claim, _)| claim)
    }

    /// An earlier copy that is still going, where the one that was to replace it came to nothing.
    fn better_copy<'a>(
        &self,
        state: &State,
        entry: &'a VmEntry,
        claim: &ClaimHead,
        replica: &Replica,
    ) -> Option<&'a ClaimHead> {
        let is_gone = state.is_gone(claim.agent);
        let is_void = is_gone && (!replica.has_run || state.index.fleet.has_departed(claim.agent));
        let others = entry.replicas().filter(|(other, copy)| {
            (&other.host, other.agent) != (&claim.host, claim.agent)
                && copy.yielded.is_none()
                && self.sees(state, other.agent)
                && (is_void || (replica.ended && !replica.has_run && copy.has_run))
        });
        others.max_by_key(|(other, copy)| (copy.has_run, other.answers)).map(|(other, _)| other)
    }
}

/// Whether the VM may be sent elsewhere without this host's answer.
fn is_given_up(state: &State, entry: &VmEntry, target: &Target) -> bool {
    let fleet = &state.index.fleet;
    let is_left = entry.head.as_ref().is_some_and(|head| is_never_copied(&state.index, head));
    state.is_gone(target.agent)
        && (!is_left || fleet.is_forgotten(target.agent))
        && !entry.needs_forgetting(&target.host, target.agent, fleet)
        && state.may_judge()
}

/// The hosts that had the VM or were sent it, and whose agent has since joined as a new member.
pub(crate) fn rejoined_hosts<'a>(
    state: &'a State,
    entry: &'a VmEntry,
) -> impl Iterator<Item = &'a Name> {
    let fleet = &state.index.fleet;
    let sent_to = entry.target.iter().map(|target| (&target.host, target.agent));
    let places = sent_to.chain(entry.replicas().map(|(claim, _)| (&claim.host, claim.agent)));
    let has_rejoined = |agent| fleet.has_departed(agent) && !fleet.is_forgotten(agent);
    places.filter(move |(_, agent)| has_rejoined(*agent)).map(|(host, _)| host)
}
