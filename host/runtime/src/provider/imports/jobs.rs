//! The agent's side of jobs. All that it knows of one is in the job's folder.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use shoal_model::Digest;
use shoal_os::files::{is_locked, open_private, try_lock, write_atomically};
use shoal_os::process::{Signal as OsSignal, signal_group};
use tokio::io::AsyncReadExt;

use super::files::names_in;
use super::{Fault, Instance, Services, check_file_name, fault, if_present, on_disk};
use crate::provider::bindings::shoal::plugin::jobs::{
    self, Chunk, Host, Signal, Status, Work as RequestedWork,
};
use crate::provider::bindings::shoal::plugin::programs::Exit;
use crate::provider::fetch::{Fetch, Source, Transfer};
use crate::provider::supervisor::{
    EXIT, Ending, INPUT, KEPT_OUTPUT_BYTES, OUTPUT, PID, WORK, Work,
};
use crate::{blocking, helper};

const READ_BYTES: u32 = 1 << 20;
/// The file that records a kill, since SIGKILL also ends the supervisor that would record the exit.
const KILLED: &str = "killed";

impl Services {
    pub(super) fn job_folder(&self, key: &str) -> Result<PathBuf, Fault> {
        Ok(self.jobs.join(check_file_name(key)?))
    }

    /// The key of each job, and whether it runs.
    pub(in crate::provider) fn list_jobs(&self) -> io::Result<Vec<(String, bool)>> {
        let look = |key: String| Ok((status(&self.jobs.join(&key))?, key));
        let all = names_in(&self.jobs)?.into_iter().map(look).collect::<io::Result<Vec<_>>>()?;
        Ok(all.into_iter().map(|(status, key)| (key, matches!(status, Status::Running))).collect())
    }

    pub(in crate::provider) fn kill_jobs(&self) -> io::Result<()> {
        names_in(&self.jobs)?.iter().try_for_each(|key| send(&self.jobs.join(key), Signal::Kill))
    }

    /// Checks the work against the grants, and returns it with its standard input.
    fn permit(&self, work: RequestedWork) -> Result<(Work, Vec<u8>), Fault> {
        Ok(match work {
            RequestedWork::Program(command) => {
                (Work::Program(self.launch(&command)?), command.stdin)
            }
            RequestedWork::Fetch(download) => {
                let access = self.config.access.clone();
                let digest: Digest = download
                    .sha256
                    .parse()
                    .map_err(|cause: &str| Fault::Unreachable(cause.into()))?;
                let (url, path) =
                    (access.check_url(&download.url)?.into(), self.inner_path(&download.path)?);
                let source = Source { url, headers: download.headers };
                let fetch = Fetch { source, digest: digest.into(), path, access, transfer: None };
                (Work::Fetch(fetch), Vec::new())
            }
        })
    }

    fn permit_transfer(&self, asked: jobs::Transfer) -> Result<Work, Fault> {
        let jobs::Transfer { url, headers, checksum, path, partial, unpack, timeout_ms } = asked;
        let (access, timeout) = (&self.config.access, Duration::from_millis(timeout_ms.into()));
        let (path, partial) = (self.inner_path(&path)?, self.inner_path(&partial)?);
        if path == partial {
            return Err(Fault::Unreachable("`path` and `partial` must differ".into()));
        }
        Ok(Work::Fetch(Fetch {
            source: Source { url: access.check_url(&url)?.into(), headers },
            digest: checksum.try_into().map_err(|cause: &str| Fault::Unreachable(cause.into()))?,
            path,
            access: access.clone(),
            transfer: Some(Transfer { partial, unpack, timeout }),
        }))
    }
}

impl Host for Instance {
    async fn start(&mut self, key: String, work: RequestedWork) -> Result<(), Fault> {
        let (folder, (work, input)) = (self.imports.job_folder(&key)?, self.imports.permit(work)?);
        start_for(&key, folder, work, input).await
    }

    async fn start_transfer(&mut self, key: String, transfer: jobs::Transfer) -> Result<(), Fault> {
        let (folder, work) =
            (self.imports.job_folder(&key)?, self.imports.permit_transfer(transfer)?);
        start_for(&key, folder, work, Vec::new()).await
    }

    async fn poll(&mut self, key: String) -> Result<Status, Fault> {
        let folder = self.imports.job_folder(&key)?;
        on_disk(&key, move || status(&folder)).await
    }

    async fn read(&mut self, key: String, offset: u64, max_bytes: u32) -> Result<Chunk, Fault> {
        let folder = self.imports.job_folder(&key)?;
        on_disk(&key, move || read(&folder, offset, max_bytes)).await
    }

    async fn send(&mut self, key: String, signal: Signal) -> Result<(), Fault> {
        let folder = self.imports.job_folder(&key)?;
        on_disk(&key, move || send(&folder, signal)).await
    }

    async fn remove(&mut self, key: String) -> Result<(), Fault> {
        let folder = self.imports.job_folder(&key)?;
        on_disk(&key, move || match status(&folder)? {
            Status::Running => Err(io::Error::other("the job is still running")),
            _ => if_present(fs::remove_dir_all(folder)).map(drop),
        })
        .await
    }

