//! A task: the VMs and pools that are declared together for one host, which may be offline.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::document::Invalid;
use crate::loss::Loss;
use crate::object::{Object, Spec};
use crate::pool::{HostGroup, MAX_REPLICAS, MAX_STEM_BYTES, MemberVm, PoolSpec};
use crate::secrets::Secrets;
use crate::{Condition, Digest, Event, Name, VmSpec};

/// A task as the API shows it.
pub type Task = Object<TaskSpec, TaskStatus>;

/// What a user asks of a task: VMs and pools that all run on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct TaskSpec {
    pub name: Name,
    pub host: Name,
    #[serde(default)]
    pub vm: Vec<VmSpec>,
    #[serde(default)]
    pub pool: Vec<PoolSpec>,
}

impl TaskSpec {
    /// The full name of a task's VM, or the prefix of the replicas' names for a task's pool.
    pub fn stem(&self, member: &Name) -> Option<Name> {
        let stem = format!("{}.{member}", self.name);
        stem.parse().ok().filter(|_| stem.len() <= MAX_STEM_BYTES)
    }

    /// What readers are shown in place of [`resources_hash`](Self::resources_hash), once that has
    /// changed in this generation. The generation stands in for the values of its secrets.
    pub fn public_hash(&self, generation: [u64; 2]) -> String {
        let mut task = self.clone();
        task.redact();
        match task.is_redacted() {
            true => Digest::of(json!([task.resources_hash(), generation]).to_string()).hex()[..16]
                .into(),
            false => task.resources_hash(),
        }
    }

    /// A hash of the task's members, whatever their order. It covers their secrets, so no user is
    /// shown it.
    pub fn resources_hash(&self) -> String {
        let vms = self.vm.iter().map(|vm| json!({ "vm": vm }).to_string());
        let pools = self.pool.iter().map(|pool| json!({ "pool": pool }).to_string());
        Digest::of(String::from_iter(BTreeSet::from_iter(vms.chain(pools)))).hex()[..16].into()
    }

    pub(crate) fn check_replicas(&self) -> Result<(), Invalid> {
        if self.pool.iter().map(|pool| pool.replicas.0).sum::<u64>() > MAX_REPLICAS {
            let cause = format!("a task's pools may have {MAX_REPLICAS} replicas together at most");
            return Err(Invalid::at(["pool"], cause));
        }
        Ok(())
    }
}

impl Spec for TaskSpec {
    const KIND: &'static str = "task";

    fn name(&self) -> Name {
        self.name.clone()
    }

    fn rename(&mut self, name: Name) {
        self.name = name;
    }

    fn uncounted(entry: &Value) -> Vec<Name> {
        entry["pool"].as_array().into_iter().flatten().flat_map(PoolSpec::uncounted).collect()
    }

    fn keep_counts(&mut self, old: &Self, uncounted: &[Name]) -> Result<(), Invalid> {
        for pool in self.pool.iter_mut().filter(|pool| uncounted.contains(&pool.name)) {
            let before = old.pool.iter().find(|before| before.name == pool.name);
            pool.replicas = before.map_or(pool.replicas, |before| before.replicas);
        }
        self.check_replicas()
    }

    fn from_value(value: Value) -> Result<Self, Invalid> {
        crate::input::read_task(value)
    }
}

/// The state of a task as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskPhase {
    Running,
    Failed,
    Deleting,
    #[serde(other)]
    Waiting,
}

impl fmt::Display for TaskPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How far a task's host has got with its members.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskStatus {
    pub phase: TaskPhase,
    /// What the task waits for, or why it has failed.
    pub message: String,
    pub conditions: Vec<Condition>,
    /// The latest generation that the task's host has seen.
    pub observed_generation: u64,
    /// A hash of the members that the task's host last had in full.
    pub resources_hash: Option<String>,
    pub members: Vec<TaskMember>,
    /// The VMs that go because of the task's entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Loss>,
}

/// The status of one VM or pool of a task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskMember {
    /// The member's kind: `vm` or `pool`.
    pub kind: String,
    /// The member's name within the task.
    pub name: Name,
    pub images: Vec<String>,
    pub exists: bool,
    pub ready: bool,
    pub message: String,
    pub events: Vec<Event>,
    pub vms: Vec<MemberVm>,
    pub server_groups: Vec<HostGroup>,
}
