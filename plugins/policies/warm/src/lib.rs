//! Prefers a host that lists the VM's image, or that runs or recently ran a VM with the same value
//! of a label, since its caches are likely to be warm. Among equally warm hosts it spreads.

use serde::Deserialize;
use shoal_sdk::policy::{Host, Policy, Request, Verdict};

/// The largest weight allowed, which keeps the sum of the weights finite.
const MAX_WEIGHT: f64 = 1e6;
/// Sums that differ by less than this share are equal, so that 0.1 + 0.2 ties with 0.3.
const ROUNDING: f64 = 1e-9;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Warm {
    /// The keys of the labels that count; all of the VM's if not set.
    labels: Option<Vec<String>>,
    /// For a host that lists the image.
    image_weight: f64,
    /// For each label that a VM on the host shares.
    running_weight: f64,
    /// For each label that a VM which left the host shared. A label earns only its greater weight.
    recent_weight: f64,
}

impl Default for Warm {
    fn default() -> Self {
        // A listed image surely saves a download, where a label only suggests warm caches.
        Self { labels: None, image_weight: 2.0, running_weight: 1.0, recent_weight: 1.0 }
    }
}

impl Warm {
    fn weights(&self) -> [(&str, f64); 3] {
        [
            ("image_weight", self.image_weight),
            ("running_weight", self.running_weight),
            ("recent_weight", self.recent_weight),
        ]
    }

    fn counts(&self, key: &str) -> bool {
        self.labels.as_ref().is_none_or(|keys| keys.iter().any(|counted| counted == key))
    }

    fn warmth(&self, vm: &Request, host: &Host) -> f64 {
        let has_image = vm.image.as_ref().is_some_and(|image| host.has_image(image));
        let labels = vm.labels().filter(|(key, _)| self.counts(key)).map(|(key, value)| {
            let running = f64::from(host.vms_with_label(key, value) > 0);
            let recent = f64::from(host.recent_vms_with_label(key, value) > 0);
            f64::max(running * self.running_weight, recent * self.recent_weight)
        });
        f64::from(has_image) * self.image_weight + labels.sum::<f64>()
    }
}

impl Policy for Warm {
    fn check(&self) -> Result<(), String> {
        match self.weights().iter().find(|(_, weight)| !(0.0..=MAX_WEIGHT).contains(weight)) {
            Some((name, weight)) => Err(format!("`{name}` is {weight}; give 0 to {MAX_WEIGHT}")),
            None => Ok(()),
        }
    }

    fn score(&self, vm: &Request, host: &Host) -> Verdict {
        Verdict::Score(self.warmth(vm, host))
    }

    fn rank(&self, vm: &Request, hosts: &[Host]) -> Result<Vec<Verdict>, String> {
        let warmths: Vec<f64> = hosts.iter().map(|host| self.warmth(vm, host)).collect();
        let mut levels = warmths.clone();
        levels.sort_by(f64::total_cmp);
        levels.dedup_by(|warmer, colder| *warmer - *colder <= *colder * ROUNDING);
        let judge = |(host, warmth): (&Host, f64)| {
            let at = levels.partition_point(|level| *level <= warmth) - 1;
            // A crowd costs less than the step down to the next colder host, and less than 1.
            let step = levels[..at].last().map_or(1.0, |colder| (levels[at] - colder).min(1.0));
            // In the order that `spread` gives.
            let crowd = f64::from(host.vms) + host.load();
            Verdict::Score(levels[at] - step * crowd / (crowd + 1.0))
        };
        Ok(hosts.iter().zip(warmths).map(judge).collect())
    }
}

shoal_sdk::export_policy!(Warm);

#[cfg(test)]
mod tests {
    use shoal_sdk::Value;
    use shoal_sdk::testing::{Decision, decide, host, json, request};

    use super::Warm;

    fn fleet(settings: Value) -> Result<Decision, String> {
        let vm = request("vm").image("xcode").label("team", "ios").label("repo", "app");
        let hosts = [
            host("cold").image("other").running([("team", "web")]),
            host("ran-repo").recently_ran([("repo", "app")]).vms(50),
            host("runs-team").running([("team", "ios")]).vms(2),
            host("has-image").image("xcode").vms(99),
        ];
        decide::<Warm>(settings, vm, hosts)
    }

    #[test]
    fn the_image_beats_a_label_and_any_warmth_beats_a_quiet_host() {
        let decision = fleet(json!({})).unwrap();
        assert_eq!(decision.order(), ["has-image", "runs-team", "ran-repo", "cold"]);
    }

    #[test]
    fn only_the_named_labels_count() {
        let decision = fleet(json!({ "labels": "repo" })).unwrap();
        assert_eq!(decision.order(), ["has-image", "ran-repo", "cold", "runs-team"]);
    }

    #[test]
    fn weights_change_the_order_however_small_they_are() {
        let weights = json!({ "image_weight": 0, "running_weight": 0.001, "recent_weight": 0.003 });
        assert_eq!(fleet(weights).unwrap().order(), ["ran-repo", "runs-team", "cold", "has-image"]);
    }

    #[test]
    fn a_warmer_host_wins_however_close_and_crowded() {
        for weight in [1.000_001, 1.5, 2.0, 1e6] {
            let vm = request("vm").image("xcode").label("team", "ios");
            let hosts = [
                host("label").recently_ran([("team", "ios")]),
                host("packed").image("xcode").vms(1000),
                host("busy").image("xcode").vms(5),
            ];
            let decision = decide::<Warm>(json!({ "image_weight": weight }), vm, hosts).unwrap();
            assert_eq!(decision.order(), ["busy", "packed", "label"], "{weight}");
            assert_eq!(decision.score("label"), Some(1.0));
        }
    }

    #[test]
    fn sums_that_differ_only_by_rounding_are_equally_warm() {
        let weights = json!({ "image_weight": 0.3, "running_weight": 0.1, "recent_weight": 0.2 });
        let vm = request("vm").image("xcode").label("team", "ios").label("repo", "app");
        let labels = host("labels").running([("team", "ios")]).recently_ran([("repo", "app")]);
        let decision = decide::<Warm>(weights, vm, [labels, host("image").image("xcode")]);
        assert_eq!(decision.unwrap().best(), Some("image"));
    }

    #[test]
    fn with_nothing_warm_it_spreads() {
        let hosts = [host("ash").vms(2), host("birch").vms(1).used(8, 0), host("cedar").vms(1)];
        let decision = decide::<Warm>(json!({}), request("vm"), hosts).unwrap();
        assert_eq!(decision.order(), ["cedar", "birch", "ash"]);
    }

    #[test]
    fn a_negative_weight_is_refused() {
        let error = fleet(json!({ "recent_weight": -1 })).unwrap_err();
        assert_eq!(error, "settings: `recent_weight` is -1; give 0 to 1000000");
    }
}
