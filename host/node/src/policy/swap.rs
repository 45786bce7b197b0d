//! Swaps the policy for the whole cluster, and keeps its history.
//!
//! Every agent in sight loads and tries a policy before it is recorded, so a broken one changes
//! nothing.

use std::cmp::Reverse;
use std::sync::Arc;

use shoal_cluster::kinds::PolicySetting;
use shoal_cluster::{Body, Record, Write};
use shoal_model::document::Invalid;
use shoal_model::policy::{PolicyChoice, PolicyInUse};
use shoal_model::swap::{AgentPolicy, Policy, PolicyStatus, Revision};
use shoal_model::{Digest, Name, Subject};

use super::KEEPERS_NAME;
use crate::error::{NodeError, Result};
use crate::peers::{Request, Response};
use crate::{Node, Stored};

impl Node {
    /// Returns once every agent in sight has been asked to use it. `code` has `choice.digest`.
    pub async fn set_policy(
        self: &Arc<Self>,
        choice: PolicyChoice,
        code: Option<Vec<u8>>,
        account: Name,
    ) -> Result<Stored<Policy>> {
        let node = self.clone();
        self.take_request(async move { node.swap(choice, code, account, None).await }).await
    }

    /// Sets an earlier generation again, as a new one. Generation 0 is the default policy.
    pub async fn roll_back_policy(
        self: &Arc<Self>,
        to: Option<u64>,
        account: Name,
    ) -> Result<Stored<Policy>> {
        let node = self.clone();
        self.take_request(async move {
            let (generation, choice) = node.plan_rollback(to).await?;
            node.swap(choice, None, account, Some(generation)).await
        })
        .await
    }

    /// The generation that a rollback would go back to.
    pub async fn plan_rollback(self: &Arc<Self>, to: Option<u64>) -> Result<(u64, PolicyChoice)> {
        self.refresh_policy().await?;
        earlier(self.policy_settings().await?, to)
    }

    async fn swap(
        self: &Arc<Self>,
        choice: PolicyChoice,
        code: Option<Vec<u8>>,
        account: Name,
        restores: Option<u64>,
    ) -> Result<Stored<Policy>> {
        let (code, holders) = self.try_everywhere(&choice, code).await?;
        self.refresh_policy().await?;
        let turn = self.numbering.lock().await;
        let last = self.state.lock().index.plugins.policy_generation;
        let (generation, writer, at) = (last + 1, self.me, self.now());
        let setting = PolicySetting { choice, code, generation, writer, account, at, restores };
        let (record, name) = (Record::new(PolicySetting::UID, &setting), &setting.choice.name);
        let (reason, verb) = match restores {
            Some(_) => ("policy-rolled-back", "rolled the policy back"),
            None => ("policy-set", "set the policy"),
        };
        let message = format!("{} {verb} to {name}, as generation {generation}", setting.account);
        let event = self.event(Subject::policy(name), reason, message);
        let copies =
            self.replicate(KEEPERS_NAME, Write::of([record.clone()]).with_event(event)).await?;
        drop(turn);
        let answers = self.ask_everyone(Request::UsePolicy { record }).await;
        let adverts = answers.into_iter().flat_map(|(_, response)| match response {
            Response::Records(records) => records,
            _ => Vec::new(),
        });
        self.absorb(adverts.collect(), Vec::new()).await?;
        let value = self.get_policy();
        if value.choice != setting.choice {
            let winner = value.choice.name;
            let message = format!("{winner} was set at the same moment, and is the policy now");
            return Err(NodeError::Conflict(message));
        }
        Ok(Stored { value, copies: copies.min(holders) })
    }

    async fn refresh_policy(self: &Arc<Self>) -> Result<()> {
        self.refresh(PolicySetting::KIND, KEEPERS_NAME, vec![PolicySetting::UID]).await
    }

    /// Returns the digest of the code, and how many agents now have it.
    pub(super) async fn try_everywhere(
        self: &Arc<Self>,
        choice: &PolicyChoice,
        code: Option<Vec<u8>>,
    ) -> Result<(Digest, usize)> {
        let digest = self.load_candidate(choice, code.as_deref()).await?.in_use.digest;
        if let Some(code) = code {
            self.keep_code(digest, code).await?;
        }
        let answers = self.ask_everyone(Request::TryPolicy { choice: choice.clone() }).await;
        for (agent, response) in &answers {
            if let Response::BadPolicy(cause) = response {
                let agent = self.name_of(&self.state.lock(), *agent);
                return Err(Invalid::whole(format!("agent {agent} refused it: {cause}")).into());
            }
        }
        Ok((digest, answers.len().max(1)))
    }

    /// Takes a new setting from its writer, and returns this agent's advert once it is in force.
    pub(crate) async fn use_policy(self: &Arc<Self>, record: Record) -> Result<Vec<Record>> {
        self.absorb(vec![record], Vec::new()).await?;
        // If this fails, the advert says why.
        self.follow_policy().await.ok();
        self.advertise().await?;
        let uid = self.state.lock().index.fleet.member(self.me).map(|(uid, _)| uid);
        self.bundle(uid.ok_or_else(NodeError::stopping)?).await
    }

    pub fn get_policy(&self) -> Policy {
        let state = self.state.lock();
        let (fleet, plugins) = (&state.index.fleet, &state.index.plugins);
        let setting = plugins.policy();
        let choice = setting.map(|setting| setting.choice.clone()).unwrap_or_default();
        let stamp = choice.stamp();
        let agents = fleet.members().map(|(id, member)| {
            let advert = fleet.advert(id);
            let tag = advert.and_then(|advert| advert.policy.as_ref());
            AgentPolicy {
                agent: member.name.clone(),
                state: self.state_of(&state, id),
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
                shadow: plugins.shadow().and_then(|one| Some(one.choice.as_ref()?.name.clone())),
                agents,
            },
        }
    }

    /// Latest first.
    pub async fn policy_history(&self) -> Result<Vec<Revision>> {
        let settings = self.policy_settings().await?;
        let state = self.state.lock();
        let revision = |setting: PolicySetting| Revision {
            generation: setting.generation,
            policy: PolicyInUse::new(setting.choice, setting.code),
            set_at: setting.at,
            set_by: setting.account,
            agent: self.name_of(&state, setting.writer),
            restores: setting.restores,
        };
        Ok(settings.into_iter().map(revision).collect())
    }

    /// Latest first.
    pub(crate) async fn policy_settings(&self) -> Result<Vec<PolicySetting>> {
        let bundle = self.bundle(PolicySetting::UID).await?;
        let mut settings: Vec<PolicySetting> = bundle.iter().filter_map(Record::read).collect();
        settings.sort_by_key(|setting| Reverse(setting.generation));
        Ok(settings)
    }
}

fn earlier(settings: Vec<PolicySetting>, to: Option<u64>) -> Result<(u64, PolicyChoice)> {
    let mut known: Vec<_> = settings.into_iter().map(|one| (one.generation, one.choice)).collect();
    if to == Some(0) || known.last().is_none_or(|(oldest, _)| *oldest == 1) {
        known.push((0, PolicyChoice::default()));
    }
    let found = known.iter().find(|(generation, choice)| match to {
        Some(to) => *generation == to,
        None => *choice != known[0].1,
    });
    found.cloned().ok_or_else(|| match to {
        Some(to) => NodeError::NotFound(format!(
            "the history has no generation {to}; `shoal policy history` lists them"
        )),
        None => NodeError::Conflict(
            "the history has no other policy to go back to; name one with `shoal policy set`"
                .into(),
        ),
    })
}
