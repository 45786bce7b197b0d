//! Keeps this agent's decisions, and finds those of others.
//!
//! A placement only hands its decision over. Putting it into words, and on disk, comes later.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::{Database, RECENT_DECISIONS, StoredDecision};
use shoal_model::decision::{Decisions, Explanation};
use shoal_model::policy::{PolicyInUse, Question, Ranking};
use shoal_model::{MemberId, Name, Rejection, Timestamp, Uid, VmSpec};
use shoal_placement::outcomes;

use crate::Node;
use crate::error::{NodeError, Result};
use crate::node::nap;
use crate::peers::{Request, Response};

/// A crash loses the decisions of this long. They hold on to the fleet as it was, so few may wait.
const WRITE_AFTER: Duration = Duration::from_millis(200);
const WRITE_AT: usize = 64;
/// Of all that wait, since commits queue behind their writing.
const WRITE_AT_HOSTS: usize = 1000;
/// Of all the recent decisions that one request gathers.
const GATHERED_BYTES: usize = 8 << 20;

/// One try at finding a VM a host, as the placer had it.
pub(crate) struct Deliberation {
    pub(crate) uid: Uid,
    pub(crate) at: Timestamp,
    pub(crate) question: Question,
    pub(crate) policy: Option<Arc<PolicyInUse>>,
    pub(crate) ranking: Ranking,
    pub(crate) rejections: Vec<Rejection>,
    pub(crate) host: Option<Name>,
}

impl Deliberation {
    pub(crate) fn is_ranked(&self) -> bool {
        !self.question.candidates.is_empty()
    }

    fn to_stored(&self, agent: &Name) -> StoredDecision {
        let Self { uid, at, question, policy, ranking, rejections, host } = self;
        // The rest of it has a hash of a pool's secrets, against which a reader could test guesses.
        let mut vm = VmSpec::clone(&question.vm);
        let image_refs = std::mem::take(&mut vm.derived).refs;
        let explanation = Explanation {
            kind: "decision".into(),
            uid: *uid,
            vm: Arc::new(vm),
            image_refs,
            at: *at,
            agent: agent.clone(),
            policy: policy.clone(),
            seed: question.seed,
            host: host.clone(),
            failure: ranking.verdicts.as_ref().err().cloned(),
            hosts: outcomes(*uid, question, ranking, rejections),
            log: ranking.log.clone(),
        };
        let body = serde_json::to_string(&explanation).expect("it has only text keys");
        StoredDecision { uid: *uid, at: *at, ranked: self.is_ranked(), body }
    }
}

fn are_many(decisions: &[Arc<Deliberation>]) -> bool {
    let hosts = decisions.iter().map(|one| one.question.candidates.len() + one.rejections.len());
    decisions.len() >= WRITE_AT || hosts.sum::<usize>() >= WRITE_AT_HOSTS
}

impl Node {
    pub(crate) fn note_decision(&self, decision: Deliberation) {
        let (mut state, decision) = (self.state.lock(), Arc::new(decision));
        self.offer_to_shadow(&mut state, &decision);
        state.unwritten.push(decision);
        if state.unwritten.len() == 1 || are_many(&state.unwritten) {
            self.decided.notify_one();
        }
    }

    pub(crate) async fn decision_loop(self: Arc<Self>) {
        loop {
            nap(&self.decided, None).await;
            if !are_many(&self.state.lock().unwritten) {
                nap(&self.decided, Some(WRITE_AFTER)).await;
            }
            self.write_decisions().await;
        }
    }

    /// A later read of the store finds all that were noted before this.
    async fn write_decisions(&self) {
        let (batch, agent) =
            (std::mem::take(&mut self.state.lock().unwritten), self.name().clone());
        if batch.is_empty() {
            return;
        }
        let write = move |database: &mut Database| {
            database.put_decisions(&Vec::from_iter(batch.iter().map(|one| one.to_stored(&agent))))
        };
        if let Err(error) = self.store(write).await {
            tracing::debug!("some decisions were not kept: {error}");
        }
    }

    pub(crate) async fn list_own_decisions(&self, limit: u16) -> Result<Vec<(Timestamp, Uid)>> {
        self.write_decisions().await;
        self.store(move |database| database.ranked_decisions(limit)).await
    }

