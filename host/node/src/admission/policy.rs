//! Swaps the cluster's policy, and starts and stops its shadow.
//!
//! Every agent in sight loads and tries a policy before it is recorded, so a broken one changes
//! nothing.

use std::sync::Arc;

use shoal_cluster::kinds::{PolicySetting, ShadowSetting};
use shoal_cluster::{Body, Record, Write};
use shoal_model::document::Invalid;
use shoal_model::policy::PolicyChoice;
use shoal_model::swap::{Policy, Shadow};
use shoal_model::{Digest, Subject};

use super::Stored;
use super::gate::Gate;
use crate::actor::Actor;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::plugins::{CodeStore, PolicyLoader};
use crate::queries::PolicyQueries;
use crate::replication::Replicator;
use crate::rpc::{Peers, Request, Response};
use crate::runtime::Runtime;
use crate::services::Services;

/// The name whose keepers store the policy and its shadow.
const KEEPERS_NAME: &str = "policy";

pub struct PolicyAdmission {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    code: Arc<CodeStore>,
    policy_loader: Arc<PolicyLoader>,
    gate: Arc<Gate>,
    queries: Arc<PolicyQueries>,
    /// Held while a policy is numbered, so that two concurrent swaps never get the same generation.
    numbering: tokio::sync::Mutex<()>,
}

