//! Reads and checks an image's entry.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::Name;
use crate::document::{Invalid, typed, typed_entry};
use crate::image::{ImageRef, ImageSpec};
use crate::object::{Spec, strip};

const MAX_REFS: usize = 64;
const MAX_REF_BYTES: usize = 2048;

#[derive(Deserialize)]
#[serde(expecting = "an image's keys and values")]
struct ImageInput {
    name: Name,
    version: Name,
    refs: BTreeMap<Name, Value>,
}

pub(crate) fn read_image(mut entry: Value) -> Result<ImageSpec, Invalid> {
    strip(&mut entry, ImageSpec::KIND)?;
    let ImageInput { name, version, refs } = typed_entry(entry)?;
    let refs = refs.into_iter().map(read_ref).collect::<Result<_, _>>()?;
    check(ImageSpec { name, version, refs })
}

fn read_ref((key, given): (Name, Value)) -> Result<(Name, ImageRef), Invalid> {
    let read = if given.is_object() { typed(given).map(ImageRef::Keys) } else { typed(given) };
    read.map_err(|fault| fault.under(&["refs", &key])).map(|one| (key, one))
}

fn check(spec: ImageSpec) -> Result<ImageSpec, Invalid> {
    for (key, text) in [("name", &spec.name), ("version", &spec.version)] {
        if text.contains(':') || text.len() > 50 {
            let rule = "takes up to 50 characters, and no `:`, since VMs write NAME:VERSION";
            return Err(Invalid::at([key], rule));
        }
    }
    if !(1..=MAX_REFS).contains(&spec.refs.len()) {
        let rule = format!("give 1 to {MAX_REFS}, each under a remote's or a plugin's name");
        return Err(Invalid::at(["refs"], rule));
    }
    let is_unfit = |text: &String| text.trim().is_empty() || text.len() > MAX_REF_BYTES;
    match spec.to_refs().iter().find(|(_, text)| is_unfit(text)) {
        None => Ok(spec),
        Some((key, _)) => {
            let rule = format!("give a reference or an `id`, of up to {MAX_REF_BYTES} bytes");
            Err(Invalid::at(["refs", key], rule))
        }
    }
}
