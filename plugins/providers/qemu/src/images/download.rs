//! One checked download, shared by all who want it at the same time.
//!
//! Each VM that waits leaves a mark in the download's folder, and the last to leave ends it.
//! Whoever changes a download holds the store's lock.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{Exit, Fault, Job, Signal, Status, Transfer, TransferFailure, cache, files};
use shoal_sdk::provider::{CacheEntry, Error, Progress, Result, Vm};

use super::failures::Failures;
use super::remote::{self, Remote};
use super::{REMEMBERED, eviction, inspect, store};
use crate::{Qemu, hash};

const KEY_PREFIX: &str = "pull-";
/// The file with the bytes as published. A job of release 0.1.0 leaves its whole download under
/// this name, so the next job finds nothing more to fetch, and unpacks it.
const PARTIAL: &str = "image";
const UNPACKED: &str = "disk";
const SOURCE: &str = "source.json";
/// How often a waiter polls. VMs poll less often, since a whole pool may wait for one image.
const VM_POLL: Duration = Duration::from_millis(500);
const PULL_POLL: Duration = Duration::from_millis(100);
/// How long a pull counts as waiting after its last call. A pull that is for no VM never says that
/// it has left, so its mark expires.
const PULL_MARK_LIFETIME: Duration = Duration::from_secs(60);
/// How often a job may end with no verdict, as when it is killed, before the download fails.
const MAX_RESTARTS: u32 = 5;

#[derive(Clone, Copy)]
pub(super) enum Waiter<'a> {
    Vm(&'a Vm),
    /// An image pull that is for no VM, with the pull's key.
    Pull(&'a str),
}

impl Waiter<'_> {
    fn name(self) -> String {
        match self {
            Self::Vm(vm) => format!("{}:{}", vm.uid, vm.boot),
            Self::Pull(key) => key.to_owned(),
        }
    }
}

/// What is being fetched, saved so that the download can be collected with no waiter left.
#[derive(Deserialize, Serialize)]
struct Source {
    fqn: String,
    digest: String,
}

pub(super) struct Download {
    job: Job,
    /// The image's digest, which is empty for a download that `all` found by its key.
    digest: String,
}

impl Download {
    pub(super) fn new(remote: &Remote, digest: &str) -> Self {
        // The key includes the URL, so that one VM's mistyped URL fails no other VM. The digest is
        // cut, since a whole SHA-512 is too long for a key.
        let key = format!("{KEY_PREFIX}{}-{digest:.64}", hash::short(&remote.url));
        Self { job: Job::new(key), digest: digest.to_owned() }
    }

    /// Every download that has a folder or a job.
    pub(super) fn all() -> Result<Vec<Self>> {
        let jobs = Job::all()?.into_iter().map(|job| job.key().to_owned());
        let keys: BTreeSet<_> = jobs.chain(files::entries("pulls")?).collect();
        let own = keys.into_iter().filter(|key| key.starts_with(KEY_PREFIX));
        Ok(own.map(|key| Self { job: Job::new(key), digest: String::new() }).collect())
    }

    /// Starts, polls or finishes the download on behalf of `waiter`.
    pub(super) fn advance(
        &self,
        settings: &Qemu,
        remote: &Remote,
        waiter: Waiter,
    ) -> Result<Progress> {
        let status = self.job.poll()?;
        if let Status::Ended(exit) = status {
            self.conclude(exit)?;
        }
        if status != Status::Running && (self.collect(&self.digest)? || self.is_cached(remote)?) {
            self.clear()?;
            self.failures().forget(&waiter.name());
            return Ok(Progress::done(remote.fqn(&self.digest)));
        }
        if let Some(cause) = self.failures().take_for(&waiter.name()) {
            cache::remove(&self.key("pulled"));
            return Err(pull_error(remote, &cause));
        }
        match waiter {
            Waiter::Vm(vm) if files::exists(&self.mark(&vm.uid))? => {}
            Waiter::Vm(vm) => files::write(&self.mark(&vm.uid), "")?,
            Waiter::Pull(_) => cache::set(&self.key("pulled"), &true, PULL_MARK_LIFETIME),
        }
        if status != Status::Running {
            self.start(settings, remote)?;
        }
        self.read_progress(
            remote,
            if matches!(waiter, Waiter::Vm(_)) { VM_POLL } else { PULL_POLL },
        )
    }

