//! `plugin test` on a policy: case files, and decisions exported from a cluster.

use super::{failed_checks, in_checkout, moody, remotes};
use crate::harness::{Cluster, assert_has, shoal};

const HOSTS: &str = "hosts = [{ name = 'ash' }, { name = 'birch' }, { name = 'cedar' }, { name = 'full', used.cpu = 16 }]";

#[test]
fn every_built_in_policy_passes_its_own_cases() {
    let folders: Vec<_> = in_checkout("plugins/policies").read_dir().unwrap().flatten().collect();
    assert_eq!(folders.len(), 4);
    for folder in folders {
        let line = format!("plugin test {} -f cases.toml", folder.file_name().display());
        let report = shoal().within(folder.path()).json(&line);
        assert!(report["passed"].as_u64() > Some(1) && report["failed"] == 0, "{report:#}");
    }
}

#[test]
fn a_case_that_fails_says_what_was_chosen_and_why() {
    let cluster = Cluster::empty();
    let test = format!("plugin test {} -f - --set favourite=birch", moody(&cluster));
    let run = |keys: &str| shoal().input(format!("[[case]]\n{HOSTS}\n{keys}")).run(&test);
    for keys in [
        "expect = { host = 'birch', order = ['birch', 'ash'], rejected = ['full'], queued = false }",
        "settings.favourite = 'ash'\nexpect.host = 'ash'",
        "vm.labels.mood = 'picky'\nexpect = { queued = true, rejected = ['ash'] }",
        "vm.labels.mood = 'nan'\nexpect.error = 'NaN'",
        "vm.requires.rack = 'a'\nexpect.queued = true",
    ] {
        let run = run(keys);
        assert_eq!(run.code, Some(0), "{keys}: {run:#?}");
    }
    for (keys, fault) in [
        ("expect.host = 'ash'", "expected ash, and it chose birch"),
        ("expect.host = 'full'", "full was not put to the policy: it does not have 4 CPUs free"),
        ("settings.favourite = 'x'\nexpect.host = 'ash'", "ties with it"),
        ("expect.order = ['ash', 'cedar']", "expected ash to beat cedar"),
        ("expect.order = ['birch', 'full']", "expected full to have a score"),
        ("expect.rejected = ['ash']", "expected ash to be rejected"),
        ("expect.queued = true", "info: the favourite is birch"),
        ("expect.error = 'x'", "and there was none"),
        ("vm.labels.mood = 'picky'\nexpect.host = 'ash'", "ash was rejected: not good enough"),
        ("vm.labels.mood = 'panic'\nexpect.queued = true", "in no mood for vm"),
        ("vm.labels.mood = 'panic'\nexpect.error = 'NaN'", "expected an error with \"NaN\""),
    ] {
        let run = run(keys);
        assert_eq!((run.code, &*run.stderr), (Some(1), "error: moody failed 1 check\n"), "{keys}");
        assert_has(run.stdout, fault);
    }
}

#[test]
fn a_case_file_with_a_mistake_is_refused_at_its_line() {
    for (file, cause) in [
        (
            format!("[[case]]\n{HOSTS}\nexpect.hots = 'ash'"),
            ":3: case[0].expect.hots: unknown key; did you mean `host`?",
        ),
        (
            format!("[[case]]\n{HOSTS}\nexpect.host = 'oak'"),
            ":3: case[0].expect.host: oak is not among",
        ),
        (format!("[[case]]\n{HOSTS}\nexpect = {{}}"), "give `host`, `order`"),
        (format!("[[case]]\n{HOSTS}"), "the key `expect` is missing"),
        (
            format!("[[case]]\n{HOSTS}\nvm.cpu = 0\nexpect.queued = true"),
            ":3: case[0].vm.cpu: must be above 0",
        ),
        (
            "[[case]]\nhosts = [{ name = 'a' }, { name = 'a' }]\nexpect.host = 'a'".into(),
            "two are named a",
        ),
        (
            "[[case]]\nhosts = [{ name = 'a', used.mem = 1 }]\nexpect.host = 'a'".into(),
            "hosts[0].used.mem: did you mean",
        ),
        ("case = []".into(), "there is no case or decision"),
    ] {
        shoal().input(file).fails("plugin test spread -f -", cause);
    }
}

#[test]
fn a_case_gives_the_policy_all_that_it_can_look_up() {
    let cluster = Cluster::empty();
    let file = "settings: { favourite: ash }\ncase:\n\
        - vm: { image: base, labels: { mood: curious } }\n  expect: { host: ash }\n  hosts:\n\
        \x20 - { name: ash, labels: { rack: a }, capacity: { gpu: 2 }, images: [base], prices: { cpu: 0.5 },\n\
        \x20     vm_labels: [{ team: ios }, { team: ios }], recent_vm_labels: [{ team: ios }] }\n";
    let run = shoal().input(file).run(&format!("plugin test {} -f -", moody(&cluster)));
    assert_has(run.stdout, r#"rack=Some("a") gpu=2 image=true peers=2 recent=1 price=Some(2.0)"#);
}

#[test]
fn exported_decisions_replay_the_same_and_show_where_another_policy_differs() {
    let cluster =
        Cluster::of(&["ash"], &remotes(&[("one", ""), ("two", "settings.images = ['base']")]));
    let live = cluster.at("ash");
    live.ok("policy set warm --set image_weight=0");
    let hosts =
        ["a --label team=ios", "b --label team=ios --image base", "c"].map(|vm| live.place(vm));
    assert!(hosts[0] == hosts[1] && hosts[1] != hosts[2], "{hosts:?}");
    let exported = shoal().input(live.ok("get decisions -o json"));

    assert_eq!(live.json("get decisions --limit 1")["items"][0]["vm"]["name"], "c");
    shoal()
        .input(live.ok("explain b"))
        .fails("plugin test warm -f -", "export decisions with -o json");
    let own = cluster.write("own.toml", "settings.favourite = 'one'\ncase = []");
    let run = exported.run(&format!("plugin test {} -f {own} -f -", moody(&cluster)));
    assert!(
        run.stdout.contains("the favourite is one") && !run.stdout.contains("missing field"),
        "{run:#?}"
    );
    assert_eq!(exported.json("plugin test warm -f -")["passed"], 4);
    let failed = failed_checks(&exported.run("plugin test spread -f - -o json").stdout);
    assert!(matches!(&failed[..], [only] if only.starts_with("b at ")), "{failed:?}");
    assert_eq!(
        shoal().input(live.ok("explain b -o json")).json("plugin test warm -f -")["passed"],
        2
    );
}
