//! A VM's disk: a copy-on-write overlay, so that the base image is never written.

use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{Command, Fault, files};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::tool;

const MIB: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ImageInfo {
    format: String,
    virtual_size: u64,
}

/// Makes the overlay in `folder` unless it is there, and returns its absolute path.
pub(crate) fn ensure(vm: &Vm, folder: &str, base: &str) -> Result<String> {
    let disk = format!("{folder}/disk.qcow2");
    if !files::exists(&disk)? {
        if vm.has_run {
            return Err(gone());
        }
        let (format, bytes) = measure(vm, base)?;
        // Renamed into place, so that a disk which exists is whole.
        let partial = format!("{folder}/partial.qcow2");
        let size = bytes.to_string();
        qemu_img(&["create", "-q", "-f", "qcow2", "-b", base, "-F", &format, &partial, &size])?;
        files::rename(&partial, &disk)?;
    }
    Ok(format!("{}/{disk}", files::root()))
}

pub(crate) fn gone() -> Error {
    Error::failed("the VM's disk is gone from its host")
}

/// The base image's format, and the size of the VM's disk in bytes.
pub(crate) fn measure(vm: &Vm, base: &str) -> Result<(String, u64)> {
    let info: ImageInfo = serde_json::from_str(&qemu_img(&["info", "--output=json", base])?)
        .map_err(|_| Error::Failed(format!("qemu-img gave no format and size; check {base}")))?;
    let bytes = vm.disk_mib.map_or(info.virtual_size, |mib| mib * MIB);
    if bytes < info.virtual_size {
        let least_mib = info.virtual_size.div_ceil(MIB);
        let why = format!("it is smaller than the image; give at least {least_mib}MiB");
        return Err(Error::invalid("disk", why));
    }
    Ok((info.format, bytes))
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
