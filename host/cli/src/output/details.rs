//! One object in full, for `describe`.

use std::fmt::Display;

use serde_json::Value;
use shoal_model::api::{Host, OtherCopy, Vm};
use shoal_model::plugin::{PluginStatus, Shape};
use shoal_model::{Event, Name, OnHostLost, Size};

use super::tables::{self, share, short, table};

/// The `Label: value` lines that describe one object. Empty values are left out.
#[derive(Default)]
pub(super) struct FieldList(Vec<[String; 2]>);

impl FieldList {
    pub(super) fn add(
        &mut self,
        label: &str,
        values: impl IntoIterator<Item = impl Display>,
    ) -> &mut Self {
        let mut label = format!("{label}:");
        for value in
            values.into_iter().map(|value| value.to_string()).filter(|value| !value.is_empty())
        {
            self.0.push([std::mem::take(&mut label), value]);
        }
        self
    }

    pub(super) fn pairs<K: Display, V: Display>(
        &mut self,
        label: &str,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> &mut Self {
        self.add(label, pairs.into_iter().map(|(key, value)| format!("{key}={value}")))
    }

    pub(super) fn finish(&mut self) -> String {
        table(std::mem::take(&mut self.0))
    }

    pub(super) fn with_events(&mut self, events: &[Event]) -> String {
        let facts = self.finish();
        if events.is_empty() { facts } else { format!("{facts}\n\n{}", tables::events(events)) }
    }
}

pub(crate) fn vm(Vm { spec, status, uid, created_at, .. }: &Vm, events: &[Event]) -> String {
    let options = spec.options.iter().flat_map(|(plugin, options)| {
        options.iter().map(move |(key, value): (_, &Value)| (format!("{plugin}.{key}"), value))
    });
    let memory =
        status.assigned_memory_mib.map(|mib| Size { mib }).or(spec.memory.map(|memory| memory.0));
    let disk = match status.pending_resize() {
        Some(_) => status.assigned_disk_mib.map(|mib| Size { mib }),
        None => spec.disk,
    };
    let copy = |OtherCopy { host, phase, kept }: &OtherCopy| {
        format!("{host}: {phase}{}", if *kept { ", with its disk kept" } else { "" })
    };
    let ending = status.ended.as_ref();
    let conflict = status.conditions.iter().find(|condition| condition.kind == "name-conflict");
    let reason =
        Some(status.reason.to_string()).filter(|reason| *reason != status.phase.to_string());
    FieldList::default()
        .add("Name", [&spec.name])
        .add("Uid", [uid])
        .add("Ended", ending.map(|it| format!("{} ({})", it.at, it.message)))
        .add("Ended by", ending.and_then(|ending| ending.account.as_ref()))
        .add(if ending.is_some() { "Last phase" } else { "Phase" }, [status.phase])
        .add("Reason", reason)
        .add("Message", status.rejections.is_empty().then_some(&status.message))
        .add("Conflict", conflict.filter(|_| !status.rejections.is_empty()).map(|one| &one.message))
        .add(
            "Waiting on",
            status.rejections.iter().map(|one| format!("{}: {}", one.host, one.message)),
        )
        .add("Host", status.host.as_ref().or(spec.host.as_ref()))
        .add("Pool", &status.pool)
        .add("Task", &status.task)
        .add("Other copies", status.other_copies.iter().map(copy))
        .add("Provider", status.provider.as_ref().or(spec.provider.as_ref()))
        .add("Policy", &status.policy)
        .add("Image", status.image_fqn.as_ref().or(spec.image.as_ref()))
        .add("CPUs", status.assigned_cpu.or(spec.cpu.map(|cpu| cpu.0)))
        .add("Memory", memory)
        .add("Disk", disk)
        .add("Resize", status.pending_resize().map(|condition| &condition.message))
        .pairs("Resources", spec.resources.iter().map(|(name, count)| (name, count.0)))
        .pairs("Requires", &spec.requires)
        .add("Architecture", spec.arch)
        .add("Not provider", &spec.not_provider)
        .add("Storage class", &spec.storage_class)
        .add("Control plane", spec.control_plane.then_some("yes"))
        .add("Priority", Some(spec.priority).filter(|priority| *priority != 0))
        .add(
            "On host lost",
            [if spec.on_host_lost == OnHostLost::Wait { "wait" } else { "replace" }],
        )
        .add("At most once", spec.at_most_once.then_some("yes"))
        .add("IP", &status.ip)
        .add("Login", spec.login.as_ref().map(|login| &login.username))
        .add("Exit code", status.exit_code)
        .add(
            "Restarts",
            status.restarted_at.map(|at| format!("{}, the last at {at}", status.restart_count)),
        )
        .add("TTL", spec.ttl)
        .pairs("Host folders", spec.host_dirs.iter().map(|dir| (&dir.name, &dir.path)))
        .pairs("Labels", &spec.labels)
        .pairs("Annotations", &spec.annotations)
        .pairs("Options", options)
        .pairs("Details", &status.details)
        .add("Created", [created_at])
        .add("Placed", status.scheduled_at)
        .add("Started", status.started_at)
        .with_events(events)
}

pub(crate) fn host(Host { name, settings, status, .. }: &Host, events: &[Event]) -> String {
    let share = |resource: &str| share(resource, &status.used, &status.capacity);
    let providers = status.providers.iter().map(|provider| {
        format!(
            "{}: {}{}{}",
            provider.name,
            if provider.ready { "" } else { "not ready: " },
            provider.message,
            provider.digest.map(|digest| format!(" (code {})", short(digest))).unwrap_or_default(),
        )
    });
    let agent = match &status.address {
        Some(address) => format!("{} at {address}", status.agent),
        None => format!("{}, outbound only", status.agent),
    };
    FieldList::default()
        .add("Name", [name])
        .add("State", [super::tables::host_state(status)])
        .add("Agent", [agent])
        .add("Version", [&status.version])
        .add("Policy", &status.policy)
        .add("Providers", providers)
        .add("VMs", [status.vms])
        .add("CPUs", [share("cpu")])
        .add("Memory", [share("memory_mib")])
        .add("Disk", (status.capacity.disk_mib > 0).then(|| share("disk_mib")))
        .pairs("Resources", status.capacity.custom.keys().map(|name| (name, share(name))))
        .pairs(
            "Defaults",
            [
                ("cpu", settings.defaults.cpu.0.to_string()),
                ("memory", settings.defaults.memory.0.to_string()),
            ],
        )
        .pairs("Labels", &settings.labels)
        .pairs("Prices", &settings.prices)
        .add("Architecture", settings.arch)
        .add("Storage classes", settings.storage_classes.iter().map(|class| &class.name))
        .add(
            "Control plane",
            [if settings.control_plane_allowed { "allowed" } else { "not allowed" }],
        )
        .add("Images", &status.images)
        .add("Unknown VMs", &status.unknown_vms)
        .with_events(events)
}

/// What each import may need from `agent.toml`.
const GRANTS: [(&str, &str); 5] = [
    ("programs", "allow.programs, to run programs"),
    ("jobs", "allow.programs or allow.origins, to run jobs"),
    ("http", "allow.origins, to make requests"),
    ("sockets", "allow.sockets, to open streams"),
    ("files", "settings.image_dirs, to find and read images"),
];

pub(crate) fn shape(name: &Name, shape: &Shape, status: Option<&PluginStatus>) -> String {
    let grants = GRANTS.iter().filter(|(import, _)| shape.imports.iter().any(|one| one == import));
    FieldList::default()
        .add("Name", [name])
        .add("Kind", [shape.kind])
        .add("Digest", [shape.digest])
        .add("Size", [format!("{}KiB", shape.size_bytes.div_ceil(1024))])
        .add("Interface", [format!("shoal:plugin@{}", shape.interface)])
        .add("Exports", [shape.exports.join(", ")])
        .add("Imports", [shape.imports.join(", ")])
        .add("May need", grants.map(|(_, grant)| grant))
        .add(
            "Pushed",
            status.map(|status| format!("by {}, at {}", status.pushed_by, status.pushed_at)),
        )
        .finish()
}
