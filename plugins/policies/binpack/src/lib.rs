//! Prefers the host that the VM would leave fullest, to keep others free for large VMs.

use shoal_sdk::policy::{Host, Policy, Request, Verdict};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Binpack {}

impl Policy for Binpack {
    fn score(&self, _: &Request, host: &Host) -> Verdict {
        // Any host in use beats an empty one, however small the empty one is.
        let in_use = if host.vms > 0 { 1.0 } else { 0.0 };
        Verdict::Score(in_use + host.load_after())
    }
}

shoal_sdk::export_policy!(Binpack);
