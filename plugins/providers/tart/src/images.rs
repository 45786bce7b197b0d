//! tart's cache of images, and the downloads that fill it.

use std::time::Duration;

use shoal_sdk::agent::{Command, Exit, Job, Status, cache};
use shoal_sdk::provider::{Error, Images, Progress, Result};

use crate::reference::{self, Reference};
use crate::{Tart, cli, ending, inventory, jobs};

/// How often a download is polled. tart prints its progress once a second at most.
const WATCH: Duration = Duration::from_secs(1);
/// The wait before the first poll, which is short since a clone or a cached pull ends quickly.
const FIRST_LOOK: Duration = Duration::from_millis(250);
/// How long a caller that missed the end of a pull is told of it again.
const REMEMBERED: Duration = Duration::from_secs(600);

/// Starts or follows a pull or a clone. None once it has succeeded.
pub(crate) fn follow(
    job: &Job,
    (verb, image): (&str, &Reference),
    command: impl FnOnce() -> Result<Command>,
) -> Result<Option<Progress>> {
    let doing = if verb == "pull" { "pulling" } else { "cloning" };
    let begun = Progress::pending(FIRST_LOOK).message(format!("{doing} {}", image.text()));
    match job.poll()? {
        Status::Running => {
            return Ok(Some(parse_progress(&job.tail(jobs::TAIL_BYTES)?, image).unwrap_or(begun)));
        }
        Status::Ended(Exit::Code(0)) => return Ok(None),
        // The machine restarted, which is no fault of the image's.
        Status::Ended(Exit::Unknown) => job.remove()?,
        Status::Ended(exit) => {
            let cause = ending::cause(&job.tail(jobs::TAIL_BYTES)?, exit);
            return Err(Error::failed(format!("cannot {verb} {}: {cause}", image.text())));
        }
        Status::Absent => {}
    }
    job.start(&command()?)?;
    Ok(Some(begun))
}

fn parse_progress(output: &str, image: &Reference) -> Option<Progress> {
    let (pending, image) = (Progress::pending(WATCH), image.text());
    if output.ends_with("waiting for lock...") {
        return Some(pending.message(format!("{image} waits for another pull from its registry")));
    }
    let percent = output.lines().rev().find_map(|line| line.strip_suffix('%')?.parse().ok())?;
    Some(pending.percent(percent).message(format!("pulling {image}: {percent}%")))
}

/// The exact image that a reference means on this host. None for a tag that is not cached.
pub(crate) fn pin(image: &Reference) -> Result<Option<String>> {
    let Reference::Tag(tag) = image else { return Ok(Some(image.text().into())) };
    match cli::tart(["fqn", tag]).text() {
        Err(fault) if cli::says(&fault, "is not a digest") => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

/// Like [`pin`], once `pull` has succeeded.
pub(crate) fn pin_pulled(pull: &Job, image: &Reference) -> Result<String> {
    if let Some(fqn) = pin(image)? {
        return Ok(fqn);
    }
    pull.remove()?;
    let image = image.text();
    Err(Error::try_again(format!("tart pruned {image} just after its pull; free some disk space")))
}

impl Images for Tart {
    fn cached(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in cli::list()? {
            match Reference::parse(&entry.name) {
                // A VM may leave out the default tag, so list the name without `:latest` too.
                Ok(Reference::Tag(tag)) => {
                    names.extend(tag.strip_suffix(":latest").map(Into::into))
                }
                Ok(_) => {}
                Err(_) => continue,
            }
            names.push(entry.name);
        }
        Ok(names)
    }

    fn pull(&self, key: &str, image: &str) -> Result<Progress> {
        let job = Job::new(format!("pull.{:016x}", inventory::fingerprint(key, image)));
        let image = Reference::parse(image)?;
        if let Reference::Local(name) = &image {
            let found = cli::get(name)?.map(|_| Progress::done(name));
            return found.ok_or_else(|| reference::no_local_vm_error(name));
        }
        if let Some(fqn) = cache::get::<String>(job.key()) {
            return Ok(Progress::done(fqn));
        }
        let fqn = match follow(&job, ("pull", &image), || self.download("pull", &image)) {
            Ok(Some(progress)) => return Ok(progress),
            Ok(None) => pin_pulled(&job, &image)?,
            Err(failure @ Error::Failed(_)) => {
                job.remove()?;
                return Err(failure);
            }
            Err(error) => return Err(error),
        };
        cache::set(job.key(), &fqn, REMEMBERED);
        job.remove()?;
        Ok(Progress::done(fqn))
    }
}
