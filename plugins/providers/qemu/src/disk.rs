//! A VM's disk: a copy-on-write overlay, so that the base image is never written.

use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{Command, Fault, files};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::tool;

const MIB: u64 = 1 << 20;
/// The marks, each with its offset, of files that would pass for raw disks and never boot.
const FOREIGN: [(usize, &[u8], &str); 14] = [
    (0, b"\xfd7zXZ", "an xz archive"),
    (0, b"\x1f\x8b\x08", "a gzip archive"),
    (0, b"\x28\xb5\x2f\xfd", "a zstd archive"),
    (0, b"PK\x03\x04", "a zip archive"),
    (4, b"1AY&SY", "a bzip2 archive"),
    (257, b"ustar", "a tar archive or an OVA"),
    (0, b"KDMV", "a VMDK"),
    (0, b"vhdxfile", "a VHDX"),
    (0, b"conectix", "a dynamic VHD"),
    (64, b"\x7f\x10\xda\xbe", "a VDI"),
    (0, b"QED\0", "a QED image"),
    (0, b"QFI\xfb\0\0\0\x01", "a qcow of version 1"),
    (0, b"WithoutFreeSpace", "a Parallels image"),
    (0, b"WithouFreSpacExt", "a Parallels image"),
];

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

fn path(folder: &str) -> String {
    format!("{folder}/disk.qcow2")
}

/// Whether the overlay is there. For a VM that has run, it must be.
pub(crate) fn exists(vm: &Vm, folder: &str) -> Result<bool> {
    match files::exists(&path(folder))? {
        false if vm.has_run => Err(gone()),
        is_there => Ok(is_there),
    }
}

/// Makes the overlay in `folder` unless it is there, and returns its absolute path.
pub(crate) fn ensure(vm: &Vm, folder: &str, base: &Base) -> Result<String> {
    if !exists(vm, folder)? {
        let (base, format) = match base {
            Base::Local(path) => (path.clone(), None),
            Base::Pulled(path) => (format!("{}/{path}", files::root()), Some(vet(folder, path)?)),
        };
        let (format, bytes) = measure(vm, &base, format)?;
        // Renamed into place, so that a disk which exists is whole.
        let partial = format!("{folder}/partial.qcow2");
        let size = bytes.to_string();
        qemu_img(&["create", "-q", "-f", "qcow2", "-b", &base, "-F", &format, &partial, &size])?;
        files::rename(&partial, &path(folder))?;
    }
    Ok(format!("{}/{}", files::root(), path(folder)))
}

/// The format of a pulled image. It is read from the first bytes, since QEMU would open any file
/// of the host that an image names, and show it to the guest.
fn vet(folder: &str, image: &str) -> Result<&'static str> {
    let copy = format!("{folder}/head");
    let (from, to) = (format!("if={image}"), format!("of={copy}"));
    qemu_img(&["dd", "-f", "raw", "-O", "raw", "bs=512", "count=1", &from, &to])?;
    let mut head = files::read(&copy)?;
    files::remove(&copy)?;
    head.resize(512, 0);
    if let Some((.., kind)) = FOREIGN.iter().find(|(at, mark, _)| head[*at..].starts_with(mark)) {
        return Err(Error::invalid("image", format!("it is {kind}; serve it as qcow2 or raw")));
    }
    if !head.starts_with(b"QFI\xfb") {
        return Ok("raw");
    }
    let (has_backing_file, has_data_file) =
        (head[8..16] != [0; 8], head[7] > 2 && head[79] & 4 != 0);
    if has_backing_file || has_data_file {
        let why = "it refers to another file; make it whole with `qemu-img convert`";
        return Err(Error::invalid("image", why));
    }
    Ok("qcow2")
}

pub(crate) fn gone() -> Error {
    Error::failed("the VM's disk is gone from its host")
}

/// The base image's format, and the size of the VM's disk in bytes.
pub(crate) fn measure(vm: &Vm, base: &str, format: Option<&str>) -> Result<(String, u64)> {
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

fn qemu_img(args: &[&str]) -> Result<String> {
    let command = Command::new("qemu-img").args(args.iter().copied());
    let output =
        command.timeout(Duration::from_secs(20)).output().map_err(|fault| match fault {
            Fault::NotFound(cause) => {
                Error::TryAgain(format!("{cause}; install the package qemu-utils (qemu on macOS)"))
            }
            fault => fault.into(),
        })?;
    tool::answer(&output).map_err(Error::Failed)
}
