//! From a manifest to a ticket, to `agent.toml`, to an answer.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{HOME, QUOTA, await_status, borrower, hosts, status};
use crate::harness::{Cluster, assert_has, eventually, sim_with_cpus, text};

const EXAMPLE: &str = include_str!("../../../examples/offer.toml");

#[test]
fn the_example_is_imported_and_accepted_by_hand() {
    let keys = format!("storage_classes = [{{ name = 'ssd' }}]\n{}", sim_with_cpus(10));
    let (lender, (cluster, home)) = (Cluster::of(&["ash"], &keys), borrower(8));
    let (ash, local, path) =
        (lender.at("ash"), cluster[HOME].locally(), cluster[HOME].dir.join("agent.toml"));
    assert_has(ash.apply(EXAMPLE), "created");
    assert_has(ash.apply(&ash.ok("get offer spare -o json")), "unchanged");
    await_status(&ash, json!({ "phase": "pending", "link": "none" }));

    let own_text = format!("# Mine.\n{}  # no line end", fs::read_to_string(&path).unwrap());
    fs::write(&path, &own_text).unwrap();
    let ticket = ash.ok("offer ticket spare");
    local.clone().input(ticket.clone()).ok("offer import --manual --no-reload -f -");
    let config = fs::read_to_string(&path).unwrap();
    assert_has(config.strip_prefix(&own_text).unwrap(), "\n[remotes.spare]\nplugin = \"peer\"\n");
    let token = cluster[HOME].dir.join("offers/spare/token");
    assert_eq!(token.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let token = fs::read_to_string(token).unwrap();
    await_status(&home, json!({ "phase": "pending", "link": "none" }));

    local.ok("reload");
    for shoal in [&home, &ash] {
        await_status(shoal, json!({ "phase": "manual-action-required", "link": "none" }));
    }
    assert_eq!(hosts(&home), [HOME]);
    home.ok("offer accept spare");
    await_status(&ash, json!({ "phase": "accepted", "link": "created" }));
    let offer = home.json("get offer spare");
    assert_eq!(offer["cluster_id"], lender.http("ash", "GET info", "").body["cluster_id"]);
    assert_eq!(json!([offer["quota"]["cpu"], offer["labels"]]), json!([3, { "site": "lab" }]));
    assert_has(home.apply(&offer.to_string()), "unchanged");
    assert_has(home.ok("describe offer spare"), "ssd (default)");
    home.ok("run db --cpu 1 --storage-class ssd --require site=lab");
    assert_eq!(home.wait("db", "running")["host"], "spare");
    local.ok(&format!("offer import {ticket}"));
    assert_eq!(fs::read_to_string(&path).unwrap(), config);

    // It was accepted at another price. What runs there stays.
    ash.apply(&EXAMPLE.replace("cpu = 0.02", "cpu = 0.03"));
    await_status(&home, json!({ "phase": "manual-action-required", "link": "created" }));
    eventually("the host closes", || {
        (home.json("get host spare")["status"]["cordoned"] == true).then_some(())
    });
    assert_eq!(home.place("web --cpu 1"), HOME);
    assert_eq!(home.wait("db", "running")["host"], "spare");

    let files = [&lender["ash"], &cluster[HOME]].map(|agent| fs::read_dir(&agent.dir).unwrap());
    for file in
        files.into_iter().flatten().map(|file| file.unwrap().path()).filter(|path| path.is_file())
    {
        assert!(
            !String::from_utf8_lossy(&fs::read(&file).unwrap()).contains(token.trim()),
            "{file:?}"
        );
    }
}

#[test]
fn bad_input_is_refused_by_name_and_changes_nothing() {
    let (mut lender, (cluster, home)) = (Cluster::of(&["ash"], &sim_with_cpus(8)), borrower(8));
    let (ash, local) = (lender.at("ash"), cluster[HOME].locally());
    let entries = [
        ("share = 150", "share: 150% is more than the cluster has"),
        ("share = 0.3", "give a whole percentage"),
        ("", "give a `share`"),
        ("share = 5\nquota = { cpu = 1, memory = '1GiB' }", "not both"),
        ("quota = { cpu = 1 }", "needs `cpu` and `memory`"),
        ("quota = { cpu = 1, memory = 'lots' }", "quota.memory"),
        ("share = 5\nprices = { cpus = 1 }", "did you mean `cpu`"),
        ("share = 5\ncluster_id = 'beef'", "is not this cluster's id"),
    ];
    for (keys, cause) in entries {
        let manifest = format!("[[vm]]\nname = 'web'\n[[offer]]\nname = 'spare'\n{keys}");
        ash.clone().input(manifest).fails("apply -f -", cause);
    }
    ash.fails(&format!("offer create spare {QUOTA} --address *:7440"), "write it as HOST:PORT");
    assert_eq!((ash.list("offers").len(), ash.list("vms").len()), (0, 0));

    let ticket = ash.ok(&format!("offer create spare {QUOTA}"));
    ash.fails("offer accept spare", "only its borrower can accept it");
    lender["ash"]
        .locally()
        .fails(&format!("offer import --name own {ticket}"), "this cluster made the offer");
    assert_eq!(text(&status(&ash)["phase"]), "pending");
    let config = || fs::read_to_string(cluster[HOME].dir.join("agent.toml")).unwrap();
    let before = config();
    local.fails(&format!("offer import {}", &ticket[..200]), "not all of one");
    local.fails(&format!("offer import --name {HOME} {ticket}"), "has a host named home already");
    lender.kill("ash");
    let run = local.run(&format!("offer import {ticket}"));
    assert_eq!((run.code, run.stderr.lines().count()), (Some(1), 1), "{run:#?}");
    assert_has(run.stderr, "no agent of the lender served it");
    assert_eq!((config(), home.list("offers").len()), (before, 0));
    assert!(!cluster[HOME].dir.join("offers/spare").exists());
}

#[test]
fn an_offer_that_is_accepted_before_its_prices_are_known_asks_again() {
    let (lender, (cluster, home)) = (Cluster::of(&["ash"], &sim_with_cpus(8)), borrower(8));
    let ticket = lender.at("ash").ok(&format!("offer create spare {QUOTA} --price cpu=9"));
    cluster[HOME].locally().ok(&format!("offer import --manual --no-reload {ticket}"));
    home.ok("offer accept spare");
    cluster[HOME].locally().ok("reload");
    await_status(&home, json!({ "phase": "manual-action-required" }));
}
