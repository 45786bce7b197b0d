//! One object of another system. It remembers which fields were taken, to list the rest.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::Value;
use shoal_model::clip;

use crate::location::Location;

/// The annotation in which kubectl keeps a copy of the whole object.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// One object of another system, such as a Kubernetes resource.
pub(crate) struct Object {
    pub(crate) location: Location,
    pub(crate) value: Value,
    /// The fields that have been converted, as paths from the top of the document.
    pub(crate) taken: RefCell<BTreeSet<Vec<String>>>,
}

impl Object {
    /// Wraps a parsed object. Messages about the object name it by its kind and name.
    pub(crate) fn new(value: Value, mut location: Location) -> Self {
        let name = value["metadata"]["name"].as_str().or(value["name"].as_str());
        let title = Vec::from_iter(value["kind"].as_str().into_iter().chain(name)).join(" ");
        location.title =
            (!title.is_empty()).then(|| clip(title.escape_debug().to_string(), 200).into());
        Self { location, value, taken: RefCell::default() }
    }

    /// Moves the items out of a list, which leaves nothing of them to report.
    pub(crate) fn take_items(&mut self) -> (Value, Location) {
        let location = Location { title: None, ..self.location.join("items") };
        self.take(&location);
        (self.value["items"].take(), location)
    }

    pub(crate) fn take(&self, location: &Location) {
        self.taken.borrow_mut().insert(location.path.clone());
    }

    pub(crate) fn is(&self, kind: &str) -> bool {
        self.value["kind"] == kind
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.value["metadata"]["name"] == name
    }

    /// Whether this object can refer to `other`. An object with no namespace matches any, since it
    /// would get the namespace of the command that applies it.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|one| one.value["metadata"]["namespace"].as_str());
        own.zip(other).is_none_or(|(own, other)| own == other)
    }

    pub(crate) fn is_used(&self) -> bool {
        !self.taken.borrow().is_empty()
    }
}
