//! Reads a manifest, whole, before any of it is applied.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::VmSpec;
use crate::document::{Document, FileError, Invalid, decode, typed};

#[derive(Debug)]
pub struct Manifest {
    document: Document,
    entries: Vec<Entry>,
}

/// One VM, and where the file has it.
#[derive(Debug)]
pub struct Entry {
    pub spec: VmSpec,
    document: usize,
    path: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sections {
    #[serde(default)]
    vm: Vec<Value>,
}

impl Manifest {
    /// How many faults are reported at once. Finding the line of each parses the file again.
    pub const MAX_FAULTS: usize = 10;

    /// Returns every entry's first fault, so that one pass can mend them all.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Vec<FileError>> {
        Self::parse_with(file, bytes, |_| Err("there is no folder to read it from".into()))
    }

    /// `read` gives the content of a `script_file`.
    pub fn parse_with(
        file: &str,
        bytes: &[u8],
        read: impl Fn(&str) -> Result<Vec<u8>, String>,
    ) -> Result<Self, Vec<FileError>> {
        let mut document = Document::parse(file, bytes).map_err(|fault| vec![fault])?;
        let (mut entries, mut faults, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for (index, value) in std::mem::take(&mut document.values).into_iter().enumerate() {
            let found = split(value).unwrap_or_else(|fault| {
                faults.push((index, fault));
                Vec::new()
            });
            for (path, value) in found {
                match inline_script(value, &read).and_then(VmSpec::from_value) {
                    Ok(spec) if names.insert(spec.name.clone()) => {
                        entries.push(Entry { spec, document: index, path });
                    }
                    Ok(spec) => {
                        let message =
                            format!("an earlier VM is named {} too; rename one", spec.name);
                        faults.push((index, Invalid::at(["name"], message).under(&path)));
                    }
                    Err(fault) => faults.push((index, fault.under(&path))),
                }
            }
        }
        if entries.is_empty() && faults.is_empty() {
            faults.push((0, Invalid::whole("it has nothing to apply; add a `vm` entry")));
        }
        if faults.is_empty() {
            return Ok(Self { document, entries });
        }
        let first = faults.into_iter().take(Self::MAX_FAULTS);
        Err(first.map(|(index, fault)| document.blame(index, fault)).collect())
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Places a fault that the cluster found in an entry.
    pub fn blame(&self, entry: &Entry, invalid: Invalid) -> FileError {
        self.document.blame(entry.document, invalid.under(&entry.path))
    }
}

fn inline_script(
    mut entry: Value,
    read: impl Fn(&str) -> Result<Vec<u8>, String>,
) -> Result<Value, Invalid> {
    let fault = |cause: &str| Invalid::at(["startup", "script_file"], cause);
    if let Some(Value::Object(startup)) = entry.get_mut("startup")
        && let Some(path) = startup.remove("script_file")
    {
        let bytes = read(path.as_str().ok_or_else(|| fault("expected a path"))?)
            .map_err(|cause| fault(&cause))?;
        // A shell would take a carriage return as part of each line.
        let text =
            decode(&bytes).ok_or_else(|| fault("it is not UTF-8 text"))?.replace("\r\n", "\n");
        if startup.insert("script".into(), text.into()).is_some() {
            return Err(fault("give this or `script`, not both"));
        }
    }
    Ok(entry)
}

/// Finds the entries in a manifest, or in what `get -o json` printed.
fn split(mut value: Value) -> Result<Vec<(Vec<String>, Value)>, Invalid> {
    let (key, items) = if let Some(Value::Array(items)) = value.get_mut("items") {
        ("items", std::mem::take(items))
    } else if value.is_null() {
        return Ok(Vec::new());
    } else if value.get("kind").is_some() {
        return Ok(vec![(Vec::new(), value)]);
    } else {
        ("vm", typed::<Sections>(value)?.vm)
    };
    let place = |(index, item): (usize, Value)| (vec![key.to_owned(), index.to_string()], item);
    Ok(items.into_iter().enumerate().map(place).collect())
}
