//! Says what tart's cache holds, and removes the images that no VM of this host needs.

use std::collections::{BTreeMap, BTreeSet};

use shoal_sdk::agent::{Job, Status, files};
use shoal_sdk::provider::{CacheEntry, Error, ImageCache, Result};

use crate::reference::Reference;
use crate::{Tart, cli, disk, extra_disks};

const GB: u64 = 1_000_000_000;

/// Takes the lock that is held while a VM chooses its image, and for a whole prune. So a prune
/// either sees the choice, or is over before the clone begins, and the clone then pulls what it
/// lacks.
pub(crate) fn lock() -> Result<files::Lock> {
    Ok(files::lock("images.lock")?)
}

impl ImageCache for Tart {
    fn contents(&self) -> Result<Vec<CacheEntry>> {
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for uid in files::entries("vms")? {
            let images = disk::source_of(&uid)?.into_iter().chain(extra_disks::images_of(&uid)?);
            for image in BTreeSet::from_iter(images) {
                users.entry(image).or_default().push(uid.clone());
            }
        }
        let mut images = cli::list()?;
        // A tag is only a link to a digest, and tart removes it with that.
        images.retain(|image| matches!(Reference::parse(&image.name), Ok(Reference::Digest(_))));
        let entry = |image: cli::Entry| {
            let mut entry = CacheEntry::new(&image.name, image.size_gb.saturating_mul(GB));
            entry.used_by = users.remove(&image.name).unwrap_or_default();
            entry
        };
        Ok(images.into_iter().map(entry).collect())
    }

    fn prune(&self, dry_run: bool) -> Result<Vec<CacheEntry>> {
        let _lock = lock()?;
        // A pull does not say which image it has until it ends.
        for job in Job::all()?.iter().filter(|job| job.key().split('.').any(|part| part == "pull"))
        {
            if job.poll()? == Status::Running {
                return Err(Error::try_again(
                    "tart is pulling an image; prune when it has finished",
                ));
            }
        }
        let mut unused = self.contents()?;
        unused.retain(|image| image.used_by.is_empty());
        for image in unused.iter().filter(|_| !dry_run) {
            match cli::tart(["delete", &image.name]).text() {
                Err(fault) if !cli::is_missing(&fault) => return Err(fault.into()),
                _ => {}
            }
        }
        Ok(unused)
    }
}
