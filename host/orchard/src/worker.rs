//! A host as Orchard's clients read it.

use serde_json::{Value, json};
use shoal_model::api::Host;
use shoal_model::{Arch, Timestamp};

use crate::fields::{format_time, without_zero_values};
use crate::has_tart;
use crate::platform::{CORES, MEMORY, Runtime};

pub fn show_worker(host: &Host, last_seen: Option<Timestamp>) -> Value {
    let (settings, capacity) = (&host.settings, &host.status.capacity);
    let mut resources = capacity.custom.clone();
    resources.extend([(CORES.into(), capacity.cpu), (MEMORY.into(), capacity.memory_mib)]);
    let (runtime, arch) = match has_tart(host) {
        true => (Runtime::Tart, Some(Arch::Arm64)),
        false => (Runtime::Vetu, settings.arch),
    };
    without_zero_values(json!({
        "name": host.name,
        "createdAt": host.created_at,
        "last_seen": format_time(last_seen),
        "machine_id": host.uid,
        "scheduling_paused": host.status.cordoned,
        "resources": resources,
        "labels": settings.labels,
        "defaultCPU": settings.defaults.cpu,
        "defaultMemory": settings.defaults.memory.0.mib,
        "arch": arch,
        "runtime": runtime,
    }))
}
