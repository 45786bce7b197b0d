//! Chooses a flavor: the one that is named, or the smallest that fits.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::api::{Api, Service};
use crate::options::Options;
use crate::server::Size;

/// For comparing flavors of different shapes, a CPU weighs as much as this much memory.
const MIB_PER_CPU: u64 = 4096;
/// Starts of the extra specs that ask for GPUs, bare metal and other scarce hardware.
const SPECIAL_HARDWARE: [&str; 4] =
    ["pci_passthrough:", "resources:VGPU", "resources:CUSTOM_", "accel:"];
const LISTED_NAMES: usize = 12;

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Flavor {
    pub(crate) id: String,
    name: String,
    pub(crate) vcpus: u64,
    /// In MiB.
    pub(crate) ram: u64,
    /// In GiB. With zero the disk has the image's size, which most clouds allow only on a volume.
    pub(crate) disk: u64,
    #[serde(default, rename = "OS-FLV-DISABLED:disabled")]
    is_disabled: bool,
    #[serde(default)]
    extra_specs: BTreeMap<String, String>,
}

/// The least that a flavor must offer for a VM.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub(crate) cpu: u64,
    pub(crate) memory_mib: u64,
    /// The disk size that the VM asks for.
    pub(crate) disk_gib: u64,
    /// The disk size that the VM's image needs.
    pub(crate) image_gib: u64,
    pub(crate) root: Root,
}

/// Where a server's root disk is to be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Root {
    Flavor,
    Volume,
    /// On a volume only if the flavor has no disk.
    Either,
}

/// What the manifest itself says, before the host's defaults.
#[derive(Deserialize)]
struct StatedSize {
    cpu: Option<IgnoredAny>,
    memory: Option<IgnoredAny>,
}

pub(crate) fn asked_gib(vm: &Vm) -> u64 {
    vm.disk_mib.unwrap_or(0).div_ceil(1024)
}

impl Need {
    /// What this VM needs of a flavor. `min_ram` is the image's, in MiB.
    pub(crate) fn of(vm: &Vm, root: Root, min_ram: Option<u64>) -> Result<Self> {
        let (options, stated): (Options, StatedSize) = (vm.options()?, vm.spec()?);
        // A named flavor is the size, unless the manifest asks for one too.
        let binds = |stated: Option<IgnoredAny>| stated.is_some() || options.flavor.is_none();
        let memory_mib = if binds(stated.memory) { vm.memory_mib } else { 0 };
        Ok(Self {
            cpu: if binds(stated.cpu) { vm.cpu } else { 1 },
            memory_mib: memory_mib.max(min_ram.unwrap_or(0)),
            disk_gib: asked_gib(vm),
            image_gib: 0,
            root,
        })
    }
}

impl Flavor {
    pub(crate) fn size(&self) -> Size {
        let Self { vcpus, ram, disk, .. } = *self;
        Size { vcpus, ram, disk, original_name: self.name.clone() }
    }

    pub(crate) fn takes_volume(&self, root: Root) -> bool {
        root == Root::Volume || root == Root::Either && self.disk == 0
    }

    fn fits(&self, need: Need) -> bool {
        let has_disk = self.takes_volume(need.root)
            || self.disk >= need.disk_gib && (self.disk == 0 || self.disk >= need.image_gib);
        self.vcpus >= need.cpu && self.ram >= need.memory_mib && has_disk
    }

    fn is_ordinary(&self) -> bool {
        let is_special = |key: &String| SPECIAL_HARDWARE.iter().any(|start| key.starts_with(start));
        !self.is_disabled && !self.extra_specs.keys().any(is_special)
    }

    fn weight(&self) -> u64 {
        self.vcpus * MIB_PER_CPU + self.ram
    }
}

impl fmt::Display for Flavor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, vcpus, ram, disk, .. } = self;
        write!(f, "{name} (cpu {vcpus}, memory {ram} MiB, disk {disk} GiB)")
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let disk = self.disk_gib.max(self.image_gib);
        write!(f, "cpu {}, memory {} MiB, disk {disk} GiB", self.cpu, self.memory_mib)
    }
}

pub(crate) fn list(api: &Api) -> Result<Vec<Flavor>> {
    api.all(Service::Nova, ("/flavors/detail", "flavors"), &[])
}

pub(crate) fn smallest_fitting(flavors: &[Flavor], need: Need) -> Result<Flavor> {
    let ordinary = || flavors.iter().filter(|flavor| flavor.is_ordinary());
    let fitting = ordinary().filter(|flavor| flavor.fits(need));
    let best = fitting.min_by_key(|one| {
        // Few clouds let a flavor with no disk boot without a volume, and a volume costs extra.
        let lacks_disk = |root| one.disk == 0 && need.root == root;
        (lacks_disk(Root::Flavor), one.weight(), lacks_disk(Root::Either), one.disk, &one.name)
    });
    best.cloned().ok_or_else(|| {
        let field = match () {
            () if ordinary().all(|flavor| flavor.vcpus < need.cpu) => "cpu",
            () if ordinary().any(|one| one.vcpus >= need.cpu && one.ram >= need.memory_mib) => {
                "disk"
            }
            () => "memory",
        };
        let largest = ordinary().max_by_key(|flavor| (flavor.weight(), flavor.disk));
        let largest = largest.map_or("none".into(), Flavor::to_string);
        let would_help = field == "disk" && need.root == Root::Either;
        let hint = if would_help { "; set `options.openstack.boot_volume = true`" } else { "" };
        Error::invalid(field, format!("no flavor has {need}; the largest is {largest}{hint}"))
    })
}

/// Finds a flavor by id or name, and checks that it is large enough.
pub(crate) fn named(flavors: &[Flavor], wanted: &str, need: Need) -> Result<Flavor> {
    let by_id = flavors.iter().find(|flavor| flavor.id == wanted);
    let why = match by_id.or_else(|| flavors.iter().find(|flavor| flavor.name == wanted)) {
        Some(flavor) if flavor.fits(need) => return Ok(flavor.clone()),
        Some(flavor) => format!("{flavor} is too small; the VM and its image need {need}"),
        None => {
            let names = flavors.iter().take(LISTED_NAMES).map(|flavor| &*flavor.name);
            let more = if flavors.len() > LISTED_NAMES { " and more" } else { "" };
            format!(
                "Nova has no flavor {wanted:?}; it has {}{more}",
                Vec::from_iter(names).join(", ")
            )
        }
    };
    Err(Error::invalid("options.flavor", why))
}
