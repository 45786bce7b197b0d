//! Made-up VMs, for a provider's tests.

use serde_json::{Value, json};

use super::{DEFAULT_SIZE, size_text};
use crate::provider::Vm;

/// A VM with 4 CPUs, 8 GiB and no options, which has never run. Its uid follows from its name.
pub fn vm(name: &str) -> VmBuilder {
    // FNV-1a, so that a uid is the same in every run and with every toolchain.
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let vm = Vm {
        uid: format!("{:016x}-1", name.bytes().fold(0xcbf2_9ce4_8422_2325, mix)),
        name: name.to_owned(),
        cpu: DEFAULT_SIZE.cpu,
        memory_mib: DEFAULT_SIZE.memory_mib,
        disk_mib: None,
        group: None,
        boot: 0,
        has_run: false,
        spec: String::new(),
        options: "{}".into(),
    };
    let spec = json!({ "name": name, "priority": 0, "power": "running", "on_host_lost": "wait" });
    VmBuilder { vm, spec }
}

/// Builds a [`Vm`]. [`vm`] makes one. Set `boot`, `has_run` and `group` on the result.
#[derive(Clone, Debug)]
#[must_use]
pub struct VmBuilder {
    vm: Vm,
    spec: Value,
}

impl VmBuilder {
    /// Sets its size.
    pub fn size(mut self, cpu: u64, memory_mib: u64) -> Self {
        (self.vm.cpu, self.vm.memory_mib) = (cpu, memory_mib);
        self.field("cpu", cpu).field("memory", size_text(memory_mib))
    }

    /// Sets the size of its disk.
    pub fn disk(mut self, mib: u64) -> Self {
        self.vm.disk_mib = Some(mib);
        self.field("disk", size_text(mib))
    }

    /// Sets its image.
    pub fn image(self, image: &str) -> Self {
        self.field("image", image)
    }

    /// Sets its options for this provider.
    pub fn options(mut self, options: Value) -> Self {
        self.vm.options = options.to_string();
        self
    }

    /// Sets any other field of its manifest entry.
    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.spec[name] = value.into();
        self
    }

    /// The VM.
    pub fn build(self) -> Vm {
        Vm { spec: self.spec.to_string(), ..self.vm }
    }
}
