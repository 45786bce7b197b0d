//! Finds the objects in a document, and hands each to the converter for its kind.

use serde_json::Value;

use crate::leftovers;
use crate::location::{Fault, Location, Result};
use crate::object::Object;
use crate::output::Output;

type Recognise = fn(&Value) -> bool;
/// Converts an object, taking the fields that it uses. The other fields are listed in the notes.
type Convert = fn(&Object, &Scope<'_>, &mut Output) -> Result<()>;

/// The kinds that convert. Each begins with the name that users see, which is empty for a kind that
/// converts only as part of another.
#[derive(Clone, Copy)]
pub(crate) struct Sources(pub(crate) &'static [(&'static str, Recognise, Convert)]);

/// The objects that can refer to each other: those of all the files, or of one task.
pub(crate) struct Scope<'a> {
    pub(crate) sources: Sources,
    pub(crate) objects: &'a [Object],
    pub(crate) is_task: bool,
    /// Orchard's defaults name a Mac, so they apply only in a cluster that has a tart host.
    pub(crate) has_tart: bool,
}

impl Sources {
    /// The names of the kinds, for a message.
    pub(crate) fn kinds(self) -> String {
        Vec::from_iter(self.names()).join(", ")
    }

    fn names(self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(name, ..)| *name).filter(|name| !name.is_empty())
    }

    /// Whether a value is an object of another system, or a list that has one.
    pub(crate) fn is_foreign(self, value: &Value) -> bool {
        if let Value::Array(items) = value {
            return items.iter().any(|item| self.is_foreign(item));
        }
        let is_kubernetes = value["apiVersion"].is_string() && value["kind"].is_string();
        is_kubernetes || is_list(value) || self.0.iter().any(|(_, recognise, _)| recognise(value))
    }

    /// Adds the objects in a value: the value itself, and a list's items.
    pub(crate) fn gather(
        self,
        value: Value,
        location: Location,
        into: &mut Vec<Object>,
    ) -> Result<()> {
        if let Value::Array(items) = value {
            let mut items = items.into_iter().enumerate();
            return items.try_for_each(|(at, item)| self.gather(item, location.join(at), into));
        } else if value.is_null() {
            return Ok(());
        } else if !self.is_foreign(&value) {
            let advice = "add them, or keep entries of shoal's own in another file";
            return Err(location.fault(format!("it has no `apiVersion` and `kind`; {advice}")));
        }
        let mut object = Object::new(value, location);
        let items = is_list(&object.value).then(|| object.take_items());
        into.push(object);
        items.map_or(Ok(()), |(items, location)| self.gather(items, location, into))
    }

    /// Returns a fault if the kind differs from a known one only in case or surrounding
    /// punctuation. Without this check, a misspelt kind would be passed over as one that has no
    /// meaning in shoal.
    fn find_misspelling(self, object: &Object) -> Option<Fault> {
        let kind = object.value["kind"].as_str()?;
        let word = kind.trim_matches(|c: char| !c.is_alphanumeric());
        let meant = self.names().find(|name| *name != kind && name.eq_ignore_ascii_case(word))?;
        Some(object.get("kind").fault(format!("unknown kind; did you mean `{meant}`?")))
    }
}

impl<'a> Scope<'a> {
    pub(crate) fn convert_all(&self, out: &mut Output) {
        for (_, recognise, convert) in self.sources.0 {
            for object in self.objects.iter().filter(|it| recognise(&it.value)) {
                if let Err(fault) = convert(object, self, out) {
                    out.faults.push(fault);
                }
            }
        }
        out.faults.extend(self.objects.iter().filter_map(|it| self.sources.find_misspelling(it)));
        out.notes.extend(self.objects.iter().filter_map(leftovers::note));
    }

    /// The objects of a kind that `from` can refer to.
    pub(crate) fn beside(&self, from: &Object, kind: &str) -> Vec<&'a Object> {
        self.objects.iter().filter(|one| one.is(kind) && one.is_beside(from)).collect()
    }

    pub(crate) fn find(&self, from: &Object, kind: &str, name: &str) -> Option<&'a Object> {
        self.beside(from, kind).into_iter().find(|one| one.is_named(name))
    }
}

/// Kubernetes' `List`, or a typed one such as `WorkerList`.
fn is_list(value: &Value) -> bool {
    value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value["items"].is_array()
}
