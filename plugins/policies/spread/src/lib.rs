//! Prefers the host with the fewest VMs, and among those the least loaded.
//!
//! Counting VMs, not free room, keeps one huge remote from winning every placement by its size.

use shoal_sdk::policy::{Host, Policy, Request, Verdict};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Spread {}

impl Policy for Spread {
    fn score(&self, _: &Request, host: &Host) -> Verdict {
        // A candidate's load is below 1, so it only breaks ties.
        Verdict::Score(-f64::from(host.vms) - host.load())
    }
}

shoal_sdk::export_policy!(Spread);
