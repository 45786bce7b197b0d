//! Prefers the host that its settings name, and misbehaves as the VM's `mood` label says.

use std::hint::black_box;

use shoal_sdk::policy::{Host, Policy, Request, Verdict};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Moody {
    favourite: String,
}

impl Policy for Moody {
    fn score(&self, request: &Request, host: &Host) -> Verdict {
        match request.label("mood") {
            Some("loop") => loop {
                black_box(());
            },
            Some("greedy") => Verdict::Score(black_box(vec![1u8; 1 << 30]).len() as f64),
            Some("panic") => panic!("in no mood for {}", request.name),
            Some("nan") => Verdict::Score(f64::NAN),
            Some("picky") => Verdict::Reject("not good enough".into()),
            Some("curious") => Verdict::Reject(format!(
                "rack={:?} gpu={} image={} peers={} recent={} price={:?}",
                host.label("rack"),
                host.resource("gpu").capacity,
                host.has_image(&request.image),
                host.vms_with_label("team", "ios"),
                host.recent_vms_with_label("team", "ios"),
                host.price,
            )),
            _ => Verdict::Score(f64::from(host.name() == self.favourite)),
        }
    }

    fn rank(&self, request: &Request, hosts: &[Host]) -> Result<Vec<Verdict>, String> {
        let count = if request.label("mood") == Some("terse") { 0 } else { hosts.len() };
        Ok(hosts[..count].iter().map(|host| self.score(request, host)).collect())
    }
}

shoal_sdk::export_policy!(Moody);
