//! What users asked and were told: G2 and G4, as each reply arrives.

use std::time::Duration;

use shoal_cluster::kinds::{Deletion, Intent, PolicySetting};
use shoal_cluster::{Body, Marks, Record};
use shoal_model::api::Vm;
use shoal_model::swap::Policy;
use shoal_model::{Digest, Name, Phase, Uid, VmSpec};
use shoal_node::{NodeError, Stored};

use super::changes::StoredWrite;
use super::{Judge, Observations};
use crate::trace;

const KEEPERS: usize = 3;

pub(crate) enum RequestKind {
    Create(VmSpec, Option<Digest>),
    Apply(VmSpec),
    Delete,
}

pub(super) struct Request {
    pub(super) agent: String,
    /// The VM's name, without any suffix from a name conflict.
    pub(super) name: String,
    pub(super) kind: RequestKind,
    pub(super) began: Duration,
    pub(super) ended: Option<Duration>,
    pub(super) reply: Reply,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reply {
    /// The request may or may not have been carried out.
    Unknown,
    Refused,
    Acknowledged {
        uid: Uid,
        generation: u64,
        copies: usize,
    },
}

impl Request {
    pub(super) fn spec(&self) -> Option<&VmSpec> {
        match &self.kind {
            RequestKind::Create(spec, _) | RequestKind::Apply(spec) => Some(spec),
            RequestKind::Delete => None,
        }
    }

    pub(super) fn uid(&self) -> Option<Uid> {
        match self.reply {
            Reply::Acknowledged { uid, .. } => Some(uid),
            _ => None,
        }
    }

    /// Whether this request may have been carried out on the VM. A VM whose create lost the race
    /// for its name may have been found and kept by another request.
    fn may_concern(&self, uid: Uid) -> bool {
        self.spec().is_some() || self.reply == Reply::Unknown || self.uid() == Some(uid)
    }
}

/// The stem that a name shares with its conflict alias. Long names are cut to fit the suffix.
pub(super) fn name_stem(name: &str) -> &str {
    let stem = name.split_once(".conflict-").map_or(name, |(stem, _)| stem);
    &stem[..stem.len().min(100)]
}

impl Observations {
    pub(super) fn requests_on<'a>(
        &'a self,
        name: &'a str,
        uid: Uid,
    ) -> impl Iterator<Item = &'a Request> + Clone {
        self.requests.iter().filter(move |one| one.name == name_stem(name) && one.may_concern(uid))
    }

    /// How many of a create's copies must be on keepers. One may be on an outbound-only agent: the
    /// one that took the request, or the second disk of a keeper that was alone.
    fn keepers_among(&self, copies: usize, request: &Request) -> usize {
        let is_one_outbound =
            self.outbound.contains(&*request.agent) || (copies == 2 && !self.outbound.is_empty());
        (copies - usize::from(is_one_outbound)).min(KEEPERS)
    }

    pub(super) fn was_undeleted(&self, name: &str, uid: Uid) -> bool {
        !self.disks_lost.is_empty() && self.may_be_deleted(name, uid)
    }

    pub(super) fn may_be_deleted(&self, name: &str, uid: Uid) -> bool {
        let expires = |spec: &VmSpec| {
            spec.ttl.is_some()
                || spec
                    .startup
                    .as_ref()
                    .is_some_and(|it| it.then == shoal_model::life::Then::Delete)
        };
        self.declarations.may_own(name)
            || self.requests_on(name, uid).any(|request| request.spec().is_none_or(expires))
    }
}

pub(super) fn is_deleted(records: &[Record]) -> bool {
    records.iter().any(|record| [Deletion::KIND, Marks::KIND].contains(&&*record.kind))
}

impl Judge {
    pub(crate) fn begin(&self, agent: &str, name: &Name, kind: RequestKind) -> usize {
        let requests = &mut self.facts.lock().requests;
        let what = match &kind {
            RequestKind::Create(spec, _) => format!("create {}", spec.to_value()),
            RequestKind::Apply(spec) => format!("apply {}", spec.to_value()),
            RequestKind::Delete => format!("delete {name}"),
        };
        trace::say("client", format_args!("#{} at {agent}: {what}", requests.len()));
        let (agent, name, began) = (agent.into(), name_stem(name).into(), trace::now());
        requests.push(Request { agent, name, kind, began, ended: None, reply: Reply::Unknown });
        requests.len() - 1
    }

    pub(crate) fn end(&self, number: usize, outcome: Result<&Stored<Vm>, &NodeError>) {
        let mut facts = self.facts.lock();
        let request = &mut facts.requests[number];
        request.ended = Some(trace::now());
        match outcome {
            Ok(Stored { value: Vm { spec, uid, status, .. }, copies }) => {
                let (name, phase, reason) = (&spec.name, status.phase, &status.reason);
                let told = format!("{name} {uid} is {phase} ({reason}), on {copies} disks");
                trace::say("client", format_args!("#{number} done: {told}"));
                // The reply may show a later generation than this request wrote.
                let own = facts
                    .changes
                    .iter()
                    .rev()
                    .find_map(|change| change.outcome_of(&facts.requests[number], *uid));
                let written = own.unwrap_or(StoredWrite::CREATE);
                let (generation, request) = (written.generation, &mut facts.requests[number]);
                request.reply = Reply::Acknowledged { uid: *uid, generation, copies: *copies };
                self.check_disks(&facts, number, (*uid, written, *copies));
                self.check_name(&facts, number, *uid, *copies);
            }
            Err(error) => {
                trace::say("client", format_args!("#{number} failed: {error}"));
                if matches!(
                    error,
                    NodeError::NotFound(_) | NodeError::Invalid(_) | NodeError::Busy(_)
                ) {
                    request.reply = Reply::Refused;
                }
            }
        }
    }

