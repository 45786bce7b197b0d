//! Settles the creates that this agent began and never confirmed.
//!
//! A create with an idempotency key is stored as provisional. Its agent confirms it, on its own
//! disk first, before it replies. A crash in between may leave a copy that a repeat of the request
//! could not see, so that the repeat makes a twin.
//!
//! Invariant: only the agent that made a provisional object removes it, since no other agent can
//! know that it never replied.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use shoal_cluster::kinds::{Intent, Token, Withdrawal};
use shoal_cluster::{Attempt, AttemptState, Body, CreateKey, Marks, Record, Write};
use shoal_model::{MemberId, Subject, Uid, backoff};
use tokio::time::sleep;

use super::Replicator;
use super::attempts::is_confirmed_or_gone;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::rpc::{Peers, Request, Response};
use crate::runtime::{Runtime, Signal};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub(crate) struct UnconfirmedCreates {
    /// A create from before this start has been looked at once, so its VM may now be admitted.
    pub(crate) examined: Signal<Uid>,
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Creates that were on disk at this start, until peers have been asked about them.
    unexamined: BTreeSet<Uid>,
    /// Creates that were found later, and that a task is settling.
    settling: BTreeSet<Uid>,
    /// Creates of this run that failed, and may have left a provisional record on some disk.
    failed: BTreeSet<Uid>,
    /// Pools and tasks of this run that did not get their name, and have yet to be removed.
    refused: BTreeSet<Uid>,
}

impl UnconfirmedCreates {
    pub(crate) fn new(rt: &Arc<Runtime>, replicator: &Arc<Replicator>) -> Arc<Self> {
        Arc::new(Self {
            examined: Signal::default(),
            rt: rt.clone(),
            ledger: replicator.ledger.clone(),
            peers: replicator.peers.clone(),
            replicator: replicator.clone(),
            state: Mutex::default(),
        })
    }

    /// Notes this agent's provisional objects. Call it before the agent takes any request, so that
    /// all of them are from before a crash.
    pub(crate) fn note_leftovers(&self) {
        self.state.lock().unexamined = self.ledger.index().provisional_of(self.rt.me).collect();
    }

    /// Tries once to settle each leftover, and goes on in the background with any that needs a
    /// member which is away.
    pub(crate) async fn examine_leftovers(self: &Arc<Self>) {
        let uids = self.state.lock().unexamined.clone();
        let examine = async |uid: Uid| {
            let is_settled = self.try_to_settle(uid).await.unwrap_or(false);
            self.state.lock().unexamined.remove(&uid);
            self.examined.emit(&uid);
            if !is_settled {
                self.rt.spawn(self.clone().settle(uid));
            }
        };
        join_all(uids.into_iter().map(&examine)).await;
    }

    /// Begins to settle a uid, if it is a create of this agent's that no request is working on.
    /// Keepers get a create before its own agent's disk does, so an agent that starts while they
    /// are out of sight hears of such a create only later.
    pub(crate) fn review(self: &Arc<Self>, uid: Uid) {
        let writer = self.ledger.index().provisional(uid).map(|record| record.rank[1]);
        if writer != Some(self.rt.me.to_u64()) {
            return;
        }
        let mut state = self.state.lock();
        let is_over = !self.rt.is_of_this_run(uid) || state.failed.contains(&uid);
        if is_over && state.settling.insert(uid) {
            let creates = self.clone();
            self.rt.spawn(async move {
                creates.clone().settle(uid).await;
                let mut state = creates.state.lock();
                state.settling.remove(&uid);
                state.failed.remove(&uid);
                state.refused.remove(&uid);
            });
        }
    }

    /// Whether a provisional VM must not start, because another try of its create may have.
    pub(crate) async fn may_be_twin(&self, uid: Uid) -> Result<bool> {
        let key = {
            let index = self.ledger.index();
            let Some(record) = index.provisional(uid) else { return Ok(false) };
            if self.state.lock().unexamined.contains(&uid) {
                return Ok(true);
            }
            // If the VM's agent has left, nothing will ever remove the VM, so it may as well run.
            CreateKey::of(record).filter(|_| index.fleet.has_member_id(record.rank[1]))
        };
        let Some(key) = key else { return Ok(false) };
        let attempts = self.ledger.attempts(&key).await?.standing;
        Ok(attempts.iter().any(|attempt| attempt.uid != uid && is_confirmed_or_gone(attempt)))
    }

    /// Notes that a create has failed, so that it is settled later. A full disk may have kept a
    /// create from being withdrawn, as well as from being confirmed.
    pub(super) fn note_failure(self: &Arc<Self>, uid: Uid) {
        self.state.lock().failed.insert(uid);
        self.review(uid);
    }

