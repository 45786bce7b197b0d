//! Loads plugins into wasmtime and keeps them within their limits and grants.
//!
//! Every call runs in a fresh instance. Nothing here knows of the cluster.

mod compile;
mod engine;
mod helper;
mod log;
mod policy;
mod provider;
mod sandbox;
mod shape;

pub use compile::read_plugin;
pub use engine::Runtime;
pub use helper::{AFTER_AGENT_TASK, AWAIT_SHUTDOWN_TASK, HELPER_COMMAND, run_helper};
pub use policy::PolicyPlugin;
pub use provider::{
    Access, ConsoleChunk, Duplex, Grants, Jobs, LONGEST_DELAY, Origin, Progress, ProviderConfig,
    ProviderPlugin, Route, Secret, Target, Tls, tls_crypto,
};
pub use shape::LoadError;

/// Runs file work off the thread that serves peers.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
