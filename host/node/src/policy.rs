//! Which policy this agent uses, and swapping it for the whole cluster.
//!
//! Every agent in sight loads and tries a policy before it is recorded, so a broken one changes
//! nothing. A swap is then one pointer change, and decisions under way finish on the old one.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::kinds::PolicySetting;
use shoal_cluster::{Record, Write};
use shoal_model::api::{self, AgentPolicy, MAX_PLUGIN_BYTES, PolicyStatus};
use shoal_model::document::{Invalid, check_depth};
use shoal_model::policy::PolicyChoice;
use shoal_model::{Digest, MemberId, Subject};
use shoal_placement::backoff;

use crate::error::{NodeError, Result};
use crate::node::nap;
use crate::peers::{Request, Response};
use crate::{Node, Policy, Stored};

const MAX_SETTINGS_BYTES: usize = 64 << 10;
/// The name whose keepers store the setting.
const KEEPERS_NAME: &str = "policy";

#[derive(Clone)]
pub(crate) struct Loaded {
    pub(crate) choice: Arc<PolicyChoice>,
    pub(crate) policy: Arc<dyn Policy>,
}

impl Node {
    /// Returns once every agent in sight has been asked to use it. `code` has `choice.digest`.
    pub async fn set_policy(
        self: &Arc<Self>,
        choice: PolicyChoice,
        code: Option<Vec<u8>>,
    ) -> Result<Stored<api::Policy>> {
        if serde_json::json!(choice.settings).to_string().len() > MAX_SETTINGS_BYTES {
            return Err(Invalid::at(
                ["settings"],
                format!("may be {}KiB at most", MAX_SETTINGS_BYTES >> 10),
            )
            .into());
        }
        check_depth("settings", choice.settings.values())?;
        let node = self.clone();
        self.take_request(async move {
            let holders = node.try_everywhere(&choice, code).await?;
            node.refresh("policy", KEEPERS_NAME, vec![PolicySetting::UID]).await?;
            let generation =
                node.state.lock().index.policy().map_or(0, |setting| setting.generation) + 1;
            let setting = PolicySetting { choice, generation, writer: node.me, at: node.now() };
            let (record, name) = (Record::new(PolicySetting::UID, &setting), &setting.choice.name);
            let event = node.event(
                Subject::policy(name),
                "policy-set",
                format!("the policy is now {name}"),
            );
            let copies =
                node.replicate(KEEPERS_NAME, Write::of([record.clone()]).with_event(event)).await?;
            let adverts =
                node.ask_everyone(Request::UsePolicy { record }).await.into_iter().flat_map(
                    |(_, response)| match response {
                        Response::Records(records) => records,
                        _ => Vec::new(),
                    },
                );
            node.absorb(adverts.collect(), Vec::new()).await?;
            let value = node.get_policy();
            if value.choice != setting.choice {
                let message = format!(
                    "{} was set at the same moment, and is the policy now",
                    value.choice.name
                );
                return Err(NodeError::Conflict(message));
            }
            Ok(Stored { value, copies: copies.min(holders) })
        })
        .await
    }

    /// Returns how many agents now have the code.
    async fn try_everywhere(
        self: &Arc<Self>,
        choice: &PolicyChoice,
        code: Option<Vec<u8>>,
    ) -> Result<usize> {
        if let Some(code) = code {
            self.world.policies.load(choice, Some(code.clone())).await.map_err(Invalid::whole)?;
            self.store(move |database| database.put_blob(&code)).await?;
        } else {
            self.load_policy(choice, None).await?;
        }
        let answers = self.ask_everyone(Request::TryPolicy { choice: choice.clone() }).await;
        for (agent, response) in &answers {
            if let Response::BadPolicy(cause) = response {
                let agent = self.name_of(&self.state.lock(), *agent);
                return Err(Invalid::whole(format!("agent {agent} refused it: {cause}")).into());
            }
        }
        Ok(answers.len().max(1))
    }

    async fn ask_everyone(self: &Arc<Self>, request: Request) -> Vec<(MemberId, Response)> {
        let agents = self.in_sight(&self.state.lock());
        let ask = async |agent| Some((agent, self.call(agent, request.clone()).await.ok()?));
        join_all(agents.into_iter().map(&ask)).await.into_iter().flatten().collect()
    }

