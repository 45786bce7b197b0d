//! QEMU's command line.

use std::net::Ipv4Addr;

use serde::Deserialize;
use serde_json::json;
use shoal_sdk::agent::{Command, context};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::plan::Plan;
use crate::{Qemu, monitor, shares};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Accelerator {
    /// Hardware where it works, else emulation.
    #[default]
    Auto,
    Hardware,
    Emulation,
}

/// How guests run on this machine.
pub(crate) struct Platform {
    pub(crate) program: String,
    pub(crate) accelerator: &'static str,
    arm: bool,
    mac: bool,
    firmware: Option<String>,
    ports_address: Ipv4Addr,
}

impl Platform {
    pub(crate) fn detect(settings: &Qemu) -> Result<Self> {
        let machine = context::machine();
        let mac = machine.os == "macos";
        let accelerator = match (settings.accelerator, machine.virtualization) {
            (Accelerator::Emulation, _) | (Accelerator::Auto, false) => "tcg",
            (Accelerator::Hardware, false) => {
                return Err(Error::TryAgain(
                    "hardware virtualisation does not work for this user; enable it (on Linux, \
                     join the group kvm), or remove `settings.accelerator`"
                        .into(),
                ));
            }
            (_, true) if mac => "hvf",
            (_, true) => "kvm",
        };
        Ok(Self {
            program: format!("qemu-system-{}", machine.arch),
            accelerator,
            arm: machine.arch == "aarch64",
            mac,
            firmware: settings.firmware.clone(),
            ports_address: settings.ports_address,
        })
    }

    pub(crate) fn is_accelerated(&self) -> bool {
        self.accelerator != "tcg"
    }

    pub(crate) fn package(&self) -> &'static str {
        match (self.mac, self.arm) {
            (true, _) => "qemu",
            (false, true) => "qemu-system-arm",
            (false, false) => "qemu-system-x86",
        }
    }

    /// `disk` and `seed` are paths. Users' text goes only where QEMU takes a whole argument or
    /// JSON, or is escaped, because a comma would start another option.
    pub(crate) fn command(
        &self,
        vm: &Vm,
        plan: &Plan,
        disk: Option<&str>,
        seed: Option<&str>,
    ) -> Command {
        let mut command = Command::new(&self.program).args(["-nodefaults", "-no-user-config"]);
        let mut add = |flag: &str, value: &str| command.args.extend([flag.into(), value.into()]);
        // A VM's name cannot hold a comma.
        add("-name", &format!("guest={}", vm.name));
        add("-machine", if self.arm { "virt,gic-version=max" } else { "q35" });
        add("-accel", self.accelerator);
        add("-cpu", if self.is_accelerated() { "host" } else { "max" });
        add("-smp", &vm.cpu.to_string());
        add("-m", &format!("{}M", vm.memory_mib));
        add("-display", "none");
        add("-serial", "stdio");
        add("-qmp", &format!("unix:{},server=on,wait=off", monitor::socket(&vm.uid)));
        add("-device", "virtio-rng-pci");
        let restrict = if plan.isolated { "on" } else { "off" };
        let rules =
            plan.ports.iter().map(|port| format!(",hostfwd={}", port.rule(self.ports_address)));
        add("-netdev", &format!("user,id=net,restrict={restrict}{}", rules.collect::<String>()));
        add("-device", "virtio-net-pci,netdev=net,romfile=");
        if let Some(path) = disk {
            let file = json!({ "driver": "file", "filename": path });
            let node = json!({ "driver": "qcow2", "node-name": "root", "file": file });
            add("-blockdev", &node.to_string());
            add("-device", "virtio-blk-pci,drive=root,bootindex=1");
        }
        if let Some(path) = seed {
            let node = json!({ "driver": "vvfat", "node-name": "seed", "dir": path, "label": "CIDATA", "read-only": true });
            add("-blockdev", &node.to_string());
            add("-device", "virtio-blk-pci,drive=seed");
        }
        for (index, dir) in plan.host_dirs.iter().enumerate() {
            let [fsdev, device] = shares::options(index, dir);
            add("-fsdev", &fsdev);
            add("-device", &device);
        }
        if let Some(kernel) = &plan.kernel {
            let console = if self.arm { "console=ttyAMA0" } else { "console=ttyS0" };
            let extra = plan.kernel_cmdline.as_deref().unwrap_or_default();
            add("-kernel", kernel);
            add("-append", format!("{console} {extra}").trim_end());
        } else if let Some(firmware) = &self.firmware {
            add("-bios", firmware);
        }
        if let Some(initrd) = &plan.initrd {
            add("-initrd", initrd);
        }
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hardware_is_used_where_it_works() {
        let agent = shoal_sdk::testing::Agent::new();
        for (os, virtualization, accelerator, expected) in [
            ("linux", true, Accelerator::Auto, Some("kvm")),
            ("macos", true, Accelerator::Auto, Some("hvf")),
            ("linux", false, Accelerator::Auto, Some("tcg")),
            ("linux", true, Accelerator::Emulation, Some("tcg")),
            ("linux", false, Accelerator::Hardware, None),
        ] {
            agent.machine(os, "x86_64", virtualization);
            let platform = Platform::detect(&Qemu { accelerator, ..Qemu::default() });
            assert_eq!(platform.ok().map(|platform| platform.accelerator), expected);
        }
    }
}
