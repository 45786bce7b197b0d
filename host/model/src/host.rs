//! What a host tells the cluster about itself.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::document::Invalid;
use crate::life::{HostDirRule, check_path};
use crate::offer::BORROWED;
use crate::provider::GROUPS_FEATURE;
use crate::text::is_slip_for;
use crate::{
    Arch, Count, Digest, HostClosure, Labels, Memory, Name, Resources, Size, Timestamp, Uid, VmSpec,
};

/// What an operator configures for a host, capacity apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostSettings {
    /// The CPU architecture of the host's guests. None on a remote that does not say.
    pub arch: Option<Arch>,
    pub labels: Labels,
    pub defaults: Defaults,
    /// The host's prices per hour: `cpu` for a CPU, `memory` and `disk` for a GiB, else a unit of
    /// that resource.
    pub prices: BTreeMap<String, f64>,
    pub storage_classes: Vec<StorageClass>,
    pub control_plane_allowed: bool,
    pub host_dirs: Vec<HostDirRule>,
    /// The names of the host's hooks.
    pub hooks: Vec<Name>,
}

/// The size of a VM that names none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Defaults {
    pub cpu: Count,
    pub memory: Memory,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { cpu: Count(4), memory: Memory(Size { mib: 8 * 1024 }) }
    }
}

/// A kind of storage that a host offers for VMs' disks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct StorageClass {
    pub name: Name,
    #[serde(default)]
    pub default: bool,
}

/// A host as placement sees it. The room in use is not here, since it follows from the claims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostAdvert {
    pub name: Name,
    pub remote: bool,
    /// When the host's agent first fronted it. If two hosts have one name, the earlier keeps it.
    pub since: Timestamp,
    pub settings: HostSettings,
    /// The room that the host has in all. A disk capacity of zero means that disk is not limited.
    pub capacity: Resources,
    pub providers: Vec<ProviderStatus>,
    pub images: Vec<String>,
    /// Use that no claim shows: unknown VMs, and VMs deleted by force but not yet removed.
    pub unclaimed: Resources,
    /// The first few uids that a provider lists and the agent does not know.
    pub unknown_vms: Vec<String>,
    /// The borrowed offer that this host stands for, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<Uid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closure: Option<HostClosure>,
}

/// One provider of a host: its plugin, its health and its features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProviderStatus {
    /// The provider's key in `agent.toml`.
    pub name: Name,
    pub plugin: Name,
    /// The digest of the plugin's code, where that could be read.
    pub digest: Option<Digest>,
    pub ready: bool,
    /// A description of the back end, or why the provider is not ready.
    pub message: String,
    pub features: Vec<String>,
    pub simulated: bool,
}

impl HostAdvert {
    /// A machine with no capacity and no providers.
    pub fn bare(name: Name, since: Timestamp) -> Self {
        Self {
            name,
            remote: false,
            since,
            settings: HostSettings::default(),
            capacity: Resources::default(),
            providers: Vec::new(),
            images: Vec::new(),
            unclaimed: Resources::default(),
            unknown_vms: Vec::new(),
            offer: None,
            closure: None,
        }
    }

    pub fn is_draining(&self) -> bool {
        self.closure.as_ref().is_some_and(HostClosure::is_draining)
    }

    pub fn is_borrowed(&self) -> bool {
        self.offer.is_some() || self.providers.iter().any(|provider| provider.has(BORROWED))
    }

    /// The providers that a VM may use: the one that it names, else those that its catalogue image
    /// or its options name, else any.
    pub fn serving(&self, vm: &VmSpec) -> impl Iterator<Item = &ProviderStatus> {
        self.providers.iter().filter(move |provider| {
            let is = |name: &Name| provider.is(name);
            let has_options = vm.options.is_empty() || vm.options.keys().any(is);
            match (&vm.provider, &vm.derived.refs) {
                _ if vm.not_provider.iter().any(is) => false,
                // An offer's options confine its VMs, whatever their image.
                _ if vm.derived.loan.is_some() && !has_options => false,
                (named, Some(_)) => named.iter().all(is) && self.image_ref(provider, vm).is_some(),
                (Some(name), None) => is(name),
                (None, None) => has_options,
            }
        })
    }

