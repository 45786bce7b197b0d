//! The console log. Nova gives only its end, so a position in it slides as the guest writes, and
//! a cursor also holds a hash of the bytes before it.

use std::hash::{DefaultHasher, Hasher};

use serde_json::json;
use shoal_sdk::provider::{Chunk, Error, Result};

use crate::api::Api;

const ANCHOR_BYTES: usize = 256;

pub(crate) fn fetch(api: &Api, id: &str) -> Result<String> {
    let reply =
        api.post(&format!("/servers/{id}/action"), &json!({ "os-getConsoleOutput": {} }))?;
    match reply.status() {
        // It has no host yet, or is not on.
        status if status == 409 || reply.is_gone() => Ok(String::new()),
        403 | 501 => Err(Error::Invalid(format!("there is no console log: {}", reply.cause()))),
        _ => Ok(reply.ok()?.field::<Option<String>>("output")?.unwrap_or_default()),
    }
}

/// What follows `cursor`, or all of a log that no longer has that place.
pub(crate) fn after(log: &[u8], cursor: Option<&str>, max_bytes: u32) -> Chunk {
    if log.is_empty() {
        return Chunk::new([], cursor.unwrap_or_default());
    }
    let start = cursor.and_then(|cursor| find(log, cursor)).unwrap_or(0);
    let end = log.len().min(start.saturating_add(max_bytes as usize));
    Chunk::new(&log[start..end], format!("{end}-{}", anchor(log, end)))
}

fn find(log: &[u8], cursor: &str) -> Option<usize> {
    let (position, hash) = cursor.split_once('-')?;
    let (position, hash) = (position.parse::<usize>().ok()?, hash.parse::<u64>().ok()?);
    (0..=position.min(log.len())).rev().find(|end| anchor(log, *end) == hash)
}

fn anchor(log: &[u8], end: usize) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(&log[end.saturating_sub(ANCHOR_BYTES)..end]);
    hasher.finish()
}
