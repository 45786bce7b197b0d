//! Reads `agent.toml` and checks it whole. Relative paths in it start from its directory.

mod address;
mod capacity;
mod file;
mod host;
mod provider;
mod settings;
mod starter;

pub(crate) use host::HostConfig;
pub(crate) use provider::Source;
pub use provider::provider_from;
pub(crate) use settings::{Identity, Settings, hook_fault};
pub(crate) use starter::starter_config_text;
pub use starter::{Choices, provider_section};
