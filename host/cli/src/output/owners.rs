//! Pools, tasks and images, as tables and in full.

use shoal_model::image::Image;
use shoal_model::pool::{MemberVm, Pool, Strategy};
use shoal_model::task::{Task, TaskMember};
use shoal_model::{Condition, Event, clip, format_duration};

use super::age;
use super::details::FieldList;
use super::tables::{self, MESSAGE_BYTES, headed, or_dash, sections};

pub(crate) fn pools(pools: &[Pool]) -> String {
    let row = |Pool { spec, status, created_at, .. }: &Pool| {
        [
            spec.name.to_string(),
            format!("{}/{}", status.ready, spec.replicas.0),
            status.updated.to_string(),
            or_dash(spec.template.0.image.as_ref()),
            age(*created_at),
            clip(status.message.clone(), MESSAGE_BYTES),
        ]
    };
    headed(["NAME", "READY", "UPDATED", "IMAGE", "AGE", "MESSAGE"], pools.iter().map(row))
}

pub(crate) fn tasks(tasks: &[Task]) -> String {
    let row = |Task { spec, status, created_at, .. }: &Task| {
        let ready = status.members.iter().filter(|member| member.ready).count();
        [
            spec.name.to_string(),
            status.phase.to_string(),
            spec.host.to_string(),
            format!("{ready}/{}", status.members.len()),
            age(*created_at),
            clip(status.message.clone(), MESSAGE_BYTES),
        ]
    };
    headed(["NAME", "PHASE", "HOST", "READY", "AGE", "MESSAGE"], tasks.iter().map(row))
}

pub(crate) fn images(images: &[Image]) -> String {
    let row = |Image { spec, status, created_at, .. }: &Image| {
        [
            spec.name.to_string(),
            spec.version.to_string(),
            Vec::from_iter(spec.refs.keys().map(|key| &**key)).join(", "),
            age(*created_at),
            clip(status.used_by.join(", "), MESSAGE_BYTES),
        ]
    };
    headed(["NAME", "VERSION", "REFS", "AGE", "USED BY"], images.iter().map(row))
}

fn yes_or_no(flag: bool) -> String {
    if flag { "yes" } else { "no" }.into()
}

fn conditions(conditions: &[Condition]) -> String {
    let row = |one: &Condition| {
        [one.kind.clone(), yes_or_no(one.status), age(one.changed_at), one.message.clone()]
    };
    headed(["CONDITION", "HOLDS", "FOR", "MESSAGE"], conditions.iter().map(row))
}

fn vms<'a>(vms: impl Iterator<Item = &'a MemberVm>) -> String {
    let row = |MemberVm { name, phase, host, ready, updated }: &MemberVm| {
        [
            name.to_string(),
            phase.to_string(),
            or_dash(host.as_ref()),
            yes_or_no(*ready),
            yes_or_no(*updated),
        ]
    };
    headed(["VM", "PHASE", "HOST", "READY", "UPDATED"], vms.map(row))
}

pub(crate) fn pool(
    Pool { spec, status, uid, generation, created_at, .. }: &Pool,
    events: &[Event],
) -> String {
    let update = match spec.update.strategy {
        Strategy::OnFinish => spec.update.strategy.to_string(),
        Strategy::Rolling => format!(
            "rolling, with max_surge {}, max_unavailable {} and min_ready {}",
            spec.update.max_surge.0,
            spec.update.max_unavailable.0,
            format_duration(spec.update.min_ready)
        ),
    };
    let refs = status
        .machine_images
        .iter()
        .map(|one| (&one.provider, or_dash(one.id.as_ref().or(one.image.as_ref()))));
    let groups =
        status.server_groups.iter().map(|one| format!("{} on {} ({})", one.name, one.host, one.id));
    let facts = FieldList::default()
        .add("Name", [&spec.name])
        .add("Uid", [uid])
        .add("Generation", [generation])
        .add(
            "Replicas",
            [format!(
                "{} wanted, {} made, {} ready",
                spec.replicas.0, status.replicas, status.ready
            )],
        )
        .add("Message", [&status.message])
        .add("Update", [update])
        .add("Image", &spec.template.0.image)
        .pairs("References", refs)
        .add(
            "Server group",
            spec.server_group.map(|group| group.policy.to_string()).into_iter().chain(groups),
        )
        .add("Created", [created_at])
        .finish();
    sections([
        facts,
        conditions(&status.conditions),
        vms(status.vms.iter()),
        tables::events(events),
    ])
}

pub(crate) fn task(
    Task { spec, status, uid, generation, created_at, .. }: &Task,
    events: &[Event],
) -> String {
    let facts = FieldList::default()
        .add("Name", [&spec.name])
        .add("Uid", [uid])
        .add("Phase", [status.phase])
        .add("Message", [&status.message])
        .add("Host", [&spec.host])
        .add(
            "Generation",
            [format!("{generation}, and its host has seen {}", status.observed_generation)],
        )
        .add("Resources", &status.resources_hash)
        .add("Created", [created_at])
        .finish();
    let row = |one: &TaskMember| {
        [
            one.name.to_string(),
            one.kind.clone(),
            yes_or_no(one.exists),
            yes_or_no(one.ready),
            one.message.clone(),
        ]
    };
    let mut events =
        Vec::from_iter(status.members.iter().flat_map(|one| &one.events).chain(events).cloned());
    events.sort_by_key(|event| event.last_at);
    sections([
        facts,
        conditions(&status.conditions),
        headed(["MEMBER", "KIND", "EXISTS", "READY", "MESSAGE"], status.members.iter().map(row)),
        vms(status.members.iter().flat_map(|one| &one.vms)),
        tables::events(&events),
    ])
}

pub(crate) fn image(Image { spec, status, created_at, .. }: &Image, events: &[Event]) -> String {
    let facts = FieldList::default()
        .add("Name", [&spec.name])
        .add("Version", [&spec.version])
        .pairs("References", spec.to_refs())
        .add("Used by", &status.used_by)
        .add("Created", [created_at])
        .finish();
    sections([facts, tables::events(events)])
}
