//! Gathers decisions from the agents that made them.

use std::cmp::Reverse;

use futures::future::join_all;
use shoal_cluster::RECENT_DECISIONS;
use shoal_model::decision::{Decisions, Explanation};
use shoal_model::{MemberId, Name, Uid};

use super::PolicyQueries;
use crate::error::{NodeError, Result};
use crate::rpc::{Request, Response};
use crate::scheduler::GATHERED_DECISION_BYTES;

impl PolicyQueries {
    /// The latest decision on a VM.
    pub async fn explain(&self, name: &Name) -> Result<Explanation> {
        let uid = self.vms.get(name).await?.uid;
        let (placer, in_sight) = {
            let view = self.peers.view();
            let assignment = view.index.vm(uid).and_then(|entry| entry.assignment);
            (assignment.map_or(view.me, |id| id.placer), view.in_sight())
        };
        let ask = async |agent| self.decisions_of(agent, vec![uid], 0).await;
        let answer = if in_sight.contains(&placer) { ask(placer).await } else { None };
        let is_silent = answer.is_none();
        let mut found = answer.unwrap_or_default();
        // A placer that took the VM over may not have had to decide anything.
        if found.is_empty() && !is_silent {
            let answers = join_all(in_sight.into_iter().map(&ask)).await;
            found = answers.into_iter().flatten().flatten().collect();
        }
        found.into_iter().max_by_key(|decision| decision.at).ok_or_else(|| {
            let view = self.peers.view();
            let (agent, hint) = (view.name_of(placer), "`shoal describe vm` has the outcome");
            match is_silent && !view.index.fleet.has_departed(placer) {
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
    pub async fn recent_decisions(&self, limit: u16) -> Decisions {
        let limit = limit.min(RECENT_DECISIONS);
        let (mut latest, mut heard) = (Vec::new(), Vec::new());
        for (agent, response) in self.peers.call_everyone(Request::ListDecisions { limit }).await {
            if let Response::DecisionList(list) = response {
                latest.extend(list.into_iter().map(|(at, uid)| (at, uid, agent)));
                heard.push(agent);
            }
        }
        latest.sort_unstable_by_key(|decision| Reverse(*decision));
        latest.truncate(limit.into());
        let fetch = async |agent: MemberId| {
            let own = latest.iter().filter(|(.., maker)| *maker == agent);
            let uids: Vec<_> = own.map(|(_, uid, _)| *uid).collect();
            let share = GATHERED_DECISION_BYTES / latest.len().max(1) * uids.len();
            Some((agent, self.decisions_of(agent, uids, share).await?))
        };
        let answers = join_all(heard.into_iter().map(&fetch)).await;
        let (heard, lists): (Vec<_>, Vec<_>) = answers.into_iter().flatten().unzip();
        let mut items: Vec<_> = lists.into_iter().flatten().collect();
        items.sort_by_key(|decision| Reverse((decision.at, decision.uid)));
        let omitted = latest.len().saturating_sub(items.len()) as u64;
        Decisions {
            items,
            next: None,
            omitted,
            silent_agents: self.peers.view().members_except(&heard),
        }
    }

    /// Asks one agent for its decisions. None if the agent is silent.
    async fn decisions_of(
        &self,
        agent: MemberId,
        uids: Vec<Uid>,
        bytes: usize,
    ) -> Option<Vec<Explanation>> {
        let Ok(Response::Decisions(bodies)) =
            self.peers.call(agent, Request::Decisions { uids, bytes }).await
        else {
            return None;
        };
        Some(bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect())
    }
}
