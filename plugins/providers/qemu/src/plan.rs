//! Turns a VM's spec into files on this host, refusing by name what QEMU cannot do.

use serde::Deserialize;
use serde_json::Value;
use shoal_sdk::agent::{Fault, context, files};
use shoal_sdk::provider::{CloudInit, Error, HostDir, Result, Vm};

use crate::images::Remote;
use crate::network::Network;
use crate::{Qemu, firmware};

/// More CPUs than this need interrupt remapping, which only KVM offers.
const MAX_CPUS: u64 = 255;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    kernel: Option<String>,
    initrd: Option<String>,
    kernel_cmdline: Option<String>,
    firmware: Option<firmware::Kind>,
    pub(crate) isolated: bool,
    pub(crate) host_access: Option<bool>,
    pub(crate) lan: Option<bool>,
    pub(crate) bridge: Option<String>,
    pub(crate) ports: Vec<Value>,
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
    pub(crate) firmware: Option<firmware::Kind>,
    pub(crate) network: Network,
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
            if options.firmware == Some(firmware::Kind::Bios)
                && context::machine().arch == "aarch64"
            {
                return refuse("options.firmware: Arm has no BIOS; leave this out");
            }
        } else if options.firmware.is_some() {
            return refuse(
                "options.firmware: it is for booting a disk, and not a `kernel`; leave this out",
            );
        }
        if image.is_none() && vm.disk_mib.is_some() {
            return refuse("disk: it sizes a copy of `image`, and there is no `image`");
        }
        if vm.cpu > MAX_CPUS {
            return refuse(&format!("cpu: QEMU allows {MAX_CPUS} at most"));
        }
        let network = Network::of(settings, vm)?;
        network.check(settings, vm)?;
        Ok(Self {
            kernel: options.kernel.map(|path| find("options.kernel", &path)).transpose()?,
            initrd: options.initrd.map(|path| find("options.initrd", &path)).transpose()?,
            kernel_cmdline: options.kernel_cmdline,
            image: image.as_deref().map(Image::find).transpose()?,
            firmware: options.firmware,
            network,
            host_dirs: vm.host_dirs()?,
            cloud_init: CloudInit::new(vm)?,
        })
    }
}

fn find(field: &str, path: &str) -> Result<String> {
    files::find_image(path).map_err(|fault| match fault {
        Fault::Denied(cause) | Fault::NotFound(cause) => Error::invalid(field, cause),
        fault => fault.into(),
    })
}
