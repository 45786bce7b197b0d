//! The cache's files, and which VMs need them.
//!
//! | Path | Holds |
//! |---|---|
//! | `images/DIGEST` | An image |
//! | `used/DIGEST` | Its name, and when it was last used. It may be missing |
//! | `checked/DIGEST` | Its length when it was found to be a sound disk. It may be missing |
//! | `references/HASH` | What a reference meant when it was last pulled |
//!
//! Invariant: an image is added, given to a VM or removed only under [`lock`], and a VM has its
//! pin before it is given the image. So an eviction sees every VM that may come to use an image.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{context, files, notes};
use shoal_sdk::provider::Result;

use super::inspect;
use super::remote::{self, Remote};
use crate::{disk, hash};

pub(super) const PIN: &str = "image";

/// The boot of a pin that only keeps an image in the cache, for a VM that has never started.
pub(super) const NO_BOOT: u32 = u32::MAX;

/// The note that says which content a VM's image meant, and at which boot that was settled.
#[derive(Deserialize, Serialize)]
pub(super) struct Pin {
    pub(super) digest: String,
    pub(super) boot: u32,
}

#[derive(Deserialize, Serialize)]
struct Record {
    /// The image's reference, without the URL's query.
    reference: String,
    fqn: String,
    digest: String,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Use {
    pub(super) fqn: String,
    pub(super) at_ms: u64,
}

pub(super) fn lock() -> Result<files::Lock> {
    Ok(files::lock("images.lock")?)
}

pub(super) fn path(digest: &str) -> String {
    format!("images/{digest}")
}

fn use_path(digest: &str) -> String {
    format!("used/{digest}")
}

fn checked_path(digest: &str) -> String {
    format!("checked/{digest}")
}

/// Whether a cached image is a sound disk. The slow part is done once, unless its length changes.
pub(super) fn check(digest: &str) -> Result<inspect::Verdict> {
    let checked = files::read_json::<u64>(&checked_path(digest)).ok().flatten();
    if checked == Some(files::stat(&path(digest))?.length) {
        return inspect::first_bytes(&path(digest));
    }
    Ok(inspect::pulled(&path(digest))?.inspect(|_| mark_checked(digest)))
}

/// Notes that an image is sound. If the write fails, the image is merely checked again.
pub(super) fn mark_checked(digest: &str) {
    if let Ok(file) = files::stat(&path(digest)) {
        files::write_json(&checked_path(digest), &file.length).ok();
    }
}

fn record_path(remote: &Remote) -> String {
    format!("references/{}", hash::short(&remote.reference))
}

pub(super) fn digests() -> Result<Vec<String>> {
    let mut names = files::entries("images")?;
    names.retain(|name| remote::is_digest(name));
    Ok(names)
}

/// Each sound record, with its path.
fn records() -> Result<Vec<(String, Record)>> {
    let paths = files::entries("references")?.into_iter().map(|name| format!("references/{name}"));
    Ok(paths.filter_map(|at| files::read_json(&at).ok()?.map(|record| (at, record))).collect())
}

/// What the reference means without asking its server, if that image is still here.
pub(super) fn known_digest(remote: &Remote) -> Option<String> {
    let record: Record = files::read_json(&record_path(remote)).ok()??;
    // A file's name is only a short hash, which another reference may share.
    let is_its_own = record.reference == remote::public(&remote.reference);
    (is_its_own && files::exists(&path(&record.digest)).ok()?).then_some(record.digest)
}

pub(super) fn remember(remote: &Remote, digest: &str) -> Result<()> {
    touch(digest, remote.fqn(digest));
    let reference = remote::public(&remote.reference).to_owned();
    let record = Record { reference, fqn: remote.fqn(digest), digest: digest.to_owned() };
    Ok(files::write_json(&record_path(remote), &record)?)
}

/// Notes that the image is used now. If that cannot be written, the image only seems older.
pub(super) fn touch(digest: &str, fqn: String) {
    files::write_json(&use_path(digest), &Use { fqn, at_ms: context::now_ms() }).ok();
}

/// When the image was last used. With no record of its use, an image counts as used when it was
/// downloaded.
pub(super) fn last_use(digest: &str, file: files::Metadata) -> Result<Use> {
    if let Ok(Some(recorded)) = files::read_json(&use_path(digest)) {
        return Ok(recorded);
    }
    let record = records()?.into_iter().find(|(_, record)| record.digest == digest);
    let fqn = record.map_or_else(|| remote::checksum(digest), |(_, record)| record.fqn);
    Ok(Use { fqn, at_ms: file.modified_ms })
}

/// The references that would start without a download.
pub(super) fn references() -> Result<Vec<String>> {
    let (records, mut all) = (records()?, Vec::new());
    for digest in digests()? {
        // Skip a file that is no disk, since release 0.1.0 kept whatever had the right checksum.
        if inspect::first_bytes(&path(&digest))?.is_err() {
            continue;
        }
        let own = records.iter().filter(|(_, record)| record.digest == digest);
        all.extend(own.flat_map(|(_, record)| [record.reference.clone(), record.fqn.clone()]));
        all.push(last_use(&digest, files::stat(&path(&digest))?)?.fqn);
    }
    // A reference is recorded only up to its query, which cuts off the checksum that follows it.
    all.retain(|reference| reference.contains('#'));
    all.sort_unstable();
    all.dedup();
    Ok(all)
}

/// The digest of the image that a VM's overlay names as its backing file.
pub(super) fn backing_digest(uid: &str) -> Result<Option<String>> {
    let overlay = disk::path(&format!("vms/{uid}"));
    let backing = inspect::backing_file(&overlay)?.unwrap_or_default();
    let name = backing.rsplit_once("/images/").map(|(_, name)| name);
    Ok(name.filter(|name| remote::is_digest(name)).map(str::to_owned))
}

/// The uids of the VMs that need each digest, by their pins or their overlays. A pin that cannot
/// be read is an error, since it could be for any image.
pub(super) fn users() -> Result<BTreeMap<String, Vec<String>>> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for uid in files::entries("vms")?.into_iter().filter(|name| !name.starts_with('.')) {
        let pinned = notes::get_by_uid::<Pin>(&uid, PIN)?.map(|pin| pin.digest);
        for digest in BTreeSet::from_iter(pinned.into_iter().chain(backing_digest(&uid)?)) {
            users.entry(digest).or_default().push(uid.clone());
        }
    }
    Ok(users)
}

/// Whether a VM's disk is an overlay of this image.
pub(super) fn backs_a_disk(digest: &str) -> Result<bool> {
    for uid in users()?.remove(digest).unwrap_or_default() {
        if files::exists(&disk::path(&format!("vms/{uid}")))? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Removes an image with all that is recorded of it.
pub(super) fn remove(digest: &str) -> Result<()> {
    files::remove(&path(digest))?;
    for (at, _) in records()?.iter().filter(|(_, record)| record.digest == digest) {
        files::remove(at)?;
    }
    files::remove(&checked_path(digest))?;
    Ok(files::remove(&use_path(digest))?)
}
