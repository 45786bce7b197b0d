//! What the agent's own machine hands out, and the size of a VM there that names none.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use shoal_model::{Count, Defaults, Memory, Size};
use shoal_os::machine::{cpus, disk_mib, memory_mib};

const GIB: u64 = 1024;

/// The `[defaults]` table as it is written, where a key that is left out depends on the host.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GivenDefaults {
    cpu: Option<Count>,
    memory: Option<Memory>,
}

impl GivenDefaults {
    /// Fills in the default size of a VM. A size that is not given is the usual one, or all of
    /// `capacity` if that is less.
    pub(super) fn within(self, capacity: &BTreeMap<String, u64>) -> Defaults {
        let usual = Defaults::default();
        let fit = |resource, usual: u64| match capacity.get(resource) {
            Some(all @ 1..) => usual.min(*all),
            _ => usual,
        };
        let mib = fit("memory_mib", usual.memory.0.mib);
        Defaults {
            cpu: self.cpu.unwrap_or(Count(fit("cpu", usual.cpu.0))),
            memory: self.memory.unwrap_or(Memory(Size { mib })),
        }
    }
}

/// What the agent's own machine can hand out, when its VMs' disks go in `dir`.
pub(super) fn detect(dir: &Path) -> Result<[(&'static str, u64); 3]> {
    let memory = memory_mib().context("cannot detect the machine's memory")?;
    let disk = disk_mib(dir).context("cannot detect the size of the disk")?;
    // CPUs are shared in time, so the system needs none set aside.
    Ok([("cpu", cpus()), ("memory_mib", usable_memory(memory)), ("disk_mib", usable_disk(disk))])
}

/// How much of the machine's memory VMs may use. The rest is for the system, the agent, and what
/// each hypervisor takes beside its guest.
fn usable_memory(mib: u64) -> u64 {
    let least = if cfg!(target_os = "macos") { 2 * GIB } else { GIB / 2 };
    let usable = mib - (mib / 10).clamp(least, 16 * GIB).min(mib / 2);
    // It may be a guest's size, and hypervisors want that to be a round number.
    usable - usable % 64
}

/// How much of the disk VMs may use. The rest is for the system's own files, logs and cached
/// images.
fn usable_disk(mib: u64) -> u64 {
    mib - (mib / 10).clamp(4 * GIB, 100 * GIB).min(mib / 2)
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    #[test]
    fn the_system_keeps_a_tenth_within_bounds_and_never_most_of_a_small_machine() {
        assert_eq!(
            [700, 1963, 32_000, 1_048_576].map(usable_memory),
            [320, 1408, 28_800, 1_032_192]
        );
        assert_eq!([2000, 20_480, 512_000].map(usable_disk), [1000, 16_384, 460_800]);
    }
}
