//! What the agent does for a provider. Anything outside its own folder needs a grant.
//!
//! A [`Fault`] converts to a provider's error with `?`, as one worth trying again.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::provider::shoal::plugin as imports;
pub use imports::faults::Fault;
pub use imports::programs::{Command, Exit, Output};
pub use imports::{cache, context, files, http, jobs, notes, programs, sockets};

impl Fault {
    /// The text, whatever the kind.
    pub fn message(&self) -> &str {
        let (Self::Denied(text) | Self::NotFound(text) | Self::Unreachable(text) | Self::Io(text)) =
            self;
        text
    }
}

impl Command {
    /// A run of a granted program, with no further variables and no input.
    pub fn new(program: &str, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            program: program.to_owned(),
            args: args.into_iter().map(Into::into).collect(),
            env: Vec::new(),
            stdin: Vec::new(),
        }
    }
}

impl Output {
    /// Standard output if the program returned 0, else what it said on standard error.
    pub fn into_text(self) -> Result<String, String> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        match self.exit {
            Exit::Code(0) => Ok(text(&self.stdout)),
            exit if self.stderr.is_empty() => Err(format!("it {}", exit.describe())),
            _ => Err(text(&self.stderr)),
        }
    }
}

impl Exit {
    /// How the process ended, as a verb phrase.
    pub fn describe(&self) -> String {
        match self {
            Self::Code(code) => format!("exited with code {code}"),
            Self::Signal(signal) => format!("was ended by signal {signal}"),
            Self::Unknown => "ended unseen, as when the machine restarts".to_owned(),
        }
    }
}

/// Reads a JSON file from the provider's folder, if it is there.
pub fn read_json<T: DeserializeOwned>(path: &str) -> Result<Option<T>, Fault> {
    match files::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes)
            .map(Some)
            .map_err(|error| Fault::Io(format!("{path} is damaged: {error}"))),
        Err(Fault::NotFound(_)) => Ok(None),
        Err(fault) => Err(fault),
    }
}

/// Replaces a JSON file in the provider's folder.
pub fn write_json(path: &str, value: &impl Serialize) -> Result<(), Fault> {
    let bytes = serde_json::to_vec(value).map_err(|error| Fault::Io(error.to_string()))?;
    files::write(path, &bytes)
}
