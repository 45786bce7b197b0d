//! A restart of a host's whole machine.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process_group};

use super::{Cluster, eventually};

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

impl Cluster {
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
