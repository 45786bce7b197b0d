//! A task: the VMs and pools that are declared together for one host, which may be offline.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::document::{Invalid, typed};
use crate::life::Then;
use crate::loss::Loss;
use crate::object::{Object, Spec, strip};
use crate::pool::{HostGroup, MAX_REPLICAS, MAX_STEM_BYTES, MemberVm, PoolSpec};
use crate::secrets::Secrets;
use crate::{Condition, Digest, Event, Name, OnHostLost, VmSpec};

const MAX_MEMBERS: usize = 256;
/// Limits a task's size, since every agent keeps every task in memory.
const MAX_TASK_BYTES: usize = 768 << 10;

pub type Task = Object<TaskSpec, TaskStatus>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a task's keys and values")]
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

    fn check_member(&self, name: &Name, names: &mut BTreeSet<Name>) -> Result<(), Invalid> {
        let is_numbered_after = |pool: &&PoolSpec| {
            let number = name.strip_prefix(&*pool.name).and_then(|rest| rest.strip_prefix('-'));
            number.is_some_and(|number| number.parse::<u64>().is_ok())
        };
        let cause = match (self.stem(name), self.pool.iter().find(is_numbered_after)) {
            _ if !names.insert(name.clone()) => {
                format!("an earlier member of this task is named {name} too; rename one")
            }
            (None, _) => format!("with the task's name it may have {MAX_STEM_BYTES} characters"),
            (Some(stem), _) if stem.stem_of_alias().is_some() => {
                "has the suffix that marks a name conflict; choose another".into()
            }
            (_, Some(pool)) => format!("the pool {} names its members so; rename one", pool.name),
            _ => return Ok(()),
        };
        Err(Invalid::at(["name"], cause))
    }

    fn check_replicas(&self) -> Result<(), Invalid> {
        if self.pool.iter().map(|pool| pool.replicas.0).sum::<u64>() > MAX_REPLICAS {
            let cause = format!("a task's pools may have {MAX_REPLICAS} replicas together at most");
            return Err(Invalid::at(["pool"], cause));
        }
        Ok(())
    }

    fn check_stays(&self, vm: &VmSpec) -> Result<(), Invalid> {
        if vm.host.as_ref().is_some_and(|host| *host != self.host) {
            return Err(Invalid::at(["host"], "a member runs on its task's host; leave it out"));
        } else if vm.on_host_lost == OnHostLost::Replace {
            let cause = "a member waits for its task's host; leave it out";
            return Err(Invalid::at(["on_host_lost"], cause));
        }
        Ok(())
    }
}

/// A task makes a missing VM again, so one that deletes itself would run without end.
fn check_lasts(vm: &VmSpec) -> Result<(), Invalid> {
    let cause = "the task would make this VM again each time that it went; put it in a pool";
    if vm.ttl.is_some() {
        return Err(Invalid::at(["ttl"], cause));
    } else if vm.startup.as_ref().is_some_and(|startup| startup.then == Then::Delete) {
        return Err(Invalid::at(["startup", "then"], format!("{cause}, or use \"stop\"")));
    }
    Ok(())
}

/// Reads each entry of the list at `key` with `read`, so that a fault names the entry's position.
fn read_each<T: Serialize>(
    task: &mut Value,
    key: &str,
    read: impl Fn(Value) -> Result<T, Invalid>,
) -> Result<(), Invalid> {
    let entries = task.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten();
    for (at, entry) in entries.enumerate() {
        *entry = json!(read(entry.take()).map_err(|fault| fault.under(&[key, &at.to_string()]))?);
    }
    Ok(())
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

    fn from_value(mut value: Value) -> Result<Self, Invalid> {
        strip(&mut value, Self::KIND)?;
        read_each(&mut value, "vm", VmSpec::from_value)?;
        read_each(&mut value, "pool", |pool| PoolSpec::read(pool, "wait"))?;
        let bytes = value.to_string().len();
        let (spec, mut names): (Self, _) = (typed(value)?, BTreeSet::new());
        if bytes > MAX_TASK_BYTES || spec.vm.len() + spec.pool.len() > MAX_MEMBERS {
            let size = MAX_TASK_BYTES >> 10;
            return Err(Invalid::whole(format!(
                "a task may have {MAX_MEMBERS} members and {size}KiB at most; split it"
            )));
        }
        spec.check_replicas()?;
        for (at, vm) in spec.vm.iter().enumerate() {
            let checks = spec.check_member(&vm.name, &mut names);
            let checks = checks.and(spec.check_stays(vm)).and(check_lasts(vm));
            checks.map_err(|fault| fault.under(&["vm", &at.to_string()]))?;
        }
        for (at, pool) in spec.pool.iter().enumerate() {
            let stays = spec.check_stays(&pool.template.0).map_err(|it| it.under(&["template"]));
            let checks = spec.check_member(&pool.name, &mut names).and(stays);
            checks.map_err(|fault| fault.under(&["pool", &at.to_string()]))?;
        }
        Ok(spec)
    }
}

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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskStatus {
    pub phase: TaskPhase,
    /// What it waits for, or why it has failed.
    pub message: String,
    pub conditions: Vec<Condition>,
    /// The latest that its host has seen.
    pub observed_generation: u64,
    /// Of the members that its host last had in full.
    pub resources_hash: Option<String>,
    pub members: Vec<TaskMember>,
    /// The VMs that go because of the task's entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Loss>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskMember {
    /// `vm` or `pool`.
    pub kind: String,
    /// Within the task.
    pub name: Name,
    pub images: Vec<String>,
    pub exists: bool,
    pub ready: bool,
    pub message: String,
    pub events: Vec<Event>,
    pub vms: Vec<MemberVm>,
    pub server_groups: Vec<HostGroup>,
}
