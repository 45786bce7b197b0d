//! Ends all of an agent's jobs as its machine shuts down. The service manager runs this.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use shoal_os::process::{Signal, signal_group};

use super::bindings::shoal::plugin::jobs::Status;
use super::guest_job::{GUEST, SHUTDOWN_SIGNAL};
use super::imports::files::names_in;
use super::imports::jobs::{is_supervised, leader, status};

const POLL_GAP: Duration = Duration::from_millis(200);

/// Ends all jobs if the machine is shutting down. systemd calls this whenever the agent has
/// stopped, and not only at a shutdown.
pub(crate) async fn after_agent(dir: &Path) {
    if shoal_os::systemd::is_shutting_down() {
        end_jobs(dir).await;
    }
}

/// Waits for launchd to signal a shutdown, and then ends all jobs. launchd only sends SIGTERM,
/// whatever its reason. This job is never restarted, and its `job_file` is removed before it is
/// uninstalled, so any other SIGTERM from launchd is a shutdown. One from elsewhere, as from
/// `killall shoal`, only ends this process.
pub(crate) async fn await_shutdown(dir: &Path, job_file: &Path) -> io::Result<()> {
    if shoal_os::termination::await_termination()? && job_file.exists() {
        end_jobs(dir).await;
    }
    Ok(())
}

/// Ends all jobs, and returns when no guest is left. Each guest's supervisor limits how long its
/// shutdown takes. A guest that has lost its supervisor just gets SIGTERM.
async fn end_jobs(dir: &Path) {
    let is_guest = |job: &PathBuf| job.join(GUEST).exists();
    // End scripts first, or the signal from a guest's shutdown would pass for the script's result.
    for job in running_jobs(dir).iter().filter(|job| !is_guest(job)) {
        send(job, Signal::TERM);
    }
    // List the jobs again on each pass, since an agent that is still stopping may start another.
    loop {
        let guests: Vec<_> = running_jobs(dir).into_iter().filter(is_guest).collect();
        if guests.is_empty() {
            return;
        }
        for job in &guests {
            send(job, if is_supervised(job) { SHUTDOWN_SIGNAL } else { Signal::TERM });
        }
        tokio::time::sleep(POLL_GAP).await;
    }
}

/// Finds the running jobs, each at `providers/HOST/PROVIDER/jobs/KEY`. Unreadable folders are
/// skipped, so that they do not hold up the rest.
fn running_jobs(dir: &Path) -> Vec<PathBuf> {
    let within = |folder: PathBuf| {
        names_in(&folder).unwrap_or_default().into_iter().map(move |name| folder.join(name))
    };
    let providers = within(dir.join("providers")).flat_map(within);
    let jobs = providers.flat_map(|provider| within(provider.join("jobs")));
    jobs.filter(|job| matches!(status(job), Ok(Status::Running))).collect()
}

fn send(job: &Path, signal: Signal) {
    leader(job).map(|pid| signal_group(pid, signal));
}
