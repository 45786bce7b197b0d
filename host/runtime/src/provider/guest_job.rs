//! The supervisor's side of a job that is a guest: its firewall, and its end when the host shuts down.
//!
//! The supervisor does the asking, and not the agent, so a guest shuts down cleanly even on a host
//! whose agent has stopped.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_model::Name;
use shoal_os::files::write_durably;
use shoal_os::firewall::{HostAccess, spawn_behind};
use shoal_os::process::{Signal, signal_group, signal_process};
use shoal_os::systemd::Scope;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::route::connect_unix;
use super::supervisor::{Ending, Launch};

/// The file that marks a job whose supervisor heeds [`SHUTDOWN_SIGNAL`].
pub(super) const GUEST: &str = "guest";
/// The file that holds a [`HostShutdown`], if the host's shutdown ended the job.
pub(super) const HOST_SHUTDOWN: &str = "host-shutdown.json";
/// Tells a supervisor that the host is shutting down. systemd signals every process of a scope,
/// so it must be one that the hypervisor ignores.
pub(super) const SHUTDOWN_SIGNAL: Signal = Signal::WINCH;

const REQUEST_GAP: Duration = Duration::from_secs(1);
/// How long a hypervisor has after SIGTERM to flush its disk.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct GuestJob {
    pub(super) launch: Launch,
    pub(super) name: Name,
    pub(super) request: Request,
    pub(super) grace: Duration,
    pub(super) firewall: Option<Firewall>,
}

/// How the guest is asked to shut down.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Send { socket: PathBuf, data: Vec<u8> },
    Run(Launch),
    Sigusr2,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Firewall {
    Closed,
    Open,
    InternetOnly,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum HostShutdown {
    Clean,
    Forced,
}

impl GuestJob {
    pub(super) fn scope(&self) -> Scope {
        Scope {
            name: format!("shoal-vm-{}", self.name),
            description: format!("shoal VM {}", self.name),
            shutdown: Some((SHUTDOWN_SIGNAL, self.grace + 2 * FLUSH_TIMEOUT)),
        }
    }

    pub(super) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let access = match self.firewall {
            None => return command.spawn(),
            Some(Firewall::Closed) => HostAccess::Closed,
            Some(Firewall::Open) => HostAccess::Open,
            Some(Firewall::InternetOnly) => HostAccess::InternetOnly,
        };
        let runtime = tokio::runtime::Handle::current();
        spawn_behind(access, || {
            let _entered = runtime.enter();
            command.spawn()
        })
    }

    /// Ends the guest because its host is shutting down, and records that in the job's `folder`.
    pub(super) async fn shut_down(&self, child: &mut Child, folder: &Path) -> io::Result<Ending> {
        // A failure to write this must not keep the guest from being ended.
        let record = |how: HostShutdown| {
            let json = serde_json::to_vec(&how).unwrap_or_default();
            write_durably(&folder.join(HOST_SHUTDOWN), &json).ok();
        };
        let pid = child.id().unwrap_or_default();
        let asking = async {
            while !self.request.make(pid).await.unwrap_or(false) {
                sleep(REQUEST_GAP).await;
            }
            std::future::pending::<()>().await
        };
        tokio::select! {
            status = child.wait() => {
                record(HostShutdown::Clean);
                return status.map(Ending::from);
            }
            _ = timeout(self.grace, asking) => record(HostShutdown::Forced),
        }
        // This process leads the group and gets the SIGTERM too, but handles it and survives.
        signal_group(std::process::id(), Signal::TERM)?;
        if timeout(FLUSH_TIMEOUT, child.wait()).await.is_err() {
            child.kill().await?;
        }
        child.wait().await.map(Ending::from)
    }
}

impl Request {
    /// Asks the guest to shut down. Returns true if the request need not be repeated.
    async fn make(&self, pid: u32) -> io::Result<bool> {
        match self {
            Self::Send { socket, data } => {
                let mut stream = connect_unix(socket).await?;
                stream.write_all(data).await?;
                // A server may drop what it has not acted on when its client hangs up.
                timeout(REQUEST_GAP / 2, tokio::io::copy(&mut stream, &mut tokio::io::sink()))
                    .await
                    .ok();
                Ok(false)
            }
            Self::Run(launch) => {
                let mut command = launch.command();
                command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
                Ok(command.kill_on_drop(true).status().await?.success())
            }
            Self::Sigusr2 => signal_process(pid, Signal::USR2).map(|()| false),
        }
    }
}
