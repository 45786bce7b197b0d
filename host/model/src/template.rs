//! The template from which a pool makes its members.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::VmSpec;

/// A VM's spec that is written with no name, since members are named after their pool.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(into = "Value")]
pub struct Template(pub VmSpec);

impl Template {
    /// The name that a template's spec has in memory.
    pub(crate) const NAME: &str = "template";
}

impl From<Template> for Value {
    fn from(Template(spec): Template) -> Self {
        let mut entry = spec.to_value();
        entry.as_object_mut().map(|entry| entry.remove("name"));
        entry
    }
}

/// The spec is read straight from the caller's deserializer, so that [`exact`](crate::exact) sees
/// each of its keys.
impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Keys;

        impl<'de> Visitor<'de> for Keys {
            type Value = VmSpec;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a VM's keys and values")
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<VmSpec, A::Error> {
                VmSpec::deserialize(MapAccessDeserializer::new(NameFirst { keys, is_named: false }))
            }
        }

        deserializer.deserialize_map(Keys).map(Self)
    }
}

/// Puts [`Template::NAME`] in front of a template's keys.
struct NameFirst<A> {
    keys: A,
    is_named: bool,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for NameFirst<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        match self.is_named {
            true => self.keys.next_key_seed(seed),
            false => seed.deserialize(StrDeserializer::new("name")).map(Some),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        match std::mem::replace(&mut self.is_named, true) {
            true => self.keys.next_value_seed(seed),
            false => seed.deserialize(StrDeserializer::new(Template::NAME)),
        }
    }
}
