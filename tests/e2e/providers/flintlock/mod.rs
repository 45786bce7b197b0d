//! The flintlock provider, against the stand-in in `tests/stand-ins/flintlock`.

mod converted;
mod faults;
mod networks;
mod specs;
mod stand_in;
mod transport;

use serde_json::Value;

use crate::harness::{Cluster, Shoal, eventually, text};
pub(crate) use stand_in::{Flintlockd, VM_KEYS};

const PLUGIN: &str = "flintlock";
const ROOM: &str = "capacity = { cpu = 64, memory = '128GiB' }\n";

/// The agent `ash`, with the daemon as its own provider.
fn host_of(daemon: &Flintlockd) -> (Cluster, Shoal) {
    let cluster = Cluster::of(&["ash"], &format!("{ROOM}{}", daemon.provider()));
    let ash = cluster.at("ash");
    (cluster, ash)
}

fn manifest(name: &str) -> String {
    format!("[[vm]]\nname = '{name}'\n{VM_KEYS}")
}

fn status(shoal: &Shoal, name: &str) -> Value {
    shoal.json(&format!("get vm {name}"))["status"].take()
}

/// Waits until the VM's message has `part`, and returns its status.
#[track_caller]
fn says(shoal: &Shoal, name: &str, part: &str) -> Value {
    let has = |status: &Value| status["message"].as_str().is_some_and(|said| said.contains(part));
    eventually(&format!("{name} says {part:?}"), || Some(status(shoal, name)).filter(has))
}

/// The uid of the record that the provider follows.
fn followed(status: &Value) -> String {
    text(&status["details"]["flintlock_uid"])
}
