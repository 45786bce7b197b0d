//! Gives a create that is repeated with its idempotency key one effect.
//!
//! Such a create is stored as provisional, and its agent confirms it, on its own disk first, before
//! it replies. A crash in between may leave a copy that the repeat could not see, and so a twin.
//! Invariant: only the agent that made a provisional object removes it, since no other can know
//! that it never replied.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::kinds::{Intent, Token, Withdrawal};
use shoal_cluster::{Attempt, AttemptState, Body, CreateKey, Marks, Record, Write};
use shoal_model::{MemberId, Subject, Uid};
use shoal_placement::backoff;

use crate::Node;
use crate::error::Result;
use crate::node::State;
use crate::peers::{Request, Response};

const FIRST_RECHECK: Duration = Duration::from_secs(1);
const LONGEST_RECHECK: Duration = Duration::from_secs(30);

impl Node {
    /// What an earlier try made, as far as this agent's own disk knows.
    pub(crate) async fn known_attempt(&self, key: &CreateKey) -> Result<Option<Attempt>> {
        Ok(best(self.attempts(key).await?, None))
    }

    /// What an earlier try made, as far as this agent and the name's keepers know.
    pub(crate) async fn find_attempt(self: &Arc<Self>, key: &CreateKey) -> Result<Option<Attempt>> {
        let known = self.known_attempt(key).await?.map(|attempt| attempt.uid);
        let answers = self.ask_keepers(&key.name, Request::Attempts(key.clone())).await;
        Ok(best(self.learn_attempts(key, answers).await?, known))
    }

    async fn attempts(&self, key: &CreateKey) -> Result<Vec<Attempt>> {
        let (key, now) = (key.clone(), self.now());
        self.store(move |database| database.attempts(&key, now)).await
    }

    pub(crate) async fn answer_attempts(&self, key: &CreateKey) -> Result<Response> {
        let attempts = self.attempts(key).await?;
        let uids = attempts.iter().map(|attempt| attempt.uid).collect();
        let records = self.read_named(key.kind.clone(), key.name.clone(), uids).await?;
        Ok(Response::Attempts { attempts, records })
    }

    /// Stores peers' records, and judges from those. Only of what is gone must it take their word.
    async fn learn_attempts(
        &self,
        key: &CreateKey,
        answers: Vec<(MemberId, Response)>,
    ) -> Result<Vec<Attempt>> {
        let (mut gone, mut heard) = (Vec::new(), Vec::new());
        for (member, answer) in answers {
            if let Response::Attempts { attempts, records } = answer
                && member != self.me
            {
                gone.extend(attempts.into_iter().filter(|one| one.state == AttemptState::Gone));
                heard.extend(records);
            }
        }
        self.absorb(heard, Vec::new()).await?;
        Ok([self.attempts(key).await?, gone].concat())
    }

    /// Stores all that is known of a uid again, for a request that found it and changes nothing.
    /// The first try may have reached only one disk, and this reply acknowledges what it made.
    pub(crate) async fn acknowledge(self: &Arc<Self>, name: &str, uid: Uid) -> Result<usize> {
        let records = self.bundle(uid).await?.iter().map(Record::confirmed).collect::<Vec<_>>();
        self.replicate(name, Write::of(records)).await
    }

    /// Whether a provisional VM must not start, because another try of its create may have.
    pub(crate) async fn may_be_twin(&self, uid: Uid) -> Result<bool> {
        let key = {
            let state = self.state.lock();
            let Some(record) = state.index.provisional(uid) else { return Ok(false) };
            if state.unexamined.contains(&uid) {
                return Ok(true);
            }
            // If its agent has left, nothing will ever remove it.
            CreateKey::of(record).filter(|_| state.index.fleet.has_member_id(record.rank[1]))
        };
        let Some(key) = key else { return Ok(false) };
        Ok(self.attempts(&key).await?.iter().any(|one| one.uid != uid && is_settled(one)))
    }

    /// Call it before this agent takes any request, so that all of these are from before a crash.
    pub(crate) fn note_unconfirmed(&self) {
        let state = &mut *self.state.lock();
        state.unexamined = state.index.provisional_of(self.me).collect();
    }

    /// Looks at each of those once, and goes on in the background with any that needs a member
    /// which is away.
    pub(crate) async fn examine_unconfirmed(self: &Arc<Self>) {
        let uids = self.state.lock().unexamined.clone();
        let examine = async |uid: Uid| {
            let is_settled = self.examine(uid).await.unwrap_or(false);
            let mut state = self.state.lock();
            state.unexamined.remove(&uid);
            self.review_hosting(&mut state, uid);
            if !is_settled {
                self.spawn(self.clone().keep_examining(uid));
            }
        };
        join_all(uids.into_iter().map(&examine)).await;
    }

    /// Keepers get a create before its own agent's disk does. So an agent that starts while they are
    /// out of sight hears only later of one that it left unconfirmed.
    pub(crate) fn review_unconfirmed(self: &Arc<Self>, state: &mut State, uid: Uid) {
        let is_own = state.index.provisional(uid).is_some_and(|it| it.rank[1] == self.me.to_u64());
        let is_over = !state.is_of_this_run(uid) || state.failed_creates.contains(&uid);
        if is_own && is_over && state.examining.insert(uid) {
            let node = self.clone();
            self.spawn(async move {
                node.clone().keep_examining(uid).await;
                let mut state = node.state.lock();
                state.examining.remove(&uid);
                state.failed_creates.remove(&uid);
                state.refused_creates.remove(&uid);
            });
        }
    }

