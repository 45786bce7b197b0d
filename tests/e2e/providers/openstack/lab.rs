//! The real OpenStack of `tests/openstack-lab`, and its APIs by way of curl.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::PLUGIN;
use crate::harness::{Port, text};

/// Short, so that tokens expire all through a test.
const TOKEN_SECONDS: &str = "30";

/// In the order of their ports.
#[derive(Clone, Copy)]
pub(super) enum Service {
    Keystone = 0,
    Glance = 1,
    Neutron = 3,
    Nova = 4,
    Cinder = 5,
}

/// It takes over 1 GB and most of a minute to start. Nothing answers at its servers' addresses, so never
/// give it `settings.route`.
pub(crate) struct Lab {
    process: Child,
    ports: [Port; 6],
    folder: TempDir,
}

/// A login as one of the lab's users, each of which has a project of its name.
pub(super) struct Login {
    pub(super) token: String,
    pub(super) user_id: String,
    pub(super) project_id: String,
}

impl Lab {
    /// The manifest keys of a VM that runs there.
    pub(crate) const VM: &str = "image = 'lab-image'\ncpu = 1\nmemory = '512MiB'\n";

    /// An option that passes `validate`, and that Nova refuses: more metadata than its quota.
    pub(super) fn refused_option() -> String {
        format!(
            "metadata = {{ {} }}",
            Vec::from_iter((0..129).map(|n| format!("k{n} = 'v'"))).join(", ")
        )
    }

    /// None, with a note, on a system that cannot run it.
    pub(crate) fn start() -> Option<Self> {
        if !cfg!(target_os = "linux") {
            // Not by a macro, whose output the harness would hide.
            writeln!(std::io::stderr(), "SKIPPED: the OpenStack lab runs only on Linux").ok();
            return None;
        }
        let (ports, folder) = (Port::reserve_adjacent::<6>(), tempfile::tempdir().unwrap());
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/openstack-lab");
        let process = Command::new(source.join("openstack-lab"))
            .arg("run")
            .arg(folder.path())
            .env("OPENSTACK_LAB_PORT", ports[0].number.to_string())
            .env("OPENSTACK_LAB_TOKEN_TTL", TOKEN_SECONDS)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut lab = Self { process: process.unwrap(), ports, folder };
        let mut lines = BufReader::new(lab.process.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "ready"), "the lab did not start");
        Some(lab)
    }

    /// The lines of `agent.toml` for a remote of this name.
    pub(crate) fn remote(&self, name: &str) -> String {
        format!("[remotes.{name}]\nplugin = '{PLUGIN}'\n{}", Self::keys(&self.clouds(), "lab"))
    }

    pub(super) fn keys(clouds: &Path, cloud: &str) -> String {
        format!(
            "settings.cloud = '{cloud}'\nsecrets.clouds.file = {clouds:?}\n\
             allow.origins = ['http://127.0.0.1:*']\n"
        )
    }

    pub(super) fn clouds(&self) -> PathBuf {
        self.folder.path().join("clouds.yaml")
    }

    pub(super) fn port(&self, service: Service) -> u16 {
        self.ports[service as usize].number
    }

    /// Returns the reply's head and body.
    fn curl(&self, service: Service, token: &str, request: &str, body: &Value) -> (String, Value) {
        let (method, path) = request.split_once(' ').unwrap();
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--include", "--noproxy", "*", "--max-time", "120"]);
        let kind = if body.is_string() { "octet-stream" } else { "json" };
        for header in [
            &format!("x-auth-token: {token}"),
            &format!("content-type: application/{kind}"),
            // Cinder refuses another service's version in the common header.
            "x-openstack-nova-api-version: 2.64",
            "expect:",
        ] {
            curl.args(["--header", header]);
        }
        if !body.is_null() {
            curl.args(["--data-binary", &body.to_string()]);
        }
        curl.args(["--request", method, &format!("http://127.0.0.1:{}{path}", self.port(service))]);
        let output = String::from_utf8(curl.output().unwrap().stdout).unwrap();
        let (head, body) =
            output.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{request}: no reply"));
        (head.to_owned(), serde_json::from_str(body).unwrap_or_default())
    }

    pub(super) fn login(&self, user: &str) -> Login {
        let project = json!({ "name": user, "domain": { "id": "default" } });
        let mut user = project.clone();
        user["password"] = format!("{}-password", text(&user["name"])).into();
        let identity = json!({ "methods": ["password"], "password": { "user": user } });
        let auth = json!({ "auth": { "identity": identity, "scope": { "project": project } } });
        let (head, body) = self.curl(Service::Keystone, "", "POST /v3/auth/tokens", &auth);
        let token = head.lines().find_map(|line| line.strip_prefix("X-Subject-Token: "));
        Login {
            token: token.unwrap_or_else(|| panic!("{head}\n{body}")).to_owned(),
            user_id: text(&body["token"]["user"]["id"]),
            project_id: text(&body["token"]["project"]["id"]),
        }
    }

    pub(super) fn has_expired(&self, token: &str) -> bool {
        let (head, _) = self.curl(Service::Nova, token, "GET /v2.1/limits", &Value::Null);
        head.starts_with("HTTP/1.1 401")
    }

    /// `request` is a method and a path. It must succeed.
    #[track_caller]
    pub(super) fn call(&self, user: &str, service: Service, request: &str, body: Value) -> Value {
        let (head, body) = self.curl(service, &self.login(user).token, request, &body);
        assert!(head.starts_with("HTTP/1.1 2"), "{request}: {head}\n{body}");
        body
    }

    /// Every server of a user's project, whoever made it.
    pub(super) fn servers(&self, user: &str) -> Vec<Value> {
        self.pages(user, Service::Nova, "/v2.1/servers/detail", "servers")
    }

    pub(super) fn pages(&self, user: &str, service: Service, path: &str, key: &str) -> Vec<Value> {
        let mut all: Vec<Value> = Vec::new();
        loop {
            let marker = all.last().map(|last| format!("?marker={}", text(&last["id"])));
            let request = format!("GET {path}{}", marker.unwrap_or_default());
            let page = self.call(user, service, &request, Value::Null);
            all.extend(page[key].as_array().unwrap().iter().cloned());
            if page[format!("{key}_links")].is_null() {
                return all;
            }
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        self.process.wait().ok();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("lab/log/nova.log"));
            let log = log.unwrap_or_default();
            let errors = log.lines().filter(|line| line.contains(" ERROR "));
            errors.rev().take(10).for_each(|line| eprintln!("nova: {line}"));
        }
    }
}
