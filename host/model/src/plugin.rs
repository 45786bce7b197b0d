//! What a plugin's file is, and a plugin that the cluster stores.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Name, Timestamp, Uid};

/// Whether a plugin ranks hosts or runs VMs.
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

/// A plugin's type, size and interfaces, which are read from its file without running it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shape {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub digest: Digest,
    pub size_bytes: usize,
    /// The version of the WIT that the plugin was built for.
    pub interface: String,
    /// The WIT interfaces that the plugin exports, by their short names.
    pub exports: Vec<String>,
    /// The WIT interfaces that the plugin imports, by their short names. `wasi` stands for any WASI
    /// interface.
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

/// When a plugin was last pushed, and by which account.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PluginStatus {
    pub pushed_at: Timestamp,
    pub pushed_by: Name,
}

/// The body of a push.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginRequest {
    /// The plugin's name. A PUT may leave it to the route.
    #[serde(default)]
    pub name: Option<Name>,
    /// The plugin's WebAssembly component, in base64.
    pub code: String,
}
