//! Withdrawal and refusal, with the other cluster there or gone.

use serde_json::json;

use super::{HOME, QUOTA, await_all_on, await_status, borrower, hosts, lend, status};
use crate::harness::{Cluster, Shoal, assert_has, eventually, sim_with_cpus, text};

/// A borrower whose policy prefers the offer.
fn pair(cpus_at_home: u32) -> (Cluster, Cluster, Shoal) {
    let (lender, (cluster, home)) =
        (Cluster::of(&["ash"], &sim_with_cpus(8)), borrower(cpus_at_home));
    lend(&lender, &cluster, &format!("{QUOTA} --price cpu=0.25"));
    (lender, cluster, home)
}

fn await_empty(lender: &Cluster) {
    let is_empty =
        || lender.at("ash").list("vms").is_empty() && lender["ash"].simulated().is_empty();
    eventually("the lender has no VMs", || is_empty().then_some(()));
}

#[test]
fn withdrawal_brings_pool_members_home_and_fails_the_rest_at_the_deadline() {
    let (lender, mut cluster, _) = pair(8);
    // Through an agent that does not front the offer.
    cluster.add("desk", "");
    let home = cluster.at("desk");
    home.apply(
        "[[pool]]\nname = 'runner'\nreplicas = 1\ntemplate.cpu = 1\n\
         [[pool]]\nname = 'twins'\nreplicas = 2\ntemplate.cpu = 1\nserver_group.policy = 'affinity'",
    );
    await_all_on(&home, "spare", 3);
    home.ok("run db --cpu 1");
    assert_eq!(home.wait("db", "running")["host"], "spare");

    let ash = lender.at("ash");
    ash.ok("offer withdraw spare --deadline 1h");
    await_status(&home, json!({ "link": "deleting", "vms": 1 }));
    await_status(&ash, json!({ "link": "deleting", "vms": 1 }));
    assert_eq!(status(&home)["withdrawn_at"], status(&ash)["withdrawn_at"]);
    let db = home.wait("db", "running");
    assert_has(text(&db["message"]), "the VM is removed with its disk, and fails");
    assert_eq!(home.place("late --cpu 1"), HOME);
    assert_eq!(home.create("stubborn --cpu 1 --host spare")["reason"], "draining");
    let cordon = home.run("host cordon spare");
    assert!(cordon.code == Some(0) && !cordon.stderr.contains("ends the drain"), "{cordon:?}");
    ["late", "stubborn"].iter().for_each(|name| home.remove(name));

    // A later deadline changes nothing, and an earlier one counts.
    let deadline = status(&ash)["deadline"].clone();
    assert_eq!(ash.json("offer withdraw spare --deadline 2h")["status"]["deadline"], deadline);
    ash.ok("offer withdraw spare --deadline 1s");
    let db = home.wait("db", "failed");
    assert_eq!(db["reason"], "offer-withdrawn");
    home.ok("wait offer spare --for drained --timeout 2m");
    assert_eq!(hosts(&home), ["desk", HOME]);
    await_empty(&lender);
    home.remove("db");
    await_all_on(&home, HOME, 3);
    home.fails("offer accept spare", "spare has ended");
}

#[test]
fn refusing_drains_and_a_vm_runs_on_until_there_is_room_at_home() {
    let (lender, _cluster, home) = pair(1);
    for name in ["one", "two"] {
        home.ok(&format!("run {name} --cpu 1 --on-host-lost replace"));
    }
    await_all_on(&home, "spare", 2);
    home.ok("offer refuse spare --deadline 1h");
    await_status(&lender.at("ash"), json!({ "phase": "refused", "link": "deleting", "vms": 1 }));
    let on = |host: &str| {
        eventually(&format!("a VM runs on {host}"), || {
            let mut vms = home.list("vms").into_iter();
            vms.find(|vm| vm["status"]["host"] == host && vm["status"]["phase"] == "running")
        })
    };
    let moved = on(HOME);
    assert_has(text(&on("spare")["status"]["message"]), "starts afresh elsewhere by");
    home.remove(&text(&moved["name"]));
    await_all_on(&home, HOME, 1);
    await_status(&lender.at("ash"), json!({ "phase": "refused", "link": "none", "vms": 0 }));

    home.ok("offer accept spare");
    home.ok("run three --cpu 1");
    assert_eq!(home.wait("three", "running")["host"], "spare");
    // The lender hears of this too, though the borrower no longer has the offer.
    home.ok("delete offer spare --force");
    assert_eq!(home.wait("three", "failed")["reason"], "offer-deleted");
    await_status(&lender.at("ash"), json!({ "phase": "refused", "link": "none", "vms": 0 }));
}

