//! Pools, which keep a given number of identical VMs.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::{Invalid, typed};
use crate::image::MachineImage;
use crate::loss::Loss;
use crate::object::{Object, Spec};
pub use crate::template::Template;
use crate::time::duration_as_text;
use crate::{Condition, Count, Name, OnHostLost, Phase};

pub const MAX_REPLICAS: u64 = 10_000;
/// The longest name of a pool, which leaves room for a member's number.
pub(crate) const MAX_STEM_BYTES: usize = Name::MAX_BYTES - 8;

/// A pool as the API shows it.
pub type Pool = Object<PoolSpec, PoolStatus>;

/// What a user asks of a pool: a number of VMs that are made from one template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct PoolSpec {
    pub name: Name,
    /// How many members the pool keeps. Left out, it is 1 for a new pool, and a pool that exists
    /// keeps its count.
    #[serde(default = "one")]
    pub replicas: Count,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_group: Option<ServerGroup>,
    #[serde(default)]
    pub update: Update,
    pub template: Template,
}

fn one() -> Count {
    Count(1)
}

/// A rule that keeps a pool's members together, or apart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ServerGroup {
    pub policy: GroupPolicy,
}

/// Whether a server group's VMs share a host or avoid one another. A soft policy is only a
/// preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum GroupPolicy {
    Affinity,
    AntiAffinity,
    SoftAffinity,
    SoftAntiAffinity,
}

impl fmt::Display for GroupPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How members follow a change to the template.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Update {
    pub strategy: Strategy,
    pub max_surge: Count,
    pub max_unavailable: Count,
    /// How long a new member must stay ready before an old one goes for it.
    #[serde(with = "duration_as_text")]
    #[schemars(with = "crate::life::Ttl")]
    pub min_ready: Duration,
}

impl Default for Update {
    fn default() -> Self {
        let min_ready = Duration::from_secs(5);
        Self { strategy: Strategy::Rolling, max_surge: Count(0), max_unavailable: one(), min_ready }
    }
}

/// When a pool replaces its outdated members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    Rolling,
    /// A member that has begun to run is left until it ends.
    OnFinish,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub fn check_replicas(Count(replicas): Count) -> Result<(), Invalid> {
    match replicas <= MAX_REPLICAS {
        true => Ok(()),
        false => Err(Invalid::at(["replicas"], format!("may be {MAX_REPLICAS} at most"))),
    }
}

impl Spec for PoolSpec {
    const KIND: &'static str = "pool";

    fn name(&self) -> Name {
        self.name.clone()
    }

    fn rename(&mut self, name: Name) {
        self.name = name;
    }

    fn from_value(value: Value) -> Result<Self, Invalid> {
        crate::input::read_pool(value, OnHostLost::Replace)
    }

    fn uncounted(entry: &Value) -> Vec<Name> {
        let name = entry.get("name").filter(|_| entry.get("replicas").is_none());
        Vec::from_iter(name.and_then(|name| typed(name.clone()).ok()))
    }

    fn keep_counts(&mut self, old: &Self, uncounted: &[Name]) -> Result<(), Invalid> {
        // Do not match by name, since the entry may have named the pool by its alias.
        if !uncounted.is_empty() {
            self.replicas = old.replicas;
        }
        Ok(())
    }
}

/// A pool's members, and how far they match its spec.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    /// How many members the pool has, leaving out those that are being deleted.
    pub replicas: usize,
    pub ready: usize,
    /// How many members match the present template.
    pub updated: usize,
    pub deleting: bool,
    /// What the pool waits for, if anything.
    pub message: String,
    /// Why no host could take a member even if it were empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unplaceable: Option<String>,
    pub observed_generation: u64,
    pub conditions: Vec<Condition>,
    pub machine_images: Vec<MachineImage>,
    pub server_groups: Vec<HostGroup>,
    pub vms: Vec<MemberVm>,
    /// The members that go because of the pool's entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Loss>,
}

/// A server group that a back end keeps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct HostGroup {
    pub host: Name,
    pub id: String,
    pub name: Name,
}

/// A summary of one VM of a pool or a task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MemberVm {
    pub name: Name,
    pub phase: Phase,
    pub host: Option<Name>,
    pub ready: bool,
    pub updated: bool,
}
