//! The agent as a launchd daemon.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use super::{Job, MARK, System, call};

const LABEL: &str = "shoal.agent";
const TARGET: &str = "system/shoal.agent";
/// launchd's own lacks Homebrew.
const PATH: &str = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
/// launchd gives a job 20 s to stop.
const STOP_SECONDS: u32 = 30;

pub(super) struct Launchd;

fn is_loaded() -> bool {
    call("launchctl", &["print", TARGET]).is_ok()
}

impl System for Launchd {
    fn file(&self) -> &'static str {
        "Library/LaunchDaemons/shoal.agent.plist"
    }

    fn sign_of_life(&self) -> &'static str {
        "dev/console"
    }

    fn render(&self, job: &Job) -> Result<String> {
        let [program, dir, user, log] =
            [&job.program, &job.dir, &job.user, &self.log(job)].map(|text| self.argument(text));
        Ok(format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<!-- {MARK}. -->
<plist version="1.0">
<dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key>
  <array>
    {program}
    <string>agent</string>
    <string>--dir</string>
    {dir}
  </array>
  <key>UserName</key>{user}
  <key>EnvironmentVariables</key>
  <dict><key>PATH</key><string>{PATH}</string></dict>
  <key>StandardErrorPath</key>{log}
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><true/>
  <!-- Guests outlive the agent, and are not throttled as background work. -->
  <key>AbandonProcessGroup</key><true/>
  <key>ProcessType</key><string>Interactive</string>
</dict>
</plist>
"#
        ))
    }

    fn argument(&self, text: &str) -> String {
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        format!("<string>{text}</string>")
    }

    /// launchd starts whatever is in its folder.
    fn set_enabled(&self, _: &Path, _: bool) -> io::Result<bool> {
        Ok(false)
    }

    fn start(&self, file: &Path, is_changed: bool) -> Result<()> {
        if is_changed {
            self.stop()?;
        } else if is_loaded() {
            return Ok(());
        }
        call("launchctl", &["enable", TARGET])?;
        call("launchctl", &["bootstrap", "system", &file.to_string_lossy()])
    }

    /// `bootout` may return, even with an error, while the job is still stopping.
    fn stop(&self) -> Result<()> {
        if !is_loaded() {
            return Ok(());
        }
        let outcome = call("launchctl", &["bootout", TARGET]);
        for _ in 0..STOP_SECONDS {
            if !is_loaded() {
                return Ok(());
            }
            std::thread::sleep(Duration::from_secs(1));
        }
        outcome?;
        bail!("launchd has not stopped {LABEL}")
    }

    fn forget(&self) -> Result<()> {
        Ok(())
    }

    fn log(&self, job: &Job) -> String {
        format!("{}/agent.log", job.dir)
    }
}