/// S7.
#[test]
fn a_borrower_ends_an_offer_whose_lender_is_gone_for_good() {
    let (mut lender, mut cluster, home) = pair(8);
    let vms = [
        ("web", "--on-host-lost replace"),
        ("db", ""),
        ("solo", "--on-host-lost replace --at-most-once"),
    ];
    vms.iter().for_each(|(name, flags)| _ = home.ok(&format!("run {name} --cpu 1 {flags}")));
    await_all_on(&home, "spare", 3);
    lender.kill("ash");
    cluster.restart(HOME);
    vms.iter().for_each(|(name, _)| assert_eq!(home.wait(name, "unknown")["host"], "spare"));
    assert_eq!(home.place("new --cpu 1"), HOME);

    home.ok("offer withdraw spare --deadline 2s");
    home.ok("wait offer spare --for drained --timeout 2m");
    assert_eq!(home.wait("web", "running")["host"], HOME);
    for name in ["db", "solo"] {
        assert_eq!(home.wait(name, "failed")["reason"], "offer-refused");
        home.remove(name);
    }
    home.ok("delete offer spare");
    home.ok("wait offer spare --for deleted --timeout 2m");
    assert_eq!(hosts(&home), [HOME]);
}

/// S7.
#[test]
fn a_lender_ends_offers_whose_borrower_is_gone_for_good() {
    let (lender, mut cluster, home) = pair(8);
    let ash = lender.at("ash");
    for name in ["forced", "deleted"] {
        let ticket = ash.ok(&format!("offer create {name} {QUOTA}"));
        cluster[HOME].locally().ok(&format!("offer import {ticket}"));
    }
    for offer in ["spare", "forced", "deleted"] {
        home.ok(&format!("run on-{offer} --cpu 1 --host {offer}"));
        home.wait(&format!("on-{offer}"), "running");
    }
    cluster.kill(HOME);
    ash.ok("offer withdraw spare --deadline 1s");
    ash.ok("offer withdraw forced --force");
    ash.ok("delete offer deleted --force");
    await_empty(&lender);
    await_status(&ash, json!({ "link": "none", "vms": 0 }));
    ash.ok("delete offer spare");
    ash.ok("wait offer spare --for deleted --timeout 2m");

    // Should it come back after all, it is told.
    cluster.start(HOME);
    for offer in ["spare", "forced", "deleted"] {
        assert_eq!(home.wait(&format!("on-{offer}"), "failed")["reason"], "offer-withdrawn");
    }
}

#[test]
fn an_offer_is_withdrawn_when_its_ttl_is_up() {
    let lender = Cluster::of(&["ash"], &sim_with_cpus(8));
    let ash = lender.at("ash");
    ash.apply("[[offer]]\nname = 'spare'\nshare = 10\nttl = '1ms'");
    ash.ok("wait offer spare --for withdrawn --timeout 2m");
    ash.fails("offer ticket spare", "spare is withdrawn");
}

#[test]
fn one_import_s_refusal_leaves_the_vms_of_another() {
    let (lender, cluster, home) = pair(8);
    let ash = lender.at("ash");
    cluster[HOME]
        .locally()
        .ok(&format!("offer import --name twin {}", ash.ok("offer ticket spare")));
    for offer in ["spare", "twin"] {
        home.ok(&format!("run on-{offer} --cpu 1 --host {offer}"));
        home.wait(&format!("on-{offer}"), "running");
    }
    home.ok("offer refuse twin --force");
    await_status(&ash, json!({ "phase": "accepted", "link": "created", "vms": 1 }));
    home.ok("wait offer twin --for drained --timeout 2m");
    home.fails("offer accept twin", "the deadline of twin has passed");
    home.ok("run more --cpu 1 --host spare");
    home.wait("more", "running");
    await_status(&ash, json!({ "vms": 2 }));
    assert_eq!(home.json("get vm on-spare")["status"]["phase"], "running");
}

#[test]
fn a_name_is_free_once_its_offer_has_drained_and_its_old_token_is_not_used_again() {
    let (lender, cluster, home) = pair(8);
    home.ok("run db --cpu 1 --host spare");
    home.wait("db", "running");
    home.ok("delete offer spare");
    home.fails("offer create spare --share 5", "spare");
    assert_eq!(home.json("get vm db")["status"]["phase"], "running");

    lender.at("ash").ok("delete offer spare --force");
    for shoal in [&home, &lender.at("ash")] {
        shoal.ok("wait offer spare --for deleted --timeout 2m");
    }
    lend(&lender, &cluster, QUOTA);
    assert_eq!(status(&home)["deadline"], json!(null));
}
