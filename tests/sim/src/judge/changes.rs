//! Each request that writes an entry, with what its agent's disk held while it ran.
//!
//! A PUT changes the fields that differ from what its agent holds, so only that disk can tell a
//! change from a value that was merely sent along.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use shoal_cluster::kinds::Yielded;
use shoal_cluster::{PlacementState, Record, VmEntry};
use shoal_model::{Digest, MemberId, Name, Uid};
use shoal_node::NodeError;

use super::Judge;
use super::fields::{Fields, fields_of};
use super::requests::{Request, name_stem};
use crate::trace;
use crate::world::disk::Disk;

/// Which fields a request speaks for.
pub(crate) enum Scope {
    All,
    AllBut(Vec<String>),
    Only(&'static str),
}

/// A request to write an entry, as the client sends it.
pub(crate) struct ChangeRequest<'a> {
    pub(crate) kind: &'static str,
    pub(crate) name: &'a str,
    pub(crate) entry: &'a Value,
    pub(crate) scope: Scope,
    /// Whether the request only creates, and so changes nothing that exists.
    pub(crate) is_create: bool,
    pub(crate) key: Option<Digest>,
}

/// A request to write an entry, with what the judge saw while it ran.
pub(super) struct Change {
    pub(super) kind: &'static str,
    pub(super) name: String,
    pub(super) agent: Name,
    member: MemberId,
    pub(super) fields: Fields,
    scope: Scope,
    pub(super) is_create: bool,
    pub(super) key: Option<Digest>,
    pub(super) began: Duration,
    pub(super) ended: Option<Duration>,
    /// The versions that were on its agent's disk, in order.
    pub(super) held: Vec<Version>,
    /// The VMs of this name, or this owner's replicas, that the agent knew to have a host when the
    /// request began.
    pub(super) knew_placed: BTreeSet<Uid>,
    /// The VMs in `knew_placed` that their host was evicting.
    pub(super) knew_leaving: BTreeSet<Uid>,
    pub(super) is_refused: bool,
    pub(super) receipt: Option<Receipt>,
}

/// One version of an object's entry on an agent's disk.
pub(super) struct Version {
    pub(super) uid: Uid,
    rank: [u64; 3],
    /// How many edits by the request's agent this version includes.
    own_edits: u64,
    pub(super) fields: Fields,
    /// Whether this version was on the disk before the request began.
    pub(super) is_prior: bool,
    pub(super) is_confirmed: bool,
}

/// A request's write, as its agent's disk first had it.
#[derive(Clone, Copy)]
pub(super) struct StoredWrite {
    pub(super) generation: u64,
    /// The edit's writer, and that writer's count of edits. `None` if nothing changed.
    edit: Option<(MemberId, u64)>,
}

impl StoredWrite {
    pub(super) const CREATE: Self = Self { generation: 1, edit: None };

    /// Whether `record` includes this edit. The edit's own agent may have merged it at once with a
    /// concurrent edit, which other disks need not have.
    pub(super) fn is_in(&self, record: &Record) -> bool {
        let body = serde_json::from_str(record.body.get()).unwrap();
        self.edit.is_some_and(|(writer, count)| edits_by(writer, &body) >= count)
    }
}

fn edits_by(writer: MemberId, body: &Value) -> u64 {
    body["edits"]["history"]["writers"][writer.to_string()][0].as_u64().unwrap_or(0)
}

/// What an acknowledgement said.
pub(crate) struct Receipt {
    pub(crate) uid: Uid,
    pub(crate) copies: usize,
    /// The VMs that the request destroys.
    pub(crate) destroys: Vec<String>,
}

impl Change {
    pub(super) fn covers(&self, field: &str) -> bool {
        match &self.scope {
            Scope::All => true,
            Scope::AllBut(others) => others.iter().all(|other| other != field),
            Scope::Only(own) => *own == field,
        }
    }

    /// Whether the request starts a VM. A start also boots a VM that has ended, so it writes
    /// `power` even where that is `running`.
    pub(super) fn is_start(&self) -> bool {
        matches!(self.scope, Scope::Only("power")) && self.fields["power"] == "running"
    }

    pub(super) fn acknowledged_uid(&self) -> Option<Uid> {
        self.receipt.as_ref().map(|receipt| receipt.uid)
    }

    /// The values that a field of one object went through on its agent's disk.
    pub(super) fn values_seen(&self, uid: Uid, field: &str) -> Vec<Option<&Value>> {
        self.held.iter().filter(|it| it.uid == uid).map(|it| it.fields.get(field)).collect()
    }

