//! Lists, as tables.

use comfy_table::Table;
use comfy_table::presets::NOTHING;
use shoal_model::api::{Cluster, Host, Policy, Vm};
use shoal_model::{Event, Name, Resources, Severity, Size, clip};

use super::{age, plain};

/// `describe` has the whole of a longer message.
const MESSAGE_BYTES: usize = 120;

pub(super) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

fn headed<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    table(std::iter::once(head.map(String::from)).chain(rows))
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Rounded for a glance, where a whole number of GiB would need MiB.
fn rounded(mib: u64) -> String {
    match mib {
        0 => "0".into(),
        mib if mib > 1024 && mib % 1024 != 0 => format!("{:.1}GiB", mib as f64 / 1024.0),
        mib => Size { mib }.to_string(),
    }
}

/// Use and capacity of one resource.
pub(super) fn share(name: &str, used: &Resources, capacity: &Resources) -> String {
    let show = |count: u64| if name.ends_with("_mib") { rounded(count) } else { count.to_string() };
    format!("{}/{}", show(used.get(name)), show(capacity.get(name)))
}

pub(crate) fn vms(vms: &[Vm]) -> String {
    let row = |Vm { spec, status, created_at, .. }: &Vm| {
        [
            spec.name.to_string(),
            status.phase.to_string(),
            or_dash(status.host.as_ref()),
            or_dash(status.provider.as_ref()),
            or_dash(status.assigned_cpu.or(spec.cpu.map(|cpu| cpu.0))),
            or_dash(
                status.assigned_memory_mib.or(spec.memory.map(|memory| memory.0.mib)).map(rounded),
            ),
            age(*created_at),
            clip(status.message.clone(), MESSAGE_BYTES),
        ]
    };
    headed(
        ["NAME", "PHASE", "HOST", "PROVIDER", "CPU", "MEMORY", "AGE", "MESSAGE"],
        vms.iter().map(row),
    )
}

pub(crate) fn hosts(hosts: &[Host]) -> String {
    let row = |Host { name, status, .. }: &Host| {
        let label = |name: &Name, ready| {
            if ready { name.to_string() } else { format!("{name} (not ready)") }
        };
        let providers =
            status.providers.iter().map(|provider| label(&provider.name, provider.ready));
        [
            name.to_string(),
            status.state.to_string(),
            status.agent.to_string(),
            or_dash(providers.reduce(|all, next| format!("{all}, {next}"))),
            status.vms.to_string(),
            share("cpu", &status.used, &status.capacity),
            share("memory_mib", &status.used, &status.capacity),
            or_dash(status.policy.as_ref()),
        ]
    };
    headed(
        ["NAME", "STATE", "AGENT", "PROVIDERS", "VMS", "CPU", "MEMORY", "POLICY"],
        hosts.iter().map(row),
    )
}

pub(crate) fn events(events: &[Event]) -> String {
    let row = |event: &Event| {
        let repeats = if event.count > 1 { format!(" (x{})", event.count) } else { String::new() };
        [
            age(event.last_at),
            if event.severity == Severity::Warning { "warning" } else { "normal" }.into(),
            format!("{}/{}", event.subject.kind, event.subject.name),
            event.reason.clone(),
            format!("{}{repeats}", event.message),
        ]
    };
    headed(["AGE", "TYPE", "OBJECT", "REASON", "MESSAGE"], events.iter().map(row))
}

pub(crate) fn policy(policy: &Policy) -> String {
    let choice = &policy.choice;
    let facts = table([
        ["Policy:".into(), choice.name.to_string()],
        [
            "Code:".into(),
            choice.digest.map_or_else(|| "built in".into(), |digest| digest.to_string()),
        ],
        ["Settings:".into(), serde_json::json!(choice.settings).to_string()],
    ]);
    let rows = policy.status.agents.iter().map(|agent| {
        let current = if agent.current { "yes" } else { "no" };
        [
            agent.agent.to_string(),
            agent.state.to_string(),
            or_dash(agent.policy.as_ref()),
            current.into(),
        ]
    });
    format!("{facts}\n\n{}", headed(["AGENT", "STATE", "POLICY", "CURRENT"], rows))
}

pub(crate) fn cluster(Cluster { lost_after, queue_limit, status, .. }: &Cluster) -> String {
    let caveat = if status.sees_half { "" } else { ", too few to place queued VMs or replace any" };
    let (agent, seen, all) = (&status.agent, status.in_sight, status.members);
    table([
        ["lost_after:".into(), lost_after.clone()],
        ["queue_limit:".into(), queue_limit.to_string()],
        ["Members:".into(), format!("{agent} sees {seen} of {all}{caveat}")],
        [
            "Out of sight:".into(),
            or_dash(Some(status.out_of_sight.join(", ")).filter(|_| seen < all)),
        ],
    ])
}
