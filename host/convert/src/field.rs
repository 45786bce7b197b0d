//! A field of an object. Reading its value *takes* it, which marks it converted; `look` does not.

use serde_json::Value;
use shoal_model::Count;

use crate::location::{Fault, Location, Result};
use crate::object::Object;

/// One field of a source object, with its location. A field that the object lacks has the value
/// null.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    pub(crate) object: &'a Object,
    pub(crate) value: &'a Value,
    pub(crate) location: Location,
}

impl Object {
    pub(crate) fn root(&self) -> Field<'_> {
        Field { object: self, value: &self.value, location: self.location.clone() }
    }

    pub(crate) fn get(&self, path: &str) -> Field<'_> {
        self.root().get(path)
    }
}

impl<'a> Field<'a> {
    /// Returns the nested field at `path`, which has dots between its keys.
    pub(crate) fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |field, key| field.key(key))
    }

    pub(crate) fn key(&self, key: &str) -> Self {
        Self { object: self.object, value: &self.value[key], location: self.location.join(key) }
    }

    /// Whether the field is set. An empty string is not, because Go writes unset strings that way.
    pub(crate) fn is_given(&self) -> bool {
        !self.value.is_null() && self.value != ""
    }

    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_given() || !other.is_given() { self } else { other }
    }

    pub(crate) fn require(self) -> Result<Self> {
        if self.is_given() { Ok(self) } else { Err(self.fault("is missing or empty; add it")) }
    }

    pub(crate) fn fault(&self, message: impl Into<String>) -> Fault {
        self.location.fault(message)
    }

    /// Marks the field, and everything below it, as converted.
    pub(crate) fn take(&self) {
        if !self.value.is_null() {
            self.object.take(&self.location);
        }
    }

    /// Takes the field only if it equals `text`, and returns whether it did.
    pub(crate) fn take_if(&self, text: &str) -> bool {
        let is_it = self.look().is_some_and(|own| own == text);
        is_it.then(|| self.take()).is_some()
    }

    /// Returns the field's text without marking it as converted.
    pub(crate) fn look(&self) -> Option<String> {
        match self.value {
            Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            Value::Bool(flag) => Some(flag.to_string()),
            Value::Number(number) if !number.is_f64() => Some(number.to_string()),
            _ => None,
        }
    }

    /// Takes the field and returns its trimmed text, which is empty if the field is not given.
    pub(crate) fn text(&self) -> Result<String> {
        self.take();
        match self.value {
            Value::Array(_) | Value::Object(_) => Err(self.fault("expected text; give one value")),
            // Refuse a float, because the parser has already turned a version like 1.10 into 1.1.
            _ if self.value.is_f64() => Err(self.fault("expected text; put the number in quotes")),
            _ => Ok(self.look().unwrap_or_default()),
        }
    }

    /// Takes a number, which may be quoted, since a variable's value is always text.
    pub(crate) fn number<T>(&self, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
        self.take();
        let text = if self.value.is_number() { self.value.to_string() } else { self.text()? };
        self.is_given().then(|| parse(&text).map_err(|cause| self.fault(cause))).transpose()
    }

    pub(crate) fn count(&self) -> Result<Option<u64>> {
        self.number(|text| {
            text.strip_suffix(".0").unwrap_or(text).parse().map(|Count(count)| count)
        })
    }

    /// Takes a boolean. Kubernetes reads YAML 1.1, so `yes` and `on` are true too.
    pub(crate) fn flag(&self) -> Result<Option<bool>> {
        match &*self.text()?.to_lowercase() {
            "" => Ok(None),
            "true" | "yes" | "on" | "y" => Ok(Some(true)),
            "false" | "no" | "off" | "n" => Ok(Some(false)),
            _ => Err(self.fault("expected true or false")),
        }
    }

    pub(crate) fn items(&self) -> Result<Vec<Self>> {
        let item =
            |(at, value)| Self { object: self.object, value, location: self.location.join(at) };
        match self.value {
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ if !self.is_given() => Ok(Vec::new()),
            _ => Err(self.fault("expected a list; begin each item with a dash")),
        }
    }

    pub(crate) fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        match self.value {
            Value::Object(keys) => Ok(keys.keys().map(|key| (&**key, self.key(key))).collect()),
            _ if !self.is_given() => Ok(Vec::new()),
            _ => Err(self.fault("expected keys and values")),
        }
    }
}
