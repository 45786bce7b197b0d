//! Made-up requests, for a policy's tests.

use std::sync::OnceLock;

use serde_json::{Value, json};

use super::{DEFAULT_SIZE, size_text};
use crate::policy::{Request, Size};

/// A VM that needs 4 CPUs and 8 GiB, and has no image and no labels.
pub fn request(name: &str) -> RequestBuilder {
    let spec = json!({ "name": name, "priority": 0, "power": "running", "on_host_lost": "wait" });
    RequestBuilder { spec, needs: DEFAULT_SIZE }
}

/// A VM to give to [`decide`](super::decide). [`request`] makes one.
#[derive(Clone, Debug)]
#[must_use]
pub struct RequestBuilder {
    spec: Value,
    needs: Size,
}

impl RequestBuilder {
    /// Sets what it needs.
    pub fn size(mut self, cpu: u64, memory_mib: u64) -> Self {
        self.needs = Size { cpu, memory_mib, ..self.needs };
        self.field("cpu", cpu).field("memory", size_text(memory_mib))
    }

    /// Sets the size of its disk.
    pub fn disk(mut self, mib: u64) -> Self {
        self.needs.disk_mib = mib;
        self.field("disk", size_text(mib))
    }

    /// Asks for a custom resource.
    pub fn resource(mut self, name: &str, count: u64) -> Self {
        self.spec["resources"][name] = count.into();
        self
    }

    /// Sets its image.
    pub fn image(self, image: &str) -> Self {
        self.field("image", image)
    }

    /// Sets its priority.
    pub fn priority(self, priority: i32) -> Self {
        self.field("priority", priority)
    }

    /// Gives it a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.spec["labels"][key] = value.into();
        self
    }

    /// Gives it an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.spec["annotations"][key] = value.into();
        self
    }

    /// Sets any other field of its manifest entry.
    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.spec[name] = value.into();
        self
    }

    pub(super) fn build(self) -> (Request, Size) {
        let Self { spec, needs } = self;
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let labels = spec["labels"].as_object().into_iter().flatten();
        let request = Request {
            name: text(&spec["name"]).unwrap_or_default(),
            image: text(&spec["image"]),
            priority: spec["priority"].as_i64().and_then(|it| it.try_into().ok()).unwrap_or(0),
            labels: labels.filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect(),
            spec: spec.to_string(),
            parsed_spec: OnceLock::new(),
        };
        (request, needs)
    }
}
