//! What is kept in memory of one VM. Its records may arrive in any order.

use std::sync::Arc;

use serde::Deserialize;
use shoal_model::derived::{Derived, Group, Owner};
use shoal_model::life::{Reach, Restart, Then, Ttl};
use shoal_model::offer::Loan;
use shoal_model::policy::LabelList;
use shoal_model::{
    Count, Labels, MemberId, Memory, Name, OnHostLost, Phase, Power, ProviderStatus, Reason,
    Rejection, Resources, Size, Sizing, Timestamp, Want,
};

use super::Fleet;
use crate::kinds::{
    Answer, Assignment, AssignmentId, Claim, Decision, Deletion, Intent, Target, Vouch, Withdrawal,
    Yielded,
};
use crate::{Body, Record};

/// The index's summary of all the records of one VM.
#[derive(Debug, Default)]
pub struct VmEntry {
    pub head: Option<VmHead>,
    /// The highest assignment id known, even if only from a claim that answers that assignment.
    pub assignment: Option<AssignmentId>,
    /// The host that the VM is assigned to. `None` while the VM is queued.
    pub target: Option<Target>,
    pub waiting: Option<Box<Waiting>>,
    pub claims: Vec<ClaimHead>,
    pub deleting: bool,
    /// The VM is being deleted, but may finish first if it is busy.
    pub may_finish: bool,
    withdrawal: bool,
    vouch: bool,
    /// The kind and part of each record that a later release wrote, and this one cannot read.
    unread: Box<[(String, String)]>,
}

/// The fields of a VM's intent that the index keeps in memory.
#[derive(Debug)]
pub struct VmHead {
    pub name: Name,
    pub created_at: Timestamp,
    pub priority: i32,
    pub sizing: Sizing,
    pub power: Power,
    pub restart: Restart,
    pub ttl: Option<Ttl>,
    /// What becomes of the VM after its script, if it has one.
    pub then: Option<Then>,
    pub boot: u32,
    pub on_host_lost: OnHostLost,
    pub at_most_once: bool,
    /// The VM's labels. If the VM is in a server group, the group's label comes last.
    pub labels: LabelList,
    /// The host that the VM must run on.
    pub host: Option<Name>,
    pub owner: Option<Box<Owner>>,
    pub loan: Option<Box<Loan>>,
}

/// The room that a queued VM waits for.
#[derive(Debug)]
pub struct Waiting {
    pub wants: Arc<[Want]>,
    pub reserves: Option<Name>,
}

/// The fields of a host's claim that the index keeps in memory.
#[derive(Debug)]
pub struct ClaimHead {
    pub host: Name,
    pub agent: MemberId,
    pub answers: AssignmentId,
    pub sequence: u64,
    /// The host's copy. None if the host has nothing of the VM.
    pub copy: Option<VmCopy>,
    pub refusal: Option<Box<Rejection>>,
}

/// One host's copy of a VM.
#[derive(Debug)]
pub struct VmCopy {
    pub size: Resources,
    pub boot: u32,
    pub has_run: bool,
    pub ended: bool,
    pub yielded: Option<Yielded>,
    pub phase: Phase,
    pub is_ready: bool,
    /// This boot's script has begun.
    pub has_scripted: bool,
    pub is_scripting: bool,
    /// The back end no longer has this copy.
    pub has_vanished: bool,
    /// The host has stopped this copy, as it was asked to.
    pub was_stopped: bool,
    /// This copy failed, or went down with its host.
    pub was_interrupted: bool,
    /// This copy has ended, and waits to be restarted.
    pub is_backing_off: bool,
    /// Another VM of the same name would clash with this copy, for example by taking its address.
    pub has_exclusive_name: bool,
    pub outlived: Option<Ttl>,
    pub scheduled_at: Timestamp,
    pub provider: Name,
    pub image_ref: Option<Box<str>>,
    pub group_id: Option<Box<str>>,
}

/// How far a VM's placement has come.
#[derive(Clone, Copy, Debug)]
pub enum PlacementState<'a> {
    /// Its intent or its latest assignment has not arrived yet, or a record cannot be read.
    Incomplete,
    Withdrawn,
    Queued,
    Unanswered(&'a Target),
    Refused,
    Admitted(&'a ClaimHead, &'a VmCopy),
}

/// The fields of an intent that are needed here, so that a spec with new keys still reads.
#[derive(Deserialize)]
struct IntentFields {
    spec: SpecFields,
    boot: u32,
    created_at: Timestamp,
}

#[derive(Deserialize)]
struct SpecFields {
    name: Name,
    cpu: Option<Count>,
    memory: Option<Memory>,
    disk: Option<Size>,
    priority: i32,
    power: Power,
    #[serde(default)]
    restart: Restart,
    ttl: Option<Ttl>,
    startup: Option<StartupFields>,
    on_host_lost: OnHostLost,
    #[serde(default)]
    at_most_once: bool,
    #[serde(default)]
    labels: Labels,
    host: Option<Name>,
    #[serde(default, rename = "_derived")]
    derived: Derived,
}