    fn start(&self, settings: &Qemu, remote: &Remote) -> Result<()> {
        let source = Source { fqn: remote.fqn(&self.digest), digest: self.digest.clone() };
        files::write_json(&self.file(SOURCE), &source)?;
        let transfer =
            Transfer::new(&remote.url, remote::checksum(&self.digest), self.file(UNPACKED));
        let transfer =
            transfer.partial(self.file(PARTIAL)).unpack().timeout(settings.pull_timeout());
        self.job.transfer(&transfer).map_err(remote::fault_to_error).or_else(|error| {
            if matches!(error, Error::Invalid(_)) && !files::exists(&self.file(PARTIAL))? {
                self.clear()?;
            }
            Err(error)
        })
    }

    /// Forgets an ended job, and records its failure.
    fn conclude(&self, exit: Exit) -> Result<()> {
        let cause = self.last_line()?;
        self.job.remove()?;
        let Some(failure) = TransferFailure::of(exit) else {
            let restarts = cache::get::<u32>(&self.key("restarts")).unwrap_or(0) + 1;
            cache::set(&self.key("restarts"), &restarts, REMEMBERED);
            if exit != Exit::Code(0) && restarts > MAX_RESTARTS {
                self.fail(format!(
                    "its job ended early {restarts} times; last it said {cause:?}, and {exit}"
                ));
            }
            return Ok(());
        };
        // The download starts again with the room that this makes. If it fails too, nothing is
        // left to evict.
        if failure == TransferFailure::NoSpace && eviction::make_room() {
            return Ok(());
        }
        self.fail(match failure {
            TransferFailure::Refused => format!("{cause}; check the URL"),
            TransferFailure::Denied => format!("the server redirects to a mirror, and {cause}"),
            TransferFailure::Mismatch => {
                format!("{cause}; check the checksum, which is of the file as it is served")
            }
            TransferFailure::NoSpace => {
                format!("{cause}; no unused image is left to evict, so free some space")
            }
            TransferFailure::TimedOut => format!(
                "no new bytes came within `settings.pull_timeout_seconds` ({cause}); check the \
                 server and this host's network, and try again to resume"
            ),
            _ => format!("{cause}; the checksum is right, so the file was published that way"),
        });
        if failure == TransferFailure::TimedOut { Ok(()) } else { self.clear() }
    }

    /// Moves a finished download into the cache, if it is a disk. False if there is none to move.
    fn collect(&self, digest: &str) -> Result<bool> {
        let unpacked = self.file(UNPACKED);
        if !files::exists(&unpacked)? {
            return Ok(false);
        }
        if let Err(flaw) = inspect::pulled(&unpacked)? {
            self.fail(flaw);
            return self.clear().map(|()| false);
        }
        files::write("images/.keep", "")?;
        files::rename(&unpacked, &store::path(digest))?;
        store::mark_checked(digest);
        Ok(true)
    }

    /// Whether the cache has a usable image. Release 0.1.0 kept archives as they came, so a file
    /// that is no disk goes back to be checked and unpacked, or fetched again if it was damaged.
    fn is_cached(&self, remote: &Remote) -> Result<bool> {
        let path = store::path(&self.digest);
        if !files::exists(&path)? {
            return Ok(false);
        }
        let Err(flaw) = store::check(&self.digest)? else { return Ok(true) };
        if store::backs_a_disk(&self.digest)? {
            let advice = "the cached file stays while VMs have disks that were made from it";
            return Err(pull_error(remote, &format!("{flaw}; {advice}")));
        }
        files::write(&self.file(PARTIAL), "")?;
        files::rename(&path, &self.file(PARTIAL))?;
        store::remove(&self.digest).map(|()| false)
    }

