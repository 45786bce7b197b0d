//! Converts a set of files whole, and checks the result with shoal's own manifest reader.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use shoal_model::document::{FileError, Invalid};
use shoal_model::manifest::{Entry, Manifest};

use crate::Foreign;
use crate::draft::Draft;
use crate::location::{Fault, Faults, Location};
use crate::object::Object;
use crate::output::Output;
use crate::scope::Scope;
use crate::sources::SOURCES;
use crate::variables::Variables;

/// The kinds of entry, in the order that they are printed.
const KINDS: [&str; 5] = ["image", "vm", "pool", "task", "offer"];

/// The result of a conversion: manifest entries, remotes, or both.
#[derive(Debug)]
pub struct Conversion {
    output: Output,
    /// `None` if the files gave only remotes.
    manifest: Option<Manifest>,
}

/// Converts the files together, so a document may refer to one in any other file. `variable` looks
/// up the value of a `${NAME}`.
pub fn convert(
    files: &[Foreign],
    has_tart: bool,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Conversion, Faults> {
    let (objects, mut output) = (read_objects(files, &variable)?, Output::default());
    Scope { sources: SOURCES, objects: &objects, is_task: false, has_tart }
        .convert_all(&mut output);
    if !output.faults.is_empty() {
        return Err(output.faults.into_iter().collect());
    }
    // Drop repeated notes, which arise when two pools use one template.
    let mut seen = HashSet::new();
    output.notes.retain(|note| seen.insert(note.clone()));
    let mut conversion = Conversion { output, manifest: None };
    if !conversion.output.entries.is_empty() {
        conversion.manifest = Some(conversion.check()?);
    } else if conversion.output.remotes.names().is_empty() {
        let mut lines = conversion.output.notes;
        lines.truncate(Manifest::MAX_FAULTS);
        lines.push(format!("nothing was converted; the kinds that are: {}", SOURCES.kinds()));
        return Err(Faults(lines));
    }
    Ok(conversion)
}

fn read_objects(
    files: &[Foreign],
    lookup: &dyn Fn(&str) -> Option<String>,
) -> Result<Vec<Object>, Faults> {
    let (mut variables, mut objects, mut faults) = (Variables::new(lookup), Vec::new(), Vec::new());
    for Foreign(file) in files {
        for (document, value) in file.values().iter().enumerate() {
            let location = Location { file: file.clone(), document, path: Vec::new(), title: None };
            faults.extend(
                SOURCES.gather(variables.fill(value, &location), location, &mut objects).err(),
            );
        }
    }
    faults.splice(..0, variables.into_faults());
    if faults.is_empty() { Ok(objects) } else { Err(faults.into_iter().collect()) }
}

impl Conversion {
    /// What was left out, and what the user should know or do. Each is one line.
    pub fn notes(&self) -> &[String] {
        &self.output.notes
    }

    /// The entries of the manifest that [`Self::to_toml`] returns.
    pub fn entries(&self) -> &[Entry] {
        self.manifest.as_ref().map_or(&[], Manifest::entries)
    }

    /// Traces a fault that the cluster found in one of [`Self::entries`] back to its source file.
    pub fn blame(&self, entry: &Entry, invalid: Invalid) -> FileError {
        let mut alike = self.entries().iter().filter(|one| one.kind == entry.kind);
        let at = alike.position(|one| one.name == entry.name);
        let draft = at.and_then(|at| self.output.of_kind(entry.kind).nth(at));
        draft.expect("the entry is one of its own").blame(entry.kind, &invalid).locate()
    }

    /// Returns the manifest, followed by the remotes as a comment. With no entries, it returns the
    /// remotes uncommented.
    pub fn to_toml(&self) -> String {
        let (manifest, remotes) = (self.entries_to_toml(), self.remotes_to_toml());
        if manifest.is_empty() || remotes.is_empty() {
            return manifest + &remotes;
        }
        let lines = remotes.lines().map(|line| format!("{}\n", format!("# {line}").trim_end()));
        let heading = "# For agent.toml. `shoal convert --remotes` prints these lines alone.";
        format!("{manifest}\n{heading}\n#\n{}", String::from_iter(lines))
    }

    /// Returns the manifest, or the remotes if there are no entries.
    pub fn to_json(&self) -> Value {
        if self.manifest.is_none() {
            return self.remotes_to_json();
        }
        let of = |kind| Vec::from_iter(self.output.of_kind(kind).map(Draft::to_value));
        KINDS.into_iter().map(|kind| (kind, of(kind))).filter(|(_, all)| !all.is_empty()).collect()
    }

    /// The hosts that the files describe, which only `agent.toml` can add.
    pub fn remote_names(&self) -> Vec<&str> {
        self.output.remotes.names()
    }

    pub fn remotes_to_toml(&self) -> String {
        self.output.remotes.to_toml()
    }

    pub fn remotes_to_json(&self) -> Value {
        self.output.remotes.to_json()
    }

    fn entries_to_toml(&self) -> String {
        let entries = KINDS.into_iter().flat_map(|kind| {
            self.output.of_kind(kind).map(move |entry| {
                let list = BTreeMap::from([(kind, [entry])]);
                toml::to_string(&list).expect("a draft has no null")
            })
        });
        Vec::from_iter(entries).join("\n")
    }

    fn check(&self) -> Result<Manifest, Faults> {
        let text = self.entries_to_toml();
        Manifest::parse("the converted manifest.toml", text.as_bytes()).map_err(|faults| {
            let traced = faults.iter().map(|fault| self.trace(fault.invalid()));
            let as_found = || Faults(faults.iter().map(ToString::to_string).collect());
            traced.collect::<Option<Faults>>().unwrap_or_else(as_found)
        })
    }

    /// Traces a fault to its source field. Returns `None` if it concerns the whole manifest, as a
    /// size limit does.
    fn trace(&self, Invalid { path, message }: &Invalid) -> Option<Fault> {
        let [kind, at, path @ ..] = &path[..] else { return None };
        let draft = self.output.of_kind(kind).nth(at.parse().ok()?)?;
        Some(draft.blame(kind, &Invalid { path: path.into(), message: message.clone() }))
    }
}
