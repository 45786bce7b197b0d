//! One pretended Mac: the stand-in program with a `TART_HOME` of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{LINUX, MACOS, PLUGIN};
use crate::harness::{PYTHON, text};

/// Begins with the real interpreter's folder.
static PATH: LazyLock<String> =
    LazyLock::new(|| format!("{}:/usr/bin:/bin", PYTHON.parent().unwrap().display()));

/// Its guests end when it is dropped, since their folder goes.
pub(crate) struct StandIn {
    home: TempDir,
}

fn program() -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/stand-ins/tart/tart");
    path.canonicalize().unwrap()
}

impl StandIn {
    /// Its registry has a macOS image and a Linux one.
    pub(crate) fn new() -> Self {
        let tart = Self { home: tempfile::tempdir().unwrap() };
        fs::create_dir(tart.path("stand-in")).unwrap();
        tart.steer("registry.json", "[]");
        tart.publish(json!({ "name": MACOS, "os": "darwin" }));
        tart.publish(json!({ "name": LINUX, "os": "linux" }));
        tart
    }

    /// The provider's table in `agent.toml`. More of its keys may follow.
    pub(crate) fn agent_keys(&self) -> String {
        format!("[providers.tart]\nplugin = '{PLUGIN}'\n{}", self.provider_keys())
    }

    /// The manifest keys of a VM that runs on it.
    pub(crate) fn vm_keys(&self) -> String {
        format!("image = '{MACOS}'\ncpu = 2\nmemory = '4GiB'\n")
    }

    /// The file that `plugin test` takes.
    pub(crate) fn conformance_plan(&self) -> String {
        let (provider, vm) = (self.provider_keys(), self.vm_keys());
        format!("[provider]\n{provider}[vm]\n{vm}[failing_vm]\nimage = '{MACOS}.0'\n")
    }

    fn provider_keys(&self) -> String {
        let (program, home) = (program(), self.home.path());
        format!(
            "allow = {{ programs = [{program:?}], sockets = ['127.0.0.0/8:*'] }}\n\
             env = {{ TART_HOME = {home:?}, PATH = {:?} }}\n",
            *PATH
        )
    }

    /// Writes one of the files that the stand-in's README lists.
    pub(crate) fn steer(&self, file: &str, content: &str) {
        fs::write(self.path("stand-in/.new"), content).unwrap();
        fs::rename(self.path("stand-in/.new"), self.path("stand-in").join(file)).unwrap();
    }

    pub(super) fn release(&self, file: &str) {
        fs::remove_file(self.path("stand-in").join(file)).unwrap();
    }

    /// Adds an image, which takes its tag from any other, and returns its exact name.
    pub(super) fn publish(&self, mut image: Value) -> String {
        let mut images: Vec<Value> =
            serde_json::from_str(&self.read("stand-in/registry.json")).unwrap();
        let (name, digest) = (text(&image["name"]), format!("sha256:{:064x}", images.len()));
        image["digest"] = digest.clone().into();
        images.push(image);
        self.steer("registry.json", &json!(images).to_string());
        format!("{}@{digest}", name.rsplit_once(':').unwrap().0)
    }

    /// Runs a VM as the Mac's owner would.
    pub(super) fn run_by_hand(&self, name: &str) -> Child {
        self.command(&format!("run {name}")).stdout(Stdio::null()).spawn().unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(program());
        command.env("TART_HOME", self.home.path()).env("PATH", &*PATH).args(line.split(' '));
        command
    }

    #[track_caller]
    pub(super) fn ok(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "tart {line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub(super) fn state(&self, name: &str) -> String {
        let json = self.ok(&format!("get {name} --format json"));
        text(&serde_json::from_str::<Value>(&json).unwrap()["State"])
    }

    pub(super) fn path(&self, path: &str) -> PathBuf {
        self.home.path().join(path)
    }

    pub(super) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// The names of the local VMs, sorted.
    pub(crate) fn vms(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("vms")).unwrap().flatten();
        let mut names: Vec<_> = entries.map(|one| one.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub(super) fn config(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(&format!("vms/{name}/config.json"))).unwrap()
    }

    /// `booted` or `resumed`, for each time that this disk has run.
    pub(super) fn history(&self, name: &str) -> Vec<String> {
        self.read(&format!("vms/{name}/disk.img")).lines().skip(1).map(String::from).collect()
    }

    pub(super) fn calls(&self, verb: &str) -> Vec<Value> {
        let log = self.read("stand-in/calls.jsonl");
        let calls = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        calls.filter(|call| call["args"][0] == verb).collect()
    }

    /// The arguments of each call with this verb, as one line.
    pub(super) fn lines(&self, verb: &str) -> Vec<String> {
        let words = |call: Value| Vec::from_iter(call["args"].as_array().unwrap().iter().map(text));
        self.calls(verb).into_iter().map(|call| words(call).join(" ")).collect()
    }

    pub(super) fn last_run(&self) -> Pid {
        let pid = self.calls("run").pop().unwrap()["pid"].as_i64().unwrap();
        Pid::from_raw(pid.try_into().unwrap()).unwrap()
    }
}
