//! The agent's own detached work, kept as a provider's jobs are and out of any provider's sight.

use std::io;
use std::path::PathBuf;

use super::bindings::shoal::plugin::jobs::{Signal, Status};
use super::bindings::shoal::plugin::programs::Exit;
use super::imports::files::names_in;
use super::imports::jobs::{read, send, start, status};
use super::supervisor::{Launch, Work};
use crate::{HELPER_COMMAND, blocking};

/// A folder of jobs, each a run of this program's helper.
#[derive(Clone)]
pub struct Jobs(pub PathBuf);

/// The state of a job.
#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Absent,
    Running,
    /// Holds the exit code, or `None` if the job was killed or its end was not recorded.
    Ended(Option<i32>),
}

impl Jobs {
    /// Starts a job with the agent's environment. Does nothing if a job already has this key.
    pub async fn start(&self, key: &str, task: &str, input: Vec<u8>) -> io::Result<()> {
        shoal_os::files::create_private_dir(&self.0)?;
        let env = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let launch = Launch {
            program: shoal_os::process::own_program()?,
            args: vec![HELPER_COMMAND.into(), task.into()],
            env: env.collect(),
            folder: "/".into(),
        };
        // A task of its own, so that no job is left half started.
        tokio::spawn(start(self.0.join(key), Work::Program(launch), input)).await?
    }

    pub async fn progress(&self, key: &str) -> io::Result<Progress> {
        let folder = self.0.join(key);
        Ok(match blocking(move || status(&folder)).await? {
            Status::Absent => Progress::Absent,
            Status::Running => Progress::Running,
            Status::Ended(Exit::Code(code)) => Progress::Ended(Some(code)),
            Status::Ended(_) => Progress::Ended(None),
        })
    }

    /// Reads a job's output from `offset`. Returns the bytes, the offset that follows them, and the
    /// output's total length.
    pub async fn read(
        &self,
        key: &str,
        offset: u64,
        max_bytes: u32,
    ) -> io::Result<(Vec<u8>, u64, u64)> {
        let folder = self.0.join(key);
        blocking(move || read(&folder, offset, max_bytes))
            .await
            .map(|chunk| (chunk.data, chunk.next, chunk.total))
    }

    /// Returns the first job key that starts with `prefix`.
    pub async fn find(&self, prefix: String) -> io::Result<Option<String>> {
        let root = self.0.clone();
        blocking(move || Ok(names_in(&root)?.into_iter().find(|key| key.starts_with(&prefix))))
            .await
    }

    /// Kills every job whose key starts with `prefix`, except `spared`. Their output is kept.
    pub async fn kill(&self, prefix: String, spared: Option<String>) -> io::Result<()> {
        let root = self.0.clone();
        blocking(move || {
            let mut keys = names_in(&root)?;
            keys.retain(|key| key.starts_with(&prefix) && Some(key) != spared.as_ref());
            keys.iter().try_for_each(|key| send(&root.join(key), Signal::Kill))
        })
        .await
    }

    /// Kills every job whose key starts with `prefix`, and removes its folder.
    pub async fn clear(&self, prefix: String) -> io::Result<()> {
        let root = self.0.clone();
        blocking(move || {
            for key in names_in(&root)?.iter().filter(|key| key.starts_with(&prefix)) {
                send(&root.join(key), Signal::Kill)?;
                std::fs::remove_dir_all(root.join(key))?;
            }
            Ok(())
        })
        .await
    }
}
