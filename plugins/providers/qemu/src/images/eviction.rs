//! Says what the cache holds, and removes what nobody needs: on request, or past the bound.

use std::time::Duration;

use shoal_sdk::agent::{context, files};
use shoal_sdk::provider::{CacheEntry, Result};

use super::download::Download;
use super::store;
use crate::Qemu;

/// How long a download that nobody follows is kept, in case it is pulled again.
const PARTIAL_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// The file with the digest of the latest `image pull`, and how long that image is safe from
/// eviction.
const SPARED: &str = "spared.json";
const SPARED_FOR: Duration = Duration::from_secs(3600);

struct Item {
    entry: CacheEntry,
    kind: Kind,
}

enum Kind {
    /// A cached image, with its digest.
    Image(String),
    /// A download that runs, or that a pull is about to start again.
    Active,
    Paused(Download),
}

impl Item {
    fn is_needed(&self) -> bool {
        !self.entry.used_by.is_empty() || matches!(self.kind, Kind::Active)
    }

    fn remove(&self) -> Result<()> {
        match &self.kind {
            Kind::Image(digest) => store::remove(digest),
            Kind::Paused(download) => download.clear(),
            Kind::Active => Ok(()),
        }
    }
}

/// All that the cache holds, least recently used first, without the VMs that use each image.
fn measure() -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for download in Download::all()? {
        let entry = download.describe()?;
        let kind = if download.is_active()? { Kind::Active } else { Kind::Paused(download) };
        items.push(Item { entry, kind });
    }
    for digest in store::digests()? {
        let file = files::stat(&store::path(&digest))?;
        let last_use = store::last_use(&digest, file)?;
        let mut entry = CacheEntry::new(last_use.fqn, file.allocated);
        entry.used_ms = Some(last_use.at_ms);
        items.push(Item { entry, kind: Kind::Image(digest) });
    }
    items.sort_by_key(|item| item.entry.used_ms);
    Ok(items)
}

fn with_users(mut items: Vec<Item>) -> Result<Vec<Item>> {
    let mut users = store::users()?;
    for Item { entry, kind } in &mut items {
        if let Kind::Image(digest) = kind {
            entry.used_by = users.remove(digest).unwrap_or_default();
        }
    }
    Ok(items)
}

pub(crate) fn contents() -> Result<Vec<CacheEntry>> {
    let _lock = store::lock()?;
    Ok(with_users(measure()?)?.into_iter().map(|item| item.entry).collect())
}

pub(crate) fn prune(dry_run: bool) -> Result<Vec<CacheEntry>> {
    let _lock = store::lock()?;
    remove_unneeded(dry_run)
}

/// Evicts everything that nobody needs, for a download that has run out of disk. Returns whether
/// anything was evicted. The caller holds the lock.
pub(super) fn make_room() -> bool {
    let evicted = remove_unneeded(false).unwrap_or_default();
    for entry in &evicted {
        shoal_sdk::info!("evicted {} from the image cache, since the disk is full", entry.name);
    }
    !evicted.is_empty()
}

fn remove_unneeded(dry_run: bool) -> Result<Vec<CacheEntry>> {
    let mut unneeded = with_users(measure()?)?;
    unneeded.retain(|item| !item.is_needed());
    if !dry_run {
        unneeded.iter().try_for_each(Item::remove)?;
    }
    Ok(unneeded.into_iter().map(|item| item.entry).collect())
}

/// Keeps a pulled image for the VM that will follow, even if the cache is over its bound.
pub(super) fn spare(digest: &str) {
    let until_ms = context::now_ms() + SPARED_FOR.as_secs() * 1000;
    files::write_json(SPARED, &(digest, until_ms)).ok();
}

fn spared_digest() -> Option<String> {
    let (digest, until_ms): (String, u64) = files::read_json(SPARED).ok()??;
    (context::now_ms() < until_ms).then_some(digest)
}

pub(super) fn stop_sparing(digest: &str) {
    if spared_digest().is_some_and(|spared| spared == digest) {
        files::remove(SPARED).ok();
    }
}

/// Brings the cache within its bound, and only logs a failure. The caller holds the lock.
pub(super) fn trim(settings: &Qemu) {
    if let Err(error) = try_to_trim(settings) {
        shoal_sdk::warn!("the image cache was not trimmed: {error}");
    }
}

fn try_to_trim(settings: &Qemu) -> Result<()> {
    Download::all()?.iter().try_for_each(Download::collect_if_unwatched)?;
    let mut items = measure()?;
    // A download counts once it has ended, since it takes more while it unpacks.
    items.retain(|item| !matches!(item.kind, Kind::Active));
    let total: u64 = items.iter().map(|item| item.entry.size).sum();
    let mut excess = total.saturating_sub(settings.image_cache.bytes()?);
    if excess == 0 && items.iter().all(|item| !item.entry.partial) {
        return Ok(());
    }
    let (spared, now) = (spared_digest(), context::now_ms());
    for item in with_users(items)?.iter().filter(|item| !item.is_needed()) {
        let idle = Duration::from_millis(now.saturating_sub(item.entry.used_ms.unwrap_or(0)));
        let is_due = match &item.kind {
            Kind::Image(digest) => excess > 0 && spared.as_ref() != Some(digest),
            _ => excess > 0 || idle > PARTIAL_LIFETIME,
        };
        if is_due {
            item.remove()?;
            excess = excess.saturating_sub(item.entry.size);
            shoal_sdk::info!("evicted {} from the image cache", item.entry.name);
        }
    }
    Ok(())
}
