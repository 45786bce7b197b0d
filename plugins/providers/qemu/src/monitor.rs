//! QEMU's monitor, on a Unix socket in the provider's folder.
//!
//! QEMU serves one connection at a time, so no other client can come between two commands.

use std::time::Duration;

use serde_json::{Value, json};
use shoal_sdk::agent::{Connection, ShutdownRequest, files};
use shoal_sdk::provider::{Error, Result};

use crate::hash;

const REPLY_TIMEOUT: Duration = Duration::from_secs(3);

/// The path of a VM's monitor socket. It is short and relative, since socket paths are limited.
pub(crate) fn socket(uid: &str) -> String {
    format!("./{}.qmp", hash::short(uid))
}

/// A press of the power button, which the agent makes for itself when the host shuts down.
pub(crate) fn power_button(uid: &str) -> ShutdownRequest {
    let commands = ["qmp_capabilities", "system_powerdown"];
    let data = commands.map(|command| format!("{}\n", json!({ "execute": command }))).concat();
    ShutdownRequest::Send { socket: socket(uid), data: data.into() }
}

pub(crate) struct Monitor(Connection);

impl Monitor {
    pub(crate) fn open(uid: &str) -> Result<Self> {
        let connection =
            Connection::open(&socket(uid)).map_err(|fault| match files::exists(&socket(uid)) {
                Ok(false) => Error::try_again("QEMU is still starting"),
                _ => no_answer_error(fault),
            })?;
        let mut monitor = Self(connection.timeout(REPLY_TIMEOUT));
        monitor.execute("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    pub(crate) fn press_power_button(&mut self) -> Result<()> {
        self.execute("system_powerdown", json!({})).map(drop)
    }

    /// QEMU's state for the guest, such as `running` or `io-error`.
    pub(crate) fn run_state(&mut self) -> Result<String> {
        let answer = self.execute("query-status", json!({}))?;
        answer["status"]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| no_answer_error("it gave no status"))
    }

    pub(crate) fn resume(&mut self) -> Result<()> {
        self.execute("cont", json!({})).map(drop)
    }

    /// Runs a command that only the monitor for people has, and returns what it printed.
    pub(crate) fn human(&mut self, line: &str) -> Result<String> {
        let printed = self.execute("human-monitor-command", json!({ "command-line": line }))?;
        Ok(printed.as_str().unwrap_or_default().trim().to_owned())
    }

    pub(crate) fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = json!({ "execute": command, "arguments": arguments, "id": command });
        self.0.write(format!("{request}\n")).map_err(no_answer_error)?;
        while let Some(line) = self.0.read_line().map_err(no_answer_error)? {
            let mut message: Value = serde_json::from_str(&line).map_err(no_answer_error)?;
            // Skip the greeting, events, and late answers to a connection that gave up waiting.
            if message["id"] != command {
                continue;
            }
            if let Some(cause) = message["error"]["desc"].as_str() {
                return Err(Error::TryAgain(format!("QEMU refused {command}: {cause}")));
            }
            if let Some(answer) = message.get_mut("return") {
                return Ok(answer.take());
            }
        }
        Err(no_answer_error("it closed the connection"))
    }
}

fn no_answer_error(cause: impl ToString) -> Error {
    Error::TryAgain(format!("QEMU's monitor does not answer: {}", cause.to_string()))
}
