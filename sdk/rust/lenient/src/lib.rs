//! Reads a JSON value as the person who wrote it meant it. The agent and the SDK both read with it.
//!
//! A number or a boolean may be quoted, and a choice may be in any case. A list never stands for a
//! table, which serde would fill by position.

mod item;
mod key;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde_json::{Error, Map, Value};

use item::Item;
use key::KnownKey;

/// A [`Deserializer`] for a value that a person wrote.
#[derive(Clone, Copy)]
pub struct Lenient<'a> {
    value: &'a Value,
    place: Place<'a>,
    denies_unknown_keys: bool,
    omits_blank_keys: bool,
}

/// Where a value was written. Only a whole setting can be given by `--set`, so advice depends on it.
#[derive(Clone, Copy)]
enum Place<'a> {
    /// The table of all settings.
    Settings,
    /// The setting with this key.
    Setting(&'a str),
    InsideSetting,
    File,
}

impl<'a> Lenient<'a> {
    /// Reads a value from a file or a request's body, where a list or a table may be left empty.
    pub fn file(value: &'a Value) -> Self {
        Self { value, place: Place::File, denies_unknown_keys: false, omits_blank_keys: false }
    }

    /// Reads a table of settings from `--set KEY=VALUE`, which cannot know a setting's type. So a
    /// whole number may stand for text, and text with commas for a list.
    pub fn settings(value: &'a Value) -> Self {
        Self { value, place: Place::Settings, denies_unknown_keys: false, omits_blank_keys: false }
    }

    /// Reads every struct as if it had `#[serde(deny_unknown_fields)]`.
    pub fn deny_unknown_keys(self) -> Self {
        Self { denies_unknown_keys: true, ..self }
    }

    /// Takes a key of the outermost struct that has no value as left out. An unknown key is still
    /// unknown, since `{ image:debian }` in YAML is one key with no value.
    pub fn omit_blank_keys(self) -> Self {
        Self { omits_blank_keys: true, ..self }
    }

    fn is_in_file(self) -> bool {
        matches!(self.place, Place::File)
    }

    fn item(self, value: &'a Value) -> Self {
        let place = if self.is_in_file() { Place::File } else { Place::InsideSetting };
        Self { value, place, omits_blank_keys: false, ..self }
    }

    fn entry(self, key: &'a str, value: &'a Value) -> Self {
        match self.place {
            Place::Settings => Self { place: Place::Setting(key), ..self.item(value) },
            _ => self.item(value),
        }
    }

    fn visit_table<K: IntoDeserializer<'a, Error>, V: Visitor<'a>>(
        self,
        table: impl IntoIterator<Item = (&'a String, &'a Value)>,
        read_key: impl Fn(&'a str) -> K,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let entries = table.into_iter().map(|(key, value)| (read_key(key), self.entry(key, value)));
        MapDeserializer::new(entries).deserialize_any(visitor)
    }

    fn unexpected(self) -> Unexpected<'a> {
        match self.value {
            Value::Null => Unexpected::Unit,
            Value::Bool(flag) => Unexpected::Bool(*flag),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => Unexpected::Signed(whole),
                None => Unexpected::Float(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => Unexpected::Str(text),
            Value::Array(_) => Unexpected::Seq,
            Value::Object(_) => Unexpected::Map,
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

fn needs_quotes(found: &str) -> Error {
    Error::custom(format!("expected text, not {found}; put it in double quotes"))
}

fn not_a_table() -> Error {
    Error::custom("expected keys and values, not a list")
}

/// Returns the choice that `text` matches, ignoring case, `-` and `_`, or else `text` itself.
fn choice<'a>(text: &'a str, choices: &[&'static str]) -> &'a str {
    if choices.contains(&text) {
        return text;
    }
    let bare = |word: &str| word.trim().replace(['-', '_'], "").to_ascii_lowercase();
    choices.iter().find(|choice| bare(choice) == bare(text)).unwrap_or(&text)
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
            Value::Array(items) => SeqDeserializer::new(items.iter().map(|item| self.item(item)))
                .deserialize_any(visitor),
            Value::Object(table) => self.visit_table(table, Item, visitor),
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            // 010 may have become 10, so it could be the wrong text. It may also be a password.
            Value::Number(_) if self.is_in_file() => Err(needs_quotes("a number")),
            Value::Bool(_) if self.is_in_file() => Err(needs_quotes("true or false")),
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
            Value::Null if self.is_in_file() => Value::Array(Vec::new()).deserialize_any(visitor),
            _ if self.is_in_file() => self.deserialize_any(visitor),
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

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null if self.is_in_file() => Map::new().deserialize_any(visitor),
            Value::Array(_) if self.is_in_file() => Err(not_a_table()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            Value::Array(_) => Err(not_a_table()),
            Value::Object(table) => {
                let given = table.iter().filter(|(key, value)| {
                    !(self.omits_blank_keys && value.is_null() && fields.contains(&key.as_str()))
                });
                match self.denies_unknown_keys {
                    true => self.visit_table(given, |key| KnownKey { key, fields }, visitor),
                    false => self.visit_table(given, Item, visitor),
                }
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
        match self.value {
            Value::String(text) => {
                Item(choice(text, variants)).deserialize_enum(name, variants, visitor)
            }
            // In a file, a table is a choice with a value, such as `{ file = "key" }`. One with no
            // value is a slip of YAML's indentation.
            Value::Object(table) if !self.is_in_file() || !table.values().all(Value::is_null) => {
                self.value.deserialize_enum(name, variants, visitor)
            }
            _ => {
                let choices = format!("one of {}", variants.join(", "));
                Err(Error::invalid_type(self.unexpected(), &choices.as_str()))
            }
        }
    }

    unquote! {
        deserialize_bool deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    serde::forward_to_deserialize_any! {
        i128 u128 char bytes byte_buf unit tuple tuple_struct identifier ignored_any
    }
}
