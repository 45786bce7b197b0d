//! What is lent, and how VMs fare on it.

use serde_json::json;

use super::{Guest, HOME, QUOTA, await_all_on, await_status, borrower, lend, status};
use crate::harness::{Cluster, assert_has, eventually, shoal, sim_with_cpus, text};

#[test]
fn cheapest_sends_vms_to_an_offer_until_its_quota_is_used() {
    let mut lender = Cluster::of(&["ash", "birch"], &sim_with_cpus(3));
    let (cluster, home) = borrower(8);
    lend(&lender, &cluster, &format!("{QUOTA} --price cpu=0.25 --label site=lab --image xcode"));
    let host = home.json("get host spare");
    assert_eq!(
        json!([
            host["labels"],
            host["prices"],
            host["status"]["images"],
            host["status"]["capacity"]["cpu"]
        ]),
        json!([{ "site": "lab" }, { "cpu": 0.25 }, ["xcode"], 4])
    );
    await_status(&lender.at("birch"), json!({ "phase": "accepted", "link": "created" }));

    // The quota has room for it, and no one host of the lender has.
    assert_eq!(status(&home)["largest"]["cpu"], 3);
    assert_has(text(&home.create("wide --cpu 4 --host spare")["message"]), "fits has 3 CPUs");
    home.remove("wide");
    for (name, host) in
        [("a", "spare"), ("b", "spare"), ("c", "spare"), ("d", "spare"), ("e", HOME)]
    {
        home.ok(&format!("run {name} --cpu 1"));
        assert_eq!(home.wait(name, "running")["host"], host);
    }
    await_status(&lender.at("ash"), json!({ "vms": 4, "largest": null }));
    assert_eq!(lender["ash"].simulated().len() + lender["birch"].simulated().len(), 4);
    assert_has(home.ok("logs a"), "is simulated");
    assert_has(home.ok("get offers"), "4/4");

    // Whichever agent it was talking to, it goes on with the other.
    for (dead, vm) in [("ash", "a"), ("birch", "b")] {
        lender.kill(dead);
        home.ok(&format!("stop {vm}"));
        let alive = lender.at(if dead == "ash" { "birch" } else { "ash" });
        let stopped = || alive.list("vms").iter().filter(|one| one["power"] == "stopped").count();
        eventually("the lender has the stop", || (stopped() == 1).then_some(()));
        lender.start(dead);
        home.wait(vm, "stopped");
        home.ok(&format!("start {vm}"));
        home.wait(vm, "running");
        eventually("the lender has the start", || (stopped() == 0).then_some(()));
    }
    home.remove("a");
    await_status(&lender.at("ash"), json!({ "vms": 3 }));
}

#[test]
fn the_quota_holds_under_concurrent_creates_through_every_agent() {
    let agents = ["ash", "birch", "cedar"];
    let (mut lender, (cluster, _)) = (Cluster::of(&agents, &sim_with_cpus(16)), borrower(1));
    lend(&lender, &cluster, QUOTA);
    let guest = Guest::of(&lender, &cluster, "spare");
    // Each VM is asked for twice, at two agents.
    let replies: Vec<_> = std::thread::scope(|scope| {
        let guest = &guest;
        let create = |at: usize| {
            scope.spawn(move || guest.create(agents[at % 3], &format!("v{}", at / 2), json!({})))
        };
        Vec::from_iter((0..18).map(create)).into_iter().map(|one| one.join().unwrap()).collect()
    });
    let (taken, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 200);
    assert_eq!(taken.len(), 8, "{replies:#?}");
    assert!(
        refused.iter().all(|reply| reply.body["type"] == "urn:shoal:problem:no-room"),
        "{refused:#?}"
    );
    for agent in agents {
        await_status(&lender.at(agent), json!({ "vms": 4 }));
    }
    let running = || agents.iter().map(|agent| lender[agent].simulated().len()).sum::<usize>();
    eventually("four VMs run", || (running() == 4).then_some(()));

    // One of them admitted those, and whichever takes its place counts them too.
    for (dead, asked) in [("ash", "birch"), ("birch", "cedar"), ("cedar", "ash")] {
        lender.kill(dead);
        let reply = Guest::of(&lender, &cluster, "spare").create(asked, "late", json!({}));
        assert_eq!(reply.body["type"], "urn:shoal:problem:no-room", "{reply:?}");
        lender.start(dead);
    }
}

/// S6. A share of each host by itself would come to no slot at all.
#[test]
fn a_share_is_taken_of_all_hosts_together() {
    let keys = "plugin = 'sim'\ncapacity = { cpu = 8, memory = '16GiB', slots = 2 }";
    let remotes: String = (0..10).map(|at| format!("[remotes.mac-{at}]\n{keys}\n")).collect();
    let (lender, (cluster, home)) = (Cluster::of(&["ash"], &remotes), borrower(1));
    let ash = lender.at("ash");
    ash.fails("offer create spare --share 101%", "share: 101% is more than the cluster has");
    assert_eq!(ash.list("offers").len(), 0);
    lend(&lender, &cluster, "--share 30%");
    ash.fails("offer create more --share 71", "share: other offers lend 30% already");

    let capacity = json!({ "cpu": 24, "memory_mib": 48 << 10, "disk_mib": 0, "slots": 6 });
    assert_eq!(status(&ash)["capacity"], capacity);
    assert_eq!(home.json("get host spare")["status"]["capacity"], capacity);
    for at in 0..6 {
        home.ok(&format!("run job-{at} --cpu 1 --memory 1GiB --resource slots=1"));
    }
    (0..6).for_each(|at| assert_eq!(home.wait(&format!("job-{at}"), "running")["host"], "spare"));
    assert_eq!(home.create("job-6 --cpu 1 --memory 1GiB --resource slots=1")["reason"], "no-room");
}

