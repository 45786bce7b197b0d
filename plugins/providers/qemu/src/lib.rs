//! Runs guests in QEMU, from a kernel and initrd or from an overlay of a disk image.
//!
//! Each boot is one detached job, whose output is the guest's serial console.

mod console;
mod disk;
mod launch;
mod lifecycle;
mod plan;
#[cfg(test)]
mod tests;
mod tool;

use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{Command, Fault};
use shoal_sdk::provider::{
    Amount, Chunk, Description, Error, Goal, Guest, Owned, Provider, Report, Result, Vm,
};

use launch::{Accelerator, Platform};
use plan::Plan;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Qemu {
    /// Where kernels and disk images may come from. The agent enforces it.
    #[serde(rename = "image_dirs")]
    _image_dirs: Vec<String>,
    accelerator: Accelerator,
    /// Firmware for booting a disk, which Arm machines need.
    firmware: Option<String>,
}

impl Provider for Qemu {
    fn describe(&self) -> Result<Description> {
        let platform = Platform::detect(self)?;
        let command = Command::new(&platform.program).arg("--version");
        let output =
            command.timeout(Duration::from_secs(10)).output().map_err(|fault| match fault {
                Fault::NotFound(cause) => Error::TryAgain(format!(
                    "QEMU is not installed ({cause}); install the package {}",
                    platform.package()
                )),
                fault => fault.into(),
            })?;
        let version = tool::answer(&output).map_err(|cause| {
            Error::TryAgain(format!("{} does not run: {cause}", platform.program))
        })?;
        let number = version.split_whitespace().nth(3).unwrap_or("of an unknown version");
        let backend = format!("QEMU {number}, {}", platform.accelerator);
        let description = Description::new(backend).feature("stop");
        Ok(if platform.is_accelerated() { description.feature("accelerated") } else { description })
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        if let Some(base) = Plan::resolve(self, vm)?.base_image {
            disk::measure(vm, &base)?;
        }
        Ok(Vec::new())
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        match goal {
            Goal::Running => lifecycle::run(self, vm),
            Goal::Stopped => lifecycle::stop(vm),
            Goal::Deleted => lifecycle::delete(vm),
        }
    }

    fn list(&self) -> Result<Vec<Owned>> {
        lifecycle::list()
    }
}

/// It has no route: user-mode networking gives the host no way in.
impl Guest for Qemu {
    fn console(&self, vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk> {
        console::read(vm, cursor, max_bytes)
    }
}

shoal_sdk::export_provider!(Qemu, Guest);
