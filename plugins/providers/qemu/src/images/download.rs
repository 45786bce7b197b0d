//! One checked download, shared by all who want it at the same time.
//!
//! Each VM that waits leaves a mark in the download's folder, and the last to leave ends it.

use std::time::Duration;

use shoal_sdk::agent::{Download, Exit, Fault, Job, Signal, Status, cache, files};
use shoal_sdk::provider::{Error, Progress, Result};

use super::path;
use super::remote::{self, Remote};
use crate::hash;

const POLL: Duration = Duration::from_millis(500);
/// How long a failure stands, so that all who wait hear of it and the server has a rest.
const REST: Duration = Duration::from_secs(3);
/// A pull that is for no VM never says that it has left, so its mark expires.
const PULL_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Transfer<'a> {
    remote: &'a Remote,
    digest: &'a str,
    job: Job,
    folder: String,
}

impl<'a> Transfer<'a> {
    pub(super) fn new(remote: &'a Remote, digest: &'a str) -> Self {
        // By URL too, so that one VM's typo fails no other.
        let key = format!("pull-{}-{digest}", hash::short(&remote.url));
        Self { remote, digest, folder: format!("pulls/{key}"), job: Job::new(key) }
    }

    /// Takes it one step further for the VM with this uid, or for none.
    pub(super) fn advance(&self, uid: Option<&str>) -> Result<Progress> {
        let (status, fetched) = (self.job.poll()?, format!("{}/image", self.folder));
        if status == Status::Ended(Exit::Code(0)) {
            files::write("images/.keep", "")?;
            match files::rename(&fetched, &path(self.digest)) {
                // Another who waits has moved it.
                Ok(()) | Err(Fault::NotFound(_)) => {}
                Err(fault) => return Err(fault.into()),
            }
            self.clear()?;
        }
        if status != Status::Running && files::exists(&path(self.digest))? {
            self.clear()?;
            return Ok(Progress::done(self.remote.fqn(self.digest)));
        }
        match uid {
            Some(uid) if files::exists(&self.mark(uid))? => {}
            Some(uid) => files::write(&self.mark(uid), "")?,
            None => cache::set(&self.key("pulled"), &true, PULL_PATIENCE),
        }
        if let Status::Ended(exit) = status {
            // Any other end was a restart of the machine, or somebody leaving.
            if exit == Exit::Code(1) {
                let tail = self.job.tail(2048)?;
                cache::set(&self.key("failed"), tail.lines().last().unwrap_or_default(), REST);
            }
            self.job.remove()?;
        }
        if let Some(cause) = cache::get::<String>(&self.key("failed")) {
            return self.failure(&cause);
        }
        if status != Status::Running {
            let download = Download::new(&self.remote.url, self.digest, fetched);
            self.job.download(&download).map_err(remote::refused)?;
        }
        self.progress()
    }

    /// Withdraws this VM, and ends the download if nobody else waits. False while it is ending.
    pub(super) fn leave(&self, uid: &str) -> Result<bool> {
        files::remove(&self.mark(uid))?;
        let is_pulled = cache::get::<bool>(&self.key("pulled")).is_some();
        if is_pulled || !files::entries(&format!("{}/for", self.folder))?.is_empty() {
            return Ok(true);
        }
        if self.job.poll()? == Status::Running {
            self.job.signal(Signal::Kill)?;
            return Ok(false);
        }
        self.clear().map(|()| true)
    }

    fn clear(&self) -> Result<()> {
        files::remove(&self.folder)?;
        Ok(self.job.remove()?)
    }

    fn mark(&self, uid: &str) -> String {
        format!("{}/for/{uid}", self.folder)
    }

    fn key(&self, what: &str) -> String {
        format!("{what}:{}", self.job.key())
    }

    fn progress(&self) -> Result<Progress> {
        let (tail, name) = (self.job.tail(16)?, self.remote.file_name());
        let progress = Progress::pending(POLL);
        Ok(match tail.lines().rev().find_map(|line| line.strip_suffix('%')?.parse().ok()) {
            Some(percent) => {
                progress.percent(percent).message(format!("pulling {name}: {percent}%"))
            }
            None => progress.message(format!("pulling {name}")),
        })
    }

    /// A download has one exit code for every failure, so its last words must tell them apart.
    fn failure(&self, cause: &str) -> Result<Progress> {
        let status = cause.strip_prefix("the server answered ");
        let status = status.and_then(|rest| rest.get(..3)?.parse().ok());
        let said = format!("cannot pull {}: {cause}", remote::public(&self.remote.url));
        let advice = match cause {
            _ if status.is_some_and(remote::is_final) => "; check the URL",
            _ if cause.contains("too many redirects") => "; check the URL",
            _ if cause.starts_with("the content has") => "; check the checksum",
            _ if cause.starts_with("the provider may not") => "",
            _ => return Ok(Progress::pending(REST).message(format!("{said}; trying again"))),
        };
        Err(Error::Failed(format!("{said}{advice}")))
    }
}
