//! Turns a VM's spec into files on this host, refusing by name what QEMU cannot do.

use serde::Deserialize;
use shoal_sdk::agent::{Fault, context, files};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::Qemu;

/// More needs interrupt remapping, which only KVM offers.
const MAX_CPUS: u64 = 255;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    kernel: Option<String>,
    initrd: Option<String>,
    kernel_cmdline: Option<String>,
    isolated: bool,
}

/// What to boot, with every path real and inside `image_dirs`.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) kernel: Option<String>,
    pub(crate) initrd: Option<String>,
    pub(crate) kernel_cmdline: Option<String>,
    pub(crate) base_image: Option<String>,
    pub(crate) isolated: bool,
}

impl Plan {
    pub(crate) fn resolve(settings: &Qemu, vm: &Vm) -> Result<Self> {
        let options: Options = vm.options()?;
        let image = vm.image();
        let refuse = |message: &str| Err(Error::Invalid(message.to_owned()));
        if options.kernel.is_none() {
            if image.is_none() {
                return refuse("there is nothing to boot; set `image` or `options.qemu.kernel`");
            }
            if options.initrd.is_some() || options.kernel_cmdline.is_some() {
                return refuse("`initrd` and `kernel_cmdline` need `options.qemu.kernel`");
            }
            if settings.firmware.is_none() && context::machine().arch == "aarch64" {
                return refuse(
                    "booting a disk on Arm needs UEFI; set this provider's `settings.firmware`, \
                     or give `options.qemu.kernel`",
                );
            }
        }
        if image.is_none() && vm.disk_mib.is_some() {
            return refuse("disk: it sizes a copy of `image`, and there is no `image`");
        }
        if vm.cpu > MAX_CPUS {
            return refuse(&format!("cpu: QEMU allows {MAX_CPUS} at most"));
        }
        Ok(Self {
            kernel: find("options.kernel", options.kernel)?,
            initrd: find("options.initrd", options.initrd)?,
            kernel_cmdline: options.kernel_cmdline,
            base_image: find("image", image)?,
            isolated: options.isolated,
        })
    }
}

fn find(field: &str, path: Option<String>) -> Result<Option<String>> {
    path.map(|path| files::find_image(&path)).transpose().map_err(|fault| match fault {
        Fault::Denied(cause) | Fault::NotFound(cause) => Error::invalid(field, cause),
        fault => fault.into(),
    })
}