#[derive(Deserialize)]
struct StartupFields {
    #[serde(default)]
    then: Then,
}

impl ClaimHead {
    /// The `Target` that an assignment to this claim's host would have.
    pub fn target(&self) -> Target {
        let size = self.copy.as_ref().map(|copy| copy.size.clone()).unwrap_or_default();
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

    /// Builds the entry from the records of one uid.
    pub fn of(records: &[Record]) -> Self {
        let mut entry = Self::default();
        records.iter().for_each(|record| entry.absorb(record));
        entry
    }

    pub(super) fn absorb(&mut self, record: &Record) {
        let mut unread = Vec::from(std::mem::take(&mut self.unread));
        unread.retain(|(kind, part)| (kind, part) != (&record.kind, &record.part));
        if self.read(record).is_none() {
            unread.push((record.kind.clone(), record.part.clone()));
        }
        self.unread = unread.into();
    }

    fn read(&mut self, record: &Record) -> Option<()> {
        match &*record.kind {
            Intent::KIND => {
                let IntentFields { spec, boot, created_at } = record.parse()?;
                let group = spec.derived.group.as_ref().map(Group::label);
                self.head = Some(VmHead {
                    name: spec.name,
                    created_at,
                    priority: spec.priority,
                    sizing: Sizing { cpu: spec.cpu, memory: spec.memory, disk: spec.disk },
                    power: spec.power,
                    restart: spec.restart,
                    ttl: spec.ttl,
                    then: spec.startup.map(|startup| startup.then),
                    boot,
                    on_host_lost: spec.on_host_lost,
                    at_most_once: spec.at_most_once,
                    labels: spec.labels.into_iter().chain(group).collect(),
                    host: spec.host,
                    owner: spec.derived.owner,
                    loan: spec.derived.loan,
                });
            }
            Assignment::KIND => self.absorb_assignment(record.read()?),
            Claim::KIND => self.absorb_claim(record.read()?),
            Deletion::KIND => {
                let is_graceful = record.read().is_some_and(|it: Deletion| it.is_graceful);
                self.may_finish = is_graceful && (self.may_finish || !self.deleting);
                self.deleting = true;
            }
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
        let mut claim = ClaimHead { host, agent, answers, sequence, copy: None, refusal: None };
        match answer {
            Answer::Admitted(status) => {
                claim.copy = Some(VmCopy {
                    was_interrupted: status.was_interrupted(),
                    size: status.size,
                    boot: status.boot,
                    has_run: status.has_run,
                    ended: status.ended,
                    yielded: status.yielded,
                    phase: status.phase,
                    is_ready: status.phase == Phase::Running
                        && !matches!(status.reach, Reach::Waiting(_)),
                    has_scripted: matches!(
                        status.reach,
                        Reach::ScriptRuns | Reach::ScriptEnded { .. }
                    ),
                    is_scripting: status.reach == Reach::ScriptRuns,
                    was_stopped: status.reason == Reason::Stopped,
                    has_vanished: status.reason == Reason::Vanished,
                    is_backing_off: status.reason == Reason::BackOff,
                    has_exclusive_name: status
                        .details
                        .get("exclusive_name")
                        .is_some_and(|it| it == "true"),
                    outlived: status.outlived,
                    scheduled_at: status.scheduled_at,
                    provider: status.provider,
                    image_ref: status.image_ref.map(Into::into),
                    group_id: status.group_id.map(Into::into),
                });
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

    /// The host, provider and owner names in this entry, which many VMs share.
    pub(super) fn common_names(&mut self) -> Vec<&mut Name> {
        let mut names = Vec::from_iter(self.target.as_mut().map(|target| &mut target.host));
        for claim in &mut self.claims {
            names.push(&mut claim.host);
            names.extend(claim.copy.as_mut().map(|copy| &mut copy.provider));
        }
        if let Some(owner) = self.head.as_mut().and_then(|head| head.owner.as_mut()) {
            names.push(&mut owner.name);
            names.extend(&mut owner.pool);
        }
        names
    }

    pub fn owner(&self) -> Option<&Owner> {
        self.head.as_ref()?.owner.as_deref()
    }

    /// The labels that count toward a host's load. A VM that is being deleted or is withdrawn loses
    /// its server group's label, so that it no longer draws the group to its host.
    pub(super) fn counted_labels(&self) -> LabelList {
        let labels = self.head.as_ref().map(|head| head.labels.clone()).unwrap_or_default();
        match labels.last() {
            Some((key, _)) if key == Group::LABEL && !self.is_live() => {
                labels[..labels.len() - 1].into()
            }
            _ => labels,
        }
    }

    /// Whether the VM has a record that this release cannot read.
    pub fn is_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    pub fn is_withdrawn(&self) -> bool {
        self.withdrawal && !self.vouch
    }

    /// Whether the VM may keep its name: it is neither being deleted nor withdrawn.
    pub fn is_live(&self) -> bool {
        !self.deleting && !self.is_withdrawn()
    }

    pub fn claim_of(&self, host: &Name, agent: MemberId) -> Option<&ClaimHead> {
        self.claims.iter().find(|claim| claim.host == *host && claim.agent == agent)
    }

    /// Each copy of the VM, with the claim that reports it.
    pub fn copies(&self) -> impl Iterator<Item = (&ClaimHead, &VmCopy)> + Clone {
        self.claims.iter().filter_map(|claim| Some((claim, claim.copy.as_ref()?)))
    }

    pub fn placement_state(&self) -> PlacementState<'_> {
        let (Some(_), Some(id), false) = (&self.head, self.assignment, self.is_unread()) else {
            return PlacementState::Incomplete;
        };
        if self.is_withdrawn() {
            return PlacementState::Withdrawn;
        }
        let Some(target) = &self.target else { return PlacementState::Queued };
        match self.claims.iter().find(|claim| claim.is_at(target) && claim.answers == id) {
            None => PlacementState::Unanswered(target),
            Some(claim @ ClaimHead { copy: Some(copy), .. }) => {
                PlacementState::Admitted(claim, copy)
            }
            Some(_) => PlacementState::Refused,
        }
    }

    /// The status of the VM's provider, as the VM's host last advertised it.
    pub fn provider<'a>(&self, fleet: &'a Fleet) -> Option<&'a ProviderStatus> {
        let PlacementState::Admitted(claim, copy) = self.placement_state() else { return None };
        fleet.hosts().get(&claim.host)?.host.providers.iter().find(|one| one.name == copy.provider)
    }

    /// Whether some member of the cluster has a copy of the VM.
    pub fn has_copy(&self, fleet: &Fleet) -> bool {
        self.copies().any(|(claim, _)| !fleet.has_departed(claim.agent))
    }

    /// Whether the VM is assigned to a current member's host, which can remove the VM and write its
    /// delete mark.
    pub fn has_host(&self, fleet: &Fleet) -> bool {
        (self.is_unread()
            || matches!(
                self.placement_state(),
                PlacementState::Unanswered(_) | PlacementState::Admitted(..)
            ))
            && self.target.as_ref().is_some_and(|target| !fleet.has_departed(target.agent))
    }

    /// Whether the VM is meant to be running. False once it is stopped or has ended by itself,
    /// since a new copy would then run it again.
    pub fn should_run(&self) -> bool {
        self.head.as_ref().is_some_and(|head| match self.placement_state() {
            _ if head.power == Power::Stopped => false,
            PlacementState::Admitted(_, copy) => !copy.ended || copy.boot < head.boot,
            _ => true,
        })
    }

    /// Whether a drain may replace the VM with a fresh copy elsewhere. A VM that has ended by
    /// itself stays, since a fresh copy would run it again.
    pub fn moves_when_drained(&self) -> bool {
        self.head.as_ref().is_some_and(|head| {
            head.on_host_lost == OnHostLost::Replace
                && self.is_live()
                && (head.power == Power::Stopped || self.should_run())
        })
    }

    /// Whether `agent` must be forgotten, not just lost, before the VM may move from this host.
    /// That is so for an `at_most_once` VM, and for a remote, which runs VMs without the agent that
    /// fronts it.
    pub fn moves_only_if_agent_forgotten(
        &self,
        host: &Name,
        agent: MemberId,
        fleet: &Fleet,
    ) -> bool {
        let is_remote = fleet.name_of(agent) != Some(host);
        !fleet.is_forgotten(agent)
            && (is_remote || self.head.as_ref().is_some_and(|head| head.at_most_once))
    }

    /// Whether a fresh VM elsewhere takes the place of this claim's copy once its host is lost.
    pub fn moves_if_lost(&self, claim: &ClaimHead, fleet: &Fleet) -> bool {
        self.head.as_ref().is_some_and(|head| head.on_host_lost == OnHostLost::Replace)
            && self.should_run()
            && !self.moves_only_if_agent_forgotten(&claim.host, claim.agent, fleet)
    }

    /// Whether this claim's copy rules out starting another.
    pub fn is_bound_by(&self, claim: &ClaimHead, fleet: &Fleet) -> bool {
        claim.copy.as_ref().is_some_and(|copy| copy.yielded != Some(Yielded::Leaving))
            && (self.head.as_ref().is_some_and(|head| head.on_host_lost == OnHostLost::Wait)
                || self.moves_only_if_agent_forgotten(&claim.host, claim.agent, fleet))
    }

    /// Each member's host that has admitted the VM or is about to, with what it takes there.
    pub(super) fn occupies<'a>(
        &'a self,
        fleet: &'a Fleet,
    ) -> impl Iterator<Item = (&'a Name, &'a Resources)> {
        let kept = self.copies().filter(|(claim, _)| !fleet.has_departed(claim.agent));
        let coming = match self.placement_state() {
            PlacementState::Unanswered(target)
                if !fleet.has_departed(target.agent)
                    && !kept.clone().any(|(claim, _)| claim.host == target.host) =>
            {
                Some((&target.host, &target.size))
            }
            _ => None,
        };
        kept.map(|(claim, copy)| (&claim.host, &copy.size)).chain(coming)
    }
}