    /// Withdraws a pool or a task that one keeper has refused, unless another keeper has
    /// acknowledged an edit of it: a delete mark would destroy that edit and all of its VMs. If
    /// that cannot be known yet, this goes on in the background.
    pub(super) async fn withdraw_unless_edited(self: &Arc<Self>, provisional: Vec<Record>) {
        let uid = provisional[0].uid;
        self.state.lock().refused.insert(uid);
        self.ledger.commit(Write::of(provisional)).await.ok();
        match self.try_to_settle(uid).await {
            Ok(true) => _ = self.state.lock().refused.remove(&uid),
            _ => self.note_failure(uid),
        }
    }

    async fn settle(self: Arc<Self>, uid: Uid) {
        for tries in 0.. {
            sleep(backoff(FIRST_RETRY, tries, LONGEST_RETRY)).await;
            if self.try_to_settle(uid).await.unwrap_or(false) {
                return;
            }
        }
    }

    /// Removes an unconfirmed object if its request has made another, and confirms it once no
    /// member knows of another. Returns whether it is settled.
    async fn try_to_settle(&self, uid: Uid) -> Result<bool> {
        let Some(record) = self.ledger.index().provisional(uid).cloned() else { return Ok(true) };
        let is_refused = self.state.lock().refused.contains(&uid);
        let Some(key) = CreateKey::of(&record).filter(|_| !is_refused) else {
            return self.try_to_settle_without_key(record, is_refused).await;
        };
        let answers = self.peers.call_everyone(Request::Attempts(key.clone())).await;
        let heard: Vec<_> = answers.iter().map(|(member, _)| *member).collect();
        let attempts = self.replicator.merge_attempts(&key, answers).await?;
        let (own, others): (Vec<_>, Vec<_>) = attempts.into_iter().partition(|it| it.uid == uid);
        if !matches!(own[..], [Attempt { state: AttemptState::Provisional(_), .. }]) {
            return Ok(true);
        }
        let (has_rival, has_heard_all) = {
            let view = self.peers.view();
            // Of two attempts that no agent confirmed, the lower uid stays.
            let wins = |other: &Attempt| match other.state {
                AttemptState::Provisional(agent) => {
                    other.uid < uid || !view.index.fleet.has_member_id(agent)
                }
                _ => true,
            };
            (others.iter().any(wins), view.members_except(&heard).is_empty())
        };
        let removal = match &*key.kind {
            _ if others.is_empty() && has_heard_all => {
                return self
                    .replicator
                    .publish(Write::of([record.confirmed()]))
                    .await
                    .map(|()| true);
            }
            _ if !has_rival => return Ok(false),
            // A vouch from an agent that has acknowledged the VM meanwhile overrides a withdrawal.
            Intent::KIND => Record::new(uid, &Withdrawal {}),
            // Nothing overrides a mark, so first hear from all who may have acknowledged an edit.
            kind if kind == Token::KIND || self.includes_listeners(&heard) => Marks::of(uid),
            _ => return Ok(false),
        };
        let mut write = Write::of([removal]);
        write.events.extend(key.name.parse().ok().map(|name| {
            let subject = Subject::of(&key.kind.replace(Token::KIND, "account"), &name, uid);
            let message = "deleted: its create got no reply, and a repeat of that made another";
            self.rt.warning(subject, "deleted", message.into())
        }));
        self.replicator.publish(write).await.map(|()| true)
    }

    /// Tries to settle a pool or a task that was refused, or has no idempotency key. Once every
    /// listener has said that it knows of no edit, a refused one is removed and any other is
    /// confirmed.
    async fn try_to_settle_without_key(&self, record: Record, is_refused: bool) -> Result<bool> {
        let (uid, kind) = (record.uid, record.kind.to_string());
        let lookup = Request::Lookup { kind, name: String::new(), uids: vec![uid] };
        let (mut heard, mut theirs) = (Vec::new(), Vec::new());
        for (member, answer) in self.peers.call_everyone(lookup).await {
            if let Response::Records(records) = answer {
                heard.push(member);
                theirs.extend(records);
            }
        }
        self.ledger.merge(theirs).await?;
        if self.ledger.index().provisional(uid).is_none() {
            return Ok(true);
        } else if !self.includes_listeners(&heard) {
            return Ok(false);
        }
        let verdict = if is_refused { Marks::of(uid) } else { record.confirmed() };
        self.replicator.publish(Write::of([verdict])).await.map(|()| true)
    }

    fn includes_listeners(&self, members: &[MemberId]) -> bool {
        self.peers.view().other_listeners().iter().all(|listener| members.contains(listener))
    }
}
