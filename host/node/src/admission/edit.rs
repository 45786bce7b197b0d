//! Stores an edit of a VM or an object, and checks a request against its `If-Match`.
//!
//! Invariant: this agent numbers its edits of one object in turn, each on top of the last.

use std::sync::Arc;

use shoal_cluster::kinds::{Deletion, Intent, Token};
use shoal_cluster::{Body, Merged, Record, Write, edit};
use shoal_model::{Name, Uid};

use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::replication::Replicator;
use crate::rpc::{Peers, Request, Response};
use crate::runtime::Runtime;
use crate::services::Services;

/// Objects share this many locks, so that a pool's VMs can still be edited side by side.
const EDIT_LOCKS: usize = 64;

/// What a request requires of the object that it changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMatch {
    /// The object exists.
    Any,
    Generation(u64),
}

impl IfMatch {
    /// `found` is the generation of the live object, if there is one.
    pub(super) fn check(
        wanted: Option<Self>,
        kind: &str,
        name: &str,
        found: Option<u64>,
    ) -> Result<()> {
        match (wanted, found) {
            (Some(_), None) => {
                Err(precondition_failed(kind, name, "is deleted, or never was there"))
            }
            (Some(Self::Generation(wanted)), Some(found)) if wanted != found => {
                let cause = format!("has generation {found}, and If-Match asks for {wanted}");
                Err(precondition_failed(kind, name, &cause))
            }
            _ => Ok(()),
        }
    }

    /// Whether any other change that gets in first must make this one fail.
    pub(super) fn is_exact(wanted: Option<Self>) -> bool {
        matches!(wanted, Some(Self::Generation(_)))
    }
}

/// What users call a kind of record.
fn noun(kind: &str) -> &str {
    match kind {
        Intent::KIND => "VM",
        Token::KIND => "account",
        kind => kind,
    }
}

fn precondition_failed(kind: &str, name: &str, cause: &str) -> NodeError {
    NodeError::PreconditionFailed(format!(
        "the {} {name} {cause}, so nothing was changed; read it again, and decide anew",
        noun(kind)
    ))
}

/// One request's change to one object.
pub(super) struct Edit<'a, B> {
    pub(super) uid: Uid,
    /// The name that keepers know, and not an alias.
    pub(super) name: &'a Name,
    /// What the request read.
    pub(super) old: &'a B,
    /// What the request made of that. Only the fields that differ are written.
    pub(super) new: &'a B,
    pub(super) if_match: Option<IfMatch>,
}

pub(crate) struct Editor {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    /// One of these is held while an edit is numbered, so that each builds on the one before.
    locks: [tokio::sync::Mutex<()>; EDIT_LOCKS],
}

impl Editor {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        let locks = std::array::from_fn(|_| tokio::sync::Mutex::new(()));
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            locks,
        })
    }

    /// Stores an edit. Returns the object as edited, and how many agents have it. `rest` is given
    /// the new generation, and says what else to store with the edit.
    pub(super) async fn store<B: Body>(
        &self,
        Edit { uid, name, old, new, if_match }: Edit<'_, B>,
        rest: impl FnOnce(u64) -> Write,
    ) -> Result<(B, usize)> {
        let turn = self.locks[usize::from(uid.to_bytes()[15]) % EDIT_LOCKS].lock().await;
        let stored = self.read_record(B::KIND, name, uid, if_match).await?;
        let merged = stored.and_then(|stored| edit(old, new, &stored, self.rt.me));
        let Merged { record, overruled } = merged.ok_or_else(|| {
            NodeError::Conflict(format!(
                "another request changed the {} {name} at the same moment, and the two changes do \
                 not fit together; try again",
                noun(B::KIND)
            ))
        })?;
        let body = record.read().ok_or_else(|| NodeError::unread(B::KIND, name))?;
        let mut write = Write { unless_withdrawn: Some(uid), ..rest(record.rank[0]) };
        write.records.insert(0, record.clone());
        if IfMatch::is_exact(if_match) {
            self.store_if_unchanged(name, record.clone(), &write).await?;
        }
        // The overruled edits are those that this agent took after this request read the object.
        write.heard_events.extend(overruled.iter().filter_map(|lost| {
            let agent = self.ledger.index().fleet.name_of(lost.writer)?.clone();
            lost.to_event(&record, agent, self.rt.now())
        }));
        let unsent = self.replicator.commit_own_copy(name, write).await?;
        drop(turn);
        tracing::debug!(%uid, generation = record.rank[0], "stored an edit of {name}");
        Ok((body, self.replicator.copy_to_keepers(name, unsent).await))
    }

    /// The record of a VM or an object on this agent's disk. Fails if the record breaks `if_match`.
    pub(super) async fn read_record(
        &self,
        kind: &str,
        name: &Name,
        uid: Uid,
        if_match: Option<IfMatch>,
    ) -> Result<Option<Record>> {
        let records = self.ledger.bundle(uid).await?;
        let is_deleted = records.iter().any(|record| record.kind == Deletion::KIND);
        let stored = records.into_iter().find(|record| record.kind == kind);
        let live = stored.as_ref().filter(|_| !is_deleted);
        IfMatch::check(if_match, kind, name, live.map(Record::generation))?;
        Ok(stored)
    }

    /// Checks a write that is no edit of fields, such as a delete, against its `If-Match`. The
    /// caller then stores the write like any other.
    pub(super) async fn check_unchanged(
        &self,
        kind: &str,
        name: &Name,
        uid: Uid,
        if_match: Option<IfMatch>,
        write: &Write,
    ) -> Result<()> {
        if if_match.is_some()
            && let Some(seen) = self.read_record(kind, name, uid, if_match).await?
            && IfMatch::is_exact(if_match)
        {
            self.store_if_unchanged(name, seen, write).await?;
        }
        Ok(())
    }

    /// Has the name's first keeper store a write, unless it knows of a delete, or of an edit that
    /// `seen` lacks. Racing requests all ask the same keeper, so at most one gets through.
    pub(super) async fn store_if_unchanged(
        &self,
        name: &Name,
        seen: Record,
        write: &Write,
    ) -> Result<()> {
        self.ledger.check_disk().await?;
        let (kind, records) = (seen.kind.clone(), write.records.clone());
        let request = Request::PushIfUnchanged { seen, records };
        let keepers = self.peers.view().keepers(name.as_bytes());
        // An outbound-only agent that is cut off has no keeper, and decides between its own
        // clients.
        for keeper in keepers.into_iter().chain([self.rt.me]) {
            match self.peers.call(keeper, request.clone()).await {
                Ok(Response::Done) => return Ok(()),
                Ok(Response::Taken { .. }) => {
                    let cause = "was changed by another request at the same moment";
                    return Err(precondition_failed(&kind, name, cause));
                }
                _ => {}
            }
        }
        Err(NodeError::Unavailable(format!("no agent could store the change to {name}; try again")))
    }

    /// The keeper's side of [`store_if_unchanged`](Self::store_if_unchanged).
    pub(crate) async fn answer_push_if_unchanged(
        &self,
        seen: Record,
        records: Vec<Record>,
    ) -> Result<Response> {
        let (unless_withdrawn, unless_changed) = (Some(seen.uid), Some(seen));
        let write = Write { unless_withdrawn, unless_changed, ..Write::of(records) };
        Ok(self
            .ledger
            .commit(write)
            .await?
            .taken_by
            .map_or(Response::Done, |by| Response::Taken { by }))
    }
}
