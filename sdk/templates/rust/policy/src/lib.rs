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

#[cfg(test)]
mod tests {
    use shoal_sdk::testing::{decide, host, json, request};

    use super::PreferRack;

    #[test]
    fn a_busy_host_in_the_rack_beats_an_idle_one_outside_it() {
        let hosts = [host("ash"), host("birch").label("rack", "b").used(8, 1024)];
        let decision = decide::<PreferRack>(json!({ "rack": "b" }), request("db"), hosts).unwrap();
        assert_eq!(decision.best(), Some("birch"));
    }

    #[test]
    fn without_racks_the_least_loaded_host_wins() {
        let hosts = [host("ash").used(8, 1024), host("birch")];
        let decision = decide::<PreferRack>(json!({}), request("db"), hosts).unwrap();
        assert_eq!(decision.best(), Some("birch"));
    }
}
