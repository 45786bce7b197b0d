//! Gives a new object its name, through the name's keepers.
//!
//! The first keeper to answer decides between rivals, so exactly one wins while agents agree on who
//! is in sight. The other keepers must agree too, so at most one wins while their keepers overlap.

use std::sync::Arc;

use futures::future::join_all;
use shoal_cluster::kinds::{Deletion, Intent, Withdrawal};
use shoal_cluster::{Body, CreateKey, Marks, Record, Write};
use shoal_model::image::ImageSpec;
use shoal_model::object::Spec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::{MemberId, Uid};

use super::unconfirmed::UnconfirmedCreates;
use super::{KEEPERS, Replicator, UnsentWrite, ask_first};
use crate::error::Result;
use crate::ledger::Ledger;
use crate::rpc::{Peers, Request, Response};

/// Objects of these kinds stay once their keepers have them, even if this agent's own disk then
/// fails. Another agent may have acknowledged an update, and only VMs have a vouch to record that.
const KEPT_AFTER_A_FAULT: [&str; 3] = [PoolSpec::KIND, TaskSpec::KIND, ImageSpec::KIND];

pub(crate) struct NameRegistry {
    me: MemberId,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    unconfirmed: Arc<UnconfirmedCreates>,
}

/// Why a create did not get its name: another live uid has it, or an earlier try of the same create
/// has come and gone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NameConflict {
    pub(crate) by: Uid,
    /// The keeper has stored the create all the same, since it was delivered twice. Others may then
    /// have heard of it, so it must be withdrawn and not merely discarded.
    is_stored: bool,
}

impl NameConflict {
    pub(crate) fn by(by: Uid) -> Self {
        Self { by, is_stored: false }
    }
}

impl NameRegistry {
    pub(crate) fn new(
        replicator: &Arc<Replicator>,
        unconfirmed: &Arc<UnconfirmedCreates>,
    ) -> Arc<Self> {
        Arc::new(Self {
            me: replicator.me,
            ledger: replicator.ledger.clone(),
            peers: replicator.peers.clone(),
            replicator: replicator.clone(),
            unconfirmed: unconfirmed.clone(),
        })
    }

    /// Stores a new object, whose first record has its name, and returns how many agents have it.
    ///
    /// An object that does not get the name is withdrawn. One that has an idempotency key, or for
    /// which a keeper would begin to make VMs, is provisional until every keeper has agreed.
    pub(crate) async fn register(
        &self,
        confirmed: Vec<Record>,
    ) -> Result<Result<usize, NameConflict>> {
        let mut records = confirmed.clone();
        let has_peers = self.ledger.index().fleet.members().len() > 1;
        let is_owner = [PoolSpec::KIND, TaskSpec::KIND].contains(&&*records[0].kind);
        let is_provisional = has_peers && (is_owner || CreateKey::of(&records[0]).is_some());
        if is_provisional {
            records[0] = records[0].provisional();
        }
        let (uid, name) = (records[0].uid, records[0].name.clone().unwrap_or_default());
        let keepers = self.replicator.keepers(&name);
        let mut unasked = keepers.iter().copied();
        let answers = match self.ask_keepers(&keepers, &mut unasked, &records).await {
            Ok(answers) => answers,
            Err(taken) => {
                self.discard(uid).await;
                return Ok(Err(taken));
            }
        };
        let mut outcome = Ok(answers.iter().try_for_each(|(_, answer)| *answer));
        let mut holders: Vec<_> = answers.into_iter().map(|(keeper, _)| keeper).collect();
        let has_own_copy = holders.contains(&self.me);
        if matches!(outcome, Ok(Ok(()))) && (is_provisional || !has_own_copy) {
            // If this agent's disk failed when it was asked as a keeper, it has yet to look for a
            // rival.
            let was_asked = keepers.contains(&self.me) && unasked.all(|keeper| keeper != self.me);
            let exclusive = was_asked && !has_own_copy;
            let write = Write { exclusive, ..Write::of(confirmed.clone()) };
            let committed = self.ledger.commit(write).await;
            outcome =
                committed.map(|it| it.taken_by.map_or(Ok(()), |by| Err(NameConflict::by(by))));
            holders.extend((!has_own_copy).then_some(self.me));
        }
        match &outcome {
            // An agent removes what it finds unconfirmed, so the confirmation needs its copies too.
            Ok(Ok(())) if is_provisional => {
                let unsent = UnsentWrite { records: confirmed, events: Vec::new() };
                holders.truncate(self.replicator.copy_to_keepers(&name, unsent).await);
            }
            Ok(Ok(())) => {
                let push = || Request::push(confirmed.clone());
                self.replicator.ensure_second_disk(&name, &mut holders, push).await;
                self.replicator.outboxes.send(confirmed, Vec::new(), &holders);
            }
            Err(_) if KEPT_AFTER_A_FAULT.contains(&&*records[0].kind) => {
                self.replicator.outboxes.send(records, Vec::new(), &[]);
            }
            _ if is_provisional && is_owner => {
                self.unconfirmed.withdraw_unless_edited(records).await
            }
            _ if records[0].kind == Intent::KIND => {
                records.push(Record::new(uid, &Withdrawal {}));
                self.withdraw(records, &holders).await;
            }
            _ => self.withdraw(vec![Marks::of(uid)], &holders).await,
        }
        if outcome.is_err() && is_provisional {
            self.unconfirmed.note_failure(uid);
        }
        Ok(outcome?.map(|()| holders.len()))
    }

