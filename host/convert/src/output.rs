//! What the sources have made so far.

use std::fmt::Display;

use crate::draft::Draft;
use crate::field::Field;
use crate::location::Fault;
use crate::remotes::Remotes;

/// The entries, remotes, notes and faults that the converters have made so far.
#[derive(Debug, Default)]
pub(crate) struct Output {
    /// Each entry with its kind, which is its key in a manifest.
    pub(crate) entries: Vec<(&'static str, Draft)>,
    pub(crate) remotes: Remotes,
    pub(crate) notes: Vec<String>,
    pub(crate) faults: Vec<Fault>,
}

impl Output {
    pub(crate) fn add(&mut self, kind: &'static str, entry: Draft) {
        self.entries.push((kind, entry));
    }

    pub(crate) fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Draft> {
        self.entries.iter().filter(move |(own, _)| *own == kind).map(|(_, entry)| entry)
    }

    pub(crate) fn note(&mut self, field: &Field<'_>, text: impl Display) {
        self.notes.push(field.location.note(text));
    }

    /// If the field is given, notes why it was not converted, in place of the generic leftover
    /// note.
    pub(crate) fn decline(&mut self, field: &Field<'_>, reason: impl Display) {
        if field.is_given() {
            field.take();
            self.note(field, format!("not converted: {reason}"));
        }
    }
}
