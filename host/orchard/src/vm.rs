//! A VM as Orchard's clients read it.

use serde::Serialize;
use serde_json::{Value, json};
use shoal_model::api::Vm;
use shoal_model::life::{PullPolicy, Restart};
use shoal_model::secrets::REDACTED;
use shoal_model::{Count, Phase, Power, Reason, Uid, VmSpec};

use crate::fields::{format_time, without_zero_values};
use crate::order::TART_KEYS;
use crate::platform::{Platform, SLOTS, TART, WORKER_LABEL};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    /// The VM is running, or was stopped on request.
    Running,
    Failed,
}

impl Status {
    pub fn of(Vm { spec, status, .. }: &Vm) -> Self {
        let has_run = status.started_at.is_some();
        match status.phase {
            Phase::Pending | Phase::Starting => Self::Pending,
            Phase::Running => Self::Running,
            Phase::Stopped if spec.power == Power::Stopped => Self::Running,
            // The VM should be running, and its host has yet to start it again.
            Phase::Stopped if status.reason == Reason::Stopped => Self::Pending,
            // Like Orchard, wait for a silent host to be lost before calling its VM failed.
            Phase::Unknown if !matches!(status.reason, Reason::HostLost | Reason::HostRejoined) => {
                if has_run {
                    Self::Running
                } else {
                    Self::Pending
                }
            }
            _ => Self::Failed,
        }
    }
}

/// The tart provider's options, by Orchard's keys.
pub(crate) fn tart_keys(spec: &VmSpec) -> Value {
    let option = |name| spec.options.get(TART)?.get(name).cloned();
    let keys = TART_KEYS.iter().filter_map(|(key, name)| Some((*key, option(*name)?)));
    let mut keys = without_zero_values(keys.collect());
    if keys["netSoftnetAllow"].is_array() || keys["netSoftnetBlock"].is_array() {
        keys["netSoftnet"] = true.into();
    }
    keys
}

fn format_uuid(uid: Uid) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uid.to_bytes()));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

pub fn show_vm(vm: &Vm) -> Value {
    let (Vm { spec, status, .. }, platform, tart) = (vm, Platform::of(vm), tart_keys(&vm.spec));
    let (mut resources, mut labels) = (spec.resources.clone(), spec.requires.clone());
    if platform.takes_slot() {
        resources.entry(SLOTS.into()).or_insert(Count(1));
    }
    labels.extend(spec.host.iter().map(|host| (WORKER_LABEL.into(), host.to_string())));
    let dirs = spec.host_dirs.iter().map(|dir| {
        without_zero_values(json!({ "name": dir.name, "path": dir.path, "ro": dir.read_only }))
    });
    let script = spec.startup.as_ref().map(|startup| {
        without_zero_values(json!({ "script_content": startup.script, "env": startup.env }))
    });
    let password = spec.login.as_ref().and_then(|login| login.password.as_ref());
    let mut shown = json!({
        "name": spec.name,
        "uid": format_uuid(vm.uid),
        "createdAt": vm.created_at,
        "image": spec.image,
        "imagePullPolicy": match spec.pull_policy {
            PullPolicy::IfNotPresent => "IfNotPresent",
            PullPolicy::Always => "Always",
        },
        "cpu": spec.cpu,
        "memory": spec.memory.map(|memory| memory.0.mib),
        "diskSize": spec.disk.map(|disk| (disk.mib << 20).div_ceil(1_000_000_000)),
        "net-softnet": tart["netSoftnet"],
        "username": spec.login.as_ref().map(|login| &login.username),
        // Omit a redacted password, so that the client tries its default and not the placeholder.
        "password": password.filter(|secret| secret.0 != REDACTED),
        "startup_script": script,
        "restart_policy": if spec.restart == Restart::Never { "Never" } else { "OnFailure" },
        "resources": resources,
        "labels": labels,
        "hostDirs": Value::from_iter(dirs),
        "powerState": match (spec.power, tart["suspendable"] == true) {
            (Power::Running, _) => "running",
            (Power::Stopped, false) => "stopped",
            (Power::Stopped, true) => "suspended",
        },
    });
    for part in [tart, json!(platform), status_fields(vm)] {
        for (key, value) in part.as_object().into_iter().flatten() {
            shown[key] = value.clone();
        }
    }
    let mut shown = without_zero_values(shown);
    let generation = vm.generation.saturating_sub(1);
    let is_behind = (status.phase == Phase::Running) != (spec.power == Power::Running);
    shown["generation"] = generation.into();
    shown["observedGeneration"] = generation.saturating_sub(is_behind.into()).into();
    shown
}

fn status_fields(vm: &Vm) -> Value {
    let (status, word) = (&vm.status, Status::of(vm));
    let condition = |kind, holds: bool| json!({ "type": kind, "state": holds.to_string() });
    let is_up = word == Status::Running && status.phase != Phase::Stopped;
    let running = status.host.as_ref().map(|_| condition("running", is_up));
    let conditions = [condition("scheduled", status.host.is_some())].into_iter().chain(running);
    json!({
        "status": word,
        "status_message": status.message,
        "conditions": Value::from_iter(conditions),
        "worker": status.host,
        "assignedCPU": status.assigned_cpu,
        "assignedMemory": status.assigned_memory_mib,
        "image_fqn": status.image_fqn,
        "localName": status.details.get("tart_name"),
        "tartName": status.details.get("tart_name"),
        "restart_count": status.restart_count,
        "scheduled_at": format_time(status.scheduled_at),
        "started_at": format_time(status.started_at),
        "restarted_at": format_time(status.restarted_at),
    })
}
