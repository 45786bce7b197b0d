//! What is kept in memory of one VM. Its records may arrive in any order.

use std::sync::Arc;

use serde::Deserialize;
use shoal_model::life::{Restart, Ttl};
use shoal_model::policy::LabelList;
use shoal_model::{
    Labels, MemberId, Name, OnHostLost, Power, Rejection, Resources, Timestamp, Want,
};

use super::Fleet;
use crate::kinds::{
    Answer, Assignment, AssignmentId, Claim, Decision, Deletion, Intent, Target, Vouch, Withdrawal,
    Yielded,
};
use crate::{Body, Record};

#[derive(Debug, Default)]
pub struct VmEntry {
    pub head: Option<Head>,
    /// The highest known, be it only from a claim that answers it.
    pub assignment: Option<AssignmentId>,
    /// None while it is queued.
    pub target: Option<Target>,
    pub waiting: Option<Box<Waiting>>,
    pub claims: Vec<ClaimHead>,
    pub deleting: bool,
    withdrawal: bool,
    vouch: bool,
}

#[derive(Debug)]
pub struct Head {
    pub name: Name,
    pub created_at: Timestamp,
    pub priority: i32,
    pub power: Power,
    pub restart: Restart,
    pub ttl: Option<Ttl>,
    pub boot: u32,
    pub on_host_lost: OnHostLost,
    pub at_most_once: bool,
    pub labels: LabelList,
}

/// The room that a queued VM waits for.
#[derive(Debug)]
pub struct Waiting {
    pub wants: Arc<[Want]>,
    pub reserves: Option<Name>,
}

#[derive(Debug)]
pub struct ClaimHead {
    pub host: Name,
    pub agent: MemberId,
    pub answers: AssignmentId,
    pub sequence: u64,
    /// None if the host has nothing of the VM.
    pub replica: Option<Replica>,
    pub refusal: Option<Box<Rejection>>,
}

/// One host's copy of a VM.
#[derive(Debug)]
pub struct Replica {
    pub size: Resources,
    pub boot: u32,
    pub has_run: bool,
    pub ended: bool,
    pub yielded: Option<Yielded>,
}

/// How far a VM's placement has come.
#[derive(Clone, Copy, Debug)]
pub enum Standing<'a> {
    /// Its intent or its latest assignment has not arrived yet.
    Incomplete,
    Withdrawn,
    Queued,
    Unanswered(&'a Target),
    Refused,
    Admitted(&'a ClaimHead, &'a Replica),
}

/// The fields of an intent that are needed here, so that a later release's spec still reads.
#[derive(Deserialize)]
struct IntentFields {
    spec: SpecFields,
    boot: u32,
    created_at: Timestamp,
}

#[derive(Deserialize)]
struct SpecFields {
    name: Name,
    priority: i32,
    power: Power,
    #[serde(default)]
    restart: Restart,
    ttl: Option<Ttl>,
    on_host_lost: OnHostLost,
    #[serde(default)]
    at_most_once: bool,
    #[serde(default)]
    labels: Labels,
}

impl ClaimHead {
    /// What an assignment to its host would say.
    pub fn target(&self) -> Target {
        let size = self.replica.as_ref().map(|replica| replica.size.clone()).unwrap_or_default();
        Target { host: self.host.clone(), agent: self.agent, size }
    }

    pub fn is_at(&self, target: &Target) -> bool {
        (&self.host, self.agent) == (&target.host, target.agent)
    }
}

impl VmEntry {
    pub(super) const KINDS: [&str; 6] = [
        Intent::KIND,
        Assignment::KIND,
        Claim::KIND,
        Deletion::KIND,
        Withdrawal::KIND,
        Vouch::KIND,
    ];

    /// From one uid's records.
    pub fn of(records: &[Record]) -> Self {
        let mut entry = Self::default();
        records.iter().for_each(|record| _ = entry.absorb(record));
        entry
    }

    pub(super) fn absorb(&mut self, record: &Record) -> Option<()> {
        match &*record.kind {
            Intent::KIND => {
                let IntentFields { spec, boot, created_at } = record.parse()?;
                let SpecFields {
                    name,
                    priority,
                    power,
                    restart,
                    ttl,
                    on_host_lost,
                    at_most_once,
                    labels,
                } = spec;
                self.head = Some(Head {
                    name,
                    created_at,
                    priority,
                    power,
                    restart,
                    ttl,
                    boot,
                    on_host_lost,
                    at_most_once,
                    labels: labels.into_iter().collect(),
                });
            }
            Assignment::KIND => self.absorb_assignment(record.read()?),
            Claim::KIND => self.absorb_claim(record.read()?),
            Deletion::KIND => self.deleting = true,
            Withdrawal::KIND => self.withdrawal = true,
            Vouch::KIND => self.vouch = true,
            _ => {}
        }
        Some(())
    }