    /// A provider's entry in the `refs` of the VM's image: by remote, else by provider, else by
    /// plugin.
    pub fn image_ref(&self, provider: &ProviderStatus, vm: &VmSpec) -> Option<String> {
        let (refs, keys) =
            (vm.derived.refs.as_ref()?, self.remote.then_some(&self.name).into_iter());
        let mut keys = keys.chain([&provider.name, &provider.plugin]);
        keys.find_map(|key| refs.get(key).cloned())
    }

    /// Whether the host's back end places a server group's VMs itself, so that all may be sent
    /// here.
    pub fn keeps_groups(&self, vm: &VmSpec) -> bool {
        self.serving(vm).any(|provider| provider.has(GROUPS_FEATURE))
    }
}

impl ProviderStatus {
    /// Whether `name` is this provider's own name or its plugin's.
    pub fn is(&self, name: &Name) -> bool {
        *name == self.name || *name == self.plugin
    }

    pub fn has(&self, feature: &str) -> bool {
        self.features.iter().any(|other| other == feature)
    }

    /// Whether the provider can resize a VM. Resizing also needs the `stop` feature, since a size
    /// changes only at a boot.
    pub fn can_resize(&self) -> bool {
        self.has(crate::provider::RESIZE_FEATURE) && self.has("stop")
    }

    /// Refuses a spec that needs to stop or reboot the VM, if this provider cannot do that.
    pub fn check_stop(&self, vm: &VmSpec) -> Result<(), Invalid> {
        match vm.needs_stop().filter(|_| !self.has("stop")) {
            Some(field) => Err(Invalid::at(
                field.split('.'),
                format!("{} cannot stop a VM and boot it again", self.plugin),
            )),
            None => Ok(()),
        }
    }

    /// The key in the VM's `options` that holds this provider's options.
    pub fn options_key(&self, vm: &VmSpec) -> Option<Name> {
        [&self.plugin, &self.name].into_iter().find(|key| vm.options.contains_key(*key)).cloned()
    }

    /// Finds a key in `options` that looks like a misspelling of this provider's name. Other keys
    /// are no fault, since a VM may carry options for other providers.
    pub fn misspelt_in<'a>(&self, vm: &'a VmSpec) -> Option<&'a Name> {
        let is_near = |key: &&Name| is_slip_for(key, &self.plugin) || is_slip_for(key, &self.name);
        vm.options.keys().find(is_near).filter(|_| self.options_key(vm).is_none())
    }
}

impl HostSettings {
    /// What the VM takes on this host, before any extra that its provider charges.
    pub fn size_of(&self, vm: &VmSpec) -> Resources {
        Resources {
            cpu: vm.cpu.unwrap_or(self.defaults.cpu).0,
            memory_mib: vm.memory.unwrap_or(self.defaults.memory).0.mib,
            disk_mib: vm.disk.map_or(0, |disk| disk.mib),
            custom: vm.resources.iter().map(|(name, count)| (name.clone(), count.0)).collect(),
        }
    }

    /// What `size` costs per hour, if the host states prices.
    pub fn price_of(&self, size: &Resources) -> Option<f64> {
        let units = |name: &str| match name {
            "memory" => size.memory_mib as f64 / 1024.0,
            "disk" => size.disk_mib as f64 / 1024.0,
            _ => size.get(name) as f64,
        };
        self.prices.iter().map(|(name, price)| price * units(name)).reduce(|a, b| a + b)
    }

    pub fn check(&self) -> Result<(), Invalid> {
        crate::input::check_labels("labels", &self.labels)?;
        if let Some(key) = self.prices.keys().find(|key| Resources::is_misspelt(key)) {
            return Err(Invalid::at(["prices", key], Resources::SLIP));
        }
        for (at, rule) in self.host_dirs.iter().enumerate() {
            check_path("prefix", &rule.prefix)
                .map_err(|fault| fault.under(&["host_dirs", &at.to_string()]))?;
        }
        if self.defaults.cpu.0 == 0 || self.defaults.memory.0.mib == 0 {
            return Err(Invalid::at(["defaults"], "`cpu` and `memory` must be above 0"));
        }
        if self.storage_classes.iter().filter(|class| class.default).count() > 1 {
            return Err(Invalid::at(["storage_classes"], "only one can be the default"));
        }
        Ok(())
    }
}
