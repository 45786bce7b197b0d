//! The VM that needs a host.

use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::parse;

/// The VM that needs a host. Its size depends on the host's defaults, so it is in
/// [`Host::needs`](super::Host::needs).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Its name.
    pub name: String,
    /// The image as the user gave it.
    pub image: Option<String>,
    /// Higher leaves the queue sooner.
    pub priority: i32,
    pub(crate) labels: Vec<(String, String)>,
    pub(crate) spec: String,
    /// Most policies never read the spec, and the rest read it for every host.
    pub(crate) parsed_spec: OnceLock<Value>,
}

impl Request {
    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// The keys and values of its labels.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The value of one of its annotations.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.field("annotations")[key].as_str()
    }

    /// How much it asks for of a custom resource, such as `gpu`.
    pub fn resource(&self, name: &str) -> u64 {
        self.field("resources")[name].as_u64().unwrap_or(0)
    }

    /// A field of its manifest entry, or null: `vm.field("on_host_lost") == "replace"`.
    pub fn field(&self, name: &str) -> &Value {
        &self.entry()[name]
    }

    /// The fields of its manifest entry that `T` names. This copies them, so call it once, in
    /// [`rank`](super::Policy::rank).
    pub fn spec<T: DeserializeOwned>(&self) -> Result<T, String> {
        parse::typed("vm", self.entry())
    }

    fn entry(&self) -> &Value {
        self.parsed_spec
            .get_or_init(|| parse::value("vm", self.spec.as_bytes()).unwrap_or_default())
    }
}