    fn absorb_assignment(&mut self, Assignment { id, decision, .. }: Assignment) {
        if Some(id) < self.assignment {
            return;
        }
        self.assignment = Some(id);
        (self.target, self.waiting) = match decision {
            Decision::Sent { target, .. } => (Some(target), None),
            Decision::Queued { wants, .. } if wants.is_empty() => (None, None),
            Decision::Queued { wants, reserves, .. } => {
                (None, Some(Box::new(Waiting { wants: wants.into(), reserves })))
            }
        };
    }

    fn absorb_claim(&mut self, Claim { host, agent, answers, sequence, answer, .. }: Claim) {
        let mut claim = ClaimHead { host, agent, answers, sequence, replica: None, refusal: None };
        match answer {
            Answer::Held(held) => {
                let (boot, has_run, ended, yielded) =
                    (held.boot, held.has_run, held.ended, held.yielded);
                claim.replica = Some(Replica { size: held.size, boot, has_run, ended, yielded });
            }
            Answer::Refused(rejection) => claim.refusal = Some(Box::new(rejection)),
            Answer::Released => {}
        }
        // The assignment itself may never come, if the disks that had it are gone.
        if answers > self.assignment.unwrap_or(AssignmentId::NONE) {
            (self.assignment, self.target, self.waiting) =
                (Some(answers), Some(claim.target()), None);
        }
        self.claims.retain(|other| (&other.host, other.agent) != (&claim.host, agent));
        self.claims.reserve_exact(1);
        self.claims.push(claim);
    }

    pub fn is_withdrawn(&self) -> bool {
        self.withdrawal && !self.vouch
    }

    /// Whether it has a claim to its name.
    pub fn is_live(&self) -> bool {
        !self.deleting && !self.is_withdrawn()
    }

    pub fn claim_of(&self, host: &Name, agent: MemberId) -> Option<&ClaimHead> {
        self.claims.iter().find(|claim| claim.host == *host && claim.agent == agent)
    }

    pub fn replicas(&self) -> impl Iterator<Item = (&ClaimHead, &Replica)> + Clone {
        self.claims.iter().filter_map(|claim| Some((claim, claim.replica.as_ref()?)))
    }

    pub fn standing(&self) -> Standing<'_> {
        let (Some(_), Some(id)) = (&self.head, self.assignment) else {
            return Standing::Incomplete;
        };
        if self.is_withdrawn() {
            return Standing::Withdrawn;
        }
        let Some(target) = &self.target else { return Standing::Queued };
        match self.claims.iter().find(|claim| claim.is_at(target) && claim.answers == id) {
            None => Standing::Unanswered(target),
            Some(claim @ ClaimHead { replica: Some(replica), .. }) => {
                Standing::Admitted(claim, replica)
            }
            Some(_) => Standing::Refused,
        }
    }

    /// Whether a member's host is there to remove it, and write its mark.
    pub fn has_host(&self, fleet: &Fleet) -> bool {
        matches!(self.standing(), Standing::Unanswered(_) | Standing::Admitted(..))
            && self.target.as_ref().is_some_and(|target| !fleet.has_departed(target.agent))
    }

    /// False once it is stopped or has ended by itself, since a new copy would then run it again.
    pub fn should_run(&self) -> bool {
        self.head.as_ref().is_some_and(|head| match self.standing() {
            _ if head.power == Power::Stopped => false,
            Standing::Admitted(_, replica) => !replica.ended || replica.boot < head.boot,
            _ => true,
        })
    }

    /// Whether an agent's loss is too little to move the VM from this host. A remote runs its VMs
    /// without the agent that fronts it.
    pub fn needs_forgetting(&self, host: &Name, agent: MemberId, fleet: &Fleet) -> bool {
        let is_remote = fleet.name_of(agent) != Some(host);
        !fleet.is_forgotten(agent)
            && (is_remote || self.head.as_ref().is_some_and(|head| head.at_most_once))
    }

    /// Whether this claim's copy rules out starting another.
    pub fn is_bound_by(&self, claim: &ClaimHead, fleet: &Fleet) -> bool {
        claim.replica.as_ref().is_some_and(|replica| replica.yielded != Some(Yielded::Leaving))
            && (self.head.as_ref().is_some_and(|head| head.on_host_lost == OnHostLost::Wait)
                || self.needs_forgetting(&claim.host, claim.agent, fleet))
    }

    /// Each member's host that holds the VM or is about to, with what it takes there.
    pub(super) fn occupies<'a>(
        &'a self,
        fleet: &'a Fleet,
    ) -> impl Iterator<Item = (&'a Name, &'a Resources)> {
        let held = self.replicas().filter(|(claim, _)| !fleet.has_departed(claim.agent));
        let coming = match self.standing() {
            Standing::Unanswered(target)
                if !fleet.has_departed(target.agent)
                    && !held.clone().any(|(claim, _)| claim.host == target.host) =>
            {
                Some((&target.host, &target.size))
            }
            _ => None,
        };
        held.map(|(claim, replica)| (&claim.host, &replica.size)).chain(coming)
    }
}
