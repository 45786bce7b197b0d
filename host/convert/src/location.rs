//! Where in its file something is, for faults and notes.

use std::fmt::Display;
use std::sync::Arc;

use shoal_model::document::{Document, FileError, Invalid};
use shoal_model::manifest::Manifest;

/// Why nothing was converted, with one cause to a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct Faults(pub(crate) Vec<String>);

/// Where a value is: its file, the document in that file, and its path in the document.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    pub(crate) file: Arc<Document>,
    pub(crate) document: usize,
    pub(crate) path: Vec<String>,
    /// The kind and name of the enclosing object, once they are known.
    pub(crate) title: Option<Arc<str>>,
}

/// An error message, and the location in a source file that it is about.
#[derive(Debug)]
pub(crate) struct Fault(Location, String);

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

impl Location {
    pub(crate) fn join(&self, step: impl ToString) -> Self {
        let mut location = self.clone();
        location.path.push(step.to_string());
        location
    }

    pub(crate) fn fault(&self, message: impl Into<String>) -> Fault {
        Fault(self.clone(), message.into())
    }

    pub(crate) fn note(&self, text: impl Display) -> String {
        let parts = [self.file.name(), self.title.as_deref().unwrap_or(""), &show(&self.path)];
        let parts = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty()));
        format!("{}: {text}", parts.join(": "))
    }
}

impl Fault {
    /// Turns the fault into an error that names its line. Finding the line parses the file again,
    /// so it is left until the fault is shown.
    pub(crate) fn locate(self) -> FileError {
        let Self(Location { file, document, path, title }, mut message) = self;
        message.extend(title.map(|title| format!(" (in {title})")));
        file.blame(document, Invalid { path, message })
    }
}

impl FromIterator<Fault> for Faults {
    fn from_iter<I: IntoIterator<Item = Fault>>(faults: I) -> Self {
        let first = faults.into_iter().take(Manifest::MAX_FAULTS);
        let mut lines = Vec::from_iter(first.map(|fault| fault.locate().to_string()));
        // Each pool that uses a faulty template reports the same fault.
        lines.dedup();
        Self(lines)
    }
}

/// A path as faults write it: `spec.volumes[0].id`.
pub(crate) fn show(path: &[String]) -> String {
    let text = Invalid { path: path.into(), message: String::new() }.to_string();
    text.trim_end_matches(": ").to_owned()
}
