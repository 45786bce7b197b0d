//! A VM's disk: a copy-on-write overlay, so that the base image is never written.

use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{Command, Fault, Output, files, notes};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::images::inspect;
use crate::{hash, tool};

const MIB: u64 = 1 << 20;
/// The note with the path of a local image that the disk was made from, and its [`fingerprint`].
const BASE: &str = "base";
/// Where a qcow2 file's header has the size that its guest sees.
const VIRTUAL_SIZE_AT: u64 = 24;
const SAMPLES: u64 = 32;
const SAMPLE_BYTES: u32 = 32 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ImageInfo {
    format: String,
    virtual_size: u64,
}

/// What an overlay is made from.
pub(crate) enum Base {
    /// The real path of a file that the host's owner put there.
    Local(String),
    /// A path within the provider's folder.
    Pulled(String),
}

pub(crate) fn path(folder: &str) -> String {
    format!("{folder}/disk.qcow2")
}

/// Whether the overlay exists. Fails if a VM that has run has lost its overlay.
pub(crate) fn exists(vm: &Vm, folder: &str) -> Result<bool> {
    match files::exists(&path(folder))? {
        false if vm.has_run => Err(gone_error()),
        is_there => Ok(is_there),
    }
}

/// Makes the overlay in `folder` unless it is there, and returns its absolute path.
pub(crate) fn ensure(vm: &Vm, folder: &str, base: &Base) -> Result<String> {
    if exists(vm, folder)? {
        check_base(vm)?;
        grow(vm, folder)?;
    } else {
        let (base, format) = match base {
            Base::Local(path) => {
                notes::set(vm, BASE, &(path, fingerprint(path)?))?;
                (path.clone(), None)
            }
            Base::Pulled(path) => {
                let format =
                    inspect::first_bytes(path)?.map_err(|flaw| Error::invalid("image", flaw))?;
                (format!("{}/{path}", files::root()), Some(format))
            }
        };
        let (format, bytes) = measure(vm, &base, format)?;
        // Create under another name and then rename, so that a disk which exists is complete.
        let partial = format!("{folder}/partial.qcow2");
        let size = bytes.to_string();
        qemu_img(&["create", "-q", "-f", "qcow2", "-b", &base, "-F", &format, &partial, &size])?;
        files::rename(&partial, &path(folder))?;
    }
    Ok(format!("{}/{}", files::root(), path(folder)))
}

/// The overlay's size in bytes, if it exists. This reads the header, since `qemu-img info` refuses
/// a disk that a guest is using.
fn virtual_size(folder: &str) -> Result<Option<u64>> {
    match files::read_at(&path(folder), VIRTUAL_SIZE_AT, 8) {
        Err(Fault::NotFound(_)) => Ok(None),
        bytes => Ok(bytes?.try_into().ok().map(u64::from_be_bytes)),
    }
}

/// Refuses a `disk` that is smaller than the one which the VM has.
pub(crate) fn check_growth(vm: &Vm, folder: &str) -> Result<()> {
    let Some(mib) = vm.disk_mib else { return Ok(()) };
    match virtual_size(folder)?.map(|bytes| bytes.div_ceil(MIB)).filter(|has| *has > mib) {
        None => Ok(()),
        Some(has) => Err(Error::invalid(
            "disk",
            format!("a disk cannot shrink, and this one has {has}MiB; give at least that"),
        )),
    }
}

/// Gives the overlay the VM's size, if that is larger. No guest may be using it.
fn grow(vm: &Vm, folder: &str) -> Result<()> {
    let Some(bytes) = vm.disk_mib.map(|mib| mib * MIB) else { return Ok(()) };
    if virtual_size(folder)?.is_some_and(|has| has < bytes) {
        qemu_img(&["resize", "-q", "-f", "qcow2", &path(folder), &bytes.to_string()])?;
    }
    Ok(())
}

/// Fails if a local base image has changed. An overlay holds only what its guest wrote, so a
/// different base would corrupt the disk.
fn check_base(vm: &Vm) -> Result<()> {
    let Some((path, before)) = notes::get::<(String, String)>(vm, BASE)? else { return Ok(()) };
    // QEMU will say so if the file has gone.
    if fingerprint(&path).is_ok_and(|now| now != before) {
        return Err(Error::Failed(format!(
            "{path} has changed since this VM's disk was made from it, and a boot would corrupt \
             the disk; put the earlier file back and start the VM, or delete the VM"
        )));
    }
    Ok(())
}

/// The file's length, and a hash of pieces from all over it. Reading it whole would delay each
/// boot, and its time changes when it is restored from a backup.
fn fingerprint(path: &str) -> Result<String> {
    let length = files::stat(path)?.length;
    let samples = (0..SAMPLES).map(|at| files::read_at(path, length / SAMPLES * at, SAMPLE_BYTES));
    Ok(format!("{length}:{}", hash::short(samples.collect::<Result<Vec<_>, _>>()?.concat())))
}

pub(crate) fn gone_error() -> Error {
    Error::failed("the VM's disk is gone from its host")
}

/// The base image's format, and the size of the VM's disk in bytes. Only a local image comes with
/// no `format`.
pub(crate) fn measure(vm: &Vm, base: &str, format: Option<&str>) -> Result<(String, u64)> {
    if format.is_none() {
        inspect::local(base)?;
    }
    let mut args = vec!["info", "--output=json"];
    args.extend(format.into_iter().flat_map(|format| ["-f", format]).chain([base]));
    let info: ImageInfo = serde_json::from_str(&qemu_img(&args)?)
        .map_err(|_| Error::Failed(format!("qemu-img gave no format and size; check {base}")))?;
    let bytes = vm.disk_mib.map_or(info.virtual_size, |mib| mib * MIB);
    if bytes < info.virtual_size {
        let least_mib = info.virtual_size.div_ceil(MIB);
        let why = format!("it is smaller than the image; give at least {least_mib}MiB");
        return Err(Error::invalid("disk", why));
    }
    Ok((info.format, bytes))
}

/// Whether this host can make disks at all.
pub(crate) fn check_tool() -> Result<()> {
    qemu_img(&["--version"]).map(drop)
}

pub(crate) fn qemu_img(args: &[&str]) -> Result<String> {
    tool::answer(&run_tool(args, Duration::from_secs(20))?).map_err(Error::Failed)
}

/// Runs `qemu-img`, and leaves its exit for the caller to judge.
pub(crate) fn run_tool(args: &[&str], timeout: Duration) -> Result<Output> {
    let command = Command::new("qemu-img").args(args.iter().copied());
    command.timeout(timeout).output().map_err(|fault| match fault {
        Fault::NotFound(cause) => {
            Error::TryAgain(format!("{cause}; install the package qemu-utils (qemu on macOS)"))
        }
        fault => fault.into(),
    })
}
