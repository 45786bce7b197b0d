//! The JSON of the policy's routes: what is in force, what was, and what another would do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::api::HostState;
use crate::policy::{PolicyChoice, PolicyInUse};
use crate::{Digest, Name, Timestamp, Uid};

/// The cluster's policy, as the API shows it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    pub kind: String,
    #[serde(flatten)]
    pub choice: PolicyChoice,
    /// The policy's generation, which is zero until a policy is first set.
    pub generation: u64,
    pub created_at: Option<Timestamp>,
    pub status: PolicyStatus,
}

/// Who set the cluster's policy, and which policy each agent uses.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PolicyStatus {
    /// The account that set the policy.
    pub set_by: Option<Name>,
    /// The name of the shadow policy, which runs beside the live one.
    pub shadow: Option<Name>,
    pub agents: Vec<AgentPolicy>,
}

/// The policy that one agent last said it uses.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentPolicy {
    pub agent: Name,
    pub state: HostState,
    pub policy: Option<Name>,
    /// The digest of the policy's code. A built-in's differs between releases.
    pub digest: Option<Digest>,
    /// Whether the agent uses the cluster's policy, with its settings.
    pub current: bool,
    /// Why the agent has no policy.
    pub message: Option<String>,
}

/// Names a policy to set, shadow or simulate.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyRequest {
    pub name: Name,
    /// The policy's WebAssembly component, in base64. With neither this nor `digest`, `name` is
    /// built in or was pushed.
    #[serde(default)]
    pub code: Option<String>,
    /// The digest of a component that the cluster already has.
    #[serde(default)]
    pub digest: Option<Digest>,
    #[serde(default)]
    pub settings: Map<String, Value>,
}

/// One entry of the policy's history.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    pub generation: u64,
    #[serde(flatten)]
    pub policy: PolicyInUse,
    pub set_at: Timestamp,
    pub set_by: Name,
    /// The agent that took the request.
    pub agent: String,
    /// The generation that this entry went back to, if it was a rollback.
    pub restores: Option<u64>,
}

/// A request to go back to an earlier generation of the policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RollbackRequest {
    /// The generation to restore. By default, the latest generation that differs from the one in
    /// force.
    pub to: Option<u64>,
}

/// How often a candidate's first choice was the live policy's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub same: u64,
    pub different: u64,
    pub failed: u64,
    /// How many decisions were not put to the candidate, for want of time.
    pub skipped: u64,
    /// Some of the decisions that differed or failed.
    pub differences: Vec<Difference>,
}

/// One decision on which a candidate policy failed, or chose another host than the live one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub vm: Name,
    pub uid: Uid,
    pub at: Timestamp,
    /// Each policy's first choice; none leaves the VM queued.
    pub live: Option<Name>,
    pub candidate: Option<Name>,
    pub failed: bool,
    /// The candidate's failure, or why it rejected the live policy's choice.
    pub message: String,
}

/// What a candidate policy would have chosen, compared with the live policy.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Simulation {
    pub policy: PolicyInUse,
    /// Recent decisions, each against the fleet as it then was.
    pub decisions: Comparison,
    /// The VMs that wait now, in their order, against the fleet as it is.
    pub queue: Comparison,
    /// Agents whose decisions could not be had.
    pub silent_agents: Vec<Name>,
}

/// The policy that runs beside the live one and decides nothing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Shadow {
    pub kind: String,
    #[serde(flatten)]
    pub choice: PolicyChoice,
    pub generation: u64,
    pub created_at: Timestamp,
    pub status: ShadowStatus,
}

/// How the shadow policy's choices compare with the live policy's.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShadowStatus {
    pub set_by: Name,
    /// The comparison with the live policy, summed over the agents that answered, each since it
    /// last started.
    #[serde(flatten)]
    pub comparison: Comparison,
    pub silent_agents: Vec<Name>,
    /// Why some agents cannot run the shadow policy.
    pub faults: Vec<String>,
}

impl Comparison {
    /// Counts one decision.
    pub fn count(&mut self, difference: Option<Difference>) {
        *match &difference {
            None => &mut self.same,
            Some(Difference { failed: true, .. }) => &mut self.failed,
            Some(_) => &mut self.different,
        } += 1;
        self.differences.extend(difference);
    }

    pub fn add(&mut self, other: Self) {
        self.same += other.same;
        self.different += other.different;
        self.failed += other.failed;
        self.skipped += other.skipped;
        self.differences.extend(other.differences);
    }

    /// Keeps the `count` latest failures and the `count` latest other differences, latest first.
    pub fn keep_latest(&mut self, count: usize) {
        self.differences.sort_by_key(|one| std::cmp::Reverse((one.at, one.uid)));
        let mut seen = [0; 2];
        self.differences.retain(|one| {
            seen[usize::from(one.failed)] += 1;
            seen[usize::from(one.failed)] <= count
        });
    }
}
