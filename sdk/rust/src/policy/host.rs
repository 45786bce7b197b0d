//! A host, as a policy sees it.

use crate::imports;

/// A host that passed every hard rule.
///
/// Its fields cost nothing to read. The methods that name something ask the agent each time, so
/// a policy pays only for the facts that it uses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Host {
    /// All that it has.
    pub capacity: Size,
    /// What its VMs take, counting placements still in flight.
    pub used: Size,
    /// What this VM would take there, after the host's defaults.
    pub needs: Size,
    /// How many VMs it has, counting placements still in flight.
    pub vms: u32,
    /// What this VM would cost there per hour; none if the host states no prices.
    pub price: Option<f64>,
    /// Whether it is a remote that an agent fronts, and not an agent's own machine.
    pub remote: bool,
    pub(crate) facts: imports::HostFacts,
}

/// An amount of the resources that every host has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Size {
    /// Virtual CPUs.
    pub cpu: u64,
    /// Memory in MiB.
    pub memory_mib: u64,
    /// Disk in MiB. Zero as a capacity means that disk is not limited.
    pub disk_mib: u64,
}

/// A host's supply of a custom resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Supply {
    /// All that it has.
    pub capacity: u64,
    /// What its VMs take.
    pub used: u64,
}

impl Supply {
    /// What is left.
    pub fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.used)
    }
}

impl Host {
    /// The share in use of its CPUs or its memory, whichever is greater: from 0 to 1.
    pub fn load(&self) -> f64 {
        self.share(self.used.cpu, self.used.memory_mib)
    }

    /// What [`load`](Self::load) would be with this VM on it.
    pub fn load_after(&self) -> f64 {
        self.share(self.used.cpu + self.needs.cpu, self.used.memory_mib + self.needs.memory_mib)
    }

    fn share(&self, cpu: u64, memory_mib: u64) -> f64 {
        let of = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        of(cpu, self.capacity.cpu).max(of(memory_mib, self.capacity.memory_mib))
    }

    /// Its name.
    pub fn name(&self) -> String {
        self.facts.name()
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<String> {
        self.facts.label(key)
    }

    /// Its supply of a custom resource, such as `gpu`; zero if it has none.
    pub fn resource(&self, name: &str) -> Supply {
        self.facts.resource(name)
    }

    /// Whether it lists this image as cached.
    pub fn has_image(&self, image: &str) -> bool {
        self.facts.has_image(image)
    }

    /// How many of its VMs carry this label.
    pub fn vms_with_label(&self, key: &str, value: &str) -> u32 {
        self.facts.vms_with_label(key, value)
    }

    /// How many of the last 64 VMs to leave it carried this label.
    pub fn recent_vms_with_label(&self, key: &str, value: &str) -> u32 {
        self.facts.recent_vms_with_label(key, value)
    }
}
