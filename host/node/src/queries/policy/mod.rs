//! The policy, its history and its shadow.

mod decisions;
mod simulate;

use std::sync::Arc;

use shoal_cluster::kinds::PolicySetting;
use shoal_cluster::{Body, Index, PlacementState};
use shoal_model::api::Vm;
use shoal_model::policy::PolicyInUse;
use shoal_model::swap::{
    AgentPolicy, Comparison, Policy, PolicyStatus, Revision, Shadow, ShadowStatus,
};
use shoal_model::{Reason, Rule, Uid};
use shoal_placement::Turn;

use super::vms::VmQueries;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::plugins::{ActivePolicy, PolicyLoader};
use crate::rpc::{Peers, Request, Response};
use crate::scheduler::Scheduler;
use crate::services::Services;

/// How many of its latest differences from the live policy a shadow shows.
pub(crate) const LISTED_DIFFERENCES: usize = 20;
/// The most queued VMs that one query reads. A queue can be long, and each of its VMs is read from
/// the disk.
const MOST_QUEUED_READ: usize = 100;

pub struct PolicyQueries {
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    policy_loader: Arc<PolicyLoader>,
    active_policy: Arc<ActivePolicy>,
    scheduler: Arc<Scheduler>,
    vms: Arc<VmQueries>,
}

impl PolicyQueries {
    pub(super) fn new(services: &Services, vms: &Arc<VmQueries>) -> Arc<Self> {
        Arc::new(Self {
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            policy_loader: services.policy_loader.clone(),
            active_policy: services.active_policy.clone(),
            scheduler: services.scheduler.clone(),
            vms: vms.clone(),
        })
    }

    /// The cluster's policy, and which agents use it.
    pub fn get(&self) -> Policy {
        let view = self.peers.view();
        let (fleet, plugins) = (&view.index.fleet, &view.index.plugins);
        let setting = plugins.policy();
        let choice = setting.map(|setting| setting.choice.clone()).unwrap_or_default();
        let stamp = choice.stamp();
        let agents = fleet.members().map(|(id, member)| {
            let advert = fleet.advert(id);
            let tag = advert.and_then(|advert| advert.policy.as_ref());
            AgentPolicy {
                agent: member.name.clone(),
                state: view.membership.state_of(id),
                policy: tag.map(|tag| tag.name.clone()),
                digest: tag.map(|tag| tag.code),
                current: tag.is_some_and(|tag| tag.stamp == stamp),
                message: advert.and_then(|advert| advert.policy_fault.clone()),
            }
        });
        let mut agents: Vec<_> = agents.collect();
        agents.sort_by(|a, b| a.agent.cmp(&b.agent));
        Policy {
            kind: "policy".into(),
            choice,
            generation: setting.map_or(0, |setting| setting.generation),
            created_at: setting.map(|setting| setting.at),
            status: PolicyStatus {
                set_by: setting.map(|setting| setting.account.clone()),
                shadow: plugins.shadow().and_then(|it| Some(it.choice.as_ref()?.name.clone())),
                agents,
            },
        }
    }

    /// The name of the policy that this agent uses, or why it has none.
    pub fn name_in_use(&self) -> Result<String, String> {
        self.active_policy.get().map(|loaded| loaded.in_use.name.to_string())
    }

    /// The policy's generations, latest first.
    pub async fn history(&self) -> Result<Vec<Revision>> {
        let settings = self.ledger.policy_settings().await?;
        let view = self.peers.view();
        let revision = |setting: PolicySetting| Revision {
            generation: setting.generation,
            policy: PolicyInUse::new(setting.choice, setting.code),
            set_at: setting.at,
            set_by: setting.account,
            agent: view.name_of(setting.writer),
            restores: setting.restores,
        };
        Ok(settings.into_iter().map(revision).collect())
    }

    /// The shadow, with the counts of every agent in sight added up.
    pub async fn shadow(&self) -> Result<Shadow> {
        let no_shadow = || {
            NodeError::NotFound(
                "no policy is shadowed; start one with `shoal policy shadow POLICY`".into(),
            )
        };
        let setting = self.ledger.index().plugins.shadow().cloned().ok_or_else(no_shadow)?;
        let choice = setting.choice.clone().ok_or_else(no_shadow)?;
        let (mut comparison, mut faults, mut heard) = (Comparison::default(), vec![], vec![]);
        for (agent, response) in self.peers.call_everyone(Request::Tally).await {
            if let Response::Tally(tally) = response
                && tally.of == setting.rank()
            {
                comparison.add(tally.comparison);
                faults.extend(tally.fault);
                heard.push(agent);
            }
        }
        comparison.keep_latest(LISTED_DIFFERENCES);
        let silent_agents = self.peers.view().members_except(&heard);
        Ok(Shadow {
            kind: "shadow".into(),
            choice,
            generation: setting.generation,
            created_at: setting.at,
            status: ShadowStatus { set_by: setting.account, comparison, silent_agents, faults },
        })
    }

    /// A VM that waits because the policy failed, or rejected every host with room.
    pub async fn vm_queued_by_policy(&self) -> Option<Vm> {
        // A full host counts as a nearer miss, so a VM's `reason` alone could hide a rejection.
        let is_rejected =
            |vm: &Vm| vm.status.rejections.iter().any(|it| it.reason == Rule::PolicyRejected);
        for turn in self.queued_turns().into_iter().take(MOST_QUEUED_READ) {
            if let Ok(Some(vm)) = self.vms.by_uid(turn.uid).await
                && (vm.status.reason == Reason::PolicyFailed || is_rejected(&vm))
            {
                return Some(vm);
            }
        }
        None
    }

    /// The place in the line of each queued VM, in order of uid.
    fn queued_turns(&self) -> Vec<Turn> {
        let index = self.ledger.index();
        index.vm_uids().filter_map(|uid| turn_if_queued(&index, uid)).collect()
    }
}

fn turn_if_queued(index: &Index, uid: Uid) -> Option<Turn> {
    let entry = index.vm(uid).filter(|entry| entry.is_live())?;
    let head = entry
        .head
        .as_ref()
        .filter(|_| matches!(entry.placement_state(), PlacementState::Queued))?;
    Some(Turn::new(uid, head.priority, head.created_at))
}
