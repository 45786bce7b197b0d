//! The serial console, as one log across boots. A cursor is `BOOT:OFFSET`.

use shoal_sdk::agent::Fault;
use shoal_sdk::provider::{Chunk, Error, Result, Vm};

use crate::lifecycle::{boots, job};

pub(crate) fn read(vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk> {
    let mut cursor = cursor.unwrap_or("0:0").to_owned();
    let (from_boot, from_offset) =
        parse(&cursor).ok_or_else(|| Error::Invalid(format!("{cursor:?} is not a cursor")))?;
    for boot in boots(&vm.uid)?.into_iter().filter(|boot| *boot >= from_boot) {
        let offset = if boot == from_boot { from_offset } else { 0 };
        let chunk = match job(&vm.uid, boot).read(offset, max_bytes) {
            // This boot's job has been removed since it was listed.
            Err(Fault::NotFound(_)) => continue,
            outcome => outcome?,
        };
        cursor = format!("{boot}:{}", chunk.next);
        if !chunk.data.is_empty() {
            return Ok(Chunk::new(chunk.data, cursor));
        }
    }
    Ok(Chunk::new([], cursor))
}

fn parse(cursor: &str) -> Option<(u32, u64)> {
    let (boot, offset) = cursor.split_once(':')?;
    Some((boot.parse().ok()?, offset.parse().ok()?))
}
