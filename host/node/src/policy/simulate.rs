//! Puts recent decisions and the queue to a candidate policy. Nothing is held, stored or sent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::Intent;
use shoal_cluster::{Record, Standing};
use shoal_model::Uid;
use shoal_model::decision::{Decisions, Explanation};
use shoal_model::policy::{PolicyChoice, Question, Ranking};
use shoal_model::swap::{Comparison, Simulation};
use shoal_placement::{Turn, compare, first_choice};

use super::Loaded;
use crate::Node;
use crate::error::Result;
use crate::node::{State, instant};
use crate::placer::Rehearsal;

/// For each of the two parts. A candidate that loops takes its whole deadline for every VM.
const PATIENCE: Duration = Duration::from_secs(10);

impl Node {
    /// `limit` bounds the decisions, and the queued VMs too.
    pub async fn simulate_policy(
        self: &Arc<Self>,
        choice: PolicyChoice,
        code: Option<Vec<u8>>,
        limit: u16,
    ) -> Result<Simulation> {
        let candidate = self.load_candidate(&choice, code.as_deref()).await?;
        drop(code);
        let Decisions { items, omitted, silent_agents, .. } = self.recent_decisions(limit).await;
        let mut decisions = self.replay(&candidate, items, instant() + PATIENCE).await;
        decisions.skipped += omitted;
        let queue = self.rehearse_queue(&candidate, limit, instant() + PATIENCE).await?;
        let policy = Arc::unwrap_or_clone(candidate.in_use);
        Ok(Simulation { policy, decisions, queue, silent_agents })
    }

    async fn replay(
        &self,
        candidate: &Loaded,
        recent: Vec<Explanation>,
        until: Instant,
    ) -> Comparison {
        let mut comparison = Comparison::default();
        for past in recent {
            let is_queued = self.turn_of_queued(&self.state.lock(), past.uid).is_some();
            // The queue has a part of its own.
            if is_queued {
                continue;
            } else if instant() > until {
                comparison.skipped += 1;
                continue;
            }
            let (question, live) = (past.question(), past.first_choice().cloned());
            let ranking = ask(candidate, &question).await;
            comparison.count(compare((past.uid, past.at), &question, live, &ranking));
        }
        comparison
    }

    async fn rehearse_queue(
        &self,
        candidate: &Loaded,
        limit: u16,
        until: Instant,
    ) -> Result<Comparison> {
        let (mut turns, live) = {
            let state = self.state.lock();
            let turns = state.index.vm_uids().filter_map(|uid| self.turn_of_queued(&state, uid));
            (turns.collect::<Vec<_>>(), state.policy.clone().ok())
        };
        turns.sort_unstable();
        let (present, mut future) = (Rehearsal::begin(self), Rehearsal::begin(self));
        let mut comparison = Comparison::default();
        for (place, turn) in turns.into_iter().enumerate() {
            if place >= limit.into() || instant() > until {
                comparison.skipped += 1;
                continue;
            }
            let bundle = self.bundle(turn.uid).await?;
            let Some(Intent { spec, created_at, .. }) = Record::find(&bundle) else { continue };
            // It may wait for a cause that no policy mends, such as a host that declines.
            let as_it_is = present.question(self, spec.clone(), turn);
            let now = match &live {
                Some(live) => first_choice(turn.uid, &as_it_is, &ask(live, &as_it_is).await),
                None => None,
            };
            let question = future.question(self, spec, turn);
            let ranking = ask(candidate, &question).await;
            let difference = compare((turn.uid, created_at), &question, now, &ranking);
            let chosen = difference.as_ref().and_then(|one| one.candidate.as_ref());
            if let Some(host) =
                question.candidates.iter().find(|one| Some(&one.host.name) == chosen)
            {
                future.send(turn.uid, &question.vm, host);
            }
            comparison.count(difference);
        }
        Ok(comparison)
    }

    fn turn_of_queued(&self, state: &State, uid: Uid) -> Option<Turn> {
        let entry = state.index.vm(uid).filter(|entry| entry.is_live())?;
        let head = entry.head.as_ref().filter(|_| matches!(entry.standing(), Standing::Queued))?;
        Some(Turn::new(uid, head.priority, head.created_at))
    }
}

/// As a placer does, it asks nothing where no host passed the hard rules.
async fn ask(loaded: &Loaded, question: &Question) -> Ranking {
    match question.candidates.is_empty() {
        true => Ok(Vec::new()).into(),
        false => loaded.policy.rank_aside(question.clone()).await,
    }
}