impl PolicyAdmission {
    pub(super) fn new(
        services: &Services,
        gate: &Arc<Gate>,
        queries: &Arc<PolicyQueries>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            code: services.code.clone(),
            policy_loader: services.policy_loader.clone(),
            gate: gate.clone(),
            queries: queries.clone(),
            numbering: Default::default(),
        })
    }

    /// Sets the cluster's policy, and returns once every agent in sight has been asked to use it.
    /// `code`, if given, has the digest in `choice`.
    pub async fn set(
        self: &Arc<Self>,
        actor: Actor,
        choice: PolicyChoice,
        code: Option<Vec<u8>>,
    ) -> Result<Stored<Policy>> {
        let this = self.clone();
        self.gate.run(async move { this.swap(&actor, choice, code, None).await }).await
    }

    /// Sets an earlier generation again, as a new one. Generation 0 is the default policy.
    pub async fn roll_back(
        self: &Arc<Self>,
        actor: Actor,
        to: Option<u64>,
    ) -> Result<Stored<Policy>> {
        let this = self.clone();
        let change = async move {
            let (generation, choice) = this.plan_rollback(to).await?;
            this.swap(&actor, choice, None, Some(generation)).await
        };
        self.gate.run(change).await
    }

    /// The generation that a rollback would go back to. With no `to`, that is the latest which
    /// differs from the policy in use.
    pub async fn plan_rollback(&self, to: Option<u64>) -> Result<(u64, PolicyChoice)> {
        self.refresh_policy().await?;
        let settings = self.ledger.policy_settings().await?;
        let mut known: Vec<_> = settings.into_iter().map(|it| (it.generation, it.choice)).collect();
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

    /// Starts a shadow policy, which replaces any earlier shadow and its counts.
    pub async fn start_shadow(
        self: &Arc<Self>,
        actor: Actor,
        choice: PolicyChoice,
        code: Option<Vec<u8>>,
    ) -> Result<Stored<Shadow>> {
        let this = self.clone();
        let change = async move {
            let (_, holders) = this.try_everywhere(&choice, code).await?;
            this.refresh_shadow().await?;
            let copies = this.store_shadow(&actor, choice, true).await?;
            Ok(Stored { value: this.queries.shadow().await?, copies: copies.min(holders) })
        };
        self.gate.run(change).await
    }

    /// Stops the shadow, and returns its last counts.
    pub async fn stop_shadow(self: &Arc<Self>, actor: Actor) -> Result<Stored<Shadow>> {
        let this = self.clone();
        let change = async move {
            this.refresh_shadow().await?;
            let value = this.queries.shadow().await?;
            let copies = this.store_shadow(&actor, value.choice.clone(), false).await?;
            Ok(Stored { value, copies })
        };
        self.gate.run(change).await
    }

    /// Makes a policy the cluster's next generation. `restores` is the generation that a rollback
    /// goes back to.
    async fn swap(
        &self,
        actor: &Actor,
        choice: PolicyChoice,
        code: Option<Vec<u8>>,
        restores: Option<u64>,
    ) -> Result<Stored<Policy>> {
        let (code, holders) = self.try_everywhere(&choice, code).await?;
        self.refresh_policy().await?;
        let turn = self.numbering.lock().await;
        let generation = self.ledger.index().plugins.policy_generation + 1;
        let (writer, account, at) = (self.rt.me, actor.account_or_local(), self.rt.now());
        let setting = PolicySetting { choice, code, generation, writer, account, at, restores };
        let (record, name) = (Record::new(PolicySetting::UID, &setting), &setting.choice.name);
        let (reason, verb) = match restores {
            Some(_) => ("policy-rolled-back", "rolled the policy back"),
            None => ("policy-set", "set the policy"),
        };
        let message = format!("{actor} {verb} to {name}, as generation {generation}");
        let event = self.rt.event(Subject::policy(name), reason, message).by(actor.account());
        let write = Write::of([record.clone()]).with_event(event);
        let copies = self.replicator.replicate(KEEPERS_NAME, write).await?;
        drop(turn);
        let answers = self.peers.call_everyone(Request::UsePolicy { record }).await;
        let adverts = answers.into_iter().flat_map(|(_, response)| match response {
            Response::Records(records) => records,
            _ => Vec::new(),
        });
        self.ledger.merge(adverts.collect()).await?;
        let value = self.queries.get();
        if value.choice != setting.choice {
            let winner = value.choice.name;
            let message = format!("{winner} was set at the same moment, and is the policy now");
            return Err(NodeError::Conflict(message));
        }
        Ok(Stored { value, copies: copies.min(holders) })
    }

    /// Has every agent in sight load and try a policy. Returns the digest of the policy's code, and
    /// how many agents now have that code.
    async fn try_everywhere(
        &self,
        choice: &PolicyChoice,
        code: Option<Vec<u8>>,
    ) -> Result<(Digest, usize)> {
        let digest =
            self.policy_loader.load_candidate(choice, code.as_deref()).await?.in_use.digest;
        if let Some(code) = code {
            self.code.put(digest, code).await?;
        }
        let answers = self.peers.call_everyone(Request::TryPolicy { choice: choice.clone() }).await;
        for (agent, response) in &answers {
            if let Response::BadPolicy(cause) = response {
                let agent = self.peers.view().name_of(*agent);
                return Err(Invalid::whole(format!("agent {agent} refused it: {cause}")).into());
            }
        }
        Ok((digest, answers.len().max(1)))
    }

    async fn store_shadow(&self, actor: &Actor, choice: PolicyChoice, runs: bool) -> Result<usize> {
        let verb = if runs { "started" } else { "stopped" };
        let message = format!("{actor} {verb} the shadow {}", choice.name);
        let event =
            self.rt.event(Subject::policy(&choice.name), &format!("shadow-{verb}"), message);
        let _turn = self.numbering.lock().await;
        let generation = self.ledger.index().plugins.shadow_generation + 1;
        let (writer, account, at) = (self.rt.me, actor.account_or_local(), self.rt.now());
        let setting =
            ShadowSetting { choice: runs.then_some(choice), generation, writer, account, at };
        let records = vec![Record::new(ShadowSetting::UID, &setting)];
        let write = Write::of(records.clone()).with_event(event.by(actor.account()));
        let copies = self.replicator.replicate(KEEPERS_NAME, write).await?;
        // Every agent is told, so that the very next placement counts, whichever agent makes it.
        self.replicator.push_to_everyone(records).await;
        Ok(copies)
    }

    async fn refresh_policy(&self) -> Result<()> {
        self.replicator.refresh(PolicySetting::KIND, KEEPERS_NAME, vec![PolicySetting::UID]).await
    }

    async fn refresh_shadow(&self) -> Result<()> {
        self.replicator.refresh(ShadowSetting::KIND, KEEPERS_NAME, vec![ShadowSetting::UID]).await
    }
}
