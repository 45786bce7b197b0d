//! Walks a JSON value only to refuse a key that is given twice.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

/// Deserializes from any value in which no key is given twice, and keeps nothing.
pub(super) struct Unique;

/// Makes a visitor answer `$value` to every scalar.
macro_rules! visit_scalars_as {
    ($value:expr) => {
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("any value")
        }
        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok($value)
        }
        visit_scalars_as!($value; visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);
    };
    ($value:expr; $($method:ident $type:ty),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Self::Value, E> {
            Ok($value)
        }
    )*};
}
pub(super) use visit_scalars_as;

impl<'de> Deserialize<'de> for Unique {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for Unique {
    type Value = Self;

    visit_scalars_as!(Self);

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(Self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = entries.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format!("the key {key:?} is given twice")));
            }
            entries.next_value::<Self>()?;
        }
        Ok(Self)
    }
}