    /// Stops once it has `bytes`.
    pub(crate) async fn read_own_decisions(
        &self,
        uids: Vec<Uid>,
        bytes: usize,
    ) -> Result<Vec<String>> {
        self.write_decisions().await;
        self.store(move |database| {
            let (mut bodies, mut left) = (Vec::new(), bytes.min(GATHERED_BYTES));
            for uid in uids {
                let Some(body) = database.decision(uid)? else { continue };
                left = left.saturating_sub(body.len());
                bodies.push(body);
                if left == 0 {
                    break;
                }
            }
            Ok(bodies)
        })
        .await
    }

    /// None is silence.
    async fn decisions_of(
        self: &Arc<Self>,
        agent: MemberId,
        uids: Vec<Uid>,
        bytes: usize,
    ) -> Option<Vec<Explanation>> {
        let Ok(Response::Decisions(bodies)) =
            self.call(agent, Request::Decisions { uids, bytes }).await
        else {
            return None;
        };
        Some(bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect())
    }

    /// The latest decision on a VM, from the agent that made it.
    pub async fn explain_vm(self: &Arc<Self>, name: &Name) -> Result<Explanation> {
        let uid = self.get_vm(name).await?.uid;
        let (placer, others) = {
            let state = self.state.lock();
            let assignment = state.index.vm(uid).and_then(|entry| entry.assignment);
            (assignment.map_or(self.me, |id| id.placer), self.in_sight(&state))
        };
        let ask = async |agent| self.decisions_of(agent, vec![uid], 0).await;
        let answer = if others.contains(&placer) { ask(placer).await } else { None };
        let is_silent = answer.is_none();
        let mut found = answer.unwrap_or_default();
        // A placer that took it over may not have had to decide anything.
        if found.is_empty() && !is_silent {
            found = join_all(others.into_iter().map(&ask))
                .await
                .into_iter()
                .flatten()
                .flatten()
                .collect();
        }
        found.into_iter().max_by_key(|decision| decision.at).ok_or_else(|| {
            let state = self.state.lock();
            let (agent, hint) =
                (self.name_of(&state, placer), "`shoal describe vm` has the outcome");
            match is_silent && !state.index.fleet.has_departed(placer) {
                true => NodeError::Unavailable(format!(
                    "the decision on {name} is kept by agent {agent}, which is unreachable; {hint}"
                )),
                false => NodeError::NotFound(format!(
                    "agent {agent} no longer has its decision on {name}; {hint}"
                )),
            }
        })
    }

    /// The cluster's latest decisions that a policy made, latest first.
    pub async fn recent_decisions(self: &Arc<Self>, limit: u16) -> Decisions {
        let limit = limit.min(RECENT_DECISIONS);
        let (mut heads, mut heard) = (Vec::new(), Vec::new());
        for (agent, response) in self.ask_everyone(Request::ListDecisions { limit }).await {
            if let Response::DecisionList(list) = response {
                heads.extend(list.into_iter().map(|(at, uid)| (at, uid, agent)));
                heard.push(agent);
            }
        }
        heads.sort_unstable_by_key(|head| Reverse(*head));
        heads.truncate(limit.into());
        let fetch = async |agent: MemberId| {
            let own = heads.iter().filter(|(.., maker)| *maker == agent);
            let uids: Vec<_> = own.map(|(_, uid, _)| *uid).collect();
            let share = GATHERED_BYTES / heads.len().max(1) * uids.len();
            Some((agent, self.decisions_of(agent, uids, share).await?))
        };
        let answers = join_all(heard.into_iter().map(&fetch)).await;
        let (heard, lists): (Vec<_>, Vec<_>) = answers.into_iter().flatten().unzip();
        let mut decisions: Vec<_> = lists.into_iter().flatten().collect();
        decisions.sort_by_key(|decision| Reverse((decision.at, decision.uid)));
        let omitted = heads.len().saturating_sub(decisions.len()) as u64;
        Decisions {
            items: decisions,
            next: None,
            omitted,
            silent_agents: self.members_except(&heard),
        }
    }
}
