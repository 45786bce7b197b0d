//! Finds what earlier tries of a create have made, by its idempotency key.

use shoal_cluster::{Attempt, AttemptState, CreateKey};
use shoal_model::{MemberId, Uid};

use super::{KEEPERS, Replicator, ask_first};
use crate::error::{NodeError, Result};
use crate::rpc::{Request, Response};

impl Replicator {
    /// What an earlier try made, as far as this agent's own disk knows.
    pub(crate) async fn known_attempt(&self, key: &CreateKey) -> Result<Option<Attempt>> {
        Ok(best_attempt(self.ledger.attempts(key).await?.standing, None))
    }

    /// What an earlier try made, as far as this agent and the name's keepers know.
    pub(crate) async fn find_attempt(&self, key: &CreateKey) -> Result<Option<Attempt>> {
        let known = self.known_attempt(key).await?.map(|attempt| attempt.uid);
        let ask = async |keeper| self.peers.call(keeper, Request::Attempts(key.clone())).await.ok();
        let answers = ask_first(&mut self.keepers(&key.name).into_iter(), KEEPERS, &ask).await;
        Ok(best_attempt(self.merge_attempts(key, answers).await?, known))
    }

    /// What an earlier try made, when this agent knows only of one that was withdrawn. Any member
    /// may have acknowledged that try before it heard of the withdrawal, so all must answer.
    pub(crate) async fn find_withdrawn_attempt(&self, key: &CreateKey) -> Result<Option<Attempt>> {
        let answers = self.peers.call_everyone(Request::Attempts(key.clone())).await;
        let heard = Vec::from_iter(answers.iter().map(|(member, _)| *member));
        let found = best_attempt(self.merge_attempts(key, answers).await?, None);
        match self.peers.view().members_except(&heard).first() {
            Some(silent) if found.is_none() => Err(NodeError::Unavailable(format!(
                "an earlier try of this request failed, but {silent}, which is unreachable, may have \
                 created {} all the same; try again when it is back, or send a new request",
                key.name
            ))),
            _ => Ok(found),
        }
    }

    pub(crate) async fn answer_attempts(&self, key: &CreateKey) -> Result<Response> {
        let attempts = self.ledger.attempts(key).await?.standing;
        let uids = attempts.iter().map(|attempt| attempt.uid).collect();
        let records = self.ledger.bundles_named(key.kind.clone(), key.name.clone(), uids).await?;
        Ok(Response::Attempts { attempts, records })
    }

    /// Stores the records in peers' answers, and returns every attempt that is now known. A peer's
    /// own verdict is taken only for an object that is gone, since that has no records left.
    pub(super) async fn merge_attempts(
        &self,
        key: &CreateKey,
        answers: Vec<(MemberId, Response)>,
    ) -> Result<Vec<Attempt>> {
        let (mut gone, mut heard) = (Vec::new(), Vec::new());
        for (member, answer) in answers {
            if let Response::Attempts { attempts, records } = answer
                && member != self.me
            {
                gone.extend(attempts.into_iter().filter(|it| it.state == AttemptState::Gone));
                heard.extend(records);
            }
        }
        self.ledger.merge(heard).await?;
        Ok([self.ledger.attempts(key).await?.standing, gone].concat())
    }
}

/// Picks one of a create's attempts. Prefers the `known` attempt if it is settled, since this agent
/// may have replied with it before. Of others in the same state it takes the oldest, which has the
/// name.
fn best_attempt(attempts: Vec<Attempt>, known: Option<Uid>) -> Option<Attempt> {
    let was_told = |attempt: &Attempt| Some(attempt.uid) == known && is_confirmed_or_gone(attempt);
    attempts.into_iter().min_by_key(|it| (!was_told(it), it.state, it.created_at, it.uid))
}

pub(super) fn is_confirmed_or_gone(attempt: &Attempt) -> bool {
    !matches!(attempt.state, AttemptState::Provisional(_))
}