    /// G2: the write is on as many disks as the reply says.
    fn check_disks(
        &self,
        facts: &Observations,
        number: usize,
        (uid, written, copies): (Uid, StoredWrite, usize),
    ) {
        let is_delete = facts.requests[number].spec().is_none();
        let has_it = |records: Vec<Record>| {
            let intent = Record::find::<Intent>(&records);
            // Its agent may have merged a concurrent edit, which another disk need not have.
            let is_as_asked = |one: &Intent| {
                facts.requests[number].spec().is_some_and(|asked| {
                    // The request may have named it by its alias.
                    let (name, derived) = (asked.name.clone(), Default::default());
                    *asked == VmSpec { name, derived, ..VmSpec::clone(&one.spec) }
                })
            };
            let has_write = |one: Intent| one.generation >= written.generation || is_as_asked(&one);
            let has_edit = records.iter().any(|it| it.kind == Intent::KIND && written.is_in(it));
            is_deleted(&records) || (!is_delete && (has_edit || intent.is_some_and(has_write)))
        };
        let disks = self.agents().iter().filter(|agent| has_it(agent.disk().bundle(uid))).count();
        let is_honest = copies > 0 && disks + facts.disks_lost.len() >= copies;
        self.require(is_honest, "G2", format_args!("#{number} is on {disks} disks, not {copies}"));
    }

    /// G4: two creates of one name whose keepers must have overlapped do not both succeed.
    fn check_name(&self, facts: &Observations, number: usize, uid: Uid, copies: usize) {
        // A repeated create stores the existing VM again and asks no keeper, so only first tries
        // count.
        let is_first_try = |request: &Request| match request.kind {
            RequestKind::Create(_, key) => {
                let tries = facts.requests.iter().filter(
                    |one| matches!(one.kind, RequestKind::Create(_, other) if other == key),
                );
                key.is_none() || tries.count() == 1
            }
            _ => false,
        };
        let this = &facts.requests[number];
        for (earlier, other) in
            facts.requests.iter().enumerate().filter(|(_, one)| one.name == this.name)
        {
            if let Reply::Acknowledged { uid: rival, copies: rivals, .. } = other.reply
                && rival != uid
                && is_first_try(this)
                && is_first_try(other)
                && ![uid, rival].iter().any(|uid| facts.may_be_deleted(&this.name, *uid))
            {
                let keepers =
                    facts.keepers_among(copies, this) + facts.keepers_among(rivals, other);
                let are_apart = keepers <= facts.listeners.len();
                let both = format_args!("#{earlier} and #{number} both got the name {}", this.name);
                self.require(are_apart || !facts.disks_lost.is_empty(), "G4", both);
            }
        }
    }

    /// G2: a policy's record and its code are on as many disks as the reply says.
    pub(crate) fn check_policy(&self, Stored { value, copies }: &Stored<Policy>) {
        // A built-in may have been set again meanwhile, and the reply would show that write.
        let Some(code) = value.choice.digest else { return };
        let mut facts = self.facts.lock();
        let (agents, lost) = (self.agents(), facts.disks_lost.len());
        let has_record = |agent: &&std::sync::Arc<crate::Agent>| {
            let history = agent.disk().bundle(PolicySetting::UID);
            history
                .iter()
                .filter_map(Record::read::<PolicySetting>)
                .any(|setting| setting.generation >= value.generation)
        };
        let has_code = agents.iter().filter(|agent| agent.disk().has_blob(&code));
        let disks = agents.iter().filter(has_record).count().min(has_code.count());
        self.require(
            disks + lost >= *copies,
            "G2",
            format_args!("a policy is on {disks} disks, not {copies}"),
        );
        if *copies > 1 {
            facts.policy_generation = facts.policy_generation.max(value.generation);
        }
    }

    /// G7: an agent that has acknowledged a delete never shows the VM alive again.
    pub(crate) fn check_read(&self, agent: &str, began: Duration, vm: &Vm) {
        let facts = self.facts.lock();
        let was_deleted = facts.requests_on(&vm.spec.name, vm.uid).any(|request| {
            let is_earlier = request.ended.is_some_and(|at| at < began);
            request.spec().is_none()
                && request.uid().is_some()
                && request.agent == agent
                && is_earlier
        });
        let is_back =
            was_deleted && vm.status.phase != Phase::Deleting && !facts.disks_lost.contains(agent);
        self.require(!is_back, "G7", format_args!("{agent} shows {} after deleting it", vm.uid));
    }
}
