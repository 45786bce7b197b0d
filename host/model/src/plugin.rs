//! What a plugin's file is, and a plugin that the cluster stores.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Name, Timestamp, Uid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "PluginKind")]
pub enum Kind {
    Policy,
    Provider,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a component says of itself without being run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shape {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub digest: Digest,
    pub size_bytes: usize,
    /// The version of the WIT that it was built for.
    pub interface: String,
    /// Interfaces of the WIT, by their short names.
    pub exports: Vec<String>,
    /// Likewise, and `wasi` for any of that.
    pub imports: Vec<String>,
}

/// A plugin that was pushed to the cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Plugin {
    pub kind: String,
    pub name: Name,
    #[serde(flatten)]
    pub shape: Shape,
    pub uid: Uid,
    pub generation: u64,
    pub created_at: Timestamp,
    pub status: PluginStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PluginStatus {
    pub pushed_at: Timestamp,
    pub pushed_by: Name,
}

/// The body of a push.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginRequest {
    /// A PUT may leave it to the route.
    #[serde(default)]
    pub name: Option<Name>,
    /// A component, in base64.
    pub code: String,
}
