//! The key of a struct, for a reader that refuses the keys which the struct does not have.

use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::Error;

pub(crate) struct KnownKey<'a> {
    pub(crate) key: &'a str,
    pub(crate) fields: &'static [&'static str],
}

impl<'de> IntoDeserializer<'de, Error> for KnownKey<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for KnownKey<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // The visitor sees the key first, so that one which tracks the path can name the key.
        let field = visitor.visit_borrowed_str(self.key)?;
        match self.fields.contains(&self.key) {
            true => Ok(field),
            false => Err(Error::unknown_field(self.key, self.fields)),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
