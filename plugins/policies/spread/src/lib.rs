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

#[cfg(test)]
mod tests {
    use shoal_sdk::testing::{decide, host, json, request};

    use super::Spread;

    #[test]
    fn fewer_vms_beat_more_room() {
        let hosts = [host("huge").capacity(999, 1 << 20).vms(2), host("ash").used(12, 0).vms(1)];
        assert_eq!(decide::<Spread>(json!({}), request("vm"), hosts).unwrap().best(), Some("ash"));
    }

    #[test]
    fn load_breaks_a_tie() {
        let hosts = [host("ash").used(1, 32 << 10).vms(1), host("birch").used(4, 1024).vms(1)];
        let decision = decide::<Spread>(json!({}), request("vm"), hosts).unwrap();
        assert_eq!(decision.best(), Some("birch"));
    }
}
