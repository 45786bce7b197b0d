//! Runs macOS and Linux guests on a Mac, with tart.
//!
//! Each pull, clone and boot is one detached job, so all of them outlive the agent.

mod address;
mod boot;
mod cli;
mod console;
mod disk;
mod ending;
mod exposed;
mod extra_disks;
mod guest;
mod halt;
mod image_cache;
mod images;
mod inventory;
mod jobs;
mod options;
mod plan;
mod reference;
mod registry;
mod resize;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::provider::{Amount, Description, Goal, Owned, Provider, Report, Result, Vm};

use plan::Plan;
use reference::Reference;
use registry::Registry;

/// The resource that each macOS guest takes one of. The name is Orchard's, so that its users'
/// manifests carry over.
const SLOTS: &str = "org.cirruslabs.tart-vms";
const DISK: &str = "disk_mib";
/// Apple's framework runs no more macOS guests than this on one machine.
const SLOTS_ON_A_MAC: u64 = 2;
/// The timeout for asking tart during `validate`, which has four seconds in all.
const QUICK_LOOK: Duration = Duration::from_secs(3);
const STOP_GRACE: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tart {
    /// By `host` or `host:port`, as images name them.
    registries: BTreeMap<String, Registry>,
    /// Whether guests get the host's microphone and speakers, which tart would share by default.
    share_audio: bool,
    /// Whether guests get the host's clipboard, which tart would share by default.
    share_clipboard: bool,
    /// How many of an image's layers are downloaded at once.
    pull_concurrency: Option<NonZeroU16>,
    stop_grace_seconds: Option<u32>,
    /// The agent reads this, and finds the files of extra disks there.
    #[serde(rename = "image_dirs")]
    _image_dirs: Vec<String>,
}

impl Tart {
    /// How long a guest has to shut down.
    fn stop_grace(&self) -> Duration {
        self.stop_grace_seconds.map_or(STOP_GRACE, |seconds| Duration::from_secs(seconds.into()))
    }
}

impl Provider for Tart {
    fn check(&self) -> Result<(), String> {
        self.registries.iter().try_for_each(|(host, registry)| registry.check(host))
    }

    fn describe(&self) -> Result<Description> {
        let backend = format!("tart {}", cli::Version::installed()?);
        let description = Description::new(backend).feature("stop").feature("accelerated");
        Ok(description.feature("resize").capacity(SLOTS, SLOTS_ON_A_MAC))
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        let plan = Plan::of(vm)?;
        plan.options.check_version()?;
        extra_disks::check(&plan.options.disks)?;
        if inventory::has(vm)? {
            resize::check(vm, &plan)?;
        } else if let Reference::Local(name) = &plan.image {
            let found = cli::get_within(name, QUICK_LOOK)?;
            plan.check_os(found.ok_or_else(|| reference::no_local_vm_error(name))?.os)?;
        }
        let slots = plan.slots().saturating_sub(plan.slots_asked);
        let extra = [(SLOTS, slots), (DISK, extra_disks::total_mib(&plan.options.disks))];
        let extra = extra.into_iter().filter(|(_, count)| *count > 0);
        Ok(extra.map(|(name, count)| Amount::new(name, count)).collect())
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        match goal {
            Goal::Running => boot::run(self, vm),
            Goal::Stopped => halt::stop(self, vm),
            Goal::Deleted => halt::delete(vm),
        }
    }

    fn list(&self) -> Result<Vec<Owned>> {
        inventory::list()
    }
}

shoal_sdk::export_provider!(Tart, Images, ImageCache, Guest);