    /// Undoes a create that some keepers took, even if this agent's own disk refuses the records.
    pub(crate) async fn withdraw(&self, records: Vec<Record>, keepers: &[MemberId]) {
        let push = Request::push(records.clone());
        join_all(keepers.iter().map(|keeper| self.peers.call(*keeper, push.clone()))).await;
        self.ledger.commit(Write::of(records.clone())).await.ok();
        self.replicator.outboxes.send(records, Vec::new(), &[]);
    }

    /// Marks a uid that nothing was stored under, so that the delete marks around it can join up.
    pub(crate) async fn discard(&self, uid: Uid) {
        self.replicator.publish(Write::of([Marks::of(uid)])).await.ok();
    }

    /// Stores a peer's new object as one of its keepers, unless another has the name.
    pub(crate) async fn answer_keep(&self, records: Vec<Record>) -> Result<Response> {
        let uid = records.first().map(|record| record.uid);
        let write = Write { exclusive: true, ..Write::of(records) };
        Ok(match (self.ledger.commit(write).await?.taken_by, uid) {
            (None, _) => Response::Done,
            (Some(by), Some(uid)) if !self.ledger.bundle(uid).await?.is_empty() => {
                Response::Contested { by }
            }
            (Some(by), _) => Response::Taken { by },
        })
    }

    /// Asks the first keeper, and if that agrees, the others. An error means that the name is
    /// taken and that no agent has stored the records.
    async fn ask_keepers(
        &self,
        keepers: &[MemberId],
        unasked: &mut impl Iterator<Item = MemberId>,
        records: &[Record],
    ) -> Result<Vec<(MemberId, Result<(), NameConflict>)>, NameConflict> {
        let ask = |keeper| self.ask_keeper(keeper, records);
        let mut answers = ask_first(unasked, 1, ask).await;
        match answers.first() {
            Some((first, Err(taken))) if keepers.first() == Some(first) && !taken.is_stored => {
                return Err(*taken);
            }
            Some((_, Ok(()))) => answers.extend(ask_first(unasked, KEEPERS - 1, ask).await),
            _ => {}
        }
        // An outbound-only agent is no keeper, but must decide between its own clients when cut
        // off.
        if self.peers.is_outbound_only() && answers.iter().all(|(_, answer)| answer.is_ok()) {
            match ask(self.me).await {
                Some(Err(taken)) if keepers.is_empty() => return Err(taken),
                answer => answers.extend(answer.map(|answer| (self.me, answer))),
            }
        }
        Ok(answers)
    }

    /// Asks one keeper to store a new object. None if the keeper is silent.
    async fn ask_keeper(
        &self,
        keeper: MemberId,
        records: &[Record],
    ) -> Option<Result<(), NameConflict>> {
        let mut last_rival = None;
        loop {
            let keep = Request::Keep { records: records.to_vec() };
            let taken = match self.peers.call(keeper, keep).await.ok()? {
                Response::Done => return Some(Ok(())),
                Response::Taken { by } => NameConflict::by(by),
                Response::Contested { by } => NameConflict { by, is_stored: true },
                _ => return None,
            };
            if last_rival.replace(taken.by) == Some(taken.by) {
                return Some(Err(taken));
            }
            // The keeper may have missed the rival's delete. If so, it is told and asked again.
            let name = records[0].name.as_deref().unwrap_or_default();
            let refreshed = self.replicator.refresh(&records[0].kind, name, vec![taken.by]).await;
            let rival = refreshed.and(self.ledger.bundle(taken.by).await).unwrap_or_default();
            let frees_name = |record: &Record| {
                [Deletion::KIND, Withdrawal::KIND, Marks::KIND].contains(&&*record.kind)
            };
            if !rival.iter().any(frees_name) {
                return Some(Err(taken));
            }
            self.peers.call(keeper, Request::push(rival)).await.ok()?;
        }
    }
}
