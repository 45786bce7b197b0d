//! The JSON of the HTTP API, shared by the agent and the command line.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::account::Roles;
use crate::ended::Ending;
use crate::loss::Loss;
use crate::{
    Condition, HostSettings, Labels, Name, Phase, ProviderStatus, Rejection, Resources, Timestamp,
    Uid, VmSpec,
};

/// On the reply to a write: how many agents have it on disk.
pub const COPIES_HEADER: &str = "shoal-copies";
/// On the reply to a PUT of a VM or a plugin: `created`, `updated` or `unchanged`.
pub const OUTCOME_HEADER: &str = "shoal-outcome";
/// On a create: a repeat with the same value gets the first one's VM, not a 409.
pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";
/// The keys that the API adds to an object. They are ignored in input, so that the API's output can
/// be applied again.
pub const READ_ONLY_KEYS: [&str; 5] = ["kind", "uid", "generation", "created_at", "status"];
/// The condition of a VM whose entry has a size that no boot has been given yet.
pub const RESIZE_CONDITION: &str = "resize-pending";
pub const MAX_PLUGIN_BYTES: usize = 64 << 20;

/// One page of a list. `next` is the cursor of the following page, if there is one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

/// An RFC 9457 problem document.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// `urn:shoal:problem:` and a stable word.
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// The path to the key at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub field: Vec<String>,
}

/// A VM as the API shows it: its spec and its status.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Vm {
    pub kind: String,
    #[serde(flatten)]
    pub spec: VmSpec,
    pub uid: Uid,
    pub generation: u64,
    pub created_at: Timestamp,
    pub status: VmStatus,
}

/// Where a VM is, and how it is doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct VmStatus {
    pub phase: Phase,
    #[schemars(with = "String")]
    pub reason: crate::Reason,
    pub message: String,
    pub host: Option<Name>,
    pub provider: Option<Name>,
    pub policy: Option<Name>,
    pub simulated: bool,
    pub assigned_cpu: Option<u64>,
    pub assigned_memory_mib: Option<u64>,
    /// The size of the VM's disk. None where the disk has its image's size.
    pub assigned_disk_mib: Option<u64>,
    pub image_fqn: Option<String>,
    pub ip: Option<String>,
    pub exit_code: Option<i32>,
    pub restart_count: u32,
    pub scheduled_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub restarted_at: Option<Timestamp>,
    pub conditions: Vec<Condition>,
    pub pool: Option<Name>,
    pub task: Option<Name>,
    /// Why each host did not take the VM, while it is queued.
    pub rejections: Vec<Rejection>,
    /// Further facts that the VM's provider reports.
    pub details: Labels,
    /// Copies on other hosts than `host`, which a loss has left.
    pub other_copies: Vec<OtherCopy>,
    /// The VM's copies that will be destroyed, as when it is deleted, or must leave a host that
    /// drains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Loss>,
    /// How and when the VM ended. Only a VM that is gone has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Box<Ending>>,
}

impl VmStatus {
    pub fn pending_resize(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == RESIZE_CONDITION)
    }
}

/// A copy of a VM on a host other than the one that the VM is assigned to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OtherCopy {
    pub host: Name,
    pub phase: Phase,
    /// Whether this copy has given way, and is stopped with its disk kept.
    pub kept: bool,
}

/// A host as the API shows it: its settings and its status.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub kind: String,
    pub name: Name,
    #[serde(flatten)]
    pub settings: HostSettings,
    /// The uid of the host's agent, which that agent's remotes share.
    pub uid: Uid,
    pub generation: u64,
    pub created_at: Timestamp,
    pub status: HostStatus,
}

/// A host's state, providers and use of its capacity.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostStatus {
    pub state: HostState,
    pub agent: Name,
    /// The address at which the host's agent is dialled. None if the agent is outbound only.
    pub address: Option<String>,
    pub outbound_only: bool,
    pub version: String,
    pub remote: bool,
    pub cordoned: bool,
    /// Whether the host is being drained: it is cordoned, and its VMs move away.
    #[serde(default)]
    pub draining: bool,
    pub policy: Option<Name>,
    pub providers: Vec<ProviderStatus>,
    pub images: Vec<String>,
    pub capacity: Resources,
    pub used: Resources,
    pub vms: u32,
    pub unknown_vms: Vec<String>,
}

/// Whether a host's agent answers the agent that was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HostState {
    Up,
    /// Unreachable for `lost_after`.
    Lost,
    #[serde(other)]
    Unreachable,
}

impl std::fmt::Display for HostState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The reply to forgetting a host.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Forgotten {
    pub name: Name,
    /// The hosts that its agent fronted, which go with it.
    pub remotes: Vec<Name>,
    /// How many VMs of the forgotten hosts are placed again.
    pub replaced_vms: usize,
    /// How many VMs are not placed again, and show `failed`.
    pub failed_vms: usize,
    /// The replaced and the failed VMs, whose disks the cluster gives up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Loss>,
}

/// The cluster's settings and status.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    pub kind: String,
    pub lost_after: String,
    pub queue_limit: usize,
    #[serde(default)]
    pub keep_ended: String,
    #[serde(default)]
    pub keep_ended_size: String,
    pub status: ClusterStatus,
}

/// The cluster's members, as one agent sees them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterStatus {
    pub agent: Name,
    pub members: usize,
    pub in_sight: usize,
    /// The members that are out of sight, including any that has joined and never started, and so
    /// is no host yet.
    pub out_of_sight: Vec<Name>,
    /// How many members are listeners, that is, not outbound only.
    pub listening: usize,
    pub listening_in_sight: usize,
    /// Whether the agent sees at least half of the listeners, and so places queued VMs and judges
    /// hosts lost.
    pub sees_half: bool,
}

/// What a reload changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    pub agent: Name,
    /// The changes that took effect. Empty if `agent.toml` and its plugins are as they were.
    pub changes: Vec<Change>,
}

/// What a reload changed in one host, or in one of its providers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub host: Name,
    /// The provider that changed. None for the host's own keys.
    pub provider: Option<Name>,
    /// What changed, in stable words: `added`, `removed`, or the parts that are new.
    pub what: Vec<String>,
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, provider, what } = self;
        let is_whole = what.iter().any(|word| word == "added" || word == "removed");
        let what = format!("{}{}", if is_whole { "" } else { "new " }, what.join(", "));
        match provider {
            Some(provider) => write!(f, "provider {provider} of {host}: {what}"),
            None => write!(f, "host {host}: {what}"),
        }
    }
}

/// A request for an invitation: how many agents may join with it, and for how long.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InvitationRequest {
    pub uses: Option<u32>,
    pub ttl: Option<String>,
}

/// An invitation, whose token lets agents join the cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Invitation {
    pub token: String,
    pub uses: u32,
    pub expires_at: Timestamp,
}

/// The release and identity of the agent that answered, and the caller's account.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Info {
    pub version: String,
    pub commit: String,
    pub capabilities: Vec<String>,
    pub cluster_id: String,
    pub agent: Name,
    /// The account whose token the request had.
    pub account: Name,
    pub roles: Roles,
}
