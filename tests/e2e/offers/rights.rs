//! What a borrower may not do.

use serde_json::json;

use super::{Guest, HOME, QUOTA, borrower, lend};
use crate::harness::{Cluster, assert_has, eventually, sim_with_cpus, text};

#[test]
fn a_token_reaches_only_its_own_offer_and_vms() {
    let (lender, (cluster, home)) = (Cluster::of(&["ash"], &sim_with_cpus(8)), borrower(8));
    let ash = lender.at("ash");
    lend(&lender, &cluster, QUOTA);
    let ticket = ash.ok(&format!("offer create other {QUOTA}"));
    cluster[HOME].locally().ok(&format!("offer import {ticket}"));
    let [guest, other] = ["spare", "other"].map(|offer| Guest::of(&lender, &cluster, offer));
    ash.place("payroll");

    let routes =
        ["GET vms", "GET hosts", "GET events", "GET offers/spare", "GET info", "POST invitations"];
    for request in routes.into_iter().chain(["DELETE vms/payroll", "POST offers/spare/ticket"]) {
        assert_eq!(guest.call("ash", request, "").status, 401, "{request}");
    }
    assert_eq!(lender.http("ash", "GET loan", "").status, 401);
    assert_eq!(other.create("ash", "theirs", json!({})).status, 200);
    for id in ["payroll", "theirs"] {
        for (method, rest) in [("GET", ""), ("DELETE", ""), ("POST", "/stop"), ("GET", "/console")]
        {
            let request = format!("{method} loan/t/vms/{id}{rest}");
            assert_eq!(guest.call("ash", &request, "").status, 404, "{request}");
        }
    }

    // One name in both clusters is no clash.
    assert_eq!(guest.create("ash", "payroll", json!({})).status, 200);
    home.ok("run payroll --cpu 1 --host spare --priority 9 --label team=ios");
    home.wait("payroll", "running");
    let vms = ash.list("vms");
    assert_eq!(vms.len(), 4);
    assert!(vms.iter().all(|vm| vm["priority"] == 0 && vm["labels"].is_null()), "{vms:#?}");
    let listed = guest.call("ash", "GET loan/t/vms", "").body;
    assert_eq!(json!([listed["items"][0]["id"], listed["items"][1]]), json!(["payroll", null]));
    let wide = guest.call("ash", "PUT loan/t/vms/wide", json!({ "cpu": 9, "memory_mib": 64 }));
    let told =
        [guest.call("ash", "GET loan", ""), guest.call("ash", "GET loan/t/vms/payroll", ""), wide];
    assert!(told.iter().all(|reply| !reply.body.to_string().contains("ash")), "{told:#?}");
}

