//! QEMU's command line.
//!
//! Devices take PCI slots in the order given, and a guest names its network interface after its
//! slot. So a new kind of device needs a slot of its own, or guests that exist lose their network.

use serde_json::json;
use shoal_sdk::agent::Command;
use shoal_sdk::provider::Vm;

use crate::firmware::Firmware;
use crate::plan::Plan;
use crate::platform::Platform;
use crate::{Qemu, monitor, shares};

/// What has been made ready for a boot. Each path is absolute.
pub(crate) struct Media {
    pub(crate) disk: Option<String>,
    pub(crate) seed: Option<String>,
    pub(crate) firmware: Firmware,
}

/// Builds the command. A comma would start another option, so users' text is either escaped or goes
/// only where QEMU takes a whole argument or JSON.
pub(crate) fn command(
    settings: &Qemu,
    platform: &Platform,
    vm: &Vm,
    plan: &Plan,
    media: &Media,
) -> Command {
    let mut command = platform.command().args(["-nodefaults", "-no-user-config"]);
    let mut add = |flag: &str, value: &str| command.args.extend([flag.into(), value.into()]);
    // A VM's name cannot hold a comma.
    add("-name", &format!("guest={}", vm.name));
    add("-machine", if platform.is_arm { "virt,gic-version=max" } else { "q35" });
    add("-accel", platform.accelerator);
    add("-cpu", cpu_model(platform));
    add("-smp", &vm.cpu.to_string());
    add("-m", &format!("{}M", vm.memory_mib));
    add("-display", "none");
    add("-serial", "stdio");
    add("-qmp", &format!("unix:{},server=on,wait=off", monitor::socket(&vm.uid)));
    add("-device", "virtio-rng-pci");
    for (flag, value) in plan.network.arguments(settings, vm) {
        add(flag, &value);
    }
    if let Some(path) = &media.disk {
        let file = json!({ "driver": "file", "filename": path });
        // With `unmap`, what the guest trims goes back to the host's file system.
        let node =
            json!({ "driver": "qcow2", "node-name": "root", "discard": "unmap", "file": file });
        add("-blockdev", &node.to_string());
        add("-device", "virtio-blk-pci,drive=root,bootindex=1");
    }
    if let Some(path) = &media.seed {
        add("-blockdev", &raw_node("seed", path, true));
        add("-device", "virtio-blk-pci,drive=seed");
    }
    for (index, dir) in plan.host_dirs.iter().enumerate() {
        let [fsdev, device] = shares::options(index, dir);
        add("-fsdev", &fsdev);
        add("-device", &device);
    }
    match &media.firmware {
        Firmware::Default => {}
        Firmware::Custom(path) => add("-bios", path),
        Firmware::Uefi { code, variables } => {
            add("-blockdev", &raw_node("uefi-code", code, true));
            add("-blockdev", &raw_node("uefi-variables", variables, false));
            add("-machine", "pflash0=uefi-code,pflash1=uefi-variables");
        }
    }
    if let Some(kernel) = &plan.kernel {
        let console = if platform.is_arm { "console=ttyAMA0" } else { "console=ttyS0" };
        let extra = plan.kernel_cmdline.as_deref().unwrap_or_default();
        add("-kernel", kernel);
        add("-append", format!("{console} {extra}").trim_end());
    } else if !platform.is_arm {
        // Nobody sees this display, but GRUB hangs without one if it is set to `gfxterm`.
        add("-device", "VGA,addr=0x1e");
    }
    if let Some(initrd) = &plan.initrd {
        add("-initrd", initrd);
    }
    command
}

fn cpu_model(platform: &Platform) -> &'static str {
    match (platform.is_accelerated(), platform.is_arm) {
        (true, _) => "host",
        // Emulating Arm's own pointer authentication takes most of a boot, so use a cheaper cipher.
        (false, true) => "max,pauth-impdef=on",
        (false, false) => "max",
    }
}

fn raw_node(name: &str, path: &str, is_read_only: bool) -> String {
    let file = json!({ "driver": "file", "filename": path });
    json!({ "driver": "raw", "node-name": name, "read-only": is_read_only, "file": file })
        .to_string()
}
