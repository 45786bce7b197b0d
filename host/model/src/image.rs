//! The catalogue: a name and a version stand for each provider's own reference.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::Name;
use crate::document::Invalid;
use crate::loss::Loss;
use crate::object::{Object, Spec};

/// What each remote, provider or plugin calls one image.
pub type Refs = BTreeMap<Name, String>;
/// A catalogue image as the API shows it.
pub type Image = Object<ImageSpec, ImageStatus>;

/// A catalogue image: a name and a version, with each provider's own reference for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ImageSpec {
    pub name: Name,
    pub version: Name,
    pub refs: BTreeMap<Name, ImageRef>,
}

/// One provider's reference for an image, as text or as keys.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ImageRef {
    Text(String),
    Keys(RefKeys),
}

/// An image's reference, given as keys. An `id` wins over an `image`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct RefKeys {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(default, alias = "name", skip_serializing_if = "Option::is_none")]
    image: Option<String>,
}

/// What uses a catalogue image.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ImageStatus {
    /// The pools and tasks that name the image, as `KIND/NAME`.
    pub used_by: Vec<String>,
    /// The members of those pools and tasks that are replaced, since they were made from another
    /// reference.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Loss>,
}

/// One reference of an image that a pool uses.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MachineImage {
    pub name: Name,
    pub version: Name,
    /// The reference's key in the image's `refs`.
    pub provider: Name,
    pub image: Option<String>,
    pub id: Option<String>,
}

/// Written by hand, since an untagged enum would hide an unknown key from [`exact`](crate::exact).
impl<'de> Deserialize<'de> for ImageRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = ImageRef;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a reference as text, or its `id` or `image` as text")
            }

            fn visit_str<E>(self, text: &str) -> Result<ImageRef, E> {
                Ok(ImageRef::Text(text.into()))
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<ImageRef, A::Error> {
                RefKeys::deserialize(MapAccessDeserializer::new(keys)).map(ImageRef::Keys)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

impl ImageRef {
    fn keys(&self) -> RefKeys {
        match self {
            Self::Text(text) => RefKeys { id: None, image: Some(text.clone()) },
            Self::Keys(keys) => keys.clone(),
        }
    }

    fn text(&self) -> String {
        let RefKeys { id, image } = self.keys();
        id.or(image).unwrap_or_default()
    }
}

impl ImageSpec {
    /// Whether a VM's `image` means this one.
    pub fn is(&self, image: &str) -> bool {
        image.split_once(':') == Some((&self.name, &self.version))
    }

    pub fn to_refs(&self) -> Refs {
        self.refs.iter().map(|(key, one)| (key.clone(), one.text())).collect()
    }

    pub fn machine_images(&self) -> impl Iterator<Item = MachineImage> {
        self.refs.iter().map(|(provider, one)| {
            let (RefKeys { id, image }, provider) = (one.keys(), provider.clone());
            MachineImage {
                name: self.name.clone(),
                version: self.version.clone(),
                provider,
                image,
                id,
            }
        })
    }
}

impl Spec for ImageSpec {
    const KIND: &'static str = "image";

    fn name(&self) -> Name {
        format!("{}:{}", self.name, self.version).parse().unwrap_or_else(|_| self.name.clone())
    }

    fn rename(&mut self, name: Name) {
        let version = name.split_once(':').and_then(|(_, version)| version.parse().ok());
        self.version = version.unwrap_or(name);
    }

    fn default_name(entry: &mut Value, name: &Name) {
        if let Some((entry, (name, version))) = entry.as_object_mut().zip(name.split_once(':')) {
            entry.entry("name").or_insert(name.into());
            entry.entry("version").or_insert(version.into());
        }
    }

    fn from_value(value: Value) -> Result<Self, Invalid> {
        crate::input::read_image(value)
    }
}
