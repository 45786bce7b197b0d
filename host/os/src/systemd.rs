//! Gives a process a systemd scope of its own, and tells whether the machine is shutting down.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use crate::process::Signal;
use crate::users::User;

/// The unit that `shoal service install` writes.
pub const AGENT_UNIT: &str = "shoal.service";
/// A file here, named for a user, keeps that user's own manager running with nobody logged in.
pub const LINGER_FOLDER: &str = "var/lib/systemd/linger";
/// How many times to check for the move into a scope, which systemd makes only when the scope's
/// start job runs.
const MOVE_POLLS: u32 = 500;
const MOVE_POLL_GAP: Duration = Duration::from_millis(10);

pub struct Scope {
    /// May contain letters, digits and `:._-`. The process's id is appended to make it unique.
    pub name: String,
    pub description: String,
    /// For a guest: the signal that asks it to shut down, and how long that may take.
    pub shutdown: Option<(Signal, Duration)>,
}

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub fn is_shutting_down() -> bool {
    let state = Command::new("systemctl").arg("is-system-running").stdin(Stdio::null()).output();
    state.is_ok_and(|state| state.stdout.trim_ascii() == b"stopping")
}

/// Whether this user can make scopes. The error says why not.
pub fn check_scopes() -> Result<(), String> {
    call_manager("Ping", "org.freedesktop.DBus.Peer", &[])
}

impl Scope {
    /// Moves this process into the scope. Children that it starts afterwards are in the scope too.
    pub fn enter(&self) -> Result<(), String> {
        let pid = std::process::id().to_string();
        let unit = format!("{}-{pid}.scope", self.name);
        let mut properties = vec![
            vec!["PIDs", "au", "1", &pid],
            vec!["Description", "s", &self.description],
            vec!["CollectMode", "s", "inactive-or-failed"],
            // Units stop in the reverse of this order. So the agent has gone, and boots no guest
            // again, while the network and the disks are still there.
            vec!["Before", "as", "1", AGENT_UNIT],
            vec!["After", "as", "3", "local-fs.target", "remote-fs.target", "network.target"],
        ];
        let shutdown = self.shutdown.map(|(signal, timeout)| {
            [signal.as_raw().to_string(), timeout.as_micros().to_string()]
        });
        if let Some([signal, microseconds]) = &shutdown {
            properties.extend([
                vec!["Slice", "s", "machine.slice"],
                vec!["KillSignal", "i", signal],
                vec!["TimeoutStopUSec", "t", microseconds],
            ]);
        }
        let count = properties.len().to_string();
        let head = vec!["ssa(sv)a(sa(sv))", &unit, "fail", &count];
        let arguments = [head, properties.concat(), vec!["0"]].concat();
        call_manager("StartTransientUnit", "org.freedesktop.systemd1.Manager", &arguments)?;
        for _ in 0..MOVE_POLLS {
            if fs::read_to_string("/proc/self/cgroup").is_ok_and(|groups| groups.contains(&unit)) {
                return Ok(());
            }
            thread::sleep(MOVE_POLL_GAP);
        }
        Err(format!("systemd has not started {unit}"))
    }
}

/// Calls systemd's system manager when run as root. Other users may not, so they call their own
/// user manager.
fn call_manager(method: &str, interface: &str, arguments: &[&str]) -> Result<(), String> {
    let (user, mut busctl) = (User::current(), Command::new("busctl"));
    if !user.is_root() {
        // Require lingering, or the user's manager and all of its guests would stop at logout.
        let name = user.name();
        if !Path::new("/").join(LINGER_FOLDER).join(&name).exists() {
            return Err(format!("the user {name} has no lasting service manager"));
        }
        busctl.arg("--user").env("XDG_RUNTIME_DIR", format!("/run/user/{}", user.id()));
        busctl.env_remove("DBUS_SESSION_BUS_ADDRESS");
    }
    busctl.args(["--timeout=10", "--", "call", "org.freedesktop.systemd1"]);
    busctl.args(["/org/freedesktop/systemd1", interface, method]).args(arguments);
    let output = busctl.stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run busctl: {error}"))?;
    match output.status.success() {
        true => Ok(()),
        false => Err(format!("busctl: {}", String::from_utf8_lossy(&output.stderr).trim())),
    }
}
