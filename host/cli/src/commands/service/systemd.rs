//! The agent as a systemd unit.

use std::path::Path;
use std::{fs, io};

use anyhow::{Result, ensure};

use super::{Job, MARK, System, call};

const UNIT: &str = "shoal.service";
const WANTS: &str = "etc/systemd/system/multi-user.target.wants";

pub(super) struct Systemd;

/// One word, in which nothing is a specifier or an escape.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

impl System for Systemd {
    fn file(&self) -> &'static str {
        "etc/systemd/system/shoal.service"
    }

    fn sign_of_life(&self) -> &'static str {
        "run/systemd/system"
    }

    fn render(&self, Job { program, dir, user }: &Job) -> Result<String> {
        ensure!(
            !program.contains(['"', '\'', '\\']),
            "systemd runs no program with a quote or a backslash in its path; move {program}"
        );
        // systemd puts variables into arguments, but not into the program's path.
        let (program, dir, user) = (quoted(program), self.argument(dir), user.replace('%', "%%"));
        Ok(format!(
            "# {MARK}. To add to it, run `systemctl edit shoal`.
[Unit]
Description=shoal agent
Wants=network-online.target
After=network-online.target remote-fs.target
StartLimitIntervalSec=0

[Service]
ExecStart={program} agent --dir {dir}
ExecReload={program} reload --dir {dir}
User={user}
Restart=always
RestartSec=5
# Guests are in this unit's cgroup. They outlive the agent, and it outlives them.
KillMode=process
OOMPolicy=continue
TasksMax=infinity

[Install]
WantedBy=multi-user.target
"
        ))
    }

    fn argument(&self, text: &str) -> String {
        quoted(text).replace('$', "$$")
    }

    /// The link that `systemctl enable` makes, so that building an image needs no systemd.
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

    fn log(&self, _: &Job) -> String {
        "`journalctl -u shoal`".into()
    }
}
