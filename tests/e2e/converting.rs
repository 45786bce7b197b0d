//! `convert`, and `apply` with other systems' files. `host/convert` tests each field.

use std::io::ErrorKind;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::{Cluster, Run, SIM, Shoal, assert_has, shoal, text};

pub(crate) fn fixture(name: &str) -> String {
    format!("{}/../convert/tests/fixtures/{name}.yaml", env!("CARGO_MANIFEST_DIR"))
}

pub(crate) fn read_fixture(name: &str) -> String {
    std::fs::read_to_string(fixture(name)).unwrap()
}

fn names(shoal: &Shoal, kind: &str) -> Vec<String> {
    shoal.list(kind).iter().map(|one| text(&one["name"])).collect()
}

#[test]
fn it_prints_a_manifest_and_its_notes_apart_and_dials_nothing() {
    let daemon = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = daemon.local_addr().unwrap().to_string();
    let shoal = shoal().env("DAEMON", &address).input(read_fixture("microvm"));
    let line = format!("convert -f - -f {}", fixture("offer"));
    let Run { code, stdout, stderr } = shoal.run(&line);
    assert_eq!(code, Some(0), "{stderr}");
    assert!(stderr.lines().all(|line| line.starts_with("note: ")), "{stderr}");
    assert_has(&stderr, "standard input: Microvm ledger: left out, with no meaning in shoal: ");
    assert_has(&stderr, "hosts (slab) are not applied");

    let printed: Value = toml::from_str(&stdout).unwrap();
    assert_eq!([&printed["vm"][0]["name"], &printed["offer"][0]["name"]], ["ledger", "surplus"]);
    assert_eq!(shoal.json(&line), printed);
    let remotes: Value = toml::from_str(&shoal.ok("convert --remotes -f -")).unwrap();
    assert_eq!(remotes["remotes"]["slab"]["settings"]["endpoint"], format!("http://{address}"));
    assert_eq!(shoal.json("convert --remotes -f -"), remotes);

    daemon.set_nonblocking(true).unwrap();
    assert_eq!(daemon.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn what_it_cannot_convert_is_told_what_it_lacks() {
    let line = format!("convert -f {}", fixture("cluster"));
    shoal().fails(&line, "cluster.yaml:5: metadata.name: the variables HANDS, SITE are not set");
    assert_eq!(shoal().run(&line).stdout, "");
    shoal().input("[[vm]]\nname = 'a'").fails("convert -f -", "to `shoal apply` as it is");
    shoal().input(read_fixture("offer")).fails("convert --remotes -f -", "name no hosts");
}

#[test]
fn apply_takes_them_beside_shoals_own_and_makes_what_convert_prints() {
    let cluster = Cluster::of(&["ash"], SIM);
    let shoal = cluster.at("ash").env("SITE", "quay").env("HANDS", "1");
    let own = cluster.write("own.yaml", "vm: [{ name: own, labels: { site: '${SITE}' } }]");
    let files = ["cluster", "worker", "task", "offer"].map(|name| format!("-f {}", fixture(name)));
    let files = files.join(" ");

    let Run { code, stderr, .. } = shoal.run(&format!("apply -f {own} {files}"));
    assert_eq!(code, Some(0), "{stderr}");
    let converted = shoal.run(&format!("convert {files}"));
    assert_has(&converted.stderr, "add what `shoal convert --remotes` prints");
    assert_has(&stderr, &converted.stderr);
    assert_eq!(
        json!(["pools", "tasks", "offers", "hosts"].map(|kind| names(&shoal, kind))),
        json!([
            ["deck-z1", "deck-z2", "galley", "quay-hands", "quay-heads"],
            ["kiosk"],
            ["surplus"],
            ["ash"]
        ])
    );
    assert_eq!(shoal.json("get vm own")["labels"]["site"], "${SITE}");

    let again = shoal.apply(&converted.stdout);
    assert_eq!(again.lines().filter(|line| line.contains(" unchanged")).count(), 9, "{again}");

    let images = names(&shoal, "images");
    assert_has(shoal.run(&format!("delete --force {files}")).stderr, "stays in the catalogue");
    assert_eq!(["pools", "tasks", "offers"].map(|kind| shoal.list(kind).len()), [0; 3]);
    assert_eq!(names(&shoal, "images"), images);
}

#[test]
fn apply_changes_nothing_unless_all_of_it_converts() {
    let cluster = Cluster::of(&["ash"], SIM);
    let shoal = cluster.at("ash").env("SITE", "quay");
    let own = cluster.write("own.toml", "[[vm]]\nname = 'own'");
    let broken = cluster.write("offer.yaml", read_fixture("offer").replace("20G", "plenty"));
    shoal.fails(
        &format!("apply -f {own} -f {} -f {broken}", fixture("worker")),
        "offer.yaml:10: spec.resourceQuota.hard.memory: \"plenty\" is not a quantity",
    );
    assert_eq!(["vms", "pools", "images"].map(|kind| shoal.list(kind).len()), [0; 3]);

    let hosts = read_fixture("cluster").split("---\n").next().unwrap().to_owned();
    shoal.input(hosts).fails("apply -f -", "there is nothing to apply: hosts (north, ");
}

#[test]
fn orchards_vm_is_applied_for_the_cluster_that_there_is() {
    let cluster = Cluster::of(&["ash"], SIM);
    let shoal = cluster.at("ash").input(r#"{"name": "web", "image": "base", "runtime": "tart"}"#);
    assert_has(shoal.ok("convert -f -"), "provider = \"tart\"");
    assert!(!shoal.ok("convert --no-tart -f -").contains("tart"));
    shoal.ok("apply -f -");
    assert_eq!(cluster.at("ash").wait("web", "running")["provider"], "sim");
}
