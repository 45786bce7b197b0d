//! Prefers the host that its settings name, and misbehaves as the VM's `mood` label says.

use std::hint::black_box;

use shoal_sdk::info;
use shoal_sdk::policy::{Host, Policy, Request, Verdict};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Moody {
    favourite: String,
}

/// Uses its result after the call, so that the compiler cannot make a loop of it.
fn descend(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(descend(depth + 1)) }
}

impl Policy for Moody {
    fn score(&self, request: &Request, host: &Host) -> Verdict {
        match request.label("mood") {
            Some("loop") => loop {
                black_box(());
            },
            Some("greedy") => Verdict::Score(black_box(vec![1u8; 1 << 30]).len() as f64),
            Some("panic") => panic!("in no mood for {}", request.name),
            Some("recurse") => Verdict::Score(descend(0) as f64),
            Some("nan") => Verdict::Score(f64::NAN),
            Some("picky") => Verdict::Reject("not good enough".into()),
            Some("curious") => Verdict::Reject(format!(
                "rack={:?} gpu={} image={} peers={} recent={} price={:?}",
                host.label("rack"),
                host.resource("gpu").capacity,
                request.image.as_ref().is_some_and(|image| host.has_image(image)),
                host.vms_with_label("team", "ios"),
                host.recent_vms_with_label("team", "ios"),
                host.price,
            )),
            _ => Verdict::Score(f64::from(host.name() == self.favourite)),
        }
    }

    fn rank(&self, request: &Request, hosts: &[Host]) -> Result<Vec<Verdict>, String> {
        let mood = request.label("mood");
        match mood {
            Some("flood") => loop {
                info!("there is so much more to say");
            },
            Some("chatty") => (1..=150).for_each(|number| info!("line {number}")),
            Some("sleep") => nap::for_an_hour(),
            _ => info!("the favourite is {}", self.favourite),
        }
        let mut verdicts: Vec<_> = hosts.iter().map(|host| self.score(request, host)).collect();
        match mood {
            Some("terse") => verdicts.clear(),
            Some("many") => verdicts.push(Verdict::Score(0.0)),
            _ => {}
        }
        Ok(verdicts)
    }
}

shoal_sdk::export_policy!(Moody);
