//! What an operator does with policies and plugins.

use shoal_model::Digest;
use shoal_model::plugin::{Kind, Shape};
use shoal_model::policy::PolicyChoice;
use shoal_model::swap::Simulation;
use shoal_node::{Actor, NodeError, Push};

use crate::cluster::name;
use crate::{Sim, trace};

pub(crate) fn operator() -> Actor {
    Actor::Account(name("admin"))
}

/// Parses a policy such as `prefer:ash`. All but `spread` and `binpack` get random bytes as code.
fn parse_policy(policy: &str) -> (PolicyChoice, Option<Vec<u8>>) {
    let (policy, host) = policy.split_once(':').unwrap_or((policy, ""));
    let code = (!["spread", "binpack"].contains(&policy)).then(|| fastrand::u64(..).to_string());
    let settings = [("host".to_owned(), host.into())].into_iter().collect();
    let choice =
        PolicyChoice { name: name(policy), digest: code.as_ref().map(Digest::of), settings };
    (choice, code.map(Vec::from))
}

impl Sim {
    pub async fn set_policy(&self, through: &str, policy: &str) -> Result<(), NodeError> {
        let (choice, code) = parse_policy(policy);
        let stored = self
            .ask(through, async |node| node.admission.policy.set(operator(), choice, code).await)
            .await?;
        trace::say("operator", format_args!("set the policy {policy} through {through}"));
        self.judge.check_policy(&stored);
        Ok(())
    }

    pub async fn roll_back(&self, through: &str, to: Option<u64>) -> Result<(), NodeError> {
        let stored = self
            .ask(through, async |node| node.admission.policy.roll_back(operator(), to).await)
            .await?;
        self.judge.check_policy(&stored);
        Ok(())
    }

    /// Starts `policy` as the shadow policy.
    pub async fn shadow(&self, through: &str, policy: &str) -> Result<(), NodeError> {
        let (choice, code) = parse_policy(policy);
        self.ask(through, async |node| {
            node.admission.policy.start_shadow(operator(), choice, code).await
        })
        .await
        .map(drop)
    }

    pub async fn simulate(&self, through: &str, policy: &str) -> Result<Simulation, NodeError> {
        let (choice, code) = parse_policy(policy);
        self.ask(through, async |node| node.queries.policy.simulate(choice, code, 200).await).await
    }

    /// Pushes new code, and returns its digest.
    pub async fn push(&self, through: &str, plugin: &str) -> Result<Digest, NodeError> {
        let code = Vec::from(fastrand::u64(..).to_string());
        let (interface, exports, imports) = Default::default();
        let (digest, size_bytes) = (Digest::of(&code), code.len());
        let shape = Shape { kind: Kind::Policy, digest, size_bytes, interface, exports, imports };
        let push =
            Push { name: name(plugin), shape, code, replaces: true, request: None, if_match: None };
        self.ask(through, async |node| node.admission.plugins.push(operator(), push).await)
            .await
            .map(|_| digest)
    }

    /// Gives an agent its hosts again, as they now are.
    pub async fn reload(&self, agent: &str) -> Result<(), NodeError> {
        let hosts = self.agent(agent).hosts();
        self.ask(agent, async |node| {
            node.controllers.hosts.reconfigure(Actor::Agent, hosts, "reloaded".into()).await
        })
        .await
    }

    /// The agents that have this code on disk.
    pub fn holders(&self, code: Digest) -> Vec<String> {
        let agents = self.agents().into_iter().filter(|agent| agent.disk().has_blob(&code));
        agents.map(|agent| agent.name.to_string()).collect()
    }
}
