//! The agent as a launchd daemon, and beside it a job that shuts guests down with the machine.
//!
//! launchd ends a job in the same way for a restart as for a shutdown. So that second job is one
//! that nothing restarts.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Result, bail};
use shoal_runtime::{AWAIT_SHUTDOWN_TASK, HELPER_COMMAND};

use super::{
    Job, MARK, SHUTDOWN_SECONDS, ServiceManager, TargetSystem, call, read_installed, write,
};

const AGENT: &str = "shoal.agent";
const GUESTS: &str = "shoal.guests";
const GUESTS_FILE: &str = "Library/LaunchDaemons/shoal.guests.plist";
/// The jobs' `PATH`. launchd's default lacks Homebrew.
const PATH: &str = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
/// How long to wait for a job to unload. launchd gives a job 20 s to stop.
const STOP_SECONDS: u32 = 30;

pub(super) struct Launchd;

fn is_loaded(label: &str) -> bool {
    call("launchctl", &["print", &format!("system/{label}")]).is_ok()
}

fn load(label: &str, file: &Path) -> Result<()> {
    if is_loaded(label) {
        return Ok(());
    }
    call("launchctl", &["enable", &format!("system/{label}")])?;
    call("launchctl", &["bootstrap", "system", &file.to_string_lossy()])
}

/// Unloads a job, and waits until it has stopped. `bootout` may return, even with an error, while
/// the job is still stopping.
fn unload(label: &str) -> Result<()> {
    if !is_loaded(label) {
        return Ok(());
    }
    let outcome = call("launchctl", &["bootout", &format!("system/{label}")]);
    for _ in 0..STOP_SECONDS {
        if !is_loaded(label) {
            return Ok(());
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    outcome?;
    bail!("launchd has not stopped {label}")
}

impl Launchd {
    /// Renders a job's property list. `more` holds extra keys, as lines of XML.
    fn property_list(&self, job: &Job, label: &str, arguments: &[&str], more: &str) -> String {
        let words = [&[job.program.as_str()], arguments].concat();
        let words =
            Vec::from_iter(words.iter().map(|word| self.quote_argument(word))).join("\n    ");
        let [user, log] =
            [&job.user, &self.log_location(job)].map(|text| self.quote_argument(text));
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<!-- {MARK}. -->
<plist version="1.0">
<dict>
  <key>Label</key><string>{label}</string>
  <key>ProgramArguments</key>
  <array>
    {words}
  </array>
  <key>UserName</key>{user}
  <key>EnvironmentVariables</key>
  <dict><key>PATH</key><string>{PATH}</string></dict>
  <key>StandardErrorPath</key>{log}
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><true/>
{more}
</dict>
</plist>
"#
        )
    }
}

impl ServiceManager for Launchd {
    fn file(&self) -> &'static str {
        "Library/LaunchDaemons/shoal.agent.plist"
    }

    fn boot_marker(&self) -> &'static str {
        "dev/console"
    }

    fn render(&self, job: &Job) -> Result<String> {
        let more = "  <!-- Guests outlive the agent, and are not throttled as background work. -->
  <key>AbandonProcessGroup</key><true/>
  <key>ProcessType</key><string>Interactive</string>";
        Ok(self.property_list(job, AGENT, &["agent", "--dir", &job.dir], more))
    }

    fn quote_argument(&self, text: &str) -> String {
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        format!("<string>{text}</string>")
    }

    /// Does nothing, because launchd starts every job in its folder at boot.
    fn set_enabled(&self, _: &Path, _: bool) -> io::Result<bool> {
        Ok(false)
    }

    fn set_up_guests(&self, target: &TargetSystem, job: &Job) -> Result<bool> {
        let file = target.root.join(GUESTS_FILE);
        // When building an image, use the path that the file will have once the image boots.
        let seen_as =
            if target.is_booted { file.clone() } else { PathBuf::from("/").join(GUESTS_FILE) };
        let arguments = [HELPER_COMMAND, AWAIT_SHUTDOWN_TASK, &job.dir, &seen_as.to_string_lossy()];
        let more = format!("  <key>ExitTimeOut</key><integer>{SHUTDOWN_SECONDS}</integer>");
        let text = self.property_list(job, GUESTS, &arguments, &more);
        let is_changed = read_installed(&file)?.as_ref() != Some(&text);
        if is_changed {
            self.release_guests(target)?;
            write(&file, &text)?;
        }
        if target.is_booted {
            load(GUESTS, &file)?;
        }
        Ok(is_changed)
    }

    fn release_guests(&self, target: &TargetSystem) -> Result<()> {
        let file = target.root.join(GUESTS_FILE);
        // Remove the file first: its absence tells the job that the machine is not shutting down.
        if read_installed(&file)?.is_some() {
            fs::remove_file(file)?;
        }
        if target.is_booted { unload(GUESTS) } else { Ok(()) }
    }

    fn start(&self, file: &Path, is_changed: bool) -> Result<()> {
        if is_changed {
            self.stop()?;
        }
        load(AGENT, file)
    }

    fn stop(&self) -> Result<()> {
        unload(AGENT)
    }

    fn forget(&self) -> Result<()> {
        Ok(())
    }

    fn log_location(&self, job: &Job) -> String {
        format!("{}/agent.log", job.dir)
    }
}
