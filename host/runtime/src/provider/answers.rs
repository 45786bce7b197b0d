//! Turns a provider's answers into the agent's own types, and bounds what the cluster will store.

use std::time::Duration;

use shoal_model::provider::{Report, State};
use shoal_model::{Resources, clip};

use super::bindings::exports::shoal::plugin::lifecycle;
use super::bindings::shoal::plugin::types;
use crate::sandbox::MESSAGE_BYTES;

pub(super) const LIST_ITEMS: usize = 64;

pub(super) fn clip_text(from_plugin: String) -> String {
    clip(from_plugin, MESSAGE_BYTES)
}

pub(super) fn convert_resources(amounts: Vec<types::Amount>) -> Resources {
    amounts
        .into_iter()
        .take(LIST_ITEMS)
        .map(|amount| (clip_text(amount.name), amount.count))
        .collect()
}

pub(super) fn convert_report(report: lifecycle::Report) -> Report {
    Report {
        state: match report.state {
            lifecycle::State::Absent => State::Absent,
            lifecycle::State::Starting => State::Starting,
            lifecycle::State::Running => State::Running,
            lifecycle::State::Stopping => State::Stopping,
            lifecycle::State::Stopped => State::Stopped,
            lifecycle::State::Failed => State::Failed,
        },
        message: clip_text(report.message),
        ip: report.ip.map(clip_text),
        image_fqn: report.image_fqn.map(clip_text),
        details: report
            .details
            .into_iter()
            .take(LIST_ITEMS)
            .map(|(key, value)| (clip_text(key), clip_text(value)))
            .collect(),
        again: report.again_ms.map(|ms| Duration::from_millis(ms.into())),
    }
}
