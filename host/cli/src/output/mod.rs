//! Results go to standard output, and everything else to standard error.

pub(crate) mod checkup;
pub(crate) mod details;
pub(crate) mod images;
mod losses;
pub(crate) mod offers;
pub(crate) mod owners;
pub(crate) mod policies;
mod progress;
pub(crate) mod prompt;
pub(crate) mod tables;

use std::fmt::Display;
use std::io::{self, Write};
use std::time::SystemTime;

use anyhow::Result;
use serde_json::Value;
use shoal_model::Timestamp;
use shoal_model::api::Vm;

use crate::api_client::Reply;
use crate::args::{Format, Global};
pub(crate) use losses::{loss_lines, losses_of};
pub(crate) use progress::Progress;

/// The reader of standard output has closed it, as `head` does. This does not count as a failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct Closed;

pub(crate) fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        outcome => Ok(outcome?),
    }
}

pub(crate) fn print(text: impl Display) -> Result<()> {
    write(format!("{text}\n").as_bytes())
}

pub(crate) fn print_json(value: &Value) -> Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Prints an agent's answer as JSON if the user asked for that, and otherwise prints `text`.
pub(crate) fn report(global: &Global, answer: &Reply, text: String) -> Result<()> {
    if answer.is_on_one_disk() {
        warn_of_one_disk();
    }
    if global.output == Format::Json { print_json(&answer.value) } else { print(text) }
}

pub(crate) fn note(text: impl Display) {
    writeln!(io::stderr(), "{}", plain(&text.to_string())).ok();
}

pub(crate) fn warn_of_one_disk() {
    note("note: no second agent answered, so this is on one disk for now");
}

/// Escapes control characters, so that untrusted text cannot move the cursor or begin a line.
pub(crate) fn plain(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() })
        .collect()
}

pub(crate) fn age(since: Timestamp) -> String {
    match Timestamp::from(SystemTime::now()).since(since).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// How a VM is doing, in a phrase.
pub(crate) fn situation(vm: &Vm) -> String {
    let status = &vm.status;
    let head = match &status.host {
        Some(host) => format!("{} on {host}", status.phase),
        None => status.phase.to_string(),
    };
    plain(&if status.message.is_empty() { head } else { format!("{head} ({})", status.message) })
}
