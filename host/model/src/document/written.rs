//! Gives serde a value as a person wrote it.
//!
//! A number or a boolean may be quoted, a choice in any case, and a list or a table left empty. A
//! list never stands for a table, which serde would fill by position.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, Expected, IntoDeserializer, Unexpected, Visitor};
use serde_json::{Error, Map, Value};

pub(super) struct Written(pub(super) Value);

impl IntoDeserializer<'_, Error> for Written {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl Written {
    /// Written by hand, since `Value`'s deserializer would compile each visitor's code for lists
    /// and tables a second time.
    fn visit_scalar<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(flag),
            Value::Number(number) => number.deserialize_any(visitor),
            Value::String(text) => visitor.visit_string(text),
            _ => Err(self.mismatch(&visitor)),
        }
    }

    fn unquoted(self) -> Self {
        match self.0.as_str().and_then(|text| text.to_ascii_lowercase().parse().ok()) {
            Some(meant @ (Value::Bool(_) | Value::Number(_))) => Self(meant),
            _ => self,
        }
    }

    /// Returns the choice that the text matches, ignoring case, `-` and `_`, or else the text
    /// itself.
    fn into_word(self, choices: &[&str]) -> Result<String, Error> {
        let Value::String(text) = self.0 else {
            return Err(self.mismatch(&&*format!("one of {}", choices.join(", "))));
        };
        let bare = |word: &str| word.trim().replace(['-', '_'], "").to_ascii_lowercase();
        let meant = choices.iter().find(|choice| bare(choice) == bare(&text));
        Ok(meant.map_or(text, ToString::to_string))
    }

    fn mismatch(&self, expected: &dyn Expected) -> Error {
        let found = match &self.0 {
            Value::Null => Unexpected::Unit,
            Value::Bool(flag) => Unexpected::Bool(*flag),
            Value::Number(number) => match (number.as_i64(), number.as_f64()) {
                (Some(whole), _) => Unexpected::Signed(whole),
                (None, number) => Unexpected::Float(number.unwrap_or_default()),
            },
            Value::String(text) => Unexpected::Str(text),
            Value::Array(_) => Unexpected::Seq,
            Value::Object(_) => Unexpected::Map,
        };
        Error::invalid_type(found, expected)
    }
}

macro_rules! unquote {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.unquoted().visit_scalar(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Written {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(_) => self.deserialize_seq(visitor),
            Value::Object(_) => self.deserialize_map(visitor),
            _ => self.visit_scalar(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match self.0 {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            _ => return Err(self.mismatch(&visitor)),
        };
        SeqDeserializer::new(items.into_iter().map(Self)).deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = match self.0 {
            Value::Object(entries) => entries,
            Value::Null => Map::new(),
            Value::Array(_) => return Err(Error::custom("expected keys and values, not a list")),
            _ => return Err(self.mismatch(&visitor)),
        };
        let entries = entries.into_iter().map(|(key, value)| (key, Self(value)));
        MapDeserializer::new(entries).deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => Err(self.mismatch(&visitor)),
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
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
        // A table is a choice with a value, such as `{ file = "key" }`, and never a bare one.
        if self.0.as_object().is_some_and(|keys| keys.values().any(|value| !value.is_null())) {
            return self.0.deserialize_enum(name, variants, visitor);
        }
        let word = self.into_word(variants)?;
        visitor.visit_enum(word.into_deserializer())
    }

    unquote! {
        deserialize_bool deserialize_f64 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i128 u128 f32 char str string bytes byte_buf unit unit_struct tuple tuple_struct
        identifier ignored_any
    }
}
