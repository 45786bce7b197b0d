//! What a host's own `agent.toml` gives one provider. Every path here is absolute.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use shoal_model::Name;

use super::Grants;

#[derive(Clone, Debug, PartialEq)]
pub struct ProviderConfig {
    /// The provider's key in `agent.toml`.
    pub name: Name,
    pub plugin: Name,
    pub host: Name,
    /// The folder for the provider's files, jobs and notes.
    pub folder: PathBuf,
    pub settings: serde_json::Map<String, serde_json::Value>,
    pub image_dirs: Vec<PathBuf>,
    /// Environment variables for the programs that the provider runs.
    pub env: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, Secret>,
    pub access: Access,
}

/// What a provider may reach, and how. A job that downloads is handed a copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// Where the provider is configured, as in `[providers.qemu] in agent.toml`. Denials quote
    /// this.
    pub section: String,
    pub grants: Grants,
    pub tls: Tls,
    pub proxy: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Secret {
    File(PathBuf),
    Env(String),
}

/// PEM files. With no `ca`, the system's roots are trusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}
