//! What past releases stored, said and promised. `tests/frozen/README.md` lists the files.

mod peers;
mod record;
mod stored;
mod surface;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::{Cluster, outputs};

const PLUGINS: [&str; 3] = ["policy.wasm", "provider.wasm", "imports.wasm"];

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn copy_plugins(release: &Path, cluster: &Cluster) {
    PLUGINS.iter().for_each(|name| _ = fs::copy(release.join(name), cluster.path(name)).unwrap());
}

fn unpack(release: &Path, cluster: &Cluster, members: &[&str]) {
    let mut tar = Command::new("tar");
    tar.arg("-xzof").arg(release.join("directories.tar.gz")).arg("-C").arg(cluster.path(""));
    outputs(tar.args(members));
}

/// The release's cluster, in which `ash` runs on a new port and `birch` does not.
fn revive(release: &Path) -> Cluster {
    let mut cluster = Cluster::empty();
    ["ash", "birch"].iter().for_each(|name| _ = cluster.prepare(name, ""));
    copy_plugins(release, &cluster);
    unpack(release, &cluster, &[]);
    let config = fs::read_to_string(cluster.path("ash/agent.toml")).unwrap();
    cluster["ash"].configure(config.splitn(3, '\n').last().unwrap());
    // So that one which a damaged record sends astray cannot take the machine's memory.
    cluster.agent_mut("ash").launcher =
        ["sh", "-c", r#"ulimit -d 2000000; exec "$0" "$@""#].map(String::from).into();
    cluster.start("ash");
    cluster
}

/// A backup's records.
fn records_of(backup: &[u8]) -> Vec<Value> {
    let head = backup.split(|byte| *byte == b'\n').nth(1).unwrap();
    serde_json::from_value(serde_json::from_slice::<Value>(head).unwrap()["records"].take())
        .unwrap()
}
