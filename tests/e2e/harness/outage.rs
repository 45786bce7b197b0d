//! A restart or a shutdown of a host's whole machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{Cluster, eventually, shoal};

/// The folder of each job under `folder` that runs: a provider's, or a script.
fn live_jobs(folder: &Path) -> Vec<PathBuf> {
    if shoal_os::files::is_locked(&folder.join("input")).unwrap_or(false) {
        return vec![folder.into()];
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.flat_map(|entry| live_jobs(&entry.path())).collect()
}

fn group_of(job: &Path) -> Option<Pid> {
    Pid::from_raw(fs::read_to_string(job.join("pid")).ok()?.parse().ok()?)
}

/// Sends SIGTERM as the process's parent.
pub(crate) fn as_launchd(job: Pid) {
    kill_process(job, Signal::TERM).unwrap();
}

impl Cluster {
    /// Stops the agent, and then does as launchd does when its machine shuts down.
    pub(crate) fn shut_down(&mut self, name: &str) {
        self.kill(name);
        self.end_guests_job(name, &self[name].dir.join("agent.toml"), as_launchd);
        // A supervisor records its job's end a moment before it exits itself.
        let mut running = live_jobs(&self[name].dir);
        running.retain(|job| !job.join("exit.json").exists());
        assert_eq!(running, [] as [PathBuf; 0]);
    }

    /// Runs launchd's job for guests, whose file this stands for, and has `terminate` signal it.
    pub(crate) fn end_guests_job(&self, name: &str, job_file: &Path, terminate: fn(Pid)) {
        let mut command = shoal().command("helper await-shutdown");
        command.arg(&self[name].dir).arg(job_file);
        // One that is signalled before it listens dies of that, so the next is given longer.
        let mut pause = std::time::Duration::from_millis(50);
        eventually("the job for guests heeds SIGTERM", || {
            let mut job = command.spawn().unwrap();
            pause *= 2;
            std::thread::sleep(pause);
            terminate(Pid::from_child(&job));
            Some(job.wait().unwrap()).filter(ExitStatus::success)
        });
    }

    /// Ends the agent and all that it started, none of which sees another end, and starts it again.
    pub(crate) fn reboot(&mut self, name: &str) {
        if self[name].process.is_some() {
            self.kill(name);
        }
        eventually("the host's jobs end", || {
            let jobs = live_jobs(&self[name].dir);
            let groups = Vec::from_iter(jobs.iter().filter_map(|job| group_of(job)));
            for signal in [Signal::STOP, Signal::KILL] {
                groups.iter().for_each(|group| _ = kill_process_group(*group, signal));
            }
            jobs.is_empty().then_some(())
        });
        self.start(name);
    }
}
