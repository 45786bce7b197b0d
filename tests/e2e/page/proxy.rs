//! `shoal ui` lends an account's rights to its own page, and to nothing else.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::{Cluster, SIM, Shoal, assert_has, eventually};

struct Ui {
    process: Child,
    origin: String,
    key: String,
}

impl Ui {
    fn start(shoal: &Shoal, line: &str) -> Self {
        let mut command = shoal.command(line);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let link = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (origin, key) = link.split_once("/#key=").unwrap();
        Self { process, origin: origin.into(), key: key.into() }
    }

    /// Returns the status, and the body as JSON.
    fn call(&self, request: &str, key: &str, flags: &[&str]) -> (u16, Value) {
        let (method, path) = request.split_once(' ').unwrap();
        let output = Command::new("curl")
            .args(["--silent", "--noproxy", "*", "--max-time", "120", "--request", method])
            .args(["--write-out", "\n%{http_code}", &format!("{}{path}", self.origin)])
            .args(["--header", &format!("authorization: Bearer {key}")])
            .args(flags)
            .output();
        let output = String::from_utf8(output.unwrap().stdout).unwrap();
        let (body, status) = output.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    /// Presses Ctrl-C, and returns what it wrote to standard error.
    fn interrupt(&mut self) -> String {
        kill_process(Pid::from_child(&self.process), Signal::INT).unwrap();
        let mut notes = String::new();
        self.process.stderr.take().unwrap().read_to_string(&mut notes).unwrap();
        assert!(self.process.wait().unwrap().success(), "{notes}");
        notes
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

#[test]
fn only_the_page_with_the_key_is_passed_on() {
    let cluster = Cluster::of(&["ash"], SIM);
    let ui = Ui::start(&cluster.at("ash"), "ui --no-open");
    assert!(ui.origin.starts_with("http://127.0.0.1:"), "{}", ui.origin);
    let info = |key: &str, flags: &[&str]| ui.call("GET /api/v1/info", key, flags);
    assert_eq!(info(&ui.key, &[]).1["agent"], "ash");
    assert_eq!(info(&ui.key, &["-H", &format!("origin: {}", ui.origin)]).0, 200);
    assert_eq!(info(&ui.key, &["-H", "host: localhost:8080"]).0, 200);

    for wrong in ["", "guess", &cluster.token()] {
        assert_eq!(info(wrong, &[]).0, 401);
        assert_eq!(ui.call("POST /key", wrong, &[]).0, 401);
    }
    for header in ["host: site.example", "origin: http://site.example", "origin: null", "host:"] {
        assert_eq!(info(&ui.key, &["-H", header]).0, 403, "{header}");
    }
    for request in ["POST /api/v1/invitations", "PUT /api/v1/policy", "GET /api/v1/vms/a/session"] {
        let (status, problem) = ui.call(request, &ui.key, &[]);
        assert_eq!(status, 404);
        assert_has(problem.to_string(), "only the calls that the page makes");
    }
    assert_eq!(ui.call("POST /api/v1/policy/rollback", &ui.key, &["--data", "{"]).0, 400);
    let (status, problem) = ui.call("GET /api/v1/vms/absent", &ui.key, &[]);
    assert_eq!((status, problem), (404, cluster.http("ash", "GET vms/absent", "").body));

    let taken = ui.origin.rsplit(':').next().unwrap();
    cluster.at("ash").fails(&format!("ui --no-open --port {taken}"), "give another --port");
    cluster.at("ash").env("SHOAL_TOKEN", "wrong").fails("ui --no-open", "token");
}

#[test]
fn the_browser_gets_a_ticket_that_works_once_and_never_the_token() {
    let cluster = Cluster::of(&["ash"], SIM);
    let script = "#!/bin/sh\n{ echo \"$@\"; env; } >\"$0.new\" && mv \"$0.new\" \"$0.seen\"\n";
    let browser = cluster.write("browser", script);
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o700)).unwrap();
    let mut ui = Ui::start(&cluster.at("ash").env("BROWSER", &browser), "ui");
    let seen = eventually("a browser opens", || fs::read_to_string(format!("{browser}.seen")).ok());
    assert!(!seen.contains(&cluster.token()) && !seen.contains(&ui.key), "{seen}");

    let link = seen.lines().next().unwrap();
    let ticket = link.strip_prefix(&format!("{}/#key=", ui.origin)).unwrap();
    assert_eq!(ui.call("GET /api/v1/info", ticket, &[]).0, 401);
    assert_eq!(ui.call("POST /key", ticket, &[]).1["key"], ui.key);
    assert_eq!(ui.call("POST /key", ticket, &[]).0, 401);
    assert!(!ui.interrupt().contains(&cluster.token()));
}
