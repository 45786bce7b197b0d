//! Prefers the host where the VM costs least per hour, and among those the least loaded.

use serde::Deserialize;
use shoal_sdk::policy::{Host, Policy, Request, Verdict};

/// The number of price steps in one unit of money. Prices are compared in millionths, so that
/// 3 × 0.1 ties with 0.3.
const STEPS_PER_UNIT: f64 = 1e6;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Cheapest {
    unpriced: Unpriced,
    /// Rejects a host whose prices put the VM above this, per hour.
    max_price: Option<f64>,
}

/// How a host that states no prices counts.
#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Unpriced {
    /// Such a host is usually your own machine, which is paid for either way.
    #[default]
    Free,
    /// After every host that has prices.
    Last,
    Reject,
}

fn round(price: f64) -> f64 {
    (price * STEPS_PER_UNIT).round() / STEPS_PER_UNIT
}

impl Cheapest {
    fn judge(&self, host: &Host, dearest: f64) -> Verdict {
        let price = match (host.price.map(round), self.max_price.map(round), &self.unpriced) {
            (Some(price), Some(max), _) if price > max => {
                return Verdict::reject(format!("costs {price} an hour, and `max_price` is {max}"));
            }
            (Some(price), ..) => price,
            (None, _, Unpriced::Free) => 0.0,
            (None, _, Unpriced::Last) => dearest + 1.0,
            (None, _, Unpriced::Reject) => {
                return Verdict::reject("states no prices; give it `prices` in its agent.toml");
            }
        };
        // Load is worth less than one step of price, so it only breaks ties.
        Verdict::Score(-price - host.load() / (10.0 * STEPS_PER_UNIT))
    }
}

impl Policy for Cheapest {
    fn check(&self) -> Result<(), String> {
        match self.max_price {
            Some(max) if max < 0.0 => Err(format!("`max_price` is {max}; give 0 or more")),
            _ => Ok(()),
        }
    }

    fn score(&self, _: &Request, host: &Host) -> Verdict {
        self.judge(host, 0.0)
    }

    fn rank(&self, _: &Request, hosts: &[Host]) -> Result<Vec<Verdict>, String> {
        let dearest = hosts.iter().filter_map(|host| host.price).fold(0.0, f64::max);
        Ok(hosts.iter().map(|host| self.judge(host, dearest)).collect())
    }
}

shoal_sdk::export_policy!(Cheapest);

#[cfg(test)]
mod tests {
    use shoal_sdk::Value;
    use shoal_sdk::testing::{Decision, decide, host, json, request};

    use super::Cheapest;

    fn mixed_fleet(settings: Value) -> Result<Decision, String> {
        let hosts = [host("dear").price(900.0), host("own").used(8, 0), host("cheap").price(0.3)];
        decide::<Cheapest>(settings, request("vm"), hosts)
    }

    #[test]
    fn a_host_without_prices_counts_as_the_setting_says() {
        let with = |unpriced| mixed_fleet(json!({ "unpriced": unpriced })).unwrap();
        assert_eq!(mixed_fleet(json!({})).unwrap().order(), ["own", "cheap", "dear"]);
        assert_eq!(with("last").order(), ["cheap", "dear", "own"]);
        assert_eq!(with("reject").rejected(), ["own"]);
    }

    #[test]
    fn only_hosts_above_the_limit_are_rejected() {
        let decision = mixed_fleet(json!({ "max_price": 0.3 })).unwrap();
        assert_eq!(decision.order(), ["own", "cheap"]);
        assert_eq!(decision.reason("dear"), Some("costs 900 an hour, and `max_price` is 0.3"));
    }

    #[test]
    fn load_breaks_a_tie_and_outweighs_no_difference_in_price() {
        let hosts = [
            host("idle-but-dearer").price(0.300_001),
            host("busy").price(0.3).used(12, 0),
            host("quiet").price(0.1 * 3.0).used(4, 0),
        ];
        let decision = decide::<Cheapest>(json!({}), request("vm"), hosts).unwrap();
        assert_eq!(decision.order(), ["quiet", "busy", "idle-but-dearer"]);
    }

    #[test]
    fn a_negative_limit_is_refused() {
        let error = mixed_fleet(json!({ "max_price": -1 })).unwrap_err();
        assert_eq!(error, "settings: `max_price` is -1; give 0 or more");
    }
}
