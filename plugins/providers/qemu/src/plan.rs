//! Turns a VM's spec into files on this host, refusing by name what QEMU cannot do.

use serde::Deserialize;
use serde_json::Value;
use shoal_sdk::agent::{Fault, context, files};
use shoal_sdk::provider::{CloudInit, Error, HostDir, Result, Vm};

use crate::Qemu;
use crate::images::Remote;
use crate::ports::Forward;

/// More needs interrupt remapping, which only KVM offers.
const MAX_CPUS: u64 = 255;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    kernel: Option<String>,
    initrd: Option<String>,
    kernel_cmdline: Option<String>,
    isolated: bool,
    ports: Vec<Value>,
}

pub(crate) enum Image {
    Local(String),
    Remote(Remote),
}

impl Image {
    pub(crate) fn find(image: &str) -> Result<Self> {
        Remote::parse(image)?.map_or_else(
            || find("image", image).map(Self::Local),
            |remote| Ok(Self::Remote(remote)),
        )
    }
}

/// What to boot, with every path real and inside `image_dirs`.
pub(crate) struct Plan {
    pub(crate) kernel: Option<String>,
    pub(crate) initrd: Option<String>,
    pub(crate) kernel_cmdline: Option<String>,
    pub(crate) image: Option<Image>,
    pub(crate) isolated: bool,
    pub(crate) ports: Vec<Forward>,
    pub(crate) host_dirs: Vec<HostDir>,
    pub(crate) cloud_init: CloudInit,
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
            kernel: options.kernel.map(|path| find("options.kernel", &path)).transpose()?,
            initrd: options.initrd.map(|path| find("options.initrd", &path)).transpose()?,
            kernel_cmdline: options.kernel_cmdline,
            image: image.as_deref().map(Image::find).transpose()?,
            isolated: options.isolated,
            ports: Forward::parse_all(&options.ports)?,
            host_dirs: vm.host_dirs()?,
            cloud_init: CloudInit::new(vm)?,
        })
    }
}

/// Just the ports, since a guest runs on when the files that it booted from have gone.
pub(crate) fn ports(vm: &Vm) -> Result<Vec<Forward>> {
    Forward::parse_all(&vm.options::<Options>()?.ports)
}

fn find(field: &str, path: &str) -> Result<String> {
    files::find_image(path).map_err(|fault| match fault {
        Fault::Denied(cause) | Fault::NotFound(cause) => Error::invalid(field, cause),
        fault => fault.into(),
    })
}
