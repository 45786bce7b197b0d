//! Gets records from this agent's disk to its peers', and theirs to this one.
//!
//! A write is pushed to every peer at once, and [`Repair`] later finds whatever a push missed. A
//! write that a user waits for is also stored with the keepers of its name before the reply.

mod attempts;
mod names;
mod outbox;
mod repair;
mod unconfirmed;

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::{Record, Write};
use shoal_membership::rank_keepers;
use shoal_model::{Digest, Event, MemberId, Uid};
use tokio::time::sleep;

use crate::error::{NodeError, Result};
use crate::ledger::{Committed, Ledger};
use crate::rpc::{Peers, Request, Response};
use crate::runtime::Runtime;
pub(crate) use names::{NameConflict, NameRegistry};
use outbox::Outboxes;
pub(crate) use repair::Repair;
pub(crate) use unconfirmed::UnconfirmedCreates;

/// How many members store a name first, and so settle races for it.
const KEEPERS: usize = 3;
/// Anyone can send a wrong secret, so lookups of secrets are spaced by this much.
const SECRET_LOOKUP_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Replicator {
    pub(crate) outboxes: Arc<Outboxes>,
    me: MemberId,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    /// Held for the pause before each lookup of a secret.
    secret_lookups: tokio::sync::Mutex<()>,
}

/// A write that is on this agent's disk, and has yet to be sent.
pub(crate) struct UnsentWrite {
    records: Vec<Record>,
    events: Vec<Event>,
}

impl Replicator {
    pub(crate) fn new(rt: &Arc<Runtime>, ledger: &Arc<Ledger>, peers: &Arc<Peers>) -> Arc<Self> {
        Arc::new(Self {
            outboxes: Outboxes::new(rt, ledger, peers),
            me: rt.me,
            ledger: ledger.clone(),
            peers: peers.clone(),
            secret_lookups: tokio::sync::Mutex::new(()),
        })
    }

    /// Commits a write, and then sends it to every peer without waiting for any.
    pub(crate) async fn publish(&self, write: Write) -> Result<()> {
        let records = write.records.clone();
        let committed = self.ledger.commit(write).await?;
        self.outboxes.send(records, committed.events, &[]);
        Ok(())
    }

    /// Publishes an event. A failure is ignored, since a lost event harms nothing.
    pub(crate) async fn publish_event(&self, event: Event) {
        self.publish(Write::default().with_event(event)).await.ok();
    }

    /// Stores a write here and with the name's keepers, and returns how many agents have it.
    pub(crate) async fn replicate(&self, name: &str, write: Write) -> Result<usize> {
        let unsent = self.commit_own_copy(name, write).await?;
        Ok(self.copy_to_keepers(name, unsent).await)
    }

    /// The first half of [`replicate`](Self::replicate).
    pub(crate) async fn commit_own_copy(&self, name: &str, write: Write) -> Result<UnsentWrite> {
        let records = write.records.clone();
        let Committed { taken_by: None, events } = self.ledger.commit(write).await? else {
            return Err(NodeError::Unavailable(format!("{name} was being removed; try again")));
        };
        Ok(UnsentWrite { records, events })
    }

    /// The second half of [`replicate`](Self::replicate).
    pub(crate) async fn copy_to_keepers(&self, name: &str, unsent: UnsentWrite) -> usize {
        let UnsentWrite { records, events } = unsent;
        let push = Request::Push { records: records.clone(), events: events.clone() };
        let ask = async |keeper| match keeper == self.me {
            true => Some(()),
            false => self.peers.call(keeper, push.clone()).await.ok().map(drop),
        };
        let answers = ask_first(&mut self.keepers(name).into_iter(), KEEPERS, &ask).await;
        let mut holders = Vec::from_iter(answers.into_iter().map(|(keeper, ())| keeper));
        holders.retain(|keeper| *keeper != self.me);
        self.ensure_second_disk(name, &mut holders, || push.clone()).await;
        self.outboxes.send(records, events, &holders);
        holders.len() + 1
    }

    /// Stores a uid's records again, for a request that found them and changes nothing. The first
    /// try may have reached only one disk, and this request's reply acknowledges what that made.
    pub(crate) async fn acknowledge(&self, name: &str, uid: Uid) -> Result<usize> {
        let records = Vec::from_iter(self.ledger.bundle(uid).await?.iter().map(Record::confirmed));
        self.replicate(name, Write::of(records)).await
    }

    /// Returns once every member in sight has these records, and so acts on them.
    pub(crate) async fn push_to_everyone(&self, records: Vec<Record>) {
        self.peers.call_everyone(Request::push(records)).await;
    }

    /// Learns what a name's keepers know of it, and of `uids`, which once had that name.
    pub(crate) async fn refresh(&self, kind: &str, name: &str, mut uids: Vec<Uid>) -> Result<()> {
        let (kind, name) = (kind.to_owned(), name.to_owned());
        let key = (kind.clone(), name.clone());
        uids.extend(
            self.ledger.with_database(move |database| database.named(&key.0, &key.1)).await?,
        );
        let mut keepers = self.keepers(&name).into_iter();
        let lookup = Request::Lookup { kind, name, uids };
        let ask = async |keeper| match keeper == self.me {
            true => Some(Vec::new()),
            false => match self.peers.call(keeper, lookup.clone()).await {
                Ok(Response::Records(records)) => Some(records),
                _ => None,
            },
        };
        let answers = ask_first(&mut keepers, KEEPERS, &ask).await;
        let records = answers.into_iter().flat_map(|(_, records)| records).collect();
        match self.ledger.merge(records).await {
            // A full disk must not stop reads, and a write will report the fault itself.
            Err(NodeError::Store(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// Like [`refresh`](Self::refresh), for a record that is named by the hash of a secret.
    pub(crate) async fn refresh_secret(&self, kind: &str, hash: Digest) -> Result<()> {
        let turn = self.secret_lookups.lock().await;
        sleep(SECRET_LOOKUP_INTERVAL).await;
        drop(turn);
        self.refresh(kind, &hash.hex(), Vec::new()).await
    }

    fn keepers(&self, name: &str) -> Vec<MemberId> {
        self.peers.view().keepers(name)
    }

    /// If this agent is the only listener that has a write, an outbound-only member gets a copy.
    async fn ensure_second_disk(
        &self,
        name: &str,
        holders: &mut Vec<MemberId>,
        push: impl Fn() -> Request,
    ) {
        if self.peers.is_outbound_only() || holders.iter().any(|member| *member != self.me) {
            return;
        }
        let mut others = self.peers.view().peers_in_sight();
        others.retain(|member| !self.ledger.index().fleet.listens(*member));
        let mut ranked = rank_keepers(name, others.into_iter()).into_iter().take(KEEPERS);
        let ask = async |member| self.peers.call(member, push()).await.ok();
        holders.extend(ask_first(&mut ranked, 1, &ask).await.first().map(|(member, _)| member));
    }
}

/// Asks the first `wanted` members at once, and the next in line for each that is silent.
async fn ask_first<T, F: Future<Output = Option<T>>>(
    ranked: &mut impl Iterator<Item = MemberId>,
    wanted: usize,
    ask: impl Fn(MemberId) -> F,
) -> Vec<(MemberId, T)> {
    let mut answers = Vec::new();
    loop {
        let members: Vec<_> = ranked.take(wanted - answers.len()).collect();
        if members.is_empty() {
            return answers;
        }
        let replies = join_all(members.iter().map(|member| ask(*member))).await;
        let replies = members.into_iter().zip(replies);
        answers.extend(replies.filter_map(|(member, reply)| Some((member, reply?))));
    }
}
