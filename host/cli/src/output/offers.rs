//! Offers, as a table and in full.

use shoal_model::offer::{Offer, Role};
use shoal_model::{Event, clip};

use super::details::FieldList;
use super::tables::{MESSAGE_BYTES, headed, share};
use super::{age, plain};

fn role(role: Role) -> &'static str {
    if role == Role::Lender { "lent" } else { "borrowed" }
}

/// How an offer stands, in a phrase.
pub(crate) fn situation(Offer { status, .. }: &Offer) -> String {
    let head = format!("{}, link {}", status.phase, status.link);
    plain(&if status.message.is_empty() { head } else { format!("{head} ({})", status.message) })
}

pub(crate) fn offers(offers: &[Offer]) -> String {
    let row = |Offer { spec, status, created_at, .. }: &Offer| {
        [
            spec.name.to_string(),
            role(status.role).into(),
            status.phase.to_string(),
            status.link.to_string(),
            status.vms.to_string(),
            share("cpu", &status.used, &status.capacity),
            share("memory_mib", &status.used, &status.capacity),
            age(*created_at),
            clip(status.message.clone(), MESSAGE_BYTES),
        ]
    };
    let head = ["NAME", "IS", "PHASE", "LINK", "VMS", "CPU", "MEMORY", "AGE", "MESSAGE"];
    headed(head, offers.iter().map(row))
}

pub(crate) fn offer(
    Offer { spec, status, uid, created_at, .. }: &Offer,
    events: &[Event],
) -> String {
    let classes = spec
        .storage_classes
        .iter()
        .map(|class| format!("{}{}", class.name, if class.default { " (default)" } else { "" }));
    let options = spec.options.iter().flat_map(|(plugin, options)| {
        options.iter().map(move |(key, value)| (format!("{plugin}.{key}"), value))
    });
    FieldList::default()
        .add("Name", [&spec.name])
        .add("Uid", [uid])
        .add("Is", [role(status.role)])
        .add("Lender", &spec.cluster_id)
        .add("Phase", [status.phase])
        .add("Link", [status.link])
        .add("Message", [&status.message])
        .add("Share", spec.share.map(|share| format!("{}%", share.percent())))
        .add("Capacity", [&status.capacity])
        .add("Used", [&status.used])
        .add("VMs", [status.vms])
        .add(
            "Largest VM",
            [status.largest.as_ref().map_or("none fits".into(), ToString::to_string)],
        )
        .pairs("Labels", &spec.labels)
        .pairs("Prices", spec.prices.iter().map(|(name, price)| (name, price.0)))
        .add("Images", &spec.images)
        .add("Storage classes", classes)
        .pairs("Requires", &spec.requires)
        .pairs("Options", options)
        .add("Open options", &spec.open_options)
        .add("Grace", spec.grace)
        .add("TTL", spec.ttl)
        .add("Created", [created_at])
        .add("Withdrawn", status.withdrawn_at)
        .add("Deadline", status.deadline)
        .with_events(events)
}
