//! Small values for each VM that survive a power cut. They go when the VM has gone.
//!
//! They are kept as JSON. A key follows the rule for a [job's](super::Job::new).

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Fault;
use crate::provider::Vm;
use crate::{imports, parse};

/// Reads a note, if it was written.
pub fn get<T: DeserializeOwned>(vm: &Vm, key: &str) -> Result<Option<T>, Fault> {
    let Some(note) = imports::note(&vm.uid, key)? else { return Ok(None) };
    let damaged = |cause| Fault::Malformed(format!("a note on {} is damaged: {cause}", vm.name));
    parse::json(key, note.as_bytes()).map(Some).map_err(damaged)
}

/// Writes a note of up to 64 KiB, and returns once it is on disk.
pub fn set(vm: &Vm, key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), Fault> {
    let unfit = |error| Fault::Malformed(format!("the note {key} cannot be JSON: {error}"));
    imports::set_note(&vm.uid, key, &serde_json::to_string(value).map_err(unfit)?)
}
