//! The agent as a systemd unit.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use shoal_os::systemd::{AGENT_UNIT as UNIT, LINGER_FOLDER};
use shoal_runtime::{AFTER_AGENT_TASK, HELPER_COMMAND};

use super::{Job, MARK, SHUTDOWN_SECONDS, ServiceManager, TargetSystem, call, write};

const WANTS: &str = "etc/systemd/system/multi-user.target.wants";

pub(super) struct Systemd;

/// Quotes text as one word, in which systemd reads nothing as a specifier or an escape.
fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

impl ServiceManager for Systemd {
    fn file(&self) -> &'static str {
        "etc/systemd/system/shoal.service"
    }

    fn boot_marker(&self) -> &'static str {
        "run/systemd/system"
    }

    fn render(&self, Job { program, dir, user, owner }: &Job) -> Result<String> {
        ensure!(
            !program.contains(['"', '\'', '\\']),
            "systemd runs no program with a quote or a backslash in its path; move {program}"
        );
        // systemd expands variables in arguments but not in the program's path, so only `dir` needs
        // its `$` escaped.
        let (program, dir, user) =
            (quote(program), self.quote_argument(dir), user.replace('%', "%%"));
        // The scopes of a user who is not root belong to that user's own service manager.
        let manager =
            if owner.is_root() { String::new() } else { format!(" user@{}.service", owner.id()) };
        Ok(format!(
            "# {MARK}. To add to it, run `systemctl edit shoal`.
[Unit]
Description=shoal agent
Wants=network-online.target{manager}
After=network-online.target remote-fs.target dbus.service{manager}
StartLimitIntervalSec=0

[Service]
ExecStart={program} agent --dir {dir}
ExecReload={program} reload --dir {dir}
# This shuts guests down if the whole machine is shutting down, and otherwise does nothing.
ExecStopPost=-{program} {HELPER_COMMAND} {AFTER_AGENT_TASK} {dir}
TimeoutStopSec={SHUTDOWN_SECONDS}
User={user}
Restart=always
RestartSec=5
# A guest that could get no scope of its own is in this unit's cgroup, and outlives the agent.
KillMode=process
OOMPolicy=continue
TasksMax=infinity

[Install]
WantedBy=multi-user.target
"
        ))
    }

    fn quote_argument(&self, text: &str) -> String {
        quote(text).replace('$', "$$")
    }

    /// Makes or removes the link as `systemctl` would, so that building an image needs no systemd.
    fn set_enabled(&self, root: &Path, is_enabled: bool) -> io::Result<bool> {
        let link = root.join(WANTS).join(UNIT);
        match (link.is_symlink(), is_enabled) {
            (false, true) => {
                fs::create_dir_all(root.join(WANTS))?;
                std::os::unix::fs::symlink(Path::new("/").join(self.file()), link)?;
            }
            (true, false) => fs::remove_file(link)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Keeps a non-root user's service manager alive, since that user's guests run in it.
    fn set_up_guests(&self, target: &TargetSystem, job: &Job) -> Result<bool> {
        if job.owner.is_root() {
            return Ok(false);
        }
        // Override Ubuntu, which gives a user's manager 5 s to stop and lets systemd-oomd kill in
        // it.
        let settings = format!(
            "# {MARK}, since guests run in this user's manager.
[Service]
TimeoutStopSec={SHUTDOWN_SECONDS}
ManagedOOMMemoryPressure=auto
"
        );
        // The first file is what `loginctl enable-linger` makes. The second is named `zz-` so that
        // systemd reads it last.
        let files = [
            (format!("{LINGER_FOLDER}/{}", job.user), String::new()),
            (
                format!("etc/systemd/system/user@{}.service.d/zz-shoal.conf", job.owner.id()),
                settings,
            ),
        ];
        let mut is_changed = false;
        for (file, text) in files.map(|(file, text)| (target.root.join(file), text)) {
            if !file.exists() {
                write(&file, &text).with_context(|| format!("cannot write {}", file.display()))?;
                is_changed = true;
            }
        }
        Ok(is_changed)
    }

    /// Leaves the user's manager as it is, since guests go on running in it.
    fn release_guests(&self, _: &TargetSystem) -> Result<()> {
        Ok(())
    }

    fn start(&self, _: &Path, is_changed: bool) -> Result<()> {
        call("systemctl", &["daemon-reload"])?;
        call("systemctl", &[if is_changed { "restart" } else { "start" }, UNIT])
    }

    fn stop(&self) -> Result<()> {
        call("systemctl", &["stop", UNIT])
    }

    fn forget(&self) -> Result<()> {
        call("systemctl", &["daemon-reload"])
    }

    fn log_location(&self, _: &Job) -> String {
        "`journalctl -u shoal`".into()
    }
}
