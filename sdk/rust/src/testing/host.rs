//! Made-up hosts, for a policy's tests.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::policy::{Host, Request, Size, Supply};

/// How many departed VMs an agent remembers for each host.
const RECENT_VMS: usize = 64;

type Labels = BTreeMap<String, String>;

/// An empty host with 16 CPUs, 64 GiB, no labels and no prices.
pub fn host(name: &str) -> HostBuilder {
    HostBuilder {
        capacity: Size { cpu: 16, memory_mib: 64 << 10, disk_mib: 0 },
        used: Size::default(),
        vms: 0,
        price: None,
        remote: false,
        facts: Facts { name: name.to_owned(), ..Facts::default() },
    }
}

/// A host to give to [`decide`](super::decide). [`host`] makes one.
#[derive(Clone, Debug)]
#[must_use]
pub struct HostBuilder {
    capacity: Size,
    used: Size,
    vms: u32,
    price: Option<f64>,
    remote: bool,
    facts: Facts,
}

impl HostBuilder {
    /// Sets all that it has.
    pub fn capacity(mut self, cpu: u64, memory_mib: u64) -> Self {
        self.capacity = Size { cpu, memory_mib, ..self.capacity };
        self
    }

    /// Sets what its VMs take.
    pub fn used(mut self, cpu: u64, memory_mib: u64) -> Self {
        self.used = Size { cpu, memory_mib, ..self.used };
        self
    }

    /// Limits its disk.
    pub fn disk(mut self, capacity_mib: u64, used_mib: u64) -> Self {
        (self.capacity.disk_mib, self.used.disk_mib) = (capacity_mib, used_mib);
        self
    }

    /// Gives it a custom resource.
    pub fn resource(mut self, name: &str, capacity: u64, used: u64) -> Self {
        self.facts.resources.insert(name.to_owned(), Supply { capacity, used });
        self
    }

    /// Adds this many VMs with no labels. They take nothing beyond [`used`](Self::used).
    pub fn vms(self, count: u32) -> Self {
        Self { vms: self.vms + count, ..self }
    }

    /// Adds one VM with these labels.
    pub fn running<'a>(mut self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.facts.running.push(owned(labels));
        self.vms(1)
    }

    /// Adds one VM with these labels to those that have left it.
    pub fn recently_ran<'a>(
        mut self,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        self.facts.recent.insert(0, owned(labels));
        self.facts.recent.truncate(RECENT_VMS);
        self
    }

    /// Gives it a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.facts.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Lists an image as cached.
    pub fn image(mut self, image: &str) -> Self {
        self.facts.images.push(image.to_owned());
        self
    }

    /// Sets what the VM would cost there per hour.
    pub fn price(self, price: f64) -> Self {
        Self { price: Some(price), ..self }
    }

    /// Makes it a remote.
    pub fn remote(self) -> Self {
        Self { remote: true, ..self }
    }

    /// The host as a policy sees it, if the VM fits.
    pub(super) fn offer(self, vm: &Request, needs: Size) -> Option<Host> {
        let Self { capacity, used, vms, price, remote, facts } = self;
        let mut custom = vm.field("resources").as_object().into_iter().flat_map(|map| map.keys());
        let fits = used.cpu + needs.cpu <= capacity.cpu
            && used.memory_mib + needs.memory_mib <= capacity.memory_mib
            && (capacity.disk_mib == 0 || used.disk_mib + needs.disk_mib <= capacity.disk_mib)
            && custom.all(|name| vm.resource(name) <= facts.resource(name).free());
        fits.then(|| Host { capacity, used, needs, vms, price, remote, facts: Arc::new(facts) })
    }
}

fn owned<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Labels {
    labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Answers the look-ups that the agent would.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    name: String,
    labels: Labels,
    resources: BTreeMap<String, Supply>,
    images: Vec<String>,
    running: Vec<Labels>,
    recent: Vec<Labels>,
}

impl Facts {
    pub(crate) fn name(&self) -> String {
        self.name.clone()
    }

    pub(crate) fn label(&self, key: &str) -> Option<String> {
        self.labels.get(key).cloned()
    }

    pub(crate) fn resource(&self, name: &str) -> Supply {
        self.resources.get(name).copied().unwrap_or_default()
    }

    pub(crate) fn has_image(&self, image: &str) -> bool {
        self.images.iter().any(|listed| listed == image)
    }

    pub(crate) fn vms_with_label(&self, key: &str, value: &str) -> u32 {
        count(&self.running, key, value)
    }

    pub(crate) fn recent_vms_with_label(&self, key: &str, value: &str) -> u32 {
        count(&self.recent, key, value)
    }
}

fn count(vms: &[Labels], key: &str, value: &str) -> u32 {
    vms.iter().map(|labels| u32::from(labels.get(key).is_some_and(|has| has == value))).sum()
}
