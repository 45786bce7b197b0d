//! An SSH client. Each command has a connection of its own, so dropping that cancels the command.

mod channel;
mod credentials;
mod handshake;
mod host_keys;
mod logins;
mod piped_terminal;
mod watchdog;

use serde::{Deserialize, Serialize};
use shoal_model::Name;
use shoal_runtime::Route;

pub(crate) use channel::{run_command, run_to_exit};
pub use credentials::Credentials;
pub(crate) use handshake::HostKeyChanged;
pub use host_keys::HostKeys;
pub use logins::Logins;

/// A guest's SSH server, and how to log in to it.
#[derive(Serialize, Deserialize)]
pub struct Server {
    pub vm: Name,
    pub route: Route,
    pub credentials: Credentials,
    /// The guest's present boot, if its host key lasts no longer than that.
    pub key_boot: Option<u32>,
}

/// Quotes any text as a single word for a POSIX shell.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Builds the command line that makes the user's login shell `exec` these words.
fn command_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().fold("exec".into(), |line, word| line + " " + &quote(word))
}
