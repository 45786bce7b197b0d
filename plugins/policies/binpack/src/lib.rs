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

    /// Scores the hosts, and prefers the first of empty hosts that are alike. Otherwise agents that
    /// place at once would each open one.
    fn rank(&self, vm: &Request, hosts: &[Host]) -> Result<Vec<Verdict>, String> {
        let nudge = |(position, host): (u32, &Host)| match self.score(vm, host) {
            Verdict::Score(score) if host.vms == 0 => {
                Verdict::Score(score - f64::from(position) * 1e-12)
            }
            verdict => verdict,
        };
        Ok((0..).zip(hosts).map(nudge).collect())
    }
}

shoal_sdk::export_policy!(Binpack);

#[cfg(test)]
mod tests {
    use shoal_sdk::testing::{decide, host, json, request};

    use super::Binpack;

    #[test]
    fn the_fullest_host_with_room_wins() {
        let hosts = [("ash", 4), ("birch", 12), ("full", 16)];
        let hosts = hosts.map(|(name, cpu)| host(name).used(cpu, 0).vms(1));
        let decision = decide::<Binpack>(json!({}), request("vm"), hosts).unwrap();
        assert_eq!(decision.order(), ["birch", "ash"]);
    }

    #[test]
    fn a_host_in_use_beats_an_empty_one_that_the_vm_would_fill() {
        let hosts = [host("tiny").capacity(4, 8 << 10), host("ash").used(1, 1024).vms(1)];
        assert_eq!(decide::<Binpack>(json!({}), request("vm"), hosts).unwrap().best(), Some("ash"));
    }
}
