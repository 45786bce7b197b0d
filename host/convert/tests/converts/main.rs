//! Files go in, and manifests, notes and faults come out.
#![expect(clippy::unwrap_used)]

mod files;
mod gardener;
mod liquid_metal;
mod orchard;
mod tasks_and_offers;
mod variables;

use serde_json::Value;
use shoal_convert::{Conversion, Foreign};

const MICROVM: &str = include_str!("../fixtures/microvm.yaml");
const CLUSTER: &str = include_str!("../fixtures/cluster.yaml");
const WORKER: &str = include_str!("../fixtures/worker.yaml");
const TASK: &str = include_str!("../fixtures/task.yaml");
const OFFER: &str = include_str!("../fixtures/offer.yaml");
const SITE: [(&str, &str); 2] = [("SITE", "quay"), ("HANDS", "10")];

/// The files are named `1.yaml`, `2.yaml` and so on.
fn attempt(files: &[&str], variables: &[(&str, &str)]) -> Result<Conversion, String> {
    let parse = |(text, at): (&&str, u8)| Foreign::parse(&format!("{at}.yaml"), text.as_bytes());
    let files: Result<Vec<_>, _> = files.iter().zip(1..).map(parse).collect();
    let lookup = |name: &str| Some(variables.iter().find(|(own, _)| *own == name)?.1.to_owned());
    shoal_convert::convert(&files.map_err(|fault| fault.to_string())?, true, lookup)
        .map_err(|faults| faults.to_string())
}

#[track_caller]
fn convert(text: &str) -> Conversion {
    attempt(&[text], &SITE).unwrap()
}

#[track_caller]
fn manifest(text: &str) -> Value {
    convert(text).to_json()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
fn assert_fails(text: &str, cause: &str) {
    assert_has(&attempt(&[text], &SITE).unwrap_err(), cause);
}

#[track_caller]
fn assert_notes(conversion: &Conversion, part: &str) {
    assert_has(&conversion.notes().join("\n"), part);
}

/// Replaces the first `old`, which must be there.
#[track_caller]
fn edit(text: &str, old: &str, new: &str) -> String {
    assert_has(text, old);
    text.replacen(old, new, 1)
}
