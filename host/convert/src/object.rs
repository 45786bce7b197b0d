//! One object of another system. It remembers which fields were taken, to list the rest.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::Value;
use shoal_model::clip;

use crate::place::Place;

/// The annotation in which kubectl keeps a copy of the whole object.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub(crate) struct Object {
    pub(crate) place: Place,
    pub(crate) value: Value,
    /// The fields that have been converted, as paths from the top of the document.
    pub(crate) taken: RefCell<BTreeSet<Vec<String>>>,
}

impl Object {
    /// Messages about the object name it by its kind and name.
    pub(crate) fn new(value: Value, mut place: Place) -> Self {
        let name = value["metadata"]["name"].as_str().or(value["name"].as_str());
        let title = Vec::from_iter(value["kind"].as_str().into_iter().chain(name)).join(" ");
        place.title =
            (!title.is_empty()).then(|| clip(title.escape_debug().to_string(), 200).into());
        Self { place, value, taken: RefCell::default() }
    }

    /// Moves the items out of a list, which leaves nothing of them to report.
    pub(crate) fn take_items(&mut self) -> (Value, Place) {
        let place = Place { title: None, ..self.place.join("items") };
        self.take(&place);
        (self.value["items"].take(), place)
    }

    pub(crate) fn take(&self, place: &Place) {
        self.taken.borrow_mut().insert(place.path.clone());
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