    /// Collects a finished download that nobody waits for. An agent that restarts forgets its
    /// pulls, but their jobs still finish.
    pub(super) fn collect_if_unwatched(&self) -> Result<()> {
        if self.is_active()? || !self.waiting_vms()?.is_empty() {
            return Ok(());
        }
        if let Some(Source { fqn, digest }) = self.source()
            && self.collect(&digest)?
        {
            store::touch(&digest, fqn);
            self.clear()?;
        }
        Ok(())
    }

    /// Withdraws this VM, and ends the download if nobody else waits. False while it is ending.
    pub(super) fn leave(&self, uid: &str) -> Result<bool> {
        files::remove(&self.mark(uid))?;
        if self.is_pulled() || !self.waiting_vms()?.is_empty() {
            return Ok(true);
        }
        if self.job.poll()? == Status::Running {
            self.job.signal(Signal::Kill)?;
            return Ok(false);
        }
        self.clear().map(|()| true)
    }

    pub(super) fn clear(&self) -> Result<()> {
        cache::remove(&self.key("restarts"));
        self.job.remove()?;
        Ok(files::remove(&self.folder())?)
    }

    pub(super) fn exists(&self) -> Result<bool> {
        Ok(files::exists(&self.folder())?)
    }

    pub(super) fn is_active(&self) -> Result<bool> {
        Ok(self.is_pulled() || self.job.poll()? == Status::Running)
    }

    pub(super) fn describe(&self) -> Result<CacheEntry> {
        let name = self.source().map_or_else(|| self.job.key().to_owned(), |source| source.fqn);
        let mut entry = CacheEntry::new(name, 0);
        (entry.partial, entry.used_by) = (true, self.waiting_vms()?);
        for name in files::entries(&self.folder())?.iter().filter(|name| *name != "for") {
            match files::stat(&self.file(name)) {
                Ok(file) => {
                    entry.size += file.allocated;
                    entry.used_ms = entry.used_ms.max(Some(file.modified_ms));
                }
                // The download's job has just moved or removed the file.
                Err(Fault::NotFound(_)) => {}
                Err(fault) => return Err(fault.into()),
            }
        }
        Ok(entry)
    }

    fn read_progress(&self, remote: &Remote, again_in: Duration) -> Result<Progress> {
        let (line, name) = (self.last_line()?, remote.file_name());
        let mut progress = Progress::pending(again_in);
        progress.percent = line.strip_suffix('%').and_then(|number| number.parse().ok());
        Ok(progress.message(match line.strip_prefix("unpacking ") {
            _ if line.is_empty() => format!("pulling {name}"),
            Some(percent) => format!("unpacking {name}: {percent}"),
            None => format!("pulling {name}: {line}"),
        }))
    }

    fn fail(&self, cause: String) {
        cache::remove(&self.key("restarts"));
        self.failures().record(cause);
    }

    fn failures(&self) -> Failures<'_> {
        Failures(self.job.key())
    }

    fn last_line(&self) -> Result<String> {
        Ok(self.job.tail(2048)?.lines().last().unwrap_or_default().to_owned())
    }

    fn source(&self) -> Option<Source> {
        files::read_json(&self.file(SOURCE)).ok()?
    }

    fn is_pulled(&self) -> bool {
        cache::get::<bool>(&self.key("pulled")).is_some()
    }

    fn waiting_vms(&self) -> Result<Vec<String>> {
        let mut uids = files::entries(&self.file("for"))?;
        uids.retain(|uid| files::exists(&format!("vms/{uid}")).unwrap_or(true));
        Ok(uids)
    }

    fn folder(&self) -> String {
        format!("pulls/{}", self.job.key())
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.folder())
    }

    fn mark(&self, uid: &str) -> String {
        self.file(&format!("for/{uid}"))
    }

    fn key(&self, what: &str) -> String {
        format!("{what}:{}", self.job.key())
    }
}

fn pull_error(remote: &Remote, cause: &str) -> Error {
    Error::Failed(format!("cannot pull {}: {cause}", remote::public(&remote.url)))
}
