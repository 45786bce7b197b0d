//! A shoal policy: prefers the hosts of one rack, and then the least loaded.

use shoal_sdk::policy::{Host, Policy, Request, Verdict};

/// The fields are the policy's settings, as in `--set rack=b`.
#[derive(serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PreferRack {
    rack: String,
}

impl Default for PreferRack {
    fn default() -> Self {
        Self { rack: "a".into() }
    }
}

impl Policy for PreferRack {
    /// The highest score wins. `Verdict::Reject(why)` would rule the host out.
    fn score(&self, _vm: &Request, host: &Host) -> Verdict {
        let in_rack = host.label("rack").is_some_and(|rack| rack == self.rack);
        Verdict::Score(f64::from(in_rack) - host.load())
    }
}

shoal_sdk::export_policy!(PreferRack);
