//! Puts recent decisions and the queue to a candidate policy. No room is set aside, and nothing is
//! stored or sent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::Intent;
use shoal_model::decision::{Decisions, Explanation};
use shoal_model::policy::{PolicyChoice, Question, Ranking};
use shoal_model::swap::{Comparison, Simulation};
use shoal_placement::{compare, first_choice};

use super::{PolicyQueries, turn_if_queued};
use crate::error::Result;
use crate::plugins::LoadedPolicy;
use crate::runtime::instant;

/// The time for the decisions, and again for the queue. A candidate that loops would otherwise
/// take its whole deadline for every VM.
const TIME_LIMIT: Duration = Duration::from_secs(10);

impl PolicyQueries {
    /// Tries a candidate policy. `limit` bounds the decisions, and the queued VMs too.
    pub async fn simulate(
        &self,
        choice: PolicyChoice,
        code: Option<Vec<u8>>,
        limit: u16,
    ) -> Result<Simulation> {
        let candidate = self.policy_loader.load_candidate(&choice, code.as_deref()).await?;
        drop(code);
        let Decisions { items, omitted, silent_agents, .. } = self.recent_decisions(limit).await;
        let mut decisions = self.replay(&candidate, items, instant() + TIME_LIMIT).await;
        decisions.skipped += omitted;
        let queue = self.simulate_queue(&candidate, limit, instant() + TIME_LIMIT).await?;
        let policy = Arc::unwrap_or_clone(candidate.in_use);
        Ok(Simulation { policy, decisions, queue, silent_agents })
    }

    async fn replay(
        &self,
        candidate: &LoadedPolicy,
        recent: Vec<Explanation>,
        until: Instant,
    ) -> Comparison {
        let mut comparison = Comparison::default();
        for past in recent {
            // A VM that is still queued is counted with the queue.
            if turn_if_queued(&self.ledger.index(), past.uid).is_some() {
                continue;
            } else if instant() > until {
                comparison.skipped += 1;
                continue;
            }
            let (question, live) = (past.question(), past.first_choice().cloned());
            let ranking = rank(candidate, &question).await;
            comparison.count(compare((past.uid, past.at), &question, live, &ranking));
        }
        comparison
    }

    async fn simulate_queue(
        &self,
        candidate: &LoadedPolicy,
        limit: u16,
        until: Instant,
    ) -> Result<Comparison> {
        let (mut turns, live) = (self.queued_turns(), self.active_policy.get().ok());
        turns.sort_unstable();
        let (present, mut future) = (self.scheduler.what_if(), self.scheduler.what_if());
        let mut comparison = Comparison::default();
        for (place, turn) in turns.into_iter().enumerate() {
            if place >= limit.into() || instant() > until {
                comparison.skipped += 1;
                continue;
            }
            let Some(Intent { spec, created_at, .. }) = self.ledger.intent(turn.uid).await? else {
                continue;
            };
            // The live policy is asked too, since the VM may wait for a cause that no policy mends.
            let as_it_is = present.question(spec.clone(), turn);
            let live_choice = match &live {
                Some(live) => first_choice(turn.uid, &as_it_is, &rank(live, &as_it_is).await),
                None => None,
            };
            let question = future.question(spec, turn);
            let ranking = rank(candidate, &question).await;
            let difference = compare((turn.uid, created_at), &question, live_choice, &ranking);
            let chosen = difference.as_ref().and_then(|it| it.candidate.as_ref());
            if let Some(host) = question.candidates.iter().find(|it| Some(&it.host.name) == chosen)
            {
                future.place(turn.uid, &question.vm, host);
            }
            comparison.count(difference);
        }
        Ok(comparison)
    }
}

/// Has a policy rank the hosts. Like the scheduler, this does not call the policy if no host passed
/// the hard rules.
async fn rank(loaded: &LoadedPolicy, question: &Question) -> Ranking {
    match question.candidates.is_empty() {
        true => Ok(Vec::new()).into(),
        false => loaded.policy.rank_aside(question.clone()).await,
    }
}
