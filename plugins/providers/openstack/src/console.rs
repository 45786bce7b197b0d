//! The console log. Nova gives only its end, so a position in it slides as the guest writes, and
//! a cursor also holds hashes of the bytes before it.

use std::hash::{DefaultHasher, Hasher};

use serde_json::json;
use shoal_sdk::provider::{Chunk, Error, Result, Vm};

use crate::api::Api;
use crate::server::Server;

/// A log of this length may have lost its start. Nova's libvirt driver reads the last 100 KiB, and
/// its API then takes out the control characters, such as each line's carriage return.
const SLID_BYTES: usize = 70 * 1024;
/// The lengths of a cursor's two anchors, which are hashes of the bytes before it. The short anchor
/// finds a place, and the long one tells it from others amid lines that repeat.
const ANCHOR_BYTES: [usize; 2] = [256, 16 * 1024];

pub(crate) fn read(
    api: &Api,
    (vm, server): (&Vm, &Server),
    cursor: Option<&str>,
    max_bytes: u32,
) -> Result<Chunk> {
    let reply = api.post(&server.action_path(), &json!({ "os-getConsoleOutput": {} }))?;
    let is_unread = cursor.is_none() && vm.has_run && server.status == "SHUTOFF";
    let log = match reply.status() {
        404 | 409 if is_unread => {
            let cause = "the server is off, and Nova gives a console only while it is on";
            return Ok(Chunk::new([], cursor_at(&[], 0)).after_gap(cause));
        }
        // The server has no compute host yet, or is not on.
        status if status == 409 || reply.is_gone() => None,
        403 | 501 => {
            return Err(Error::Invalid(format!("there is no console log: {}", reply.cause())));
        }
        _ => reply.ok()?.field::<Option<String>>("output")?,
    };
    Ok(after(log.unwrap_or_default().as_bytes(), cursor, max_bytes))
}

/// What follows `cursor`, or all of a log that no longer has that place.
pub(crate) fn after(log: &[u8], cursor: Option<&str>, max_bytes: u32) -> Chunk {
    if log.is_empty() {
        return Chunk::new([], cursor.unwrap_or_default());
    }
    let start = cursor.and_then(|cursor| find(log, cursor)).unwrap_or(0);
    let end = log.len().min(start.saturating_add(max_bytes as usize));
    let chunk = Chunk::new(&log[start..end], cursor_at(log, end));
    // A shorter log is whole, and is that of a new boot.
    match start == 0 && log.len() >= SLID_BYTES {
        true => chunk.after_gap(
            "Nova gives only the last 100 KiB of a console, and this may be less than all",
        ),
        false => chunk,
    }
}

fn cursor_at(log: &[u8], end: usize) -> String {
    let [short, long] = ANCHOR_BYTES.map(|length| anchor_hash(log, end, length));
    format!("{end}-{short}-{long}")
}

fn find(log: &[u8], cursor: &str) -> Option<usize> {
    let mut parts = cursor.split('-').map(str::parse::<u64>);
    let mut next = || parts.next()?.ok();
    let (position, short, long) = (usize::try_from(next()?).ok()?, next()?, next()?);
    let [short_bytes, long_bytes] = ANCHOR_BYTES.map(|length| length.min(position));
    (0..=position.min(log.len())).rev().find(|end| {
        // Near the start of a log that slides, part of the long anchor has gone.
        let is_cut = *end < long_bytes && log.len() >= SLID_BYTES;
        anchor_hash(log, *end, short_bytes) == short
            && (is_cut || anchor_hash(log, *end, long_bytes) == long)
    })
}

fn anchor_hash(log: &[u8], end: usize, length: usize) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(&log[end.saturating_sub(length)..end]);
    hasher.finish()
}
