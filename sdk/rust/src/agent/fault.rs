//! Why the agent could not do what was asked.

use std::fmt;

/// Why the agent could not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It was not granted. The text has the `agent.toml` line that would allow it.
    Denied(String),
    /// There is no such file, program, job or secret.
    NotFound(String),
    /// It failed before anything was sent or started.
    Unreachable(String),
    /// It failed or timed out, and may have had its effect.
    Io(String),
    /// A program ran, and did not exit with code 0.
    Unsuccessful(String),
    /// The data is not of the type that was asked for.
    Malformed(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Denied(text)
        | Self::NotFound(text)
        | Self::Unreachable(text)
        | Self::Io(text)
        | Self::Unsuccessful(text)
        | Self::Malformed(text)) = self;
        f.write_str(text)
    }
}

impl std::error::Error for Fault {}
