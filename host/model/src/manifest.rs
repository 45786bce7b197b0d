//! Reads a manifest, whole, before any of it is applied.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::document::{Document, FileError, Invalid, decode, typed};
use crate::image::ImageSpec;
use crate::object::{Spec, is_kind, printed_owner};
use crate::offer::OfferSpec;
use crate::pool::PoolSpec;
use crate::task::TaskSpec;
use crate::{Name, VmSpec, user_data};

/// A file of entries, all of which have been read and checked.
#[derive(Debug)]
pub struct Manifest {
    document: Document,
    entries: Vec<Entry>,
}

/// One object, and where the file has it.
#[derive(Debug)]
pub struct Entry {
    pub kind: &'static str,
    pub name: Name,
    /// The entry in the form that the API takes.
    pub value: Value,
    document: usize,
    path: Vec<String>,
}

const SECTIONS: [&str; 5] = ["image", "vm", "pool", "task", "offer"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sections {
    image: Vec<Value>,
    vm: Vec<Value>,
    pool: Vec<Value>,
    task: Vec<Value>,
    offer: Vec<Value>,
}

impl Manifest {
    /// How many faults are reported at once. Finding the line of each parses the file again.
    pub const MAX_FAULTS: usize = 10;

    /// Parses a manifest. On failure it returns every entry's first fault, so that one pass can
    /// mend them all.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Vec<FileError>> {
        Self::parse_with(file, bytes, |_| Err("there is no folder to read it from".into()))
    }

    /// Parses a manifest that may name other files. `read` gives the content of a `script_file` or
    /// a `user_data_file`.
    pub fn parse_with(
        file: &str,
        bytes: &[u8],
        read: impl Fn(&str) -> Result<Vec<u8>, String>,
    ) -> Result<Self, Vec<FileError>> {
        let mut document = Document::parse(file, bytes).map_err(|fault| vec![fault])?;
        let (mut entries, mut faults, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for (index, value) in std::mem::take(&mut document.values).into_iter().enumerate() {
            let found = find_entries(value).unwrap_or_else(|fault| {
                faults.push((index, fault));
                Vec::new()
            });
            for (path, value) in found {
                match read_entry(value, &read) {
                    Ok((kind, name, value)) if names.insert((kind, name.clone())) => {
                        entries.push(Entry { kind, name, value, document: index, path });
                    }
                    Ok((kind, name, _)) => {
                        let kind = kind.replace("vm", "VM");
                        let message = format!("an earlier {kind} is named {name} too; rename one");
                        faults.push((index, Invalid::at(["name"], message).under(&path)));
                    }
                    Err(fault) => faults.push((index, fault.under(&path))),
                }
            }
        }
        if entries.is_empty() && faults.is_empty() {
            faults.push((
                0,
                Invalid::whole(
                    "it has nothing to apply; add a `vm`, `pool`, `task`, `image` or `offer` entry",
                ),
            ));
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

type Read<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>, String>;

fn read_entry(mut entry: Value, read: Read<'_>) -> Result<(&'static str, Name, Value), Invalid> {
    fn read_object<S: Spec>(entry: Value) -> Result<(&'static str, Name, Value), Invalid> {
        let (uncounted, spec) = (S::uncounted(&entry), S::from_value(entry)?);
        let mut value = serde_json::json!(spec);
        leave_out_counts(&mut value, &uncounted);
        Ok((S::KIND, spec.name(), value))
    }
    fn read_vm(entry: Value) -> Result<(&'static str, Name, Value), Invalid> {
        // The agent needs to know of an owner, so that it does not make a member again without it.
        let status = printed_owner(&entry).map(|(kind, name)| serde_json::json!({ kind: name }));
        let spec = VmSpec::from_value(entry)?;
        let mut value = spec.to_value();
        status.into_iter().for_each(|status| value["status"] = status);
        Ok(("vm", spec.name, value))
    }
    inline_files(&mut entry, read)?;
    match &*entry["kind"].as_str().unwrap_or("vm").trim().to_lowercase() {
        "vm" => read_vm(entry),
        PoolSpec::KIND => read_object::<PoolSpec>(entry),
        TaskSpec::KIND => read_object::<TaskSpec>(entry),
        OfferSpec::KIND => read_object::<OfferSpec>(entry),
        ImageSpec::KIND => read_object::<ImageSpec>(entry),
        _ => Err(Invalid::at(
            ["kind"],
            "only a vm, a pool, a task, an image or an offer can be applied",
        )),
    }
}

/// Removes the default `replicas` from the `uncounted` pools, including those in a task. Only the
/// agent knows whether such a pool already has a count to keep.
fn leave_out_counts(entry: &mut Value, uncounted: &[Name]) {
    let pools = entry.get_mut("pool").and_then(Value::as_array_mut).into_iter().flatten();
    pools.for_each(|pool| leave_out_counts(pool, uncounted));
    if uncounted.iter().any(|name| entry["name"] == **name) {
        entry.as_object_mut().map(|keys| keys.remove("replicas"));
    }
}

/// Replaces `script_file` and `user_data_file` with the files' content, in a VM's entry, a pool's
/// template and each member of a task.
fn inline_files(entry: &mut Value, read: Read<'_>) -> Result<(), Invalid> {
    if let Some(template) = entry.get_mut("template") {
        inline_files(template, read).map_err(|fault| fault.under(&["template"]))?;
    }
    for key in ["vm", "pool"] {
        let members = entry.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten();
        for (at, member) in members.enumerate() {
            inline_files(member, read).map_err(|fault| fault.under(&[key, &at.to_string()]))?;
        }
    }
    let fault = |cause: &str| Invalid::at(["startup", "script_file"], cause);
    if let Some(Value::Object(startup)) = entry.get_mut("startup")
        && let Some(path) = startup.remove("script_file")
    {
        let bytes = read(path.as_str().ok_or_else(|| fault("expected a path"))?)
            .map_err(|cause| fault(&cause))?;
        let text = decode(&bytes).ok_or_else(|| fault("it is not UTF-8 text"))?;
        if startup.insert("script".into(), text.into()).is_some() {
            return Err(fault("give this or `script`, not both"));
        }
    }
    let fault = |cause: &str| Invalid::at(["user_data_file"], cause);
    if let Value::Object(keys) = entry
        && let Some(path) = keys.remove("user_data_file")
    {
        let bytes = read(path.as_str().ok_or_else(|| fault("expected a path"))?);
        let text = bytes.and_then(|bytes| user_data::from_file(&bytes));
        if keys.insert("user_data".into(), text.map_err(|cause| fault(&cause))?.into()).is_some() {
            return Err(fault("give this or `user_data`, not both"));
        }
    }
    Ok(())
}

/// Finds the entries in a manifest, or in what `get -o json` printed. Each then has its `kind`.
fn find_entries(mut value: Value) -> Result<Vec<(Vec<String>, Value)>, Invalid> {
    let lists = if let Some(Value::Array(items)) = value.get_mut("items") {
        let items = std::mem::take(items);
        // A printed list has other keys, such as `next` and `caches`, but they hold no entries.
        let holds_entries = |(key, value): &(&String, &Value)| {
            SECTIONS.contains(&key.as_str())
                || value[0]["name"].is_string()
                || value["name"].is_string()
        };
        if let Some((key, _)) = value.as_object().into_iter().flatten().find(holds_entries) {
            return Err(Invalid::at(
                [key.as_str()],
                "cannot stand beside `items`; put it in another file",
            ));
        }
        vec![("items", items)]
    } else if value.is_null() {
        return Ok(Vec::new());
    } else if value.get("kind").is_some() {
        return Ok(vec![(Vec::new(), value)]);
    } else {
        let Sections { image, vm, pool, task, offer } = typed(value)?;
        SECTIONS.into_iter().zip([image, vm, pool, task, offer]).collect()
    };
    let mut found = Vec::new();
    for (key, items) in lists {
        for (index, mut item) in items.into_iter().enumerate() {
            let path = vec![key.to_owned(), index.to_string()];
            if let Some(keys) = item.as_object_mut().filter(|_| key != "items")
                && keys.insert("kind".into(), key.into()).is_some_and(|given| !is_kind(&given, key))
            {
                return Err(Invalid::at(["kind"], format!("must be \"{key}\" here")).under(&path));
            }
            found.push((path, item));
        }
    }
    Ok(found)
}
