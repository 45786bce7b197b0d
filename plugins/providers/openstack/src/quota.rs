//! The project's quota, as the host's capacity. It says nothing of free room in the cloud.

use std::time::Duration;

use serde_json::Value;
use shoal_sdk::agent::cache;
use shoal_sdk::provider::Result;

use crate::api::{Api, Service};
use crate::listing;
use crate::server::Server;

/// The custom resource that each server takes one of.
pub(crate) const INSTANCES: &str = "openstack.instances";
/// What stands for no limit: room for this many servers of 4 CPUs and 16 GiB.
const UNLIMITED_SERVERS: u64 = 10_000;
/// How long others' usage is cached, which must exceed the gap between two readings.
const REMEMBER: Duration = Duration::from_secs(300);

/// Whether Nova's words mean that a quota, or a network's addresses, ran out. Its own quotas,
/// Keystone's unified limits and Neutron's ports are each worded differently.
pub(crate) fn is_reached(message: &str) -> bool {
    const WORDS: [&str; 6] = [
        "quota exceeded",
        "is over a limit",
        "is over the limit",
        "ports exceeded",
        "no more ip addresses",
        "no fixed ip addresses available",
    ];
    let message = message.to_lowercase();
    WORDS.iter().any(|words| message.contains(words))
}

/// Each limit, less what others use. The agent itself takes off what its own VMs use.
pub(crate) fn capacity(api: &Api) -> Result<[(&'static str, u64); 3]> {
    let before = listing::cached_or_fetch(api, 0, listing::LIFETIME)?;
    let limits: Value = api.call(Service::Nova, "GET", "/limits")?.ok()?.field("limits")?;
    let after = listing::fetch(api)?;
    let is_steady = |one: &&Server| {
        !one.is_going() && before.iter().any(|old| old.id == one.id && old.status != "BUILD")
    };
    let room = |limit: &str, used: &str, unlimited: u64, size: fn(&Server) -> u64| {
        // Nova gives -1 for no limit.
        let Some(limit) = limits["absolute"][limit].as_u64() else {
            return unlimited * UNLIMITED_SERVERS;
        };
        // A server that came or went meanwhile may or may not be counted, so others' usage is known
        // only within bounds. Keep the previous figure if it is within them.
        let own = before.iter().map(size).sum::<u64>().max(after.iter().map(size).sum());
        let total = limits["absolute"][used].as_u64().unwrap_or(0);
        let [least, most] = [own, after.iter().filter(is_steady).map(size).sum()]
            .map(|counted| total.saturating_sub(counted));
        let key = format!("others/{}/{used}", api.session().project);
        let others = cache::get(&key).unwrap_or(least).clamp(least, most);
        cache::set(&key, &others, REMEMBER);
        limit.saturating_sub(others)
    };
    Ok([
        ("cpu", room("maxTotalCores", "totalCoresUsed", 4, |one| one.flavor.vcpus)),
        ("memory_mib", room("maxTotalRAMSize", "totalRAMUsed", 16_384, |one| one.flavor.ram)),
        (INSTANCES, room("maxTotalInstances", "totalInstancesUsed", 1, |_| 1)),
    ])
}