    /// The values of a field that this request did not write: the first on its agent's disk, and
    /// any that arrived from other agents while the request ran. A rank cannot tell which those
    /// are, since a merge takes the rank of one of its writers.
    pub(super) fn values_found(&self, uid: Uid, field: &str) -> Vec<Option<&Value>> {
        let held = Vec::from_iter(self.held.iter().filter(|it| it.uid == uid));
        let arrived = held.array_windows().filter(|[old, new]| new.own_edits == old.own_edits);
        let found = held.first().into_iter().chain(arrived.map(|[_, new]| new));
        found.map(|version| version.fields.get(field)).collect()
    }

    /// Finds what `request` wrote, if this change is that request's edit: the first version on the
    /// agent's disk that has all the request's changes to some version it may have read.
    pub(super) fn outcome_of(&self, request: &Request, uid: Uid) -> Option<StoredWrite> {
        let is_its = (&*self.agent, &self.name, self.began)
            == (&*request.agent, &request.name, request.began);
        let held = Vec::from_iter(self.held.iter().filter(|it| it.uid == uid));
        let has_changes = |read: &Version, version: &Version| {
            let mut fields = self.fields.keys().chain(read.fields.keys());
            fields.all(|it| {
                let values = [read.fields.get(it), version.fields.get(it)];
                !self.covers(it) || values.contains(&self.fields.get(it))
            })
        };
        let asked = request.spec().filter(|_| is_its && !self.is_create && self.ended.is_none())?;
        let sent = fields_of(&asked.to_value());
        let is_same = self.fields.iter().all(|(field, value)| sent.get(field) == Some(value));
        let is_written = |at: &usize| held[..=*at].iter().any(|read| has_changes(read, held[*at]));
        let version = held[(0..held.len()).find(is_written).filter(|_| is_same)?];
        let before = held[0].own_edits;
        let edit = (version.own_edits > before).then_some((self.member, version.own_edits));
        Some(StoredWrite { generation: version.rank[0].max(1), edit })
    }

    fn record_versions(&mut self, disk: &Disk, is_prior: bool) {
        for record in disk.entries_named(self.kind, &self.name) {
            let last = self.held.iter().rfind(|version| version.uid == record.uid);
            if last.is_none_or(|last| last.rank != record.rank) {
                let body: Value = serde_json::from_str(record.body.get()).unwrap();
                self.held.push(Version {
                    uid: record.uid,
                    rank: record.rank,
                    own_edits: edits_by(self.member, &body),
                    fields: fields_of(&body["spec"]),
                    is_prior,
                    is_confirmed: record.rank[0] > 0,
                });
            }
        }
    }
}

impl Judge {
    pub(crate) fn begin_change(&self, through: &str, ask: ChangeRequest<'_>) -> usize {
        let ChangeRequest { kind, name, entry, scope, is_create, key } = ask;
        let agent = self.agents().into_iter().find(|agent| *agent.name == *through).unwrap();
        let (mut facts, disk, name) = (self.facts.lock(), agent.disk(), name_stem(name));
        let concerned = facts.histories.iter().filter(|(_, history)| {
            let owner = history.spec.derived.owner.as_ref().filter(|_| kind != "vm");
            name_stem(owner.map_or(&history.spec.name, |owner| &owner.name)) == name
        });
        let (mut knew_placed, mut knew_leaving) = (BTreeSet::new(), BTreeSet::new());
        for (uid, _) in concerned {
            let entry = VmEntry::of(&disk.bundle(*uid));
            if let (true, PlacementState::Admitted(_, copy)) =
                (entry.is_live(), entry.placement_state())
            {
                knew_placed.insert(*uid);
                knew_leaving.extend((copy.yielded == Some(Yielded::Leaving)).then_some(*uid));
            }
        }
        let mut change = Change {
            kind,
            name: name.into(),
            agent: agent.name.clone(),
            member: agent.member(),
            fields: fields_of(entry),
            scope,
            is_create,
            key,
            began: trace::now(),
            ended: None,
            held: Vec::new(),
            knew_placed,
            knew_leaving,
            is_refused: false,
            receipt: None,
        };
        change.record_versions(&disk, true);
        facts.changes.push(change);
        facts.changes.len() - 1
    }

    /// Adds the disk's new versions to the agent's open requests. Call this after each write to an
    /// agent's disk.
    pub(crate) fn note_write(&self, agent: &Name, disk: &Disk) {
        let changes = &mut self.facts.lock().changes;
        let open = changes.iter_mut().filter(|one| one.ended.is_none() && one.agent == *agent);
        open.for_each(|change| change.record_versions(disk, false));
    }

    pub(crate) fn end_change(&self, number: usize, outcome: Result<Receipt, &NodeError>) {
        let mut facts = self.facts.lock();
        let change = &mut facts.changes[number];
        change.ended = Some(trace::now());
        change.is_refused = matches!(outcome, Err(NodeError::Invalid(_) | NodeError::Busy(_)));
        change.receipt = outcome.ok();
        self.check_repeat(&facts, number);
        self.check_ttl_edit(&facts, &facts.changes[number]);
    }
}
