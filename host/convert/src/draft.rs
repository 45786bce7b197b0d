//! A manifest entry that is being built. Each part remembers the source field that it came from.

use serde::{Serialize, Serializer};
use serde_json::Value;
use shoal_model::document::Invalid;

use crate::field::Field;
use crate::location::{Fault, Location, Result, show};

/// A value, table or list in an entry. Keys are printed in the order that they were set.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    pub(crate) location: Location,
    shape: Shape,
    /// A table's values by key, or a list's items keyed by their index.
    parts: Vec<(String, Draft)>,
}

#[derive(Clone, Debug)]
enum Shape {
    Value(Value),
    Table,
    List,
}

impl Draft {
    pub(crate) fn table(from: &Field<'_>) -> Self {
        Self { location: from.location.clone(), shape: Shape::Table, parts: Vec::new() }
    }

    pub(crate) fn value(from: &Field<'_>, value: impl Into<Value>) -> Self {
        Self { shape: Shape::Value(value.into()), ..Self::table(from) }
    }

    /// Starts a table whose `name` key is copied from the field `name`, which is required.
    pub(crate) fn named(from: &Field<'_>, name: Field<'_>) -> Result<Self> {
        let mut entry = Self::table(from);
        entry.copy("name", &name.require()?)?;
        Ok(entry)
    }

    /// Stores `part` at `path`. In all of these methods, `path` is keys joined by dots.
    pub(crate) fn put(&mut self, path: &str, part: Self) {
        *self.at(path) = part;
    }

    pub(crate) fn set(&mut self, path: &str, from: &Field<'_>, value: impl Into<Value>) {
        self.put(path, Self::value(from, value));
    }

    /// Copies a field's text to `path`, unless the text is empty.
    pub(crate) fn copy(&mut self, path: &str, from: &Field<'_>) -> Result<()> {
        let text = from.text()?;
        if !text.is_empty() {
            self.set(path, from, text);
        }
        Ok(())
    }

    /// Sets one key of a table to a field's text, even if that is empty. The key may have dots.
    pub(crate) fn copy_entry(&mut self, path: &str, key: &str, from: &Field<'_>) -> Result<()> {
        *self.at(path).key(key) = Self::value(from, from.text()?);
        Ok(())
    }

    pub(crate) fn copy_entries(&mut self, path: &str, from: &Field<'_>) -> Result<()> {
        from.entries()?.iter().try_for_each(|(key, field)| self.copy_entry(path, key, field))
    }

    pub(crate) fn push(&mut self, path: &str, item: Self) {
        let list = self.at(path);
        list.shape = Shape::List;
        list.parts.push((list.parts.len().to_string(), item));
    }

    /// Adds a field's text to a list, if it has any.
    pub(crate) fn push_text(&mut self, path: &str, from: &Field<'_>) -> Result<()> {
        let text = from.text()?;
        if !text.is_empty() {
            self.push(path, Self::value(from, text));
        }
        Ok(())
    }

    pub(crate) fn at(&mut self, path: &str) -> &mut Self {
        path.split('.').fold(self, Self::key)
    }

    pub(crate) fn key(&mut self, key: &str) -> &mut Self {
        let at = self.parts.iter().position(|(own, _)| own == key).unwrap_or_else(|| {
            let table =
                Self { location: self.location.clone(), shape: Shape::Table, parts: Vec::new() };
            self.parts.push((key.into(), table));
            self.parts.len() - 1
        });
        &mut self.parts[at].1
    }

    pub(crate) fn parts(&self) -> &[(String, Self)] {
        &self.parts
    }

    pub(crate) fn to_value(&self) -> Value {
        serde_json::json!(self)
    }

    /// Traces a fault in the entry to its source field, or to the nearest parent that has one.
    pub(crate) fn blame(&self, kind: &str, Invalid { path, message }: &Invalid) -> Fault {
        // A provider's fault puts an index inside the key, as in `volumes[0]`, so split it off.
        let steps = path.iter().flat_map(|step| step.split(['[', ']']).filter(|it| !it.is_empty()));
        let mut part = self;
        for step in steps {
            let Some((_, next)) = part.parts.iter().find(|(key, _)| key == step) else { break };
            part = next;
        }
        let whole = Vec::from_iter([kind.to_owned()].into_iter().chain(path.iter().cloned()));
        part.location.fault(format!("as {}: {message}", show(&whole)))
    }
}

impl Serialize for Draft {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.shape {
            Shape::Value(value) => value.serialize(serializer),
            Shape::Table => serializer.collect_map(self.parts.iter().map(|(key, it)| (key, it))),
            Shape::List => serializer.collect_seq(self.parts.iter().map(|(_, item)| item)),
        }
    }
}