    /// A full disk may have kept a create from being withdrawn, as well as from being confirmed.
    pub(crate) fn note_failed_create(self: &Arc<Self>, uid: Uid) {
        let state = &mut *self.state.lock();
        state.failed_creates.insert(uid);
        self.review_unconfirmed(state, uid);
    }

    /// Removes a pool or a task that some keeper has refused. Another keeper has it, and may have
    /// acknowledged an edit of it, which a mark would destroy with all of its members.
    pub(crate) async fn withdraw_unless_edited(self: &Arc<Self>, provisional: Vec<Record>) {
        let uid = provisional[0].uid;
        self.state.lock().refused_creates.insert(uid);
        self.commit(Write::of(provisional)).await.ok();
        match self.examine(uid).await {
            Ok(true) => _ = self.state.lock().refused_creates.remove(&uid),
            _ => self.note_failed_create(uid),
        }
    }

    async fn keep_examining(self: Arc<Self>, uid: Uid) {
        for tries in 0.. {
            tokio::time::sleep(backoff(FIRST_RECHECK, tries, LONGEST_RECHECK)).await;
            if self.examine(uid).await.unwrap_or(false) {
                return;
            }
        }
    }

    /// Removes an unconfirmed object if its request has made another, and confirms it once no
    /// member knows of one. Returns whether it is settled.
    async fn examine(self: &Arc<Self>, uid: Uid) -> Result<bool> {
        let Some(record) = self.state.lock().index.provisional(uid).cloned() else {
            return Ok(true);
        };
        let is_refused = self.state.lock().refused_creates.contains(&uid);
        let Some(key) = CreateKey::of(&record).filter(|_| !is_refused) else {
            return self.examine_by_name(record, is_refused).await;
        };
        let answers = self.ask_everyone(Request::Attempts(key.clone())).await;
        let heard: Vec<_> = answers.iter().map(|(member, _)| *member).collect();
        let (own, others): (Vec<_>, Vec<_>) =
            self.learn_attempts(&key, answers).await?.into_iter().partition(|one| one.uid == uid);
        if !matches!(own[..], [Attempt { state: AttemptState::Provisional(_), .. }]) {
            return Ok(true);
        }
        let (has_rival, has_heard_listeners) = {
            let state = self.state.lock();
            // Of two that no agent confirmed, the lower uid stays.
            let beats = |one: &Attempt| match one.state {
                AttemptState::Provisional(agent) => {
                    one.uid < uid || !state.index.fleet.has_member_id(agent)
                }
                _ => true,
            };
            let listeners = self.other_listeners(&state);
            (others.iter().any(beats), listeners.iter().all(|member| heard.contains(member)))
        };
        let removal = match &*key.kind {
            _ if others.is_empty() && self.members_except(&heard).is_empty() => {
                return self.publish(Write::of([record.confirmed()])).await.map(|()| true);
            }
            _ if !has_rival => return Ok(false),
            // A vouch from an agent that has acknowledged it meanwhile overrides this.
            Intent::KIND => Record::new(uid, &Withdrawal {}),
            // Nothing overrides a mark, so first hear from all who may have acknowledged an edit.
            kind if kind == Token::KIND || has_heard_listeners => Marks::of(uid),
            _ => return Ok(false),
        };
        let mut write = Write::of([removal]);
        write.events.extend(key.name.parse().ok().map(|name| {
            let subject = Subject::of(&key.kind.replace(Token::KIND, "account"), &name, uid);
            let message = "deleted: its create got no reply, and a repeat of that made another";
            self.warning(subject, "deleted", message.into())
        }));
        self.publish(write).await.map(|()| true)
    }

    /// For a pool or a task that was refused or has no key. Once every listener has said that it
    /// knows of no edit, one that was refused is removed, and any other is confirmed.
    async fn examine_by_name(self: &Arc<Self>, record: Record, is_refused: bool) -> Result<bool> {
        let (uid, kind) = (record.uid, record.kind.to_string());
        let lookup = Request::Lookup { kind, name: String::new(), uids: vec![uid] };
        let (mut heard, mut theirs) = (Vec::new(), Vec::new());
        for (member, answer) in self.ask_everyone(lookup).await {
            if let Response::Records(records) = answer {
                heard.push(member);
                theirs.extend(records);
            }
        }
        self.absorb(theirs, Vec::new()).await?;
        let verdict = {
            let state = self.state.lock();
            if state.index.provisional(uid).is_none() {
                return Ok(true);
            } else if self.other_listeners(&state).iter().any(|member| !heard.contains(member)) {
                return Ok(false);
            }
            if is_refused { Marks::of(uid) } else { record.confirmed() }
        };
        self.publish(Write::of([verdict])).await.map(|()| true)
    }
}

/// The one that this agent may have replied with before, if it is settled. Of others that are alike,
/// the oldest, which has the name.
fn best(attempts: Vec<Attempt>, known: Option<Uid>) -> Option<Attempt> {
    let is_told = |one: &Attempt| Some(one.uid) == known && is_settled(one);
    attempts.into_iter().min_by_key(|one| (!is_told(one), one.state, one.created_at, one.uid))
}

fn is_settled(attempt: &Attempt) -> bool {
    !matches!(attempt.state, AttemptState::Provisional(_))
}
