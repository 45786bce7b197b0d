//! Puts recent decisions and the queue to a candidate policy. Nothing is held, stored or sent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::Intent;
use shoal_cluster::{Record, Standing};
use shoal_model::decision::Explanation;
use shoal_model::policy::{LabelList, PolicyChoice, Question};
use shoal_model::swap::{Comparison, Simulation};
use shoal_model::{Name, Resources, Uid, VmSpec};
use shoal_placement::{Turn, compare, filter, first_choice};

use super::Loaded;
use crate::Node;
use crate::error::Result;
use crate::node::{State, instant};

/// For each of the two parts. A candidate that loops takes its whole deadline for every VM.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the candidate has sent to each host so far.
type Sent = BTreeMap<Name, Vec<(Resources, LabelList)>>;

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
        let (recent, silent_agents) = self.recent_decisions(limit).await;
        let decisions = self.replay(&candidate, recent, instant() + PATIENCE).await;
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
            let ranking = candidate.policy.rank_aside(question.clone()).await;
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
        let (mut comparison, mut sent) = (Comparison::default(), Sent::new());
        for (place, turn) in turns.into_iter().enumerate() {
            if place >= limit.into() || instant() > until {
                comparison.skipped += 1;
                continue;
            }
            let bundle = self.bundle(turn.uid).await?;
            let Some(Intent { spec, created_at, .. }) = Record::find(&bundle) else { continue };
            let question = self.question_for(spec, turn, &sent);
            if question.candidates.is_empty() {
                comparison.count(None);
                continue;
            }
            // It may wait for a cause that no policy mends, such as a host that declines.
            let now = match &live {
                Some(live) => live.policy.rank_aside(question.clone()).await,
                None => Err(String::new()).into(),
            };
            let now = first_choice(turn.uid, &question, &now);
            let ranking = candidate.policy.rank_aside(question.clone()).await;
            let difference = compare((turn.uid, created_at), &question, now, &ranking);
            let chosen = difference.as_ref().and_then(|one| one.candidate.as_ref());
            for one in question.candidates.iter().filter(|one| Some(&one.host.name) == chosen) {
                let labels = question.vm.labels.clone().into_iter().collect();
                sent.entry(one.host.name.clone()).or_default().push((one.needs.clone(), labels));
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

    fn question_for(&self, vm: Arc<VmSpec>, turn: Turn, sent: &Sent) -> Question {
        let state = self.state.lock();
        let aside = self.plan(&state, ..turn).aside;
        let prospects = self.prospects(&state, &aside).map(|mut prospect| {
            let arrivals = sent.get(&prospect.host.name).into_iter().flatten();
            arrivals.for_each(|(size, labels)| prospect.load.add(size, labels));
            prospect
        });
        let candidates = filter(&vm, prospects).candidates.into();
        Question { vm, candidates, seed: turn.uid.counter }
    }
}
