//! Writes and reads that go through a name's keepers.
//!
//! The first keeper to answer decides between rivals, so exactly one wins while agents agree on
//! who is in sight. The others must agree too, so at most one wins while their keepers overlap.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::kinds::{Deletion, Intent, Withdrawal};
use shoal_cluster::{Body, CreateKey, Marks, Record, Write, rank_keepers};
use shoal_model::image::ImageSpec;
use shoal_model::object::Spec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::{Digest, Event, MemberId, Uid};

use super::{Request, Response};
use crate::Node;
use crate::commit::Committed;
use crate::error::{NodeError, Result};

const KEEPERS: usize = 3;
const GUESS_GAP: Duration = Duration::from_millis(10);
/// Kinds that stay once their keepers have them, though this agent's own disk then fails. Another
/// agent may have acknowledged an update, and they have no vouch to say so.
const OUTLAST_A_FAULT: [&str; 3] = [PoolSpec::KIND, TaskSpec::KIND, ImageSpec::KIND];

/// Another live uid has the name, or an earlier try of the same create has come and gone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Taken {
    pub(crate) by: Uid,
    /// The keeper has the create all the same, since it was delivered twice. Others may then have
    /// heard of it, so it must be withdrawn and not merely discarded.
    pub(crate) is_stored: bool,
}

impl Taken {
    pub(crate) fn by(by: Uid) -> Self {
        Self { by, is_stored: false }
    }
}

/// A keeper's answer; none is silence.
type Kept = Option<std::result::Result<(), Taken>>;

impl Node {
    /// The members in sight that listen, in this name's order. An outbound-only agent may see none.
    pub(crate) fn keepers(&self, name: &str) -> Vec<MemberId> {
        rank_keepers(name, self.listeners_in_sight(&self.state.lock()).into_iter())
    }

