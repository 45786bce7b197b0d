//! Images from URLs, kept by their SHA-256 and shared between VMs.
//!
//! Invariant: a file in `images/` has the digest that names it, and never changes.

mod download;
mod remote;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{cache, files, notes};
use shoal_sdk::provider::{Progress, Result, Vm};

use crate::hash;
use download::Transfer;
use remote::Checksum;
pub(crate) use remote::Remote;

const PIN: &str = "image";

/// The note that says which content a VM's image meant, and at which boot that was settled.
#[derive(Deserialize, Serialize)]
struct Pin {
    digest: String,
    boot: u32,
}

/// What a reference meant when it was last pulled.
#[derive(Deserialize, Serialize)]
struct Record {
    /// Without its query.
    reference: String,
    fqn: String,
    digest: String,
}

pub(crate) enum Fetched {
    /// Its path within the provider's folder.
    Ready(String),
    Pending(Progress),
}

fn path(digest: &str) -> String {
    format!("images/{digest}")
}

fn record_path(remote: &Remote) -> String {
    format!("references/{}", hash::short(&remote.reference))
}

/// The record at this path, if it is sound and its image is still there.
fn read_record(at: &str) -> Option<Record> {
    let record: Record = files::read_json(at).ok()??;
    files::exists(&path(&record.digest)).ok()?.then_some(record)
}

/// What the reference means without asking its server.
fn known_digest(remote: &Remote) -> Option<String> {
    let record = read_record(&record_path(remote))?;
    // A file's name is only a short hash, which another reference may share.
    (record.reference == remote::public(&remote.reference)).then_some(record.digest)
}

fn remember(remote: &Remote, digest: &str) -> Result<()> {
    let reference = remote::public(&remote.reference).to_owned();
    let record = Record { reference, fqn: remote.fqn(digest), digest: digest.to_owned() };
    Ok(files::write_json(&record_path(remote), &record)?)
}

/// Brings a VM's image one step nearer. Once it `has_disk`, its image is settled for good.
pub(crate) fn fetch(vm: &Vm, remote: &Remote, has_disk: bool) -> Result<Fetched> {
    let digest = match notes::get::<Pin>(vm, PIN)? {
        Some(pin) if has_disk || pin.boot == vm.boot => pin.digest,
        earlier => {
            let is_fresh = vm.pulls_always() || matches!(remote.checksum, Checksum::Given(_));
            let known = if is_fresh { None } else { known_digest(remote) };
            let digest = known.map_or_else(|| remote.look_up(), Ok)?;
            if let Some(old) = earlier.filter(|old| old.digest != digest)
                && !Transfer::new(remote, &old.digest).leave(&vm.uid)?
            {
                return Ok(Fetched::Pending(Progress::pending(Duration::from_millis(100))));
            }
            notes::set(vm, PIN, &Pin { digest: digest.clone(), boot: vm.boot })?;
            digest
        }
    };
    let progress = Transfer::new(remote, &digest).advance(Some(&vm.uid))?;
    if progress.fqn.is_none() {
        return Ok(Fetched::Pending(progress));
    }
    if !has_disk {
        remember(remote, &digest)?;
    }
    Ok(Fetched::Ready(path(&digest)))
}

/// The VM's image and the digest that it was settled on, if it is from a URL.
fn pinned(vm: &Vm) -> Option<(Remote, String)> {
    let remote = Remote::parse(&vm.image()?).ok()??;
    Some((remote, notes::get::<Pin>(vm, PIN).ok()??.digest))
}

pub(crate) fn fqn(vm: &Vm) -> Option<String> {
    pinned(vm).map(|(remote, digest)| remote.fqn(&digest))
}

/// Ends a download that only this VM waits for. False while it is ending.
pub(crate) fn abandon(vm: &Vm) -> Result<bool> {
    pinned(vm).map_or(Ok(true), |(remote, digest)| Transfer::new(&remote, &digest).leave(&vm.uid))
}

/// Looks the reference up afresh, once for each `key`.
pub(crate) fn pull(key: &str, remote: &Remote) -> Result<Progress> {
    let key = format!("pull:{key}:{}", remote.reference);
    let digest = cache::get::<String>(&key).map_or_else(|| remote.look_up(), Ok)?;
    cache::set(&key, &digest, Duration::from_secs(600));
    let progress = Transfer::new(remote, &digest).advance(None)?;
    if progress.fqn.is_some() {
        remember(remote, &digest)?;
        cache::remove(&key);
    }
    Ok(progress)
}

pub(crate) fn cached() -> Result<Vec<String>> {
    let names = files::entries("references")?;
    let records = names.iter().filter_map(|name| read_record(&format!("references/{name}")));
    let mut all: Vec<_> = records.flat_map(|record| [record.reference, record.fqn]).collect();
    // One that lost its query lost its checksum too.
    all.retain(|reference| reference.contains('#'));
    all.sort_unstable();
    all.dedup();
    Ok(all)
}