#[test]
fn a_borrower_gains_no_right_at_the_lender() {
    // A provider that is not simulated makes an image's name mean something of the lender's.
    let keys = format!(
        "host_dirs = [{{ prefix = '/' }}]\nhooks.mint = ['true']\n\
         storage_classes = [{{ name = 'ssd' }}, {{ name = 'vault' }}]\n{}\
         settings.images = ['a.test/ci/base:1', 'a.test/payroll:1']\n[remotes.real]\nplugin = 'qemu'",
        sim_with_cpus(8)
    );
    let (lender, (cluster, home)) = (Cluster::of(&["ash"], &keys), borrower(8));
    lend(
        &lender,
        &cluster,
        &format!(
            "{QUOTA} --image base.raw --image a.test/ci/* --storage-class ssd --open-option sim.boot_ms"
        ),
    );
    let guest = Guest::of(&lender, &cluster, "spare");
    let refused = [
        ("host_dirs", json!([{ "name": "root", "path": "/" }])),
        ("startup", json!({ "script": "env", "env_from": "mint" })),
        ("control_plane", json!(true)),
        ("priority", json!(9)),
        ("host", json!("ash")),
        ("provider", json!("sim")),
        ("requires", json!({ "rack": "a" })),
        ("name", json!("payroll")),
        ("_derived", json!({})),
        ("image", json!("payroll.raw")),
        ("image", json!("/srv/payroll.raw")),
        ("image", json!("a.test/payroll:1")),
        ("image", json!("https://a.test/payroll.raw")),
        ("image", json!("a.test/ci/../payroll:1")),
        ("image", json!("a.test/ci/%2E%2e/payroll:1")),
        ("options", json!({ "qemu": { "kernel": "vmlinuz" } })),
        ("options", json!({ "sim": { "fail": "no" } })),
        ("storage_class", json!("vault")),
        ("resources", json!({ "gpu": 1 })),
    ];
    for (key, value) in refused {
        let reply = guest.create("ash", "web", json!({ key: value }));
        assert_eq!(reply.status, 422, "{key}: {reply:?}");
        assert!(text(&reply.body["detail"]).starts_with(key), "{key}: {reply:?}");
    }
    assert_eq!(lender.at("ash").list("vms").len(), 0);
    let offered = json!({ "image": "base.raw", "options": { "sim": { "boot_ms": 1 } } });
    assert_eq!(guest.create("ash", "web", offered).status, 200);
    assert_eq!(lender.at("ash").list("vms")[0]["storage_class"], "ssd");
    let covered = json!({ "image": "a.test/ci/base:1", "options": { "sim": { "boot_ms": 1 } } });
    assert_eq!(guest.create("ash", "job", covered).status, 200);
    eventually("the terms list what is lent and cached", || {
        let images = guest.call("ash", "GET loan", "").body["images"].take();
        (images == json!(["a.test/ci/base:1", "base.raw"])).then_some(())
    });

    home.fails(
        "run db --cpu 1 --host spare --image payroll.raw",
        "the offer does not list payroll.raw",
    );
    assert_eq!(
        home.create("db --cpu 1 --host spare --control-plane")["reason"],
        "no-control-plane"
    );
}

#[test]
fn an_offer_s_options_and_disk_quota_bind_every_order() {
    let (lender, (cluster, _)) = (Cluster::of(&["ash"], &sim_with_cpus(8)), borrower(8));
    let ash = lender.at("ash");
    ash.apply(
        "[[image]]\nname = 'base'\nversion = '1'\nrefs.sim = 'base'\n\
         [[offer]]\nname = 'spare'\nquota = { cpu = 4, memory = '1GiB', disk = '1GiB' }\n\
         images = ['base:1']\noptions.qemu.isolated = true",
    );
    cluster[HOME]
        .locally()
        .ok(&format!("offer import --no-reload {}", ash.ok("offer ticket spare")));
    let guest = Guest::of(&lender, &cluster, "spare");
    assert_has(
        text(&guest.create("ash", "web", json!({})).body["detail"]),
        "disk: the offer's quota",
    );
    let reply = guest.create("ash", "web", json!({ "image": "base:1", "disk_mib": 8 }));
    assert_eq!(reply.body["type"], "urn:shoal:problem:no-room", "{reply:?}");
}

#[test]
fn borrowed_capacity_is_not_lent_on() {
    let (lender, (middle, home)) = (Cluster::of(&["ash"], &sim_with_cpus(8)), borrower(1));
    lend(&lender, &middle, &format!("{QUOTA} --price cpu=0.25"));
    home.fails("offer ticket spare", "cannot be lent on");
    assert_eq!(home.json("offer create all --share 100")["status"]["capacity"]["cpu"], 1);

    let (third, ticket) =
        (Cluster::of(&[HOME], ""), home.ok(&format!("offer create onward {QUOTA}")));
    third[HOME].locally().ok(&format!("offer import --no-reload {ticket}"));
    let guest = Guest::of(&middle, &third, "onward");
    assert_eq!(guest.create(HOME, "one", json!({})).status, 200);
    assert_has(text(&guest.create(HOME, "two", json!({})).body["type"]), "no-room");
    assert_eq!(home.list("vms")[0]["host"], HOME);
    assert_eq!(lender.at("ash").list("vms").len(), 0);
}
