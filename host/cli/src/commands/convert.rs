//! The `convert` command. It calls neither an agent nor any host that the files name.

use std::path::PathBuf;

use anyhow::{Result, bail};
use shoal_convert::{Conversion, Foreign};
use shoal_model::document::MAX_DOCUMENT_BYTES;

use crate::args::{Format, Global};
use crate::output::{note, print_json, write};

pub(super) fn convert(
    global: &Global,
    paths: &[PathBuf],
    only_remotes: bool,
    has_tart: bool,
) -> Result<()> {
    let mut files = Vec::new();
    for path in paths {
        let (name, bytes) = super::read_input(path, MAX_DOCUMENT_BYTES)?;
        files.push(Foreign::parse(&name, &bytes)?);
    }
    let conversion = convert_and_print_notes(&files, has_tart)?;
    match remotes_advice(&conversion) {
        Some(advice) => note(format!("note: {advice}")),
        None if only_remotes => bail!("the files name no hosts; leave out --remotes"),
        None => {}
    }
    match (global.output, only_remotes) {
        (Format::Json, true) => print_json(&conversion.remotes_to_json()),
        (Format::Json, false) => print_json(&conversion.to_json()),
        (Format::Table, true) => write(conversion.remotes_to_toml().as_bytes()),
        (Format::Table, false) => write(conversion.to_toml().as_bytes()),
    }
}

/// Converts with this process's variables, and prints the notes.
pub(super) fn convert_and_print_notes(files: &[Foreign], has_tart: bool) -> Result<Conversion> {
    let conversion = shoal_convert::convert(files, has_tart, |name| std::env::var(name).ok())?;
    conversion.notes().iter().for_each(|line| note(format!("note: {line}")));
    Ok(conversion)
}

pub(super) fn remotes_advice(conversion: &Conversion) -> Option<String> {
    let names = conversion.remote_names().join(", ");
    (!names.is_empty()).then(|| {
        format!(
            "hosts ({names}) are not applied; add what `shoal convert --remotes` prints to one \
             agent's agent.toml, give each its `capacity`, and run `shoal reload` there"
        )
    })
}