    /// Where this keeper alone has a write, an outbound-only member is its second disk.
    async fn ensure_second_disk(
        self: &Arc<Self>,
        name: &str,
        have: &mut Vec<MemberId>,
        push: impl Fn() -> Request,
    ) {
        if self.is_outbound_only() || have.iter().any(|member| *member != self.me) {
            return;
        }
        let mut others = self.peers_in_sight(&self.state.lock());
        others.retain(|member| !self.listens(&self.state.lock(), *member));
        let mut ranked = rank_keepers(name, others.into_iter()).into_iter().take(KEEPERS);
        let ask = async |member| self.call(member, push()).await.ok();
        have.extend(Self::ask_first(&mut ranked, 1, &ask).await.first().map(|(member, _)| member));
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
            answers.extend(
                members
                    .into_iter()
                    .zip(replies)
                    .filter_map(|(member, reply)| Some((member, reply?))),
            );
        }
    }

    /// Stores a new object, whose first record bears its name, and returns how many have it.
    /// If it does not get the name, it is withdrawn. One that has an idempotency key, or that a
    /// keeper would begin to tend, is provisional until every keeper has agreed.
    pub(crate) async fn take_name(
        self: &Arc<Self>,
        confirmed: Vec<Record>,
    ) -> Result<std::result::Result<usize, Taken>> {
        let mut records = confirmed.clone();
        let has_peers = self.state.lock().index.fleet.members().len() > 1;
        let is_tended = [PoolSpec::KIND, TaskSpec::KIND].contains(&&*records[0].kind);
        let is_provisional = has_peers && (is_tended || CreateKey::of(&records[0]).is_some());
        if is_provisional {
            records[0] = records[0].provisional();
        }
        let (uid, name) = (records[0].uid, records[0].name.clone().unwrap_or_default());
        let keepers = self.keepers(&name);
        let ask = |keeper| self.keep_at(keeper, &records);
        let mut ranked = keepers.iter().copied();
        let mut answers = Self::ask_first(&mut ranked, 1, ask).await;
        match answers.first() {
            Some((first, Err(taken))) if keepers.first() == Some(first) && !taken.is_stored => {
                self.discard(uid).await;
                return Ok(Err(*taken));
            }
            Some((_, Ok(()))) => {
                answers.extend(Self::ask_first(&mut ranked, KEEPERS - 1, ask).await)
            }
            _ => {}
        }
        // It is no keeper, but must decide between its own clients when it is cut off.
        if self.is_outbound_only() && answers.iter().all(|(_, kept)| kept.is_ok()) {
            match ask(self.me).await {
                Some(Err(taken)) if keepers.is_empty() => {
                    self.discard(uid).await;
                    return Ok(Err(taken));
                }
                kept => answers.extend(kept.map(|kept| (self.me, kept))),
            }
        }
        let mut outcome = Ok(answers.iter().try_for_each(|(_, kept)| *kept));
        let mut have: Vec<_> = answers.into_iter().map(|(keeper, _)| keeper).collect();
        let has_own_copy = have.contains(&self.me);
        if matches!(outcome, Ok(Ok(()))) && (is_provisional || !has_own_copy) {
            // A keeper whose own disk failed when it was asked has yet to look there for a rival.
            let was_asked = keepers.contains(&self.me) && ranked.all(|keeper| keeper != self.me);
            let write =
                Write { exclusive: was_asked && !has_own_copy, ..Write::of(confirmed.clone()) };
            let committed = self.commit(write).await;
            outcome = committed.map(|it| it.taken_by.map_or(Ok(()), |by| Err(Taken::by(by))));
            have.extend((!has_own_copy).then_some(self.me));
        }
        if matches!(outcome, Ok(Ok(()))) && is_provisional {
            // An agent removes what it finds unconfirmed, so one disk is too few for that fact too.
            have.truncate(self.copy_to_keepers(&name, (confirmed, Vec::new())).await);
        } else if matches!(outcome, Ok(Ok(()))) {
            let push = || Request::push(confirmed.clone());
            self.ensure_second_disk(&name, &mut have, push).await;
            self.spread(confirmed, Vec::new(), &have);
        } else if outcome.is_err() && OUTLAST_A_FAULT.contains(&&*records[0].kind) {
            self.spread(records, Vec::new(), &[]);
        } else if is_provisional && is_tended {
            self.withdraw_unless_edited(records).await;
        } else {
            let undoing = match records[0].kind == Intent::KIND {
                true => [records, vec![Record::new(uid, &Withdrawal {})]].concat(),
                false => vec![Marks::of(uid)],
            };
            self.withdraw(undoing, &have).await;
        }
        if outcome.is_err() && is_provisional {
            self.note_failed_create(uid);
        }
        Ok(outcome?.map(|()| have.len()))
    }

    /// Undoes a create that some keepers took, even if this agent's own disk refuses the records.
    pub(crate) async fn withdraw(self: &Arc<Self>, records: Vec<Record>, keepers: &[MemberId]) {
        let push = Request::push(records.clone());
        join_all(keepers.iter().map(|keeper| self.call(*keeper, push.clone()))).await;
        self.commit(Write::of(records.clone())).await.ok();
        self.spread(records, Vec::new(), &[]);
    }

    /// Marks a uid that nothing was stored under, so that the marks around it can join up.
    pub(crate) async fn discard(self: &Arc<Self>, uid: Uid) {
        self.publish(Write::of([Marks::of(uid)])).await.ok();
    }

    async fn keep_at(self: &Arc<Self>, keeper: MemberId, records: &[Record]) -> Kept {
        let mut last_rival = None;
        loop {
            let taken @ Taken { by, .. } =
                match self.call(keeper, Request::Keep { records: records.to_vec() }).await.ok()? {
                    Response::Done => return Some(Ok(())),
                    Response::Taken { by } => Taken::by(by),
                    Response::Contested { by } => Taken { by, is_stored: true },
                    _ => return None,
                };
            if last_rival.replace(by) == Some(by) {
                return Some(Err(taken));
            }
            // The keeper may have missed the rival's delete.
            let name = records[0].name.as_deref().unwrap_or_default();
            let known = self.refresh(&records[0].kind, name, vec![by]).await;
            let rival = known.and(self.bundle(by).await).unwrap_or_default();
            if !rival.iter().any(|record| {
                [Deletion::KIND, Withdrawal::KIND, Marks::KIND].contains(&&*record.kind)
            }) {
                return Some(Err(taken));
            }
            self.call(keeper, Request::push(rival)).await.ok()?;
        }
    }

    /// Stores a change here and with the name's keepers, and returns how many have it.
    pub(crate) async fn replicate(self: &Arc<Self>, name: &str, write: Write) -> Result<usize> {
        let stored = self.commit_own_copy(name, write).await?;
        Ok(self.copy_to_keepers(name, stored).await)
    }

    /// The first half of [`replicate`](Self::replicate). Returns what the second half sends.
    pub(crate) async fn commit_own_copy(
        &self,
        name: &str,
        write: Write,
    ) -> Result<(Vec<Record>, Vec<Event>)> {
        let records = write.records.clone();
        let Committed { taken_by: None, events } = self.commit(write).await? else {
            return Err(NodeError::Unavailable(format!("{name} was being removed; try again")));
        };
        Ok((records, events))
    }

    pub(crate) async fn copy_to_keepers(
        self: &Arc<Self>,
        name: &str,
        (records, events): (Vec<Record>, Vec<Event>),
    ) -> usize {
        let push = Request::Push { records: records.clone(), events: events.clone() };
        let ask = async |keeper| match keeper == self.me {
            true => Some(()),
            false => self.call(keeper, push.clone()).await.ok().map(drop),
        };
        let answers = Self::ask_first(&mut self.keepers(name).into_iter(), KEEPERS, &ask).await;
        let mut have: Vec<_> = answers
            .into_iter()
            .map(|(keeper, ())| keeper)
            .filter(|keeper| *keeper != self.me)
            .collect();
        self.ensure_second_disk(name, &mut have, || push.clone()).await;
        self.spread(records, events, &have);
        have.len() + 1
    }

    /// The answers of a name's keepers.
    pub(crate) async fn ask_keepers(
        self: &Arc<Self>,
        name: &str,
        request: Request,
    ) -> Vec<(MemberId, Response)> {
        let ask = async |keeper| self.call(keeper, request.clone()).await.ok();
        Self::ask_first(&mut self.keepers(name).into_iter(), KEEPERS, &ask).await
    }

    /// Learns what a name's keepers know of it, and of `uids`, which once bore it.
    pub(crate) async fn refresh(
        self: &Arc<Self>,
        kind: &str,
        name: &str,
        mut uids: Vec<Uid>,
    ) -> Result<()> {
        let (kind, name) = (kind.to_owned(), name.to_owned());
        let key = (kind.clone(), name.clone());
        uids.extend(self.store(move |database| database.named(&key.0, &key.1)).await?);
        let mut keepers = self.keepers(&name).into_iter();
        let lookup = Request::Lookup { kind, name, uids };
        let ask = async |keeper| match keeper == self.me {
            true => Some(Vec::new()),
            false => match self.call(keeper, lookup.clone()).await {
                Ok(Response::Records(records)) => Some(records),
                _ => None,
            },
        };
        let answers = Self::ask_first(&mut keepers, KEEPERS, &ask).await;
        match self
            .absorb(answers.into_iter().flat_map(|(_, records)| records).collect(), Vec::new())
            .await
        {
            // A full disk must not stop reads, and a write will say so itself.
            Err(NodeError::Store(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// The same for a secret's hash. Anyone can send a wrong secret, so these are paced.
    pub(crate) async fn refresh_secret(self: &Arc<Self>, kind: &str, hash: Digest) -> Result<()> {
        let turn = self.guessing.lock().await;
        tokio::time::sleep(GUESS_GAP).await;
        drop(turn);
        self.refresh(kind, &hash.hex(), Vec::new()).await
    }

    /// All of this agent's records under a name, and on `uids`.
    pub(crate) async fn read_named(
        &self,
        kind: String,
        name: String,
        mut uids: Vec<Uid>,
    ) -> Result<Vec<Record>> {
        self.store(move |database| {
            uids.extend(database.named(&kind, &name)?);
            uids.sort_unstable();
            uids.dedup();
            let bundles = uids.into_iter().map(|uid| database.bundle(uid));
            Ok(bundles.collect::<std::result::Result<Vec<_>, _>>()?.concat())
        })
        .await
    }
}
