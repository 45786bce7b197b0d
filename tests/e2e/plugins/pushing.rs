//! Plugins that the cluster stores.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use shoal_model::Digest;

use super::{columns, marked, moody};
use crate::harness::{Cluster, SIM, assert_has, eventually, plugin, text};

#[test]
fn a_pushed_policy_is_set_by_name_and_a_new_push_changes_nothing_by_itself() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let (ash, birch, file) = (cluster.at("ash"), cluster.at("birch"), moody(&cluster));
    let (push, first) = (format!("plugin push {file} --name team.v1"), Digest::of(plugin("moody")));
    assert_eq!(ash.ok(&push), format!("plugin team.v1 created: {first}\n"));
    assert_has(birch.ok(&push), "unchanged");
    assert_eq!(birch.json("policy set team.v1 --set favourite=ash")["digest"], json!(first));

    cluster.write("moody.wasm", marked(plugin("moody"), 1));
    assert_has(birch.ok(&push), "updated");
    let plugins = ash.json("get plugins")["items"].take();
    assert_eq!(
        columns(&plugins, &["name", "type", "generation"]),
        json!([["team.v1", "policy", 2]])
    );
    assert_has(ash.ok("describe plugin team.v1"), "by admin");
    assert_eq!(ash.ok("delete plugin team.v1"), "plugin team.v1 deleted\n");
    birch.fails("get plugin team.v1", "there is no plugin named team.v1");
    birch.fails("policy set team.v1", "one that `shoal get plugins` lists");
    birch.place("vm");
    assert_eq!(ash.json("explain vm")["policy"]["digest"], json!(first));
}

#[test]
fn a_push_is_checked_and_a_name_is_posted_once() {
    let cluster = Cluster::of(&["ash"], SIM);
    let (shoal, code) = (cluster.at("ash"), plugin("probe"));
    shoal.fails(&format!("plugin push {}", cluster.write("torn.wasm", &code[..999])), "cut short");
    shoal.fails(
        &format!("plugin push {}", cluster.write("sim.wasm", code)),
        "sim is a built-in plugin",
    );
    let body = json!({ "name": "probe", "code": BASE64_STANDARD.encode(code) });
    let statuses = ["POST plugins", "POST plugins", "PUT plugins/probe", "PUT plugins/other"]
        .map(|request| cluster.http("ash", request, &body).status);
    assert_eq!(statuses, [201, 409, 200, 422]);
    assert_eq!(
        cluster.http("ash", "PUT plugins/x", json!({ "code": "?" })).body["field"],
        json!(["code"])
    );
    shoal.fails("policy set probe", "is a provider, and a policy is needed");
    assert_eq!(shoal.list("plugins").len(), 1);
}

#[test]
fn a_provider_is_given_by_digest_and_no_later_push_inherits_its_grants() {
    let mut cluster = Cluster::of(&["ash"], "");
    let (shoal, digest) = (cluster.at("ash"), Digest::of(plugin("probe")));
    let table = format!(
        "[remotes.far]\nplugin = 'probe@{digest}'\nallow.programs = ['echo']\ncapacity = {{ cpu = 99, memory = '1TiB' }}"
    );
    cluster.add("birch", &table);
    let provider = || shoal.json("get host far")["status"]["providers"][0].take();
    assert_has(text(&provider()["message"]), &format!("no agent in sight has the plugin {digest}"));

    let push = format!("plugin push {}", cluster.write("probe.wasm", plugin("probe")));
    assert_has(shoal.run(&push).stderr, &format!("plugin = \"probe@{digest}\""));
    eventually("the provider is ready", || (provider()["ready"] == true).then_some(()));
    cluster.write("probe.wasm", plugin("sloppy"));
    shoal.ok(&push);
    cluster.restart("birch");
    shoal.create("vm --option probe.run=[\"echo\",\"granted\"]");
    assert_eq!(shoal.wait("vm", "running")["message"], "granted");
    assert_eq!(provider()["digest"], json!(digest));

    cluster["birch"].configure(&table.replace(&digest.hex(), "abc"));
    let refused = cluster["birch"].locally().run("reload");
    assert_eq!((refused.code, refused.stderr.lines().count()), (Some(1), 2));
    assert_has(&refused.stderr, "remotes.far.plugin: a SHA-256 is 64 hex digits");
    assert_has(&refused.stderr, "Nothing was changed");
}
