//! Reads and checks a task's entry.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::pool::read_pool;
use super::vm::read_vm;
use crate::document::{Invalid, typed_entry};
use crate::life::Then;
use crate::object::{Spec, strip};
use crate::pool::{MAX_STEM_BYTES, PoolSpec};
use crate::task::TaskSpec;
use crate::{Name, OnHostLost, VmSpec};

const MAX_MEMBERS: usize = 256;
/// Limits a task's size, since every agent keeps every task in memory.
const MAX_TASK_BYTES: usize = 768 << 10;

#[derive(Deserialize)]
#[serde(expecting = "a task's keys and values")]
struct TaskInput {
    name: Name,
    host: Name,
    #[serde(default)]
    vm: Vec<Value>,
    #[serde(default)]
    pool: Vec<Value>,
}

pub(crate) fn read_task(mut entry: Value) -> Result<TaskSpec, Invalid> {
    strip(&mut entry, TaskSpec::KIND)?;
    let TaskInput { name, host, vm, pool } = typed_entry(entry)?;
    let vm = read_each("vm", vm, read_vm)?;
    let pool = read_each("pool", pool, |pool| read_pool(pool, OnHostLost::Wait))?;
    let task = TaskSpec { name, host, vm, pool };
    check(&task)?;
    Ok(task)
}

/// Reads each entry of the list at `key` with `read`, so that a fault names the entry's position.
fn read_each<T>(
    key: &str,
    entries: Vec<Value>,
    read: impl Fn(Value) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    let read =
        |(at, entry): (usize, _)| read(entry).map_err(|fault| fault.under(&[key, &at.to_string()]));
    entries.into_iter().enumerate().map(read).collect()
}

fn check(task: &TaskSpec) -> Result<(), Invalid> {
    if task.vm.len() + task.pool.len() > MAX_MEMBERS
        || json!(task).to_string().len() > MAX_TASK_BYTES
    {
        let size = MAX_TASK_BYTES >> 10;
        return Err(Invalid::whole(format!(
            "a task may have {MAX_MEMBERS} members and {size}KiB at most; split it"
        )));
    }
    task.check_replicas()?;
    let mut names = BTreeSet::new();
    for (at, vm) in task.vm.iter().enumerate() {
        let checks = check_member(task, &vm.name, &mut names);
        let checks = checks.and(check_stays_on_host(task, vm)).and(check_never_deletes_itself(vm));
        checks.map_err(|fault| fault.under(&["vm", &at.to_string()]))?;
    }
    for (at, pool) in task.pool.iter().enumerate() {
        let stays =
            check_stays_on_host(task, &pool.template.0).map_err(|it| it.under(&["template"]));
        let checks = check_member(task, &pool.name, &mut names).and(stays);
        checks.map_err(|fault| fault.under(&["pool", &at.to_string()]))?;
    }
    Ok(())
}

fn check_member(task: &TaskSpec, name: &Name, names: &mut BTreeSet<Name>) -> Result<(), Invalid> {
    let is_numbered_after = |pool: &&PoolSpec| {
        let number = name.strip_prefix(&*pool.name).and_then(|rest| rest.strip_prefix('-'));
        number.is_some_and(|number| number.parse::<u64>().is_ok())
    };
    let cause = match (task.stem(name), task.pool.iter().find(is_numbered_after)) {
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

fn check_stays_on_host(task: &TaskSpec, vm: &VmSpec) -> Result<(), Invalid> {
    if vm.host.as_ref().is_some_and(|host| *host != task.host) {
        return Err(Invalid::at(["host"], "a member runs on its task's host; leave it out"));
    } else if vm.on_host_lost == OnHostLost::Replace {
        let cause = "a member waits for its task's host; leave it out";
        return Err(Invalid::at(["on_host_lost"], cause));
    }
    Ok(())
}

/// Refuses a task's VM that would delete itself. A task makes a missing VM again, so one that
/// deletes itself would run without end.
fn check_never_deletes_itself(vm: &VmSpec) -> Result<(), Invalid> {
    let cause = "the task would make this VM again each time that it went; put it in a pool";
    if vm.ttl.is_some() {
        return Err(Invalid::at(["ttl"], cause));
    } else if vm.startup.as_ref().is_some_and(|startup| startup.then == Then::Delete) {
        return Err(Invalid::at(["startup", "then"], format!("{cause}, or use \"stop\"")));
    }
    Ok(())
}
