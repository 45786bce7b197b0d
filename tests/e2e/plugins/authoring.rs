//! From `plugin new` to a placed VM, outside the checkout, in each language.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{columns, in_checkout, remotes};
use crate::harness::{Cluster, Shoal, assert_has, shoal, text};

/// The first block of this language in a page of the manual.
fn example(page: &str, language: &str) -> String {
    let page = fs::read_to_string(in_checkout(&format!("docs/{page}"))).unwrap();
    let (_, rest) = page.split_once(&format!("```{language}")).unwrap();
    rest.split_once('\n').unwrap().1.split_once("```").unwrap().0.to_owned()
}

fn racks() -> Cluster {
    Cluster::of(&["ash"], &remotes(&[("near", "labels.rack = 'a'"), ("far", "labels.rack = 'b'")]))
}

/// Makes a project, and returns the binary as it is run there.
fn project(cluster: &Cluster, name: &str, flags: &str) -> Shoal {
    let developer = cluster.at("ash").with_toolchains();
    developer.clone().within(cluster.path("")).ok(&format!("plugin new {name} {flags}"));
    developer.within(cluster.path(name))
}

/// The template passes as it is, and places a VM as its setting says.
fn take_template_live(cluster: &Cluster, language: &str) -> Shoal {
    let shoal = project(cluster, "by-rack", &format!("--kind policy --lang {language}"));
    assert_has(shoal.ok("plugin test"), "5 passed, 0 failed");
    let shape = shoal.json("plugin inspect by-rack.wasm");
    assert_eq!(json!([shape["type"], shape["exports"]]), json!(["policy", ["ranking"]]));
    shoal.ok("policy set by-rack.wasm --set rack=b");
    let status = shoal.create("vm");
    assert_eq!(json!([status["host"], status["policy"]]), json!(["far", "by-rack"]));
    assert_eq!(shoal.json("explain vm")["policy"]["digest"], shape["digest"]);
    shoal
}

/// The manual's example, with a line that prints, and one that fails for a VM named `doomed`.
fn try_example(cluster: &Cluster, shoal: &Shoal, file: &str, source: String, crash: &str) {
    fs::write(cluster.path("by-rack").join(file), source).unwrap();
    shoal.ok("plugin build");
    shoal.ok("policy set by-rack.wasm --set rack=a");
    assert_eq!(shoal.place("second"), "near");
    let decision = shoal.json("explain second");
    assert_eq!(decision["hosts"][1]["message"], "not in rack a");
    assert_eq!(columns(&decision["log"], &["message"]), json!([["saw far"], ["saw near"]]));
    assert_has(text(&shoal.create("doomed")["message"]), crash);
    shoal.fails("policy set by-rack.wasm", "rack");
}

#[test]
fn a_rust_policy_goes_live_and_the_walk_through_works() {
    let cluster = racks();
    take_template_live(&cluster, "rust");

    let shoal = project(&cluster, "spare-gpus", "--kind policy");
    let page = "writing-a-policy.md";
    cluster.write("spare-gpus/src/lib.rs", example(page, "rust"));
    cluster.write("spare-gpus/cases.toml", example(page, "toml"));
    assert_has(shoal.ok("plugin test"), "2 passed, 0 failed");
    shoal.ok("policy simulate spare-gpus.wasm --set strict=true");
    shoal.ok("policy set ./ --set strict=true");
    assert_eq!(shoal.create("web")["policy"], "spare-gpus");

    let built = fs::read(cluster.path("spare-gpus/spare-gpus.wasm")).unwrap();
    cluster.write("spare-gpus/src/lib.rs", "fn broken(");
    let stale = shoal.run("plugin test spare-gpus.wasm");
    assert_has(stale.stdout, "2 passed, 0 failed");
    assert_has(stale.stderr, "spare-gpus.wasm is older than its source");
    assert_has(
        shoal.run("policy set spare-gpus").stderr,
        "for the file here, give spare-gpus.wasm",
    );
    let run = shoal.run("plugin build");
    assert_eq!((run.code, &*run.stdout), (Some(1), ""));
    assert_has(run.stderr, "unclosed delimiter");
    assert!(fs::read(cluster.path("spare-gpus/spare-gpus.wasm")).unwrap() == built);
}

#[test]
fn a_python_policy_goes_live() {
    let cluster = racks();
    let shoal = take_template_live(&cluster, "python");
    let extra =
        "        print('saw', host.name())\n        _ = 1 / (vm.name != 'doomed')\n        if host";
    let source = example("languages.md", "python").replacen("        if host", extra, 1);
    try_example(&cluster, &shoal, "policy.py", source, "policy.py:13: ZeroDivisionError");
}

#[test]
fn a_go_policy_goes_live() {
    let cluster = racks();
    let shoal = take_template_live(&cluster, "go");
    let extra = "\tprintln(\"saw\", host.Name())\n\tif vm.Name == \"doomed\" { panic(\"boom\") }\n\tif rack";
    let source = example("languages.md", "go").replacen("\tif rack", extra, 1);
    try_example(&cluster, &shoal, "policy.go", source, "panic: boom");
}

#[test]
fn a_rust_provider_passes_the_suite_and_runs_a_vm() {
    let cluster = Cluster::of(&["ash"], "");
    let shoal = project(&cluster, "napper", "--kind provider");
    assert_has(shoal.ok("plugin test"), "16 passed, 0 failed, 5 skipped");
    assert_has(shoal.ok("plugin inspect napper.wasm"), "allow.programs");
    cluster["ash"].configure(
        "[providers.napper]\nplugin = '../napper/napper.wasm'\nallow.programs = ['sleep']",
    );
    cluster["ash"].locally().ok("reload");
    shoal.place("vm --cpu 1 --memory 64MiB --option napper.lifetime=\"600\"");
    assert_eq!(shoal.wait("vm", "running")["provider"], "napper");
    assert_eq!(cluster["ash"].jobs().len(), 1);
    shoal.remove("vm");
    assert_eq!(cluster["ash"].jobs().len(), 0);
}

#[test]
fn a_project_that_cannot_be_made_or_found_says_what_to_do() {
    let cluster = Cluster::empty();
    let shoal = shoal().within(cluster.path(""));
    fs::create_dir(cluster.path("taken")).unwrap();
    cluster.write("taken/notes", "mine");
    for (line, cause) in [
        ("new taken --kind policy", "exists and is not empty"),
        ("new spread --kind policy", "is a built-in plugin"),
        ("new mine --kind provider --lang go", "write a provider in rust"),
        ("build", "start one with `shoal plugin new NAME --kind policy`"),
        ("test taken", "has no Cargo.toml"),
        ("inspect spred", "the built-in plugins are binpack, cheapest"),
        ("inspect gone.wasm", "cannot read gone.wasm"),
    ] {
        shoal.fails(&format!("plugin {line}"), cause);
    }
    let names = |folder: &Path| fs::read_dir(folder).unwrap().count();
    assert_eq!((names(&cluster.path("")), names(&cluster.path("taken"))), (1, 1));
    assert_eq!(shoal.run("plugin new mine").code, Some(2));
}
