//! Ways into a guest.

use std::fmt;

use super::{Provider, Result, Vm};
use crate::agent::{self, Command, http};

/// Optional: ways into a guest.
pub trait Guest: Provider {
    /// Reads the console from `cursor`, or from the oldest output that is kept.
    fn console(&self, vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk>;

    /// Says how the agent can reach `target`. None, the default, means that this VM has no route;
    /// [`Error::TryAgain`](super::Error::TryAgain), that it has none yet.
    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>> {
        let _ = (vm, target);
        Ok(None)
    }
}

/// A piece of console output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chunk {
    /// The bytes; empty when there is nothing new.
    pub data: Vec<u8>,
    /// Where the next read starts. Only the provider knows what it means.
    pub cursor: String,
    /// Why output before these bytes is lost, if some is.
    pub gap: Option<String>,
}

impl Chunk {
    /// Some output, and where the next read starts.
    pub fn new(data: impl Into<Vec<u8>>, cursor: impl Into<String>) -> Self {
        Self { data: data.into(), cursor: cursor.into(), gap: None }
    }

    /// Has the agent mark a gap before it, and tell those who follow the log.
    #[must_use]
    pub fn after_gap(self, cause: impl Into<String>) -> Self {
        Self { gap: Some(cause.into()), ..self }
    }
}

/// What the caller wants to reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A TCP port of the guest.
    Port(u16),
    /// A command in the guest, without SSH.
    Exec(Invocation),
}

/// A command to run in the guest.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Invocation {
    /// The program and its arguments.
    pub args: Vec<String>,
    /// Variables to set for it.
    pub env: Vec<(String, String)>,
    /// Whether it needs a terminal.
    pub terminal: bool,
}

impl Invocation {
    /// A command with no variables and no terminal.
    pub fn new(args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { args: args.into_iter().map(Into::into).collect(), env: Vec::new(), terminal: false }
    }
}

/// Leaves out the variables' values, which may be secret.
impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invocation")
            .field("args", &self.args)
            .field("env", &agent::names(&self.env))
            .field("terminal", &self.terminal)
            .finish()
    }
}

/// How the agent gets there. It checks the route against the provider's grants, and then streams
/// the bytes itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// Connect to this `host:port`.
    Tcp(String),
    /// Connect to this Unix socket.
    Unix(String),
    /// Connect to a vsock port of the guest, as Firecracker and Cloud Hypervisor offer it.
    Vsock {
        /// The hypervisor's Unix socket.
        socket: String,
        /// The guest's port.
        port: u32,
    },
    /// Run this granted program, and use its standard streams.
    Program(Command),
    /// Send this request to a granted origin, and use the upgraded connection.
    Upgrade(http::Request),
}
