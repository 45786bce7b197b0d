//! Reads settings and options as they were meant.
//!
//! `--set rack=7` cannot know the setting's type, so it sends a number. The type is known here.
//! Nor does it matter that a number or a bool is quoted, or what case a choice is in.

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
    /// In a file, which has its own ways to write text and lists.
    Written,
}

impl<'a> Lenient<'a> {
    pub(crate) fn new(settings: &'a Value) -> Self {
        Self { value: settings, place: Place::Root }
    }

    pub(crate) fn written(value: &'a Value) -> Self {
        Self { value, place: Place::Written }
    }

    fn nested(self, value: &'a Value) -> Self {
        Self { value, place: if self.is_written() { Place::Written } else { Place::Nested } }
    }

    fn is_written(self) -> bool {
        matches!(self.place, Place::Written)
    }

    fn entry(self, key: &'a str, value: &'a Value) -> (Item<'a>, Self) {
        match self.place {
            Place::Root => (Item(key), Self { value, place: Place::Setting(key) }),
            _ => (Item(key), self.nested(value)),
        }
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

macro_rules! unquote {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let meant = self.value.as_str().and_then(|text| text.to_ascii_lowercase().parse().ok());
            match meant {
                Some(meant @ (Value::Bool(_) | Value::Number(_))) => meant.deserialize_any(visitor),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Array(items) => SeqDeserializer::new(items.iter().map(|item| self.nested(item)))
                .deserialize_any(visitor),
            Value::Object(entries) => {
                let entries = entries.iter().map(|(key, value)| self.entry(key, value));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            // 010 may have become 10, so it could be the wrong text.
            Value::Number(_) if self.is_written() => {
                Err(Error::custom("this is a number, and text is needed; put it in double quotes"))
            }
            other if self.is_written() => other.deserialize_string(visitor),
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
            _ if self.is_written() => self.deserialize_any(visitor),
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

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            // serde would fill the fields by position.
            Value::Array(_) => Err(Error::custom("expected keys and values, not a list")),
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
        let bare = |word: &str| word.trim().replace(['-', '_'], "").to_ascii_lowercase();
        let text = self.value.as_str().filter(|text| !variants.contains(text)).map(bare);
        match text.and_then(|text| variants.iter().find(|it| bare(it) == text)) {
            Some(variant) => Item(variant).deserialize_enum(name, variants, visitor),
            None => self.value.deserialize_enum(name, variants, visitor),
        }
    }

    unquote! {
        deserialize_bool deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    serde::forward_to_deserialize_any! {
        i128 u128 char bytes byte_buf unit tuple tuple_struct map identifier ignored_any
    }
}
