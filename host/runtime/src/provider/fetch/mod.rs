//! The job that downloads a file, checks it and unpacks it.
//!
//! Invariant: the destination appears in one move, and only from content that has the checksum.

mod checksum;
mod download;
mod sparse;
mod unpack;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use shoal_model::Size;
use shoal_os::files::create_private_dir;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Access;
use super::web::Web;
use checksum::Checksum;
use download::Download;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Source {
    pub(super) url: String,
    pub(super) headers: Vec<(String, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Fetch {
    pub(super) source: Source,
    pub(super) digest: Checksum,
    pub(super) path: PathBuf,
    pub(super) access: Access,
    /// None for the WIT's plain `download`, which keeps nothing and has one code for all failures.
    #[serde(default)]
    pub(super) transfer: Option<Transfer>,
}

/// What the WIT's `transfer` adds to its `download`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Transfer {
    pub(super) partial: PathBuf,
    pub(super) unpack: bool,
    pub(super) timeout: Duration,
}

/// Why a download failed. Providers built on WIT 1.0.0 tell failures apart by how the messages
/// begin, so the beginnings must not change.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Denied(String),
    #[error("the content has {found}, not {wanted}")]
    Mismatch { found: Checksum, wanted: Checksum },
    #[error("{0}")]
    Unusable(String),
    #[error(
        "the disk is too full, since a download leaves {0} of its space free for running VMs and the agent"
    )]
    Reserve(Size),
    #[error("cannot write it: {0}")]
    Disk(#[from] io::Error),
    #[error("{0}")]
    Interrupted(String),
}

impl Failure {
    /// The job's exit code for this failure, as listed in `wit/capabilities.wit`.
    fn exit_code(&self) -> i32 {
        match self {
            Self::Refused(_) => 2,
            Self::Denied(_) => 3,
            Self::Mismatch { .. } => 4,
            Self::Unusable(_) => 5,
            Self::Reserve(_) | Self::Disk(_) => 6,
            Self::Interrupted(_) => 7,
        }
    }
}

/// The job's output, which a provider reads from its end.
struct Progress {
    output: File,
    last: String,
}

impl Progress {
    /// Prints a line, unless it repeats the last. A lost line is no reason to stop.
    fn say(&mut self, line: String) {
        if line != self.last {
            self.output.write_all(format!("{line}\n").as_bytes()).ok();
            self.last = line;
        }
    }
}

impl Fetch {
    /// Prints its progress to `output`, and returns the job's exit code.
    pub(super) async fn run(self, output: &File) -> anyhow::Result<i32> {
        let folder = self.path.parent().context("the path has no folder")?;
        create_private_dir(folder)?;
        // This future owns the scratch folder, so that a signal which ends the job removes it too.
        let scratch;
        let partial = match &self.transfer {
            Some(transfer) => transfer.partial.clone(),
            None => {
                scratch = tempfile::tempdir_in(folder)?;
                scratch.path().join("partial")
            }
        };
        let mut progress = Progress { output: output.try_clone()?, last: String::new() };
        let (runtime, (sender, receiver)) = (Handle::current(), oneshot::channel());
        // A thread of its own hashes and writes, while this one receives and hears signals.
        std::thread::spawn(move || {
            let outcome = self.obtain(&partial, &runtime, &mut progress);
            let code = outcome.err().map_or(0, |failure| {
                progress.say(failure.to_string());
                self.transfer.map_or(1, |_| failure.exit_code())
            });
            sender.send(code).ok();
        });
        receiver.await.context("the download crashed")
    }

    fn obtain(
        &self,
        partial: &Path,
        runtime: &Handle,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let unpacked = partial.with_added_extension("unpacked");
        let validator = partial.with_added_extension("validator");
        let mut steps = || {
            let timeout = self.transfer.as_ref().map(|transfer| transfer.timeout);
            let (web, source, wanted) = (Web::new(self.access.clone()), &self.source, &self.digest);
            Download { web, source, wanted, validator: &validator, timeout, runtime }
                .complete(partial, progress)?;
            let is_unpacked = self.transfer.as_ref().is_some_and(|transfer| transfer.unpack)
                && unpack::unpack(partial, &unpacked, progress)?;
            let result = if is_unpacked { &unpacked } else { partial };
            File::open(result)?.sync_all()?;
            Ok(fs::rename(result, &self.path)?)
        };
        let outcome = steps();
        if !matches!(outcome, Err(Failure::Interrupted(_))) {
            for leftover in [partial, &unpacked, &validator] {
                fs::remove_file(leftover).ok();
            }
        }
        outcome
    }
}
