//! The agent's side of jobs that are guests.

use std::sync::OnceLock;
use std::time::Duration;

use shoal_os::firewall;
use shoal_os::process::signal_group;

use super::jobs::{is_supervised, leader, start_for, status};
use super::{Fault, Instance, if_present, on_disk};
use crate::provider::bindings::shoal::plugin::guest_jobs as wit;
use crate::provider::bindings::shoal::plugin::jobs::Status;
use crate::provider::guest_job::{
    Firewall, GUEST, GuestJob, HOST_SHUTDOWN, HostShutdown, Request, SHUTDOWN_SIGNAL,
};
use crate::provider::supervisor::{TERMINAL, Work};

/// Set once the firewall check passes. A failure is not cached, since it may come from a temporary
/// shortage of threads or files.
static HAS_FIREWALL: OnceLock<()> = OnceLock::new();

impl wit::Host for Instance {
    async fn start(&mut self, key: String, job: wit::GuestJob) -> Result<(), Fault> {
        let services = &self.imports;
        let request = match job.shutdown {
            wit::ShutdownRequest::Send(wit::Message { socket, data }) => {
                Request::Send { socket: services.inner_path(&socket)?, data }
            }
            wit::ShutdownRequest::Run(command) => Request::Run(services.launch(&command)?),
            wit::ShutdownRequest::Sigusr2 => Request::Sigusr2,
        };
        let guest = GuestJob {
            launch: services.launch(&job.command)?,
            name: job.name.parse().map_err(|cause| Fault::Unreachable(format!("name: {cause}")))?,
            request,
            grace: Duration::from_millis(job.grace_ms.into()),
            firewall: job.firewall.map(|access| match access {
                wit::HostAccess::Closed => Firewall::Closed,
                wit::HostAccess::Open => Firewall::Open,
                wit::HostAccess::InternetOnly => Firewall::InternetOnly,
            }),
        };
        start_for(&key, services.job_folder(&key)?, Work::Guest(guest), job.command.stdin).await
    }

    async fn check_firewall(&mut self) -> Result<(), String> {
        if HAS_FIREWALL.get().is_none() {
            firewall::check()?;
            HAS_FIREWALL.get_or_init(|| ());
        }
        Ok(())
    }

    async fn is_supervised(&mut self, key: String) -> Result<bool, Fault> {
        let folder = self.imports.job_folder(&key)?;
        on_disk(&key, move || Ok(is_supervised(&folder))).await
    }

    async fn shut_down(&mut self, key: String) -> Result<bool, Fault> {
        let folder = self.imports.job_folder(&key)?;
        on_disk(&key, move || {
            let heeds = folder.join(GUEST).exists()
                && matches!(status(&folder)?, Status::Running)
                && is_supervised(&folder);
            let Some(pid) = leader(&folder).filter(|_| heeds) else { return Ok(false) };
            signal_group(pid, SHUTDOWN_SIGNAL).map(|()| true)
        })
        .await
    }

    async fn start_terminal(&mut self, key: String) -> Result<String, Fault> {
        let folder = self.imports.job_folder(&key)?;
        let path = folder.join(TERMINAL).to_string_lossy().into_owned();
        start_for(&key, folder, Work::Terminal, Vec::new()).await.map(|()| path)
    }

    async fn ended_by_host(&mut self, key: String) -> Result<Option<wit::HostShutdown>, Fault> {
        let file = self.imports.job_folder(&key)?.join(HOST_SHUTDOWN);
        let bytes = on_disk(&key, move || if_present(std::fs::read(file))).await?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).map(|how| match how {
            HostShutdown::Clean => wit::HostShutdown::Clean,
            HostShutdown::Forced => wit::HostShutdown::Forced,
        }))
    }
}
