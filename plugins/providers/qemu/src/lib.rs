//! Runs guests in QEMU, from a kernel and initrd or from an overlay of a disk image.
//!
//! Each boot is one detached job, whose output is the guest's serial console.

mod bridge;
mod console;
mod disk;
mod firmware;
mod halt;
mod hash;
mod images;
mod last_words;
mod launch;
mod lifecycle;
mod monitor;
mod network;
mod partitions;
mod pause;
mod plan;
mod platform;
mod ports;
mod seed;
mod shares;
#[cfg(test)]
mod tests;
mod timer;
mod tool;

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::provider::{
    Amount, CacheEntry, Chunk, Description, Error, Goal, Guest, ImageCache, Images, Owned,
    Progress, Provider, Report, Result, Route, Target, Vm,
};

use network::Network;
use plan::{Image, Plan};
use platform::{Accelerator, Platform};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Qemu {
    /// Where kernels and disk images may come from. The agent enforces it.
    #[serde(rename = "image_dirs")]
    _image_dirs: Vec<String>,
    accelerator: Accelerator,
    /// One file to boot every disk with, in place of the firmware that would be chosen.
    firmware: Option<String>,
    /// The bridges that a VM may ask for.
    bridges: Vec<String>,
    /// The default for a VM that does not set `options.host_access`.
    host_access: bool,
    /// Where the host listens for `options.ports`.
    ports_address: Ipv4Addr,
    /// How long a guest has to shut down once its power button is pressed.
    stop_grace_seconds: u32,
    image_cache: images::CacheLimit,
    /// How long a download may go without new bytes.
    pull_timeout_seconds: u32,
}

impl Default for Qemu {
    fn default() -> Self {
        Self {
            _image_dirs: Vec::new(),
            accelerator: Accelerator::Auto,
            firmware: None,
            bridges: Vec::new(),
            host_access: false,
            ports_address: Ipv4Addr::LOCALHOST,
            stop_grace_seconds: 60,
            image_cache: images::CacheLimit::default(),
            pull_timeout_seconds: 300,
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
        let backend = format!("QEMU {}, {}", platform.version()?, platform.accelerator);
        let description = Description::new(backend).feature("stop").feature("resize");
        Ok(if platform.is_accelerated() { description.feature("accelerated") } else { description })
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        let plan = Plan::resolve(self, vm)?;
        match &plan.image {
            Some(Image::Local(path)) => drop(disk::measure(vm, path, None)?),
            Some(Image::Remote(_)) => disk::check_tool()?,
            None => {}
        }
        disk::check_growth(vm, &lifecycle::folder(&vm.uid))?;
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
        images::cached(self)
    }

    fn pull(&self, key: &str, image: &str) -> Result<Progress> {
        match Image::find(image)? {
            Image::Local(path) => images::inspect::local(&path).map(|()| Progress::done(path)),
            Image::Remote(remote) => images::pull(self, key, &remote),
        }
    }
}

impl ImageCache for Qemu {
    fn contents(&self) -> Result<Vec<CacheEntry>> {
        images::contents()
    }

    fn prune(&self, dry_run: bool) -> Result<Vec<CacheEntry>> {
        images::prune(dry_run)
    }
}

impl Guest for Qemu {
    fn console(&self, vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk> {
        console::read(vm, cursor, max_bytes)
    }

    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>> {
        match (target, Network::of(self, vm)?) {
            (Target::Port(0), _) => Err(Error::invalid("port", "give one from 1 to 65535")),
            (Target::Port(port), Network::Bridge(_)) => bridge::route(vm, *port).map(Some),
            (Target::Port(port), Network::User { .. }) => ports::route(vm, *port).map(Some),
            (Target::Exec(_), _) => Ok(None),
        }
    }
}

shoal_sdk::export_provider!(Qemu, Images, ImageCache, Guest);