    pub fn get_policy(&self) -> api::Policy {
        let state = self.state.lock();
        let setting = state.index.policy();
        let choice = setting.map(|setting| setting.choice.clone()).unwrap_or_default();
        let (fleet, stamp) = (&state.index.fleet, choice.stamp());
        let mut agents: Vec<_> = fleet
            .members()
            .map(|(id, member)| {
                let in_use = fleet.advert(id).and_then(|advert| advert.policy.as_ref());
                AgentPolicy {
                    agent: member.name.clone(),
                    state: self.state_of(&state, id),
                    policy: in_use.map(|(name, _)| name.clone()),
                    current: in_use.is_some_and(|(_, used)| *used == stamp),
                }
            })
            .collect();
        agents.sort_by(|a, b| a.agent.cmp(&b.agent));
        let (generation, created_at) =
            (setting.map_or(0, |setting| setting.generation), setting.map(|setting| setting.at));
        api::Policy {
            kind: "policy".into(),
            choice,
            generation,
            created_at,
            status: PolicyStatus { agents },
        }
    }

    /// Takes a new setting from its writer, and returns this agent's advert once it is in force.
    pub(crate) async fn use_policy(self: &Arc<Self>, record: Record) -> Result<Vec<Record>> {
        self.absorb(vec![record], Vec::new()).await?;
        self.follow_policy().await?;
        self.advertise().await?;
        let uid = self.state.lock().index.fleet.member(self.me).map(|(uid, _)| uid);
        self.read_named(String::new(), String::new(), Vec::from_iter(uid)).await
    }

    /// Loads the ledger's policy, unless it is in use. If that fails, VMs queue: the old one
    /// could break the rules that the new one was set for.
    pub(crate) async fn follow_policy(self: &Arc<Self>) -> Result<()> {
        let _turn = self.loading_policy.lock().await;
        let (choice, writer) = {
            let state = self.state.lock();
            let setting = state.index.policy();
            let choice = setting.map(|setting| setting.choice.clone()).unwrap_or_default();
            if state.policy.as_ref().is_ok_and(|loaded| *loaded.choice == choice) {
                return Ok(());
            }
            (choice, setting.map(|setting| setting.writer))
        };
        let outcome = self.load_policy(&choice, writer).await;
        let mut state = self.state.lock();
        match &outcome {
            Ok(policy) => {
                tracing::info!("using the policy {}", choice.name);
                state.policy = Ok(Loaded { choice: Arc::new(choice), policy: policy.clone() });
                self.retry_queue(&mut state);
                self.advert_changed.notify_one();
            }
            Err(error) => {
                state.policy =
                    Err(format!("{} cannot load the policy {}: {error}", self.name(), choice.name));
            }
        }
        outcome.map(drop)
    }

    pub(crate) async fn policy_loop(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let retry = self.follow_policy().await.err().map(|error| {
                tracing::warn!("the cluster's policy is not in use here: {error}");
                backoff(Duration::from_secs(1), failures, Duration::from_secs(60))
            });
            failures = if retry.is_some() { failures + 1 } else { 0 };
            nap(&self.policy_changed, retry).await;
        }
    }

    /// `source` is the peer most likely to have the code.
    pub(crate) async fn load_policy(
        self: &Arc<Self>,
        choice: &PolicyChoice,
        source: Option<MemberId>,
    ) -> Result<Arc<dyn Policy>> {
        let code = match choice.digest {
            Some(digest) => Some(self.blob(digest, source).await?),
            None => None,
        };
        Ok(self.world.policies.load(choice, code).await.map_err(Invalid::whole)?)
    }

    /// A large value, from this disk or else a peer's.
    async fn blob(self: &Arc<Self>, digest: Digest, source: Option<MemberId>) -> Result<Vec<u8>> {
        if let Some(bytes) = self.store(move |database| database.blob(&digest)).await? {
            return Ok(bytes);
        }
        let mut peers = self.other_members(&self.state.lock());
        peers.sort_by_cached_key(|peer| {
            (!self.sees(&self.state.lock(), *peer), Some(*peer) != source)
        });
        for peer in peers {
            let (mut bytes, mut piece) = (Vec::new(), 0);
            while bytes.len() <= MAX_PLUGIN_BYTES
                && let Ok(Response::Piece(Some(more))) =
                    self.call(peer, Request::Blob { digest, piece }).await
            {
                bytes.extend(more.0);
                piece += 1;
            }
            if Digest::of(&bytes) == digest {
                return self.store(move |database| database.put_blob(&bytes).map(|()| bytes)).await;
            }
        }
        Err(NodeError::NotFound(format!(
            "no agent in sight has the plugin {digest}; set the policy from its file"
        )))
    }
}
