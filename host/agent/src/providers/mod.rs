//! This agent's providers: loading their plugins, and what the agent adds to each of them.

mod access;
mod adapter;
mod guests;
mod host_dirs;
mod hosts;
mod outages;
mod plugin;
mod recorder;
mod reload;

pub(crate) use adapter::WasmProvider;
pub(crate) use hosts::{CurrentHosts, HostLoader};
pub(crate) use plugin::{Code, PluginLoader};
pub(crate) use recorder::CaptureError;
pub(crate) use reload::Reloader;
