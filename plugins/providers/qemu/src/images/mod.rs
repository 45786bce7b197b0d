//! Images from URLs, kept by the checksum that they were published with and shared between VMs.
//!
//! Invariant: a file in `images/` is the unpacked content of a download that had the checksum
//! which names it, and never changes.

mod checksums;
mod download;
mod eviction;
mod failures;
pub(crate) mod inspect;
mod limit;
mod remote;
mod store;

use std::time::Duration;

use shoal_sdk::agent::{cache, files, notes};
use shoal_sdk::provider::{Error, Progress, Result, Vm};

use crate::{Qemu, timer};
use download::{Download, Waiter};
pub(crate) use eviction::{contents, prune};
pub(crate) use limit::CacheLimit;
use remote::Checksum;
pub(crate) use remote::Remote;
use store::{NO_BOOT, PIN, Pin};

const SOON: Duration = Duration::from_millis(100);
/// How long a caller is remembered after its last call.
const REMEMBERED: Duration = Duration::from_secs(600);

pub(crate) enum Fetched {
    /// Its path within the provider's folder.
    Ready(String),
    Pending(Progress),
}

impl Qemu {
    fn pull_timeout(&self) -> Duration {
        Duration::from_secs(self.pull_timeout_seconds.into())
    }
}

/// Takes one step toward having a VM's image. Once the VM `has_disk`, its image never changes.
///
/// The VM's folder must exist, since eviction finds the VMs by their folders.
pub(crate) fn fetch(settings: &Qemu, vm: &Vm, remote: &Remote, has_disk: bool) -> Result<Fetched> {
    let digest = match notes::get::<Pin>(vm, PIN)? {
        Some(pin) if has_disk || pin.boot == vm.boot => Some(pin.digest),
        // The note was lost, and the overlay still says which image it needs.
        None if has_disk && let Some(digest) = store::backing_digest(&vm.uid)? => {
            notes::set(vm, PIN, &Pin { digest: digest.clone(), boot: vm.boot })?;
            Some(digest)
        }
        earlier => settle(settings, vm, remote, earlier)?,
    };
    let Some(digest) = digest else { return Ok(Fetched::Pending(Progress::pending(SOON))) };
    let path = store::path(&digest);
    if has_disk && files::exists(&path)? {
        return Ok(Fetched::Ready(path));
    }
    let _lock = store::lock()?;
    let progress = Download::new(remote, &digest).advance(settings, remote, Waiter::Vm(vm))?;
    if progress.fqn.is_none() {
        return Ok(Fetched::Pending(progress));
    }
    if !has_disk {
        store::remember(remote, &digest)?;
    }
    eviction::stop_sparing(&digest);
    eviction::trim(settings);
    Ok(Fetched::Ready(path))
}

/// Decides which content the VM's image means, and pins that. None if it must be asked again.
fn settle(settings: &Qemu, vm: &Vm, remote: &Remote, old: Option<Pin>) -> Result<Option<String>> {
    let is_fresh = vm.pulls_always() || matches!(remote.checksum, Checksum::Given(_));
    let must_ask = is_fresh || store::known_digest(remote).is_none();
    let asked = must_ask.then(|| look_up_in_time(settings, vm, remote)).transpose()?;
    // The server may no longer have a cached image, so no eviction may come between finding the
    // image and pinning it.
    let _lock = store::lock()?;
    let Some(digest) = asked.or_else(|| store::known_digest(remote)) else { return Ok(None) };
    if let Some(old) = old.filter(|old| old.digest != digest)
        && !Download::new(remote, &old.digest).leave(&vm.uid)?
    {
        return Ok(None);
    }
    notes::set(vm, PIN, &Pin { digest: digest.clone(), boot: vm.boot })?;
    Ok(Some(digest))
}

/// Looks up the image's digest, within the pull timeout. The agent would try a VM's step for ever,
/// so a checksum file that never comes must fail it.
fn look_up_in_time(settings: &Qemu, vm: &Vm, remote: &Remote) -> Result<String> {
    let cause = match remote.look_up() {
        Err(Error::TryAgain(cause)) => cause,
        outcome => return outcome,
    };
    let key = format!("unanswered:{}:{}", vm.uid, vm.boot);
    match timer::elapsed(&key, REMEMBERED) < settings.pull_timeout() {
        true => Err(Error::TryAgain(cause)),
        false => Err(Error::Failed(format!(
            "cannot read the image's checksums: {cause}; check the server and this host's network"
        ))),
    }
}

fn remote_of(vm: &Vm) -> Option<Remote> {
    Remote::parse(&vm.image()?).ok()?
}

pub(crate) fn fqn(vm: &Vm) -> Option<String> {
    Some(remote_of(vm)?.fqn(&notes::get::<Pin>(vm, PIN).ok()??.digest))
}

/// For a VM that is being stopped or deleted: ends a download that only this VM waits for. False
/// while that is ending. Nothing here needs to write, so that a full disk stops neither.
pub(crate) fn abandon(vm: &Vm) -> Result<bool> {
    let Some(remote) = remote_of(vm) else { return Ok(true) };
    let digest = match notes::get::<Pin>(vm, PIN) {
        Ok(Some(pin)) => pin.digest,
        Ok(None) => {
            // A VM that is made stopped keeps its image in the cache, and settles it when it starts.
            let known = || remote.given().or_else(|| store::known_digest(&remote));
            if let Some(digest) = store::backing_digest(&vm.uid).ok().flatten().or_else(known) {
                notes::set(vm, PIN, &Pin { digest, boot: NO_BOOT }).ok();
            }
            return Ok(true);
        }
        Err(_) => return Ok(true),
    };
    if files::exists(&store::path(&digest))? {
        store::touch(&digest, remote.fqn(&digest));
    }
    let download = Download::new(&remote, &digest);
    if !download.exists()? {
        return Ok(true);
    }
    let _lock = store::lock()?;
    download.leave(&vm.uid)
}

/// Pulls an image. Its reference is looked up afresh once for each `key`.
pub(crate) fn pull(settings: &Qemu, key: &str, remote: &Remote) -> Result<Progress> {
    let memo = format!("pull:{key}:{}", remote.reference);
    let digest = cache::get::<String>(&memo).map_or_else(|| remote.look_up(), Ok)?;
    cache::set(&memo, &digest, REMEMBERED);
    let _lock = store::lock()?;
    let progress = Download::new(remote, &digest).advance(settings, remote, Waiter::Pull(key))?;
    if progress.fqn.is_some() {
        store::remember(remote, &digest)?;
        cache::remove(&memo);
        eviction::spare(&digest);
        eviction::trim(settings);
    }
    Ok(progress)
}

/// Lists the cached references. The agent asks this every minute, so it is also when the cache is
/// tidied.
pub(crate) fn cached(settings: &Qemu) -> Result<Vec<String>> {
    if store::digests()?.is_empty() && Download::all()?.is_empty() {
        return Ok(Vec::new());
    }
    let _lock = store::lock()?;
    eviction::trim(settings);
    store::references()
}
