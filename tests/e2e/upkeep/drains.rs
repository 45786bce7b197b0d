//! Cordons and drains, from the command line.

use serde_json::{Value, json};

use crate::harness::{Cluster, Shoal, assert_has, eventually, sim_with_cpus};

fn host(shoal: &Shoal, name: &str) -> Value {
    shoal.json(&format!("get host {name}"))["status"].take()
}

#[test]
fn a_cordon_holds_for_a_host_that_is_away_and_for_a_remote() {
    let mut cluster = Cluster::of(&["ash"], &sim_with_cpus(4));
    cluster.add("birch", &format!("{}[remotes.far]\nplugin = 'sim'", sim_with_cpus(4)));
    let (ash, birch) = (cluster.at("ash"), cluster.at("birch"));
    eventually("ash knows the remote", || (ash.list("hosts").len() == 3).then_some(()));
    ash.fails("host cordon nobody", "there is no host named nobody");
    cluster.kill("birch");
    for name in ["birch", "far", "far"] {
        assert_eq!(ash.ok(&format!("host cordon {name}")), format!("host {name} cordoned\n"));
    }
    cluster.restart("ash");
    cluster.start("birch");

    assert_has(birch.ok("get hosts"), "up, cordoned");
    assert_eq!(birch.place("free"), "ash");
    assert_has(birch.ok("explain free"), "the host is cordoned");
    for name in ["birch", "far"] {
        assert_eq!(host(&birch, name)["cordoned"], true);
        assert_eq!(birch.create(&format!("on-{name} --host {name}"))["reason"], "cordoned");
        assert_eq!(ash.json(&format!("host uncordon {name}"))["status"]["cordoned"], false);
        assert_eq!(ash.wait(&format!("on-{name}"), "running")["host"], name);
    }
}

#[test]
fn a_drain_moves_what_it_may_waits_for_the_busy_and_names_the_rest() {
    let mut cluster = Cluster::of(&["ash"], &sim_with_cpus(8));
    let ash = cluster.at("ash");
    ash.apply(
        "vm = [{ name = 'db' }, { name = 'web', on_host_lost = 'replace' }]
         [[pool]]\nname = 'app'\nreplicas = 2\nupdate.min_ready = '100ms'\ntemplate = {}
         [[pool]]\nname = 'ci'\nupdate.strategy = 'on-finish'\ntemplate = {}",
    );
    ash.ok("wait pool app --for ready");
    ash.ok("wait pool ci --for ready");
    let (db, runner) = (ash.wait("db", "running"), ash.json("get vm ci-0")["uid"].take());

    let alone = ash.run("host drain ash --timeout 1ms");
    assert_eq!(alone.code, Some(1));
    for part in [
        "web is blocked: no other host takes it now",
        "app-0 is blocked",
        "ci-0 is busy",
        "db is staying: its `on_host_lost` is `wait`",
        "error: ash still has 5 VMs after 1ms",
    ] {
        assert_has(&alone.stderr, part);
    }
    assert_has(ash.ok("describe host ash"), "up, draining");

    cluster.add("birch", &sim_with_cpus(8));
    eventually("only two are left", || {
        let vms = cluster.http("birch", "GET hosts/ash/drain", "").body["vms"].take();
        let fates = vms.as_array()?.iter().map(|vm| json!([vm["name"], vm["fate"]]));
        (Value::from_iter(fates) == json!([["ci-0", "busy"], ["db", "staying"]])).then_some(())
    });
    assert_eq!(ash.wait("web", "running")["host"], "birch");
    assert_eq!(ash.json("get vm ci-0")["uid"], runner);
    ash.ok("delete vm ci-0");
    let birch = cluster.at("birch");
    birch.fails("host drain ash", "ash still has 1 VM.");
    assert_eq!(ash.wait("db", "running")["started_at"], db["started_at"]);

    ash.apply("vm = [{ name = 'db', on_host_lost = 'replace' }]");
    assert_eq!(birch.ok("host drain ash --timeout 2m"), "host ash drained\n");
    assert_eq!(cluster["ash"].simulated().len(), 0);
    eventually("birch has them all", || (cluster["birch"].simulated().len() == 5).then_some(()));
    birch.ok("host uncordon ash");
    assert_eq!(ash.place("next --host ash"), "ash");
}
