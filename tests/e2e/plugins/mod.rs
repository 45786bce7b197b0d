//! Writing, testing, swapping and confining plugins, all with real components.

mod authoring;
mod cases;
mod conformance;
mod decisions;
mod delays;
mod gateway;
mod grants;
mod misbehaviour;
mod policies;
mod probe;
mod pushing;
mod reload;
mod routes;
mod swapping;
mod tls;
mod web;

use serde_json::Value;

use crate::harness::{Cluster, in_checkout, plugin, text};

/// The path of `moody`, a policy that misbehaves as a VM's `mood` label says.
fn moody(cluster: &Cluster) -> String {
    cluster.write("moody.wasm", plugin("moody"))
}

/// The same plugin with another digest: it ends in a custom section that holds `mark`.
fn marked(code: &[u8], mark: u8) -> Vec<u8> {
    [code, &[0, 3, 1, b'm', mark]].concat()
}

/// The same plugin, as if it were built for the next major version of the WIT.
fn from_the_future(code: &[u8]) -> Vec<u8> {
    let mut code = code.to_vec();
    for at in 0..code.len() {
        for name in ["ranking@", "lifecycle@"] {
            if code[at..].starts_with(format!("{name}1.1.0").as_bytes()) {
                code[at + name.len()] = b'2';
            }
        }
    }
    code
}

/// These keys of each item, as rows.
fn columns(items: &Value, keys: &[&str]) -> Value {
    let row = |item: &Value| Value::from_iter(keys.iter().map(|key| item[key].clone()));
    items.as_array().unwrap().iter().map(row).collect()
}

/// The names of the checks that a run of `plugin test -o json` failed.
fn failed_checks(report: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(report).unwrap();
    let failed =
        report["items"].as_array().unwrap().iter().filter(|one| one["outcome"] == "failed");
    failed.map(|one| text(&one["name"])).collect()
}

/// Sim hosts fronted by one agent, each with these further keys.
fn remotes(hosts: &[(&str, &str)]) -> String {
    let remote =
        |(name, keys): &(&str, &str)| format!("[remotes.{name}]\nplugin = 'sim'\n{keys}\n");
    hosts.iter().map(remote).collect()
}
