//! `./x freeze`: makes this release's fixtures.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Map, Value, json};

use super::{PLUGINS, copy_plugins, revive};
use crate::harness::{Cluster, PeerLink, SIM, build_plugins, help_pages, outputs, shoal};

/// Long enough that nothing in the fixtures comes due.
const FOR_EVER: &str = "30000d";
const ROUTES: &str = "vms vms/web vms/web/decision pools tasks images offers hosts \
                      accounts plugins policy policy/history policy/shadow cluster events";

/// At an address where no test listens, since later runs dial it.
fn add(cluster: &mut Cluster, name: &str, keys: &str) {
    cluster.prepare(name, "");
    cluster.agent_mut(name).ip = "127.0.0.77".into();
    cluster[name].configure(keys);
    cluster.enrol(name);
}

/// Leaves `ash` running, and a record of every kind.
fn build_cluster(release: &Path, cluster: &mut Cluster, other: &Cluster) {
    copy_plugins(release, cluster);
    add(cluster, "ash", &fs::read_to_string(release.join("agent.toml")).unwrap());
    ["birch", "cedar"].iter().for_each(|name| add(cluster, name, SIM));
    let ash = cluster.at("ash").within(cluster.path(""));
    cluster.kill("cedar");
    ash.ok("host forget cedar --yes --force");
    ash.ok(&format!("cluster set lost_after={FOR_EVER} queue_limit=99"));
    ash.ok("policy set binpack");
    ash.ok("plugin push policy.wasm");
    ash.ok("policy set policy --set image_weight=3");
    ash.ok("policy shadow cheapest");
    ash.ok(&format!("account create ci --role write,connect --ttl {FOR_EVER}"));
    ash.apply(&fs::read_to_string(release.join("fleet.toml")).unwrap());
    ash.ok("wait pool runners --for ready");
    ash.ok("wait task site --for available");
    for (name, phase) in [("web", "running"), ("stopped", "stopped"), ("failed", "failed")] {
        ash.wait(name, phase);
    }
    for name in ["gone", "deleting", "away"] {
        ash.place(&format!("{name} --host birch"));
        ash.wait(name, "running");
    }
    ash.remove("gone");
    ash.place(r#"job --host lab --cpu 1 --memory 64MiB --option probe.job=["date","+%N"]"#);
    ash.wait("job", "running");
    ash.ok("stop away");
    ash.ok("host cordon birch");

    let oak = other.at("oak");
    let ticket = oak.ok("offer create borrowed --share 50 --price cpu=9");
    cluster["ash"].locally().ok(&format!("offer import --manual {ticket}"));
    ash.ok("offer accept borrowed");
    ash.ok("wait offer borrowed --for created");
    let ticket = cluster.write("ticket", ash.ok("offer ticket spare"));
    other["oak"].locally().ok(&format!("offer import -f {ticket}"));
    oak.ok("run guest --host spare --image pretend-debian --cpu 1 --memory 64MiB");
    oak.wait("guest", "running");
    ash.ok(&format!("offer withdraw ending --deadline {FOR_EVER}"));

    cluster.write("invitation", ash.ok(&format!("invite --ttl {FOR_EVER}")));
    let saver = shoal().env("XDG_CONFIG_HOME", cluster.path("config").to_str().unwrap());
    let (url, ca) = (cluster["ash"].url(), cluster.ca());
    let token = cluster.write("token", cluster.token());
    saver.ok(&format!("context add frozen --url {url} --ca {ca} --token-file {token}"));

    cluster.kill("birch");
    ash.ok("wait host birch --for unreachable");
    ash.ok("delete vm deleting");
    // Only a create that fails midway leaves one.
    let record = json!({ "uid": "7-9", "kind": "withdrawal", "rank": [0, 0, 0], "body": {} });
    let push = json!({ "push": { "records": [record], "events": [] } }).to_string();
    assert_eq!(PeerLink::open(&cluster["ash"], &cluster["birch"]).call(push).unwrap(), "done");
}

/// Keeps the keys of each `status`, and none of its values.
fn blur(value: &mut Value, is_status: bool) {
    match value {
        Value::Object(keys) => {
            keys.iter_mut().for_each(|(key, value)| blur(value, is_status || key == "status"));
        }
        Value::Array(items) if !is_status => items.iter_mut().for_each(|item| blur(item, false)),
        _ if is_status => *value = Value::Null,
        _ => {}
    }
}

fn answers(cluster: &Cluster) -> Map<String, Value> {
    let ask = |route: &str| {
        let mut reply = cluster.http("ash", &format!("GET {route}"), "");
        assert_eq!(reply.status, 200, "{route}");
        match route {
            "vms/web" => {}
            _ => blur(&mut reply.body, false),
        }
        // These move at each start.
        let moving: &[&str] = match route {
            "hosts" => &["generation"],
            "events" => &["count", "last_at"],
            // And this at a restore.
            "policy/history" => &["agent"],
            _ => &[],
        };
        for item in reply.body.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten()
        {
            moving.iter().for_each(|key| item[key] = Value::Null);
        }
        (route.to_owned(), reply.body)
    };
    ROUTES.split_whitespace().map(ask).collect()
}

/// An opening with an empty digest, and each message that follows when the last is sent back.
fn gossip(cluster: &Cluster) -> Vec<Vec<u8>> {
    let mut link = PeerLink::open(&cluster["ash"], &cluster["birch"]);
    let mut messages = vec![vec![0x53, 0xb0, 0, 0, 0, 0, 0, 0]];
    for kind in [1, 2] {
        link.send_bytes(&PeerLink::frame(PeerLink::GOSSIP, messages.last().unwrap())).unwrap();
        let mut heard = std::iter::from_fn(|| link.receive(PeerLink::GOSSIP));
        messages.push(heard.find(|message| message[3] == kind).unwrap());
    }
    messages
}

#[test]
#[ignore = "it writes to the checkout"]
fn freeze_this_release() {
    let release = shoal_kit::frozen::folder().join(env!("CARGO_PKG_VERSION"));
    let write = |name: &str, bytes: &[u8]| fs::write(release.join(name), bytes).unwrap();
    assert!(!release.join("help.txt").exists(), "this version is frozen already");
    let code = build_plugins(&["warm", "sim", "probe"]);
    PLUGINS.iter().zip(code).for_each(|(name, code)| write(name, &code));

    let (mut cluster, mut other) = (Cluster::empty(), Cluster::empty());
    add(&mut other, "oak", SIM);
    build_cluster(&release, &mut cluster, &other);
    write("cluster.backup", &cluster.at("ash").command("backup -").output().unwrap().stdout);
    let said = answers(&cluster);
    cluster.kill("ash");
    let mut tar = Command::new("tar");
    tar.arg("-czf").arg(release.join("directories.tar.gz")).arg("-C").arg(cluster.path(""));
    tar.args(["--owner=0", "--group=0", "--numeric-owner"]);
    // Compiled code and the machine's identity belong to the machine.
    tar.args([
        "--exclude=compiled",
        "--exclude=machine",
        "--exclude=url",
        "--exclude=birch/shoal.db*",
    ]);
    outputs(tar.args(["ash", "birch", "config", "invitation", "ticket"]));
    write("answers.json", format!("{:#}\n", json!(said)).as_bytes());

    let revived = revive(&release);
    let lines = gossip(&revived).into_iter().map(|message| hex::encode(message) + "\n");
    write("gossip.hex", String::from_iter(lines).as_bytes());
    let document = revived.http("ash", "GET openapi.json", "").body;
    write("openapi.json", format!("{document:#}\n").as_bytes());
    let page = |(command, page)| format!("$ shoal {command}\n{page}\n");
    write("help.txt", String::from_iter(help_pages().into_iter().map(page)).as_bytes());
}
