//! Reads a policy's settings as they were meant.
//!
//! `--set rack=7` cannot know the setting's type, so it sends a number. The type is known here.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::{Error, Value};

use super::item::Item;

#[derive(Clone, Copy)]
pub(crate) struct Lenient<'a> {
    value: &'a Value,
    place: Place<'a>,
}

/// Only a whole setting can be given by `--set`, so advice depends on where a value is.
#[derive(Clone, Copy)]
enum Place<'a> {
    Root,
    Setting(&'a str),
    Nested,
}

impl<'a> Lenient<'a> {
    pub(crate) fn new(settings: &'a Value) -> Self {
        Self { value: settings, place: Place::Root }
    }

    fn entry(self, key: &'a str, value: &'a Value) -> (&'a str, Self) {
        let is_setting = matches!(self.place, Place::Root);
        (key, Self { value, place: if is_setting { Place::Setting(key) } else { Place::Nested } })
    }

    fn not_text(self) -> Error {
        let advice = match self.place {
            Place::Setting(key) => format!("quote it, as in --set '{key}=\"1.10\"'"),
            _ => "put it in double quotes".into(),
        };
        Error::custom(format!("{} is a number, and text is needed; {advice}", self.value))
    }

    fn not_a_list(self) -> Error {
        let advice = match self.place {
            Place::Setting(key) => format!("write --set {key}=a,b or --set '{key}=[\"a\",\"b\"]'"),
            _ => "give a list, or leave out the brackets".into(),
        };
        Error::custom(format!("this is text that begins with `[`, and not a list; {advice}"))
    }
}

impl<'de> IntoDeserializer<'de, Error> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Array(items) => {
                let nested = |value| Self { value, place: Place::Nested };
                SeqDeserializer::new(items.iter().map(nested)).deserialize_any(visitor)
            }
            Value::Object(entries) => {
                let entries = entries.iter().map(|(key, value)| self.entry(key, value));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            // 1.10 has already become 1.1, so it would be the wrong text.
            Value::Number(number) if number.is_f64() => Err(self.not_text()),
            Value::Number(_) | Value::Bool(_) => visitor.visit_string(self.value.to_string()),
            other => other.deserialize_string(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_string(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            // What a shell leaves of a JSON list that was not quoted.
            Value::String(text) if text.trim_start().starts_with('[') => Err(self.not_a_list()),
            Value::String(text) => {
                let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
                SeqDeserializer::new(items.map(Item)).deserialize_any(visitor)
            }
            Value::Number(_) | Value::Bool(_) => {
                SeqDeserializer::new(std::iter::once(self)).deserialize_any(visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value.as_object().map(|entries| entries.keys().next()) {
            Some(None) => visitor.visit_unit(),
            Some(Some(key)) => Err(Error::unknown_field(key, &[])),
            None => self.value.deserialize_unit(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.value.deserialize_enum(name, variants, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf unit tuple
        tuple_struct map struct identifier ignored_any
    }
}
