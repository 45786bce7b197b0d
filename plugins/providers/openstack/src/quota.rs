//! The project's quota, as the host's capacity. It says nothing of free room in the cloud.

use serde_json::Value;
use shoal_sdk::provider::Result;

use crate::api::Api;
use crate::listing;
use crate::server::Server;

/// The custom resource that each server takes one of.
pub(crate) const INSTANCES: &str = "openstack.instances";
/// What stands for no limit: room for this many servers of 4 CPUs and 16 GiB.
const UNLIMITED_SERVERS: u64 = 10_000;

/// Each limit, less what others use. The agent itself takes off what its own VMs use.
pub(crate) fn capacity(api: &Api) -> Result<[(&'static str, u64); 3]> {
    let before = listing::last(api);
    let limits: Value = api.nova("GET", "/limits")?.ok()?.field("limits")?;
    let after = listing::fresh(api)?;
    let room = |limit: &str, used: &str, unlimited: u64, size: fn(&Server) -> u64| {
        // No limit is -1.
        let Some(limit) = limits["absolute"][limit].as_u64() else {
            return unlimited * UNLIMITED_SERVERS;
        };
        // A server that came or went meanwhile must not be taken for another's.
        let own = before.iter().map(size).sum::<u64>().max(after.iter().map(size).sum());
        limit.saturating_sub(limits["absolute"][used].as_u64().unwrap_or(0).saturating_sub(own))
    };
    Ok([
        ("cpu", room("maxTotalCores", "totalCoresUsed", 4, |one| one.flavor.vcpus)),
        ("memory_mib", room("maxTotalRAMSize", "totalRAMUsed", 16_384, |one| one.flavor.ram)),
        (INSTANCES, room("maxTotalInstances", "totalInstancesUsed", 1, |_| 1)),
    ])
}
