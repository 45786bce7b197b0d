//! One job's folder, and the detached process that runs the job and records how it ended.
//!
//! The job's standard input is a locked file, which the supervisor and its program both inherit.
//! So the job counts as running until both are gone, whichever is killed first, and a process id
//! that has been reused is never signalled.
//!
//! A job outlives an upgrade, so a later release reads its files: they only gain keys.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use shoal_os::files::{discard_start, write_atomically, write_durably};
use shoal_os::systemd::{self, Scope};
use shoal_os::terminal::Pty;
use tokio::signal::unix::{SignalKind, signal};

use super::fetch::Fetch;
use super::guest_job::{GUEST, GuestJob, SHUTDOWN_SIGNAL};

pub(super) const WORK: &str = "work.json";
pub(super) const INPUT: &str = "input";
pub(super) const OUTPUT: &str = "output";
pub(super) const PID: &str = "pid";
pub(super) const TERMINAL: &str = "terminal";
pub(super) const EXIT: &str = "exit.json";
pub(super) const KEPT_OUTPUT_BYTES: u64 = 16 << 20;

const TRIM_GAP: Duration = Duration::from_secs(5);

/// A program that the grants allow, with all of its environment.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Launch {
    pub(super) program: PathBuf,
    pub(super) args: Vec<String>,
    pub(super) env: Vec<(String, String)>,
    pub(super) folder: PathBuf,
}

/// What a job does.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Work {
    Program(Launch),
    Guest(GuestJob),
    Fetch(Fetch),
    /// Collects what is written to a pseudo-terminal, which [`TERMINAL`] links to.
    Terminal,
}

/// How a job's program ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Ending {
    Code(i32),
    Signal(i32),
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or_else(|| Self::Signal(status.signal().unwrap_or(0)), Self::Code)
    }
}

impl Launch {
    pub(super) fn command(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(&self.args)
            .env_clear()
            .envs(self.env.iter().cloned())
            .current_dir(&self.folder);
        command
    }

    /// Builds the command for a job's program, which inherits the job's lock as its standard input.
    fn job_command(&self, output: &File) -> io::Result<tokio::process::Command> {
        let mut command = self.command();
        command.stdin(Stdio::inherit()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        Ok(command)
    }

    fn failure_message(&self) -> String {
        format!("cannot run {}", self.program.display())
    }
}

impl Work {
    /// The systemd scope to run the job in. Every job outlives the agent, so none belongs in the
    /// agent's own unit.
    fn scope(&self, folder: &Path) -> Scope {
        match self {
            Self::Guest(guest) => guest.scope(),
            _ => {
                let key = folder.file_name().unwrap_or_default().to_string_lossy();
                Scope {
                    name: "shoal-job".into(),
                    description: format!("shoal job {key}"),
                    shutdown: None,
                }
            }
        }
    }
}

/// Runs the job in `folder`. It writes one byte to standard output once the job can be signalled.
pub(crate) async fn supervise(folder: &Path) -> anyhow::Result<()> {
    shoal_os::process::detach()?;
    // Handle these signals, since they go to the whole group and we must outlive the program.
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut host_shutdown = signal(SignalKind::from_raw(SHUTDOWN_SIGNAL.as_raw()))?;
    write_atomically(&folder.join(PID), std::process::id().to_string().as_bytes())?;
    let work: Work = serde_json::from_slice(&fs::read(folder.join(WORK))?)?;
    if matches!(work, Work::Guest(_)) {
        File::create(folder.join(GUEST))?;
    }
    // A missing work file means that the job began, so its removal must survive a power cut.
    fs::remove_file(folder.join(WORK))?;
    File::open(folder)?.sync_all()?;
    let mut output = File::options().append(true).open(folder.join(OUTPUT))?;
    // Without a scope the job stays in the agent's cgroup and still works. `doctor` tells of that.
    if systemd::is_running() {
        work.scope(folder).enter().ok();
    }
    let announce = || io::stdout().write_all(b"\n").ok();
    let outcome = match work {
        Work::Program(launch) => {
            let child = launch.job_command(&output)?.spawn();
            announce();
            let run = async { trim_output_during(child?.wait(), &output).await };
            run.await.map(Ending::from).with_context(|| launch.failure_message())
        }
        Work::Guest(guest) => {
            let child = guest.spawn(guest.launch.job_command(&output)?);
            announce();
            let run = async {
                let mut child = child?;
                tokio::select! {
                    biased;
                    status = trim_output_during(child.wait(), &output) => status.map(Ending::from),
                    _ = host_shutdown.recv() => guest.shut_down(&mut child, folder).await,
                }
            };
            run.await.with_context(|| guest.launch.failure_message())
        }
        Work::Fetch(fetch) => {
            announce();
            tokio::select! {
                outcome = fetch.run(&output) => outcome.map(Ending::Code),
                _ = terminate.recv() => Ok(Ending::Signal(SignalKind::terminate().as_raw_value())),
                _ = interrupt.recv() => Ok(Ending::Signal(SignalKind::interrupt().as_raw_value())),
            }
        }
        Work::Terminal => {
            let Pty { mut master, slave, path } = Pty::open()?;
            std::os::unix::fs::symlink(path, folder.join(TERMINAL))?;
            announce();
            let mut log = output.try_clone()?;
            let copy = tokio::task::spawn_blocking(move || {
                let mut buffer = [0; 4096];
                // Ignore write errors: a full disk loses output, but must not block the guest.
                while let Ok(length @ 1..) = master.read(&mut buffer) {
                    log.write_all(&buffer[..length]).ok();
                }
            });
            let release = async {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
                drop(slave);
                copy.await
            };
            trim_output_during(release, &output).await.map(|()| Ending::Code(0)).map_err(Into::into)
        }
    };
    let ending = outcome.unwrap_or_else(|error| {
        writeln!(output, "{error:#}").ok();
        Ending::Code(1)
    });
    Ok(write_durably(&folder.join(EXIT), &serde_json::to_vec(&ending)?)?)
}

/// Keeps the output within its bound until `work` is done.
async fn trim_output_during<T>(work: impl Future<Output = T>, output: &File) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(outcome) = tokio::time::timeout(TRIM_GAP, &mut work).await {
            return outcome;
        }
        let length = output.metadata().map_or(0, |file| file.len());
        if length > KEPT_OUTPUT_BYTES {
            discard_start(output, length - KEPT_OUTPUT_BYTES).ok();
        }
    }
}