    async fn keys(&mut self) -> Result<Vec<String>, Fault> {
        let folder = self.imports.jobs.clone();
        on_disk("jobs", move || names_in(&folder)).await
    }
}

/// Starts a job for a plugin's call.
pub(super) async fn start_for(
    key: &str,
    folder: PathBuf,
    work: Work,
    input: Vec<u8>,
) -> Result<(), Fault> {
    // A task of its own, so that a call cut off by its deadline leaves no job half started.
    let started =
        tokio::spawn(start(folder, work, input)).await.unwrap_or_else(|error| Err(error.into()));
    started.map_err(|error| fault(&format!("the job {key}"), &error))
}

pub(in crate::provider) fn read(folder: &Path, offset: u64, max_bytes: u32) -> io::Result<Chunk> {
    let (mut file, mut data) = (File::open(folder.join(OUTPUT))?, Vec::new());
    let total = file.metadata()?.len();
    let start =
        file.seek(SeekFrom::Start(offset.clamp(total.saturating_sub(KEPT_OUTPUT_BYTES), total)))?;
    file.take(u64::from(max_bytes.min(READ_BYTES)).min(total - start)).read_to_end(&mut data)?;
    Ok(Chunk { next: start + data.len() as u64, data, total })
}

pub(in crate::provider) fn send(folder: &Path, signal: Signal) -> io::Result<()> {
    let (Status::Running, Some(pid)) =
        (status(folder)?, if_present(fs::read_to_string(folder.join(PID)))?)
    else {
        return Ok(());
    };
    let signal = match signal {
        Signal::Interrupt => OsSignal::INT,
        Signal::Terminate => OsSignal::TERM,
        Signal::Kill => {
            File::create(folder.join(KILLED)).ok();
            OsSignal::KILL
        }
    };
    signal_group(pid.parse().map_err(io::Error::other)?, signal)
}

/// The id of the job's supervisor, and of its process group.
pub(in crate::provider) fn leader(folder: &Path) -> Option<u32> {
    fs::read_to_string(folder.join(PID)).ok()?.parse().ok()
}

/// Whether a running job's supervisor is alive. Its id cannot be reused while its group exists.
pub(in crate::provider) fn is_supervised(folder: &Path) -> bool {
    leader(folder).is_none_or(shoal_os::process::is_alive)
}

pub(in crate::provider) fn status(folder: &Path) -> io::Result<Status> {
    // Check the lock before the exit file, since a supervisor records the exit before it unlocks.
    let Some(locked) = if_present(is_locked(&folder.join(INPUT)))? else {
        return Ok(Status::Absent);
    };
    let ending = if_present(fs::read(folder.join(EXIT)))?
        .and_then(|bytes| serde_json::from_slice::<Ending>(&bytes).ok());
    Ok(match ending {
        Some(ending) => Status::Ended(ending.into()),
        None if locked => Status::Running,
        // The supervisor removes the work file before it starts, so this job never began.
        None if folder.join(WORK).exists() => Status::Absent,
        None if folder.join(KILLED).exists() => {
            Status::Ended(Exit::Signal(OsSignal::KILL.as_raw()))
        }
        None => Status::Ended(Exit::Unknown),
    })
}

pub(in crate::provider) async fn start(
    folder: PathBuf,
    work: Work,
    input: Vec<u8>,
) -> io::Result<()> {
    let place = folder.clone();
    let Some(lock) = blocking(move || claim(&place, &work, &input)).await? else { return Ok(()) };
    let mut command = helper::command("job", &folder)?;
    let spawned =
        command.stdin(lock).stdout(Stdio::piped()).stderr(Stdio::null()).current_dir("/").spawn();
    // Our copy of the lock must go, or the job would seem to run for ever.
    drop(command);
    let mut supervisor = spawned.inspect_err(|_| _ = fs::remove_dir_all(&folder))?;
    if let Some(mut stdout) = supervisor.stdout.take() {
        stdout.read_u8().await.map_err(|_| io::Error::other("its supervisor did not start"))?;
    }
    tokio::spawn(async move { supervisor.wait().await });
    Ok(())
}

/// Makes the job's folder in one move, with its lock already held. None if the key is taken.
fn claim(folder: &Path, work: &Work, input: &[u8]) -> io::Result<Option<File>> {
    // Without this lock, two calls with the same key could each remove the other's folder.
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = TURN.lock();
    if !matches!(status(folder)?, Status::Absent) {
        return Ok(None);
    }
    if_present(fs::remove_dir_all(folder))?;
    let staging = tempfile::tempdir_in(folder.parent().unwrap_or(folder))?;
    write_atomically(&staging.path().join(WORK), &serde_json::to_vec(work)?)?;
    write_atomically(&staging.path().join(INPUT), input)?;
    open_private(&staging.path().join(OUTPUT))?;
    let lock = try_lock(&staging.path().join(INPUT))?;
    fs::rename(staging.path(), folder).map(|()| lock)
}
