//! Lists, as tables.

use comfy_table::Table;
use comfy_table::presets::NOTHING;
use shoal_model::account::Account;
use shoal_model::api::{Cluster, Host, HostStatus, Vm};
use shoal_model::plugin::Plugin;
use shoal_model::{Digest, Event, Name, Resources, Severity, Size, clip};

use super::{age, plain};
use crate::contexts::Contexts;

/// Tables clip messages to this length. `describe` shows them in full.
pub(super) const MESSAGE_BYTES: usize = 120;

pub(super) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Returns a table with a header, or an empty string if there are no rows.
pub(super) fn headed<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut rows = rows.peekable();
    let head = rows.peek().map(|_| head.map(String::from));
    table(head.into_iter().chain(rows))
}

/// Enough of a digest to tell two apart.
pub(super) fn short(digest: Digest) -> String {
    digest.hex()[..12].into()
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Formats a size. Above 1 GiB, it rounds to a tenth of a GiB rather than falling back to MiB.
pub(super) fn rounded(mib: u64) -> String {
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

pub(crate) fn ended_vms(vms: &[Vm]) -> String {
    let row = |Vm { spec, status, uid, .. }: &Vm| {
        let ending = status.ended.as_ref()?;
        Some([
            spec.name.to_string(),
            uid.to_string(),
            or_dash(status.host.as_ref()),
            status.phase.to_string(),
            or_dash(status.exit_code),
            format!("{} ago", age(ending.at)),
            ending.reason.to_string(),
            clip(ending.message.clone(), MESSAGE_BYTES),
        ])
    };
    headed(
        ["NAME", "UID", "HOST", "LAST PHASE", "EXIT", "ENDED", "REASON", "MESSAGE"],
        vms.iter().filter_map(row),
    )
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

pub(super) fn host_state(HostStatus { state, cordoned, draining, vms, .. }: &HostStatus) -> String {
    match (cordoned, draining) {
        (false, _) => state.to_string(),
        (true, false) => format!("{state}, cordoned"),
        (true, true) => format!("{state}, {}", if *vms == 0 { "drained" } else { "draining" }),
    }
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
            host_state(status),
            format!(
                "{}{}",
                status.agent,
                if status.outbound_only { " (outbound only)" } else { "" }
            ),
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
            or_dash(event.account.as_ref()),
            format!("{}{repeats}", event.message),
        ]
    };
    headed(["AGE", "TYPE", "OBJECT", "REASON", "BY", "MESSAGE"], events.iter().map(row))
}

pub(crate) fn accounts(accounts: &[Account]) -> String {
    let row = |Account { name, roles, expires_at, created_at, status, .. }: &Account| {
        let expiry = or_dash(*expires_at) + if status.expired { " (expired)" } else { "" };
        [
            name.to_string(),
            roles.to_string(),
            expiry,
            age(*created_at),
            or_dash(status.created_by.as_ref()),
        ]
    };
    headed(["NAME", "ROLES", "EXPIRES", "ISSUED", "BY"], accounts.iter().map(row))
}

pub(crate) fn contexts(Contexts { current, contexts, .. }: &Contexts) -> String {
    let rows = contexts.iter().map(|(name, context)| {
        let mark = if current.as_ref() == Some(name) { "*" } else { "" };
        [name.to_string(), mark.into(), context.urls.join(", ")]
    });
    headed(["NAME", "IN USE", "AGENTS"], rows)
}

pub(crate) fn plugins(plugins: &[Plugin]) -> String {
    let row = |Plugin { name, shape, status, .. }: &Plugin| {
        let (kind, by) = (shape.kind.to_string(), status.pushed_by.to_string());
        [name.to_string(), kind, age(status.pushed_at), by, shape.digest.to_string()]
    };
    headed(["NAME", "KIND", "PUSHED", "BY", "DIGEST"], plugins.iter().map(row))
}

pub(crate) fn cluster(cluster: &Cluster) -> String {
    let Cluster { lost_after, queue_limit, keep_ended, keep_ended_size, status, .. } = cluster;
    let caveat = if status.sees_half { "" } else { ", too few to place queued VMs or replace any" };
    let (agent, seen, all) = (&status.agent, status.in_sight, status.members);
    let listeners = match status.listening < all {
        true => format!(", and {} of {} that listen", status.listening_in_sight, status.listening),
        false => String::new(),
    };
    table([
        ["lost_after:".into(), lost_after.clone()],
        ["queue_limit:".into(), queue_limit.to_string()],
        ["keep_ended:".into(), keep_ended.clone()],
        ["keep_ended_size:".into(), keep_ended_size.clone()],
        ["Members:".into(), format!("{agent} sees {seen} of {all}{listeners}{caveat}")],
        ["Out of sight:".into(), or_dash((seen < all).then(|| status.out_of_sight.join(", ")))],
    ])
}

/// Joins the non-empty sections, with a blank line between them.
pub(super) fn sections(all: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(all.into_iter().filter(|section| !section.is_empty())).join("\n\n")
}
