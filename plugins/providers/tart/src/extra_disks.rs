//! A VM's disks beside its root disk.
//!
//! Invariant: a VM names no path of the host, since tart would attach any file or device. It writes
//! only to disks of its own, and one of those that has gone is never made anew.

use std::collections::BTreeMap;

use serde::Deserialize;
use shoal_sdk::agent::{Fault, Status, files, notes};
use shoal_sdk::provider::{ByteSize, Error, Progress, Result, Vm};

use crate::reference::Reference;
use crate::{Tart, cli, image_cache, images, jobs};

const FIELD: &str = "options.disks";
const MIB: u64 = 1 << 20;
/// The note that says that the VM's blank disks have been made.
const MADE: &str = "disks_made";
/// The note with the exact image for each reference, so that every boot sees the same.
const PINNED: &str = "disk_images";

#[derive(Deserialize)]
#[serde(try_from = "Keys")]
pub(crate) enum ExtraDisk {
    Blank {
        mib: u64,
    },
    /// One of the host's image files.
    File(String),
    /// The disk of an image in a registry.
    Image(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    size: Option<ByteSize>,
    file: Option<String>,
    image: Option<String>,
}

impl TryFrom<Keys> for ExtraDisk {
    type Error = &'static str;

    fn try_from(Keys { size, file, image }: Keys) -> Result<Self, Self::Error> {
        match (size, file, image) {
            (Some(ByteSize(bytes @ MIB..0x4000_0000_0000)), None, None) => {
                Ok(Self::Blank { mib: bytes.div_ceil(MIB) })
            }
            (Some(_), None, None) => Err("a disk's `size` is from 1MiB to below 64TiB"),
            (None, Some(file), None) => Ok(Self::File(file)),
            (None, None, Some(image)) => Ok(Self::Image(image)),
            _ => Err("give each disk one of `size`, `file` and `image`"),
        }
    }
}

/// What the blank ones take of the host's disk, once they are full.
pub(crate) fn total_mib(disks: &[ExtraDisk]) -> u64 {
    disks.iter().map(|disk| if let ExtraDisk::Blank { mib } = disk { *mib } else { 0 }).sum()
}

pub(crate) fn check(disks: &[ExtraDisk]) -> Result<()> {
    disks.iter().try_for_each(|disk| match disk {
        ExtraDisk::Blank { .. } => Ok(()),
        ExtraDisk::File(file) => find_file(file).map(drop),
        ExtraDisk::Image(image) => parse_remote(image).map(drop),
    })
}

fn find_file(file: &str) -> Result<String> {
    files::find_image(file).map_err(|fault| match fault {
        Fault::NotFound(_) | Fault::Denied(_) => Error::invalid(FIELD, fault.to_string()),
        fault => fault.into(),
    })
}

/// Accepts only an image in a registry, since tart would take any other name for a path.
fn parse_remote(image: &str) -> Result<Reference> {
    let parsed = Reference::parse(image).ok().filter(|it| !matches!(it, Reference::Local(_)));
    let why = || format!("{image:?} is no image in a registry; write HOST/PATH:TAG");
    parsed.ok_or_else(|| Error::invalid(FIELD, why()))
}

fn folder(vm: &Vm) -> String {
    format!("disks/{}", vm.uid)
}

fn pinned_images(uid: &str) -> Result<BTreeMap<String, String>> {
    Ok(notes::get_by_uid(uid, PINNED)?.unwrap_or_default())
}

/// The exact images that the VM of this uid needs at each boot.
pub(crate) fn images_of(uid: &str) -> Result<Vec<String>> {
    Ok(pinned_images(uid)?.into_values().collect())
}

/// Takes the next step toward having every image in tart's cache. None once they all are.
pub(crate) fn pull(settings: &Tart, vm: &Vm, disks: &[ExtraDisk]) -> Result<Option<Progress>> {
    for (at, disk) in disks.iter().enumerate() {
        let ExtraDisk::Image(given) = disk else { continue };
        let (mut pinned, job) = (pinned_images(&vm.uid)?, jobs::stage(vm, &format!("pull.{at}")));
        let image = parse_remote(pinned.get(given).unwrap_or(given))?;
        let is_stale = matches!(image, Reference::Tag(_)) && vm.pulls_always();
        let cached =
            if is_stale || job.poll()? != Status::Absent { None } else { find_cached(&image)? };
        let fqn = match cached {
            Some(fqn) => fqn,
            None => {
                match images::follow(&job, ("pull", &image), || settings.download("pull", &image))?
                {
                    None => images::pin_pulled(&job, &image)?,
                    progress => return Ok(progress),
                }
            }
        };
        if pinned.insert(given.clone(), fqn).is_none() {
            let _lock = image_cache::lock()?;
            notes::set(vm, PINNED, &pinned)?;
        }
    }
    Ok(None)
}

/// The exact image, if tart's cache has it. Unlike `clone`, `run` pulls nothing, and tart may have
/// pruned the image since the last boot.
fn find_cached(image: &Reference) -> Result<Option<String>> {
    let is_listed =
        |fqn: &String| cli::list().is_ok_and(|all| all.iter().any(|it| it.name == *fqn));
    Ok(images::pin(image)?.filter(is_listed))
}

/// Makes the blank disks for a first boot, and returns the flags for all.
///
/// Each flag ends with an option, so that tart takes no part of a path for one.
pub(crate) fn attach(vm: &Vm, disks: &[ExtraDisk]) -> Result<Vec<String>> {
    if disks.is_empty() {
        return Ok(Vec::new());
    }
    let (is_made, pinned) = (notes::get(vm, MADE)? == Some(true), pinned_images(&vm.uid)?);
    let flag = |(at, disk): (usize, &ExtraDisk)| match disk {
        ExtraDisk::Blank { mib } => {
            let path = format!("{}/{at}.img", folder(vm));
            let whole = format!("{}/{path}", files::root());
            if (is_made || vm.has_run) && !files::exists(&path)? {
                let advice = "put it back, or delete the VM";
                return Err(Error::failed(format!("its disk {whole} is gone; {advice}")));
            }
            files::grow(&path, mib * MIB)?;
            Ok(format!("--disk={whole}:sync=full"))
        }
        ExtraDisk::File(file) => Ok(format!("--disk={}:ro", find_file(file)?)),
        ExtraDisk::Image(image) => Ok(format!("--disk={}:ro", pinned.get(image).unwrap_or(image))),
    };
    let flags = disks.iter().enumerate().map(flag).collect::<Result<_>>()?;
    if !is_made {
        notes::set(vm, MADE, &true)?;
    }
    Ok(flags)
}

pub(crate) fn remove(vm: &Vm) -> Result<()> {
    Ok(files::remove(&folder(vm))?)
}
