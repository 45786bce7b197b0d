//! One object of another system. It remembers which fields were taken, to list the rest.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::Value;
use shoal_model::clip;

use crate::field::Field;
use crate::foreign::{is_foreign, is_list};
use crate::place::{Place, Result, show};

pub(crate) struct Object {
    pub(crate) place: Place,
    pub(crate) value: Value,
    /// Paths from the top of its document.
    taken: RefCell<BTreeSet<Vec<String>>>,
}

impl Object {
    /// Adds the objects in a value: itself, or a list's items.
    pub(crate) fn gather(mut value: Value, mut place: Place, into: &mut Vec<Self>) -> Result<()> {
        if let Value::Array(items) = value {
            let mut items = items.into_iter().enumerate();
            return items.try_for_each(|(at, item)| Self::gather(item, place.join(at), into));
        } else if value.is_null() {
            return Ok(());
        } else if !is_foreign(&value) {
            let advice = "add them, or keep entries of shoal's own in another file";
            return Err(place.fault(format!("it has no `apiVersion` and `kind`; {advice}")));
        }
        let name = value["metadata"]["name"].as_str().or(value["name"].as_str());
        let title = Vec::from_iter(value["kind"].as_str().into_iter().chain(name)).join(" ");
        place.title =
            (!title.is_empty()).then(|| clip(title.escape_debug().to_string(), 200).into());
        let items = is_list(&value).then(|| value["items"].take());
        let object = Self { place: place.clone(), value, taken: RefCell::default() };
        let place = Place { title: None, ..place.join("items") };
        items.iter().for_each(|_| object.take(&place));
        into.push(object);
        items.map_or(Ok(()), |items| Self::gather(items, place, into))
    }

    pub(crate) fn root(&self) -> Field<'_> {
        Field { object: self, value: &self.value, place: self.place.clone() }
    }

    pub(crate) fn get(&self, path: &str) -> Field<'_> {
        self.root().get(path)
    }

    pub(crate) fn is(&self, kind: &str) -> bool {
        self.value["kind"] == kind
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.value["metadata"]["name"] == name
    }

    /// Whether it can refer to `other`. One with no namespace would be given that of the command.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|one| one.value["metadata"]["namespace"].as_str());
        own.zip(other).is_none_or(|(own, other)| own == other)
    }

    pub(crate) fn take(&self, place: &Place) {
        self.taken.borrow_mut().insert(place.path.clone());
    }

    pub(crate) fn is_used(&self) -> bool {
        !self.taken.borrow().is_empty()
    }

    /// A note on all that was not taken, if anything is left.
    pub(crate) fn leftovers(&self) -> Option<String> {
        if !self.is_used() {
            return Some(self.place.note("not converted: it has no meaning in shoal"));
        }
        // They are how it was found.
        for key in ["apiVersion", "kind", "metadata.name"] {
            self.get(key).take();
        }
        let mut left = Vec::new();
        self.find_left(&self.value, &self.place, &mut left);
        let note = || format!("left out, with no meaning in shoal: {}", left.join(", "));
        (!left.is_empty()).then(|| self.place.note(note()))
    }

    fn find_left(&self, value: &Value, place: &Place, left: &mut Vec<String>) {
        let taken = self.taken.borrow();
        // What was taken below a path comes right after it in the order.
        match taken.range(place.path.clone()..).next().filter(|path| path.starts_with(&place.path))
        {
            Some(path) if *path == place.path => {}
            Some(_) => {
                for (at, item) in value.as_array().into_iter().flatten().enumerate() {
                    self.find_left(item, &place.join(at), left);
                }
                for (key, item) in value.as_object().into_iter().flatten() {
                    self.find_left(item, &place.join(key), left);
                }
            }
            None if is_empty(value) => {}
            None => left.push(show(&place.path[self.place.path.len()..])),
        }
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_empty),
        Value::Object(entries) => entries.values().all(is_empty),
        _ => false,
    }
}
