mod addresses;
mod framing;
mod lifecycle;
mod plan;
mod token;

use serde_json::{Value, json};
use shoal_sdk::testing::{Agent, VmBuilder, vm};

use crate::Flintlock;

const ENDPOINT: &str = "http://127.0.0.1:9090";

fn provider(agent: &Agent) -> Flintlock {
    agent.load(json!({ "endpoint": ENDPOINT })).expect("the settings are right")
}

/// A VM that is acceptable but for `options`.
fn microvm(name: &str, mut options: Value) -> VmBuilder {
    if options.get("kernel").is_none() {
        options["kernel"] = json!({ "image": "registry.example/kernel:1", "filename": "vmlinux" });
    }
    vm(name).image("registry.example/root:1").options(options)
}
