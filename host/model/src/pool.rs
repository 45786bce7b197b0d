//! Pools, which keep a given number of identical VMs.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::{Invalid, typed};
use crate::image::MachineImage;
use crate::loss::Loss;
use crate::object::{Object, Spec, strip};
use crate::time::duration_as_text;
use crate::{Condition, Count, Name, Phase, VmSpec};

pub const MAX_REPLICAS: u64 = 10_000;
/// Leaves room for a member's number.
pub(crate) const MAX_STEM_BYTES: usize = Name::MAX_BYTES - 8;

pub type Pool = Object<PoolSpec, PoolStatus>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a pool's keys and values")]
pub struct PoolSpec {
    pub name: Name,
    /// Left out, it is 1 for a new pool, and a pool that exists keeps its count.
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerGroup {
    pub policy: GroupPolicy,
}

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
#[serde(default, deny_unknown_fields)]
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

/// A VM's entry with no name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Template(pub VmSpec);

impl TryFrom<Value> for Template {
    type Error = serde_json::Error;

    /// Makes no further checks, since a user's template has been through [`PoolSpec::read`].
    fn try_from(entry: Value) -> serde_json::Result<Self> {
        serde_json::from_value(with_name(entry)).map(Self)
    }
}

impl From<Template> for Value {
    fn from(Template(spec): Template) -> Self {
        let mut entry = spec.to_value();
        entry.as_object_mut().map(|entry| entry.remove("name"));
        entry
    }
}

fn with_name(mut entry: Value) -> Value {
    entry.as_object_mut().map(|entry| entry.insert("name".into(), "template".into()));
    entry
}

impl PoolSpec {
    /// Reads and checks a user's pool. `on_host_lost` is the default for a template that gives
    /// none.
    pub(crate) fn read(mut value: Value, on_host_lost: &str) -> Result<Self, Invalid> {
        // An unset variable in a generated manifest must not shrink the pool to the default count.
        if value.get("replicas").is_some_and(Value::is_null) {
            return Err(Invalid::at(["replicas"], "is empty; give a number"));
        }
        strip(&mut value, Self::KIND)?;
        if let Some(template) = value.get_mut("template") {
            if let Some(keys) = template.as_object_mut() {
                keys.retain(|_, value| !value.is_null());
                keys.entry("on_host_lost").or_insert(on_host_lost.into());
                if keys.contains_key("name") {
                    let cause = "members are named after their pool; leave it out";
                    return Err(Invalid::at(["template", "name"], cause));
                }
            }
            let spec = VmSpec::from_value(with_name(template.take()));
            *template = Template(spec.map_err(|fault| fault.under(&["template"]))?).into();
        }
        let spec: Self = typed(value)?;
        let Update { strategy, max_surge, max_unavailable, .. } = spec.update;
        if spec.name.len() > MAX_STEM_BYTES {
            let rule = format!("may have {MAX_STEM_BYTES} characters, since members add a number");
            return Err(Invalid::at(["name"], rule));
        } else if strategy == Strategy::Rolling && max_surge.0 + max_unavailable.0 == 0 {
            let cause = "with a `max_surge` of 0 too, no member could ever be replaced; raise one";
            return Err(Invalid::at(["update", "max_unavailable"], cause));
        }
        check_replicas(spec.replicas).map(|()| spec)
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
        Self::read(value, "replace")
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    /// How many members it has, leaving out those that are being deleted.
    pub replicas: usize,
    pub ready: usize,
    /// How many are as the template now has them.
    pub updated: usize,
    pub deleting: bool,
    /// What it waits for, if anything.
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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MemberVm {
    pub name: Name,
    pub phase: Phase,
    pub host: Option<Name>,
    pub ready: bool,
    pub updated: bool,
}
