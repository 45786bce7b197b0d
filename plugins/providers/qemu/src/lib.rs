//! Runs guests in QEMU, from a kernel and initrd or from an overlay of a disk image.
//!
//! Each boot is one detached job, whose output is the guest's serial console.

mod console;
mod disk;
mod halt;
mod hash;
mod images;
mod launch;
mod lifecycle;
mod monitor;
mod pause;
mod plan;
mod ports;
mod seed;
mod shares;
#[cfg(test)]
mod tests;
mod tool;

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{Command, Fault};
use shoal_sdk::provider::{
    Amount, Chunk, Description, Error, Goal, Guest, Images, Owned, Progress, Provider, Report,
    Result, Route, Target, Vm,
};

use launch::{Accelerator, Platform};
use plan::{Image, Plan};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Qemu {
    /// Where kernels and disk images may come from. The agent enforces it.
    #[serde(rename = "image_dirs")]
    _image_dirs: Vec<String>,
    accelerator: Accelerator,
    /// Firmware for booting a disk, which Arm machines need.
    firmware: Option<String>,
    /// Where the host listens for `options.ports`.
    ports_address: Ipv4Addr,
    /// How long a guest has to shut down once its power button is pressed.
    stop_grace_seconds: u32,
}

impl Default for Qemu {
    fn default() -> Self {
        Self {
            _image_dirs: Vec::new(),
            accelerator: Accelerator::Auto,
            firmware: None,
            ports_address: Ipv4Addr::LOCALHOST,
            stop_grace_seconds: 60,
        }
    }
}

impl Qemu {
    fn stop_grace(&self) -> Duration {
        Duration::from_secs(self.stop_grace_seconds.into())
    }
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
        let plan = Plan::resolve(self, vm)?;
        match &plan.image {
            Some(Image::Local(path)) => drop(disk::measure(vm, path, None)?),
            Some(Image::Remote(_)) => disk::check_tool()?,
            None => {}
        }
        shares::check(&Platform::detect(self)?, &plan.host_dirs)?;
        Ok(Vec::new())
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        match goal {
            Goal::Running => lifecycle::run(self, vm),
            Goal::Stopped => lifecycle::stop(self, vm),
            Goal::Deleted => lifecycle::delete(vm),
        }
    }

    fn list(&self) -> Result<Vec<Owned>> {
        lifecycle::list()
    }
}

impl Images for Qemu {
    fn cached(&self) -> Result<Vec<String>> {
        images::cached()
    }

    fn pull(&self, key: &str, image: &str) -> Result<Progress> {
        match Image::find(image)? {
            Image::Local(path) => Ok(Progress::done(path)),
            Image::Remote(remote) => images::pull(key, &remote),
        }
    }
}

impl Guest for Qemu {
    fn console(&self, vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk> {
        console::read(vm, cursor, max_bytes)
    }

    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>> {
        match target {
            Target::Port(port) => ports::route(vm, *port).map(Some),
            Target::Exec(_) => Ok(None),
        }
    }
}

shoal_sdk::export_provider!(Qemu, Images, Guest);