#[test]
fn a_vm_that_the_lender_has_no_room_for_after_all_goes_elsewhere() {
    let keys = format!("{}settings.full = true", sim_with_cpus(8));
    let (lender, (cluster, home)) = (Cluster::of(&["ash"], &keys), borrower(8));
    lend(&lender, &cluster, &format!("{QUOTA} --price cpu=0.25"));
    home.ok("run web --cpu 1");
    assert_eq!(home.wait("web", "running")["host"], HOME);
    assert_has(home.ok("get events web"), "the lender has no room for it after all");
    assert_eq!(lender.at("ash").list("vms").len(), 0);
}

#[test]
fn peer_passes_the_conformance_suite() {
    let lender = Cluster::of(&["ash"], "capacity = { cpu = 64, memory = '1TiB' }\n[providers.sim]");
    let (cluster, url) = (Cluster::of(&[HOME], ""), lender["ash"].url());
    let ticket = lender.at("ash").ok("offer create spare --share 50 --open-option sim.fail");
    cluster[HOME].locally().ok(&format!("offer import --no-reload {ticket}"));
    let token = cluster[HOME].dir.join("offers/spare/token");
    let plan = format!(
        "[provider]\nsettings.endpoints = ['{url}']\nallow.origins = ['{url}']\n\
         secrets.token.file = {token:?}\ntls.ca = {:?}\n\
         [vm]\ncpu = 1\n[failing_vm]\noptions.peer.sim.fail = 'no disk'\n",
        lender.ca()
    );
    assert_has(shoal().input(plan).ok("plugin test peer -f -"), "17 passed, 0 failed, 4 skipped");
    assert_eq!(lender["ash"].simulated().len(), 0);
}

#[test]
fn a_lost_host_leaves_the_share_and_its_pool_members_are_made_again() {
    let mut lender = Cluster::of(&["ash", "birch"], &sim_with_cpus(2));
    lender.add("cedar", &sim_with_cpus(4));
    let cluster = Cluster::of(&[HOME], "");
    let (home, ash) = (cluster.at(HOME), lender.at("ash"));
    lend(&lender, &cluster, "--share 100");
    home.apply("[[pool]]\nname = 'wide'\nreplicas = 1\ntemplate = { cpu = 3, memory = '64MiB' }");
    let first = await_all_on(&home, "spare", 1).remove(0);

    ash.ok("cluster set lost_after=10s");
    lender.kill("cedar");
    eventually("the share shrinks", || {
        let capacity = status(&ash)["capacity"].take();
        (capacity["cpu"] == 4 && capacity["memory_mib"] == 2 << 20).then_some(())
    });
    eventually("the pool makes another", || {
        home.list("vms").into_iter().find(|vm| vm["uid"] != first["uid"])
    });
}

#[test]
fn a_vm_that_is_being_deleted_still_counts_against_the_quota() {
    let mut lender = Cluster::of(&["ash", "birch"], "");
    lender.add("cedar", &sim_with_cpus(8));
    let (cluster, _) = borrower(1);
    lend(&lender, &cluster, "--quota cpu=1,memory=1GiB");
    let guest = Guest::of(&lender, &cluster, "spare");
    assert_eq!(guest.create("ash", "web", json!({})).status, 200);
    eventually("it runs", || (lender["cedar"].simulated().len() == 1).then_some(()));
    lender.kill("cedar");
    lender.add("dale", &sim_with_cpus(8));
    let guest = Guest::of(&lender, &cluster, "spare");
    eventually("it is deleted", || {
        (guest.call("ash", "DELETE loan/t/vms/web", "").status == 200).then_some(())
    });
    assert_has(
        text(&guest.create("ash", "web", json!({})).body["detail"]),
        "the quota does not have",
    );
}

#[test]
fn a_lent_vm_whose_provider_cannot_stop_it_is_left_running() {
    let keys = format!("{}\nsettings.cannot_stop = true", sim_with_cpus(8));
    let (lender, (cluster, _)) = (Cluster::of(&["ash"], &keys), borrower(1));
    lend(&lender, &cluster, QUOTA);
    let guest = Guest::of(&lender, &cluster, "spare");
    assert_eq!(guest.create("ash", "a", json!({})).status, 200);
    await_all_on(&lender.at("ash"), "ash", 1);
    for deed in ["stop", "start?boot=1"] {
        let reply = guest.call("ash", &format!("POST loan/t/vms/a/{deed}"), "");
        assert_eq!(reply.status, 422, "{deed}");
        assert_has(text(&reply.body["detail"]), "sim cannot stop a VM");
    }
    assert_eq!(lender.at("ash").list("vms")[0]["generation"], 1);
}
