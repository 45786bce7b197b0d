//! Builds, starts and steers the stand-in for flintlockd.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use super::PLUGIN;
use crate::harness::{Port, eventually};

pub(super) const TOKEN: &str = "open sesame: 7f3a";

/// The keys of a VM that the stand-in runs.
pub(crate) const VM_KEYS: &str = "cpu = 2\nmemory = '1GiB'\nimage = 'registry.example/ok/root:1'\n\
    options.flintlock.kernel = { image = 'registry.example/ok/kernel:1', filename = 'vmlinux' }\n";

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/stand-ins/flintlock");
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("flintlock-stand-in");
    let mut build = Command::new("go");
    build.args(["build", "-buildvcs=false", "-o"]).arg(&program).current_dir(source);
    let output = build.env("GOWORK", "off").output().expect("the stand-in needs Go");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    program
});

pub(crate) struct Flintlockd {
    process: Child,
    answers: RefCell<BufReader<ChildStdout>>,
    pub(super) origin: String,
    is_secure: bool,
    folder: TempDir,
    _port: Port,
}

impl Flintlockd {
    /// With mutual TLS and a token.
    pub(crate) fn start() -> Self {
        Self::with(true, &["-mutual", "-token", TOKEN])
    }

    pub(super) fn with(is_secure: bool, flags: &[&str]) -> Self {
        let mut command = Command::new(&*PROGRAM);
        let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        std::fs::write(folder.path().join("token"), format!("{TOKEN}\n")).unwrap();
        command.args(["-port", &port.number.to_string()]).args(flags);
        if is_secure {
            command.arg("-tls").arg(folder.path());
        }
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = RefCell::new(BufReader::new(process.stdout.take().unwrap()));
        let scheme = if is_secure { "https" } else { "http" };
        let origin = format!("{scheme}://127.0.0.1:{}", port.number);
        let daemon = Self { process, answers, origin, is_secure, folder, _port: port };
        daemon.answer();
        daemon
    }

    /// Its table in `agent.toml`.
    pub(crate) fn provider(&self) -> String {
        format!("[providers.flintlock]\n{}", self.keys())
    }

    /// The keys of a table in `agent.toml`, for a provider or a remote.
    pub(crate) fn keys(&self) -> String {
        let tls = if self.is_secure { self.ca() + &self.identity() } else { String::new() };
        format!("{}{}{tls}", self.bare_keys(), self.token())
    }

    pub(super) fn bare_keys(&self) -> String {
        let origin = &self.origin;
        format!(
            "plugin = '{PLUGIN}'\nsettings.endpoint = '{origin}'\nallow.origins = ['{origin}']\n"
        )
    }

    pub(super) fn token(&self) -> String {
        format!("secrets.token.file = '{}'\n", self.file("token"))
    }

    pub(super) fn ca(&self) -> String {
        format!("tls.ca = '{}'\n", self.file("ca.pem"))
    }

    pub(super) fn identity(&self) -> String {
        let (cert, key) = (self.file("client.pem"), self.file("client.key"));
        format!("tls.cert = '{cert}'\ntls.key = '{key}'\n")
    }

    fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Sends a command of its `control.go`, and returns its whole state.
    pub(super) fn tell(&self, command: &str) -> Value {
        writeln!(self.process.stdin.as_ref().unwrap(), "{command}").unwrap();
        self.answer()
    }

    fn answer(&self) -> Value {
        let mut line = String::new();
        self.answers.borrow_mut().read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the stand-in has exited")
    }

    /// Oldest first.
    pub(crate) fn records(&self) -> Vec<Value> {
        self.tell("look")["records"].as_array().unwrap().clone()
    }

    pub(super) fn calls(&self, method: &str) -> u64 {
        self.tell("look")["calls"][method].as_u64().unwrap_or(0)
    }

    /// Waits until it has just one record, and returns that.
    #[track_caller]
    pub(super) fn only_record(&self) -> Value {
        let look = || <[Value; 1]>::try_from(self.records()).ok().map(|[record]| record);
        eventually("flintlockd has one record", look)
    }
}

impl Drop for Flintlockd {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
