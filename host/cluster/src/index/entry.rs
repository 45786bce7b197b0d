//! What is kept in memory of one VM. Its records may arrive in any order.

use serde::Deserialize;
use shoal_model::policy::LabelList;
use shoal_model::{Labels, MemberId, Name, Power, Rejection, Resources, Timestamp};

use crate::kinds::{Answer, Assignment, AssignmentId, Claim, Decision, Deletion, Intent, Target};
use crate::{Body, Record};

#[derive(Debug, Default)]
pub struct VmEntry {
    pub head: Option<Head>,
    pub assignment: Option<AssignmentId>,
    /// None while it is queued.
    pub target: Option<Target>,
    pub claims: Vec<ClaimHead>,
    pub deleting: bool,
}

#[derive(Debug)]
pub struct Head {
    pub name: Name,
    pub created_at: Timestamp,
    pub priority: i32,
    pub power: Power,
    pub boot: u32,
    pub labels: LabelList,
}

#[derive(Debug)]
pub struct ClaimHead {
    pub host: Name,
    pub agent: MemberId,
    pub answers: AssignmentId,
    pub sequence: u64,
    /// What the VM takes there, or why the host refused it.
    pub answer: Result<Resources, Box<Rejection>>,
}

/// How far a VM's placement has come.
#[derive(Clone, Copy, Debug)]
pub enum Standing<'a> {
    /// Its intent or assignment has not arrived yet.
    Incomplete,
    Queued,
    Unanswered(&'a Target),
    Refused,
    Admitted,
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
    labels: Labels,
}

impl VmEntry {
    pub(super) const KINDS: [&str; 4] =
        [Intent::KIND, Assignment::KIND, Claim::KIND, Deletion::KIND];

    pub(super) fn absorb(&mut self, record: &Record) -> Option<()> {
        match &*record.kind {
            Intent::KIND => {
                let IntentFields { spec, boot, created_at } = record.parse()?;
                let SpecFields { name, priority, power, labels } = spec;
                let labels = labels.into_iter().collect();
                self.head = Some(Head { name, created_at, priority, power, boot, labels });
            }
            Assignment::KIND => {
                let Assignment { id, decision, .. } = record.read()?;
                self.assignment = Some(id);
                self.target = match decision {
                    Decision::Sent { target, .. } => Some(target),
                    Decision::Queued { .. } => None,
                };
            }
            Claim::KIND => {
                let Claim { host, agent, answers, sequence, answer, .. } = record.read()?;
                let answer = match answer {
                    Answer::Held(held) => Ok(held.size),
                    Answer::Refused(rejection) => Err(Box::new(rejection)),
                };
                self.claims.retain(|claim| (&claim.host, claim.agent) != (&host, agent));
                self.claims.reserve_exact(1);
                self.claims.push(ClaimHead { host, agent, answers, sequence, answer });
            }
            _ => self.deleting = true,
        }
        Some(())
    }

    pub fn claim_of(&self, host: &Name, agent: MemberId) -> Option<&ClaimHead> {
        self.claims.iter().find(|claim| claim.host == *host && claim.agent == agent)
    }

    pub fn standing(&self) -> Standing<'_> {
        let (Some(_), Some(id)) = (&self.head, self.assignment) else {
            return Standing::Incomplete;
        };
        let Some(target) = &self.target else { return Standing::Queued };
        match self.claim_of(&target.host, target.agent).filter(|claim| claim.answers >= id) {
            None => Standing::Unanswered(target),
            // An answer to a later assignment shows that this one is out of date.
            Some(claim) if claim.answers > id => Standing::Incomplete,
            Some(claim) if claim.answer.is_ok() => Standing::Admitted,
            Some(_) => Standing::Refused,
        }
    }

    /// Each host that holds the VM or is about to, with what it takes there.
    pub(super) fn occupies(&self) -> impl Iterator<Item = (&Name, &Resources)> {
        let held =
            self.claims.iter().filter_map(|claim| Some((&claim.host, claim.answer.as_ref().ok()?)));
        let is_held = |host: &Name| held.clone().any(|(holder, _)| holder == host);
        let coming = match self.standing() {
            Standing::Unanswered(target) if !is_held(&target.host) => {
                Some((&target.host, &target.size))
            }
            _ => None,
        };
        held.chain(coming)
    }
}
