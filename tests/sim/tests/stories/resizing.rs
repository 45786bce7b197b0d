//! Resizing: a VM takes another size at its next boot, on the same disk. Each host has 500 CPUs.

use serde_json::{Value, json};
use shoal_model::task::TaskSpec;
use shoal_model::{Uid, VmSpec};
use shoal_node::{Actor, Create, NodeError};
use shoal_sim::{BackendHealth, Sim, seconds, story, vm};

use crate::pools::{declare, pool, uids};
use crate::{TRIO, create, plain, shown, status};

fn on_cedar(cpu: u64) -> Value {
    json!({ "host": "cedar", "cpu": cpu })
}

/// The VM as it is, with `keys` on top.
async fn edited(sim: &Sim, name: &str, keys: Value) -> VmSpec {
    let mut entry = sim.get("ash", name).await.unwrap().spec.to_value();
    entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    VmSpec::from_value(entry).unwrap()
}

async fn edit(sim: &Sim, name: &str, keys: Value) {
    sim.apply("ash", edited(sim, name, keys).await).await.unwrap();
    sim.advance(seconds(2)).await;
}

/// Why an edit is refused. Its dry run must say the same, and neither may change the VM.
async fn refusal(sim: &Sim, name: &str, keys: Value) -> String {
    let (spec, before) = (edited(sim, name, keys).await, sim.get("ash", name).await.unwrap());
    let (trial, how) = (spec.clone(), Create { dry_run: true, ..Create::default() });
    let dry = sim
        .ask("ash", async |node| node.admission.vms.apply(Actor::Agent, trial, how).await)
        .await
        .unwrap_err();
    let real = sim.apply("ash", spec).await.unwrap_err();
    assert_eq!(dry.to_string(), real.to_string());
    assert_eq!(sim.get("ash", name).await.unwrap().generation, before.generation);
    real.to_string()
}

async fn reboot(sim: &Sim, name: &str) {
    edit(sim, name, json!({ "power": "stopped" })).await;
    edit(sim, name, json!({ "power": "running" })).await;
}

/// The CPUs that cedar is seen to have booked, and those that the VM really has.
fn cpus(sim: &Sim, uid: Uid) -> (u64, u64) {
    let host = sim.agent("ash").node().queries.hosts.get(&"cedar".parse().unwrap()).unwrap();
    (host.status.used.cpu, sim.size_of(uid).cpu)
}

async fn waits_for(sim: &Sim, name: &str) -> Option<String> {
    status(sim, "ash", name).await.pending_resize().map(|condition| condition.reason.clone())
}

#[test]
fn a_vm_grows_at_its_next_boot_and_its_room_is_booked_from_the_edit_on() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let db = create(&sim, "ash", "db", on_cedar(100)).await;
        edit(&sim, "db", json!({ "cpu": 400, "memory": "3GiB", "disk": "20GiB" })).await;
        let waiting = status(&sim, "birch", "db").await;
        assert_eq!(
            waiting.pending_resize().unwrap().message,
            "it gets cpu = 400, memory = 3GiB, disk = 20GiB at its next boot; \
             run `shoal stop db`, then `shoal start db`"
        );
        assert_eq!((waiting.assigned_cpu, cpus(&sim, db)), (Some(100), (400, 100)));

        sim.agent("cedar").kill();
        sim.agent("cedar").start().await.unwrap();
        create(&sim, "cedar", "late", on_cedar(101)).await;
        assert_eq!(shown(&sim, "ash", "late").await, "pending: no-room");
        assert_eq!(sim.times_booted(db), 1);
        sim.delete("ash", "late").await.unwrap();

        reboot(&sim, "db").await;
        sim.run_until_quiet().await;
        let size = sim.size_of(db);
        assert_eq!((size.cpu, size.memory_mib, size.disk_mib), (400, 3072, 20_480));
        assert_eq!((waits_for(&sim, "db").await, sim.times_booted(db)), (None, 2));
        assert_eq!(status(&sim, "birch", "db").await.assigned_cpu, Some(400));
        assert_eq!(sim.events("ash", "resized").await.len(), 1);
    });
}

#[test]
fn a_vm_that_shrinks_keeps_its_room_until_it_has_booted_and_the_queue_then_gets_it() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let db = create(&sim, "ash", "db", on_cedar(400)).await;
        create(&sim, "birch", "next", on_cedar(300)).await;
        edit(&sim, "db", json!({ "cpu": 100 })).await;
        edit(&sim, "db", json!({ "power": "stopped" })).await;
        assert_eq!(cpus(&sim, db), (400, 400));

        // The boot has begun, and nothing says that the old guest is gone.
        sim.agent("cedar").set_health(BackendHealth::Down);
        sim.apply("ash", edited(&sim, "db", json!({ "power": "running" })).await).await.unwrap();
        sim.advance(seconds(3)).await;
        assert_eq!(cpus(&sim, db), (400, 400));
        assert_eq!(shown(&sim, "ash", "next").await, "pending: no-room");

        sim.agent("cedar").set_health(BackendHealth::Well);
        sim.advance(seconds(10)).await;
        assert_eq!(shown(&sim, "ash", "next").await, "running: running");
        assert_eq!(cpus(&sim, db), (400, 100));
        sim.run_until_quiet().await;
    });
}

#[test]
fn a_size_that_is_taken_back_before_a_boot_frees_its_room() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let db = create(&sim, "ash", "db", json!({ "host": "cedar", "disk": "20GiB" })).await;
        edit(&sim, "db", json!({ "cpu": 500, "disk": "900GiB" })).await;
        create(&sim, "birch", "next", on_cedar(300)).await;
        edit(&sim, "db", json!({ "cpu": 1, "disk": "20GiB" })).await;
        assert_eq!(shown(&sim, "ash", "next").await, "running: running");
        assert_eq!((waits_for(&sim, "db").await, cpus(&sim, db)), (None, (301, 1)));
        sim.run_until_quiet().await;
    });
}

#[test]
fn an_edit_that_cannot_be_carried_out_is_refused_with_the_reason() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        create(&sim, "ash", "db", json!({ "host": "cedar", "cpu": 100, "disk": "20GiB" })).await;
        create(&sim, "ash", "other", on_cedar(350)).await;
        assert_eq!(
            refusal(&sim, "db", json!({ "cpu": 200 })).await,
            "cpu: cedar has no room: the VM needs 100 CPUs more, and the host has 50 CPUs free; \
             ask for less, or make room there"
        );
        let memory = refusal(&sim, "db", json!({ "cpu": 2, "memory": "2PiB" })).await;
        assert!(memory.starts_with("memory: cedar has no room"), "{memory}");
        for disk in [json!("19GiB"), Value::Null] {
            assert_eq!(
                refusal(&sim, "db", json!({ "disk": disk })).await,
                "disk: a disk cannot shrink, and this one has 20GiB; give at least that"
            );
        }
        sim.agent("cedar").set_health(BackendHealth::Down);
        let silent = refusal(&sim, "db", json!({ "cpu": 101 })).await;
        assert!(silent.contains("stand-in on cedar: the back end did not answer"), "{silent}");
        sim.agent("cedar").kill();
        let away = refusal(&sim, "db", json!({ "cpu": 101 })).await;
        assert!(away.contains("its host, cedar, does not answer"), "{away}");
    });
}

#[test]
fn a_dry_run_holds_no_room() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        create(&sim, "ash", "db", on_cedar(100)).await;
        let (spec, how) = (vm("db", on_cedar(500)), Create { dry_run: true, ..Create::default() });
        let (plan, _) = sim
            .ask("ash", async |node| node.admission.vms.apply(Actor::Agent, spec, how).await)
            .await
            .unwrap();
        assert_eq!(plan.value.status.pending_resize().unwrap().reason, "next-boot");
        let next = sim.create("ash", vm("next", on_cedar(400))).await.unwrap().value;
        assert_eq!(next.status.host.as_deref(), Some("cedar"));
    });
}

#[test]
fn of_two_resizes_or_a_resize_and_a_placement_that_race_for_the_same_room_one_gets_it() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let one = create(&sim, "ash", "one", on_cedar(100)).await;
        create(&sim, "ash", "two", on_cedar(100)).await;
        let (first, second) = tokio::join!(
            sim.apply("ash", vm("one", on_cedar(300))),
            sim.apply("birch", vm("two", on_cedar(300)))
        );
        let refused = Vec::from_iter([first, second].into_iter().filter_map(Result::err));
        assert!(matches!(refused[..], [NodeError::Invalid(_)]), "{refused:?}");
        sim.advance(seconds(2)).await;
        assert_eq!(cpus(&sim, one).0, 400);

        let larger = sim.get("ash", "one").await.unwrap().spec.cpu.unwrap().0 + 100;
        let (resize, placement) = tokio::join!(
            sim.apply("ash", vm("one", on_cedar(larger))),
            sim.create("birch", vm("three", on_cedar(100)))
        );
        assert_ne!(resize.is_ok(), placement.unwrap().value.status.host.is_some());
        sim.run_until_quiet().await;
        assert_eq!(cpus(&sim, one).0, 500);
    });
}

#[test]
fn an_edit_that_finds_its_room_gone_waits_and_the_vm_boots_at_its_old_size() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let db = create(&sim, "ash", "db", on_cedar(100)).await;
        // It says that it has room, and then does not hear of the edit until it has none.
        sim.agent("cedar").set_disk_full(true);
        edit(&sim, "db", json!({ "cpu": 400 })).await;
        sim.isolate(&["cedar"]);
        sim.advance(seconds(10)).await;
        sim.agent("cedar").set_disk_full(false);
        create(&sim, "cedar", "rival", on_cedar(300)).await;
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(waits_for(&sim, "db").await.as_deref(), Some("no-room"));
        assert_eq!(
            sim.events("ash", "resize-blocked").await,
            ["cpu = 400 waits: cedar has no room for it yet"]
        );

        reboot(&sim, "db").await;
        assert_eq!(shown(&sim, "ash", "db").await, "running: running");
        assert_eq!(cpus(&sim, db), (400, 100));

        sim.delete("ash", "rival").await.unwrap();
        sim.advance(seconds(2)).await;
        assert_eq!(waits_for(&sim, "db").await.as_deref(), Some("next-boot"));
        reboot(&sim, "db").await;
        assert_eq!((cpus(&sim, db), sim.times_booted(db)), ((400, 400), 3));
        sim.run_until_quiet().await;
    });
}

async fn adopt_while_resizing(sim: &Sim, old: u64, new: u64) {
    sim.hosts(&TRIO, 4).await;
    let db = create(sim, "ash", "db", on_cedar(old)).await;
    edit(sim, "db", json!({ "cpu": new })).await;
    sim.agent("cedar").kill();
    sim.rejoin("cedar").await;
    sim.advance(seconds(10)).await;
    create(sim, "cedar", "late", on_cedar(101)).await;
    assert_eq!(shown(sim, "ash", "late").await, "pending: no-room");
    assert_eq!(cpus(sim, db), (400, old));
    sim.delete("ash", "late").await.unwrap();
    reboot(sim, "db").await;
    sim.run_until_quiet().await;
    assert_eq!((cpus(sim, db), waits_for(sim, "db").await), ((new, new), None));
}

#[test]
fn a_new_member_that_adopts_a_vm_books_the_larger_size_that_it_waits_for() {
    story(async |sim| adopt_while_resizing(&sim, 100, 400).await);
}

#[test]
fn a_new_member_that_adopts_a_vm_books_the_larger_size_that_it_still_has() {
    story(async |sim| adopt_while_resizing(&sim, 400, 100).await);
}

#[test]
fn a_restart_is_a_boot_too() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let keys = json!({ "host": "cedar", "image": "job", "restart": "always" });
        let job = create(&sim, "ash", "job", keys).await;
        edit(&sim, "job", json!({ "cpu": 8 })).await;
        sim.advance(seconds(60)).await;
        assert_eq!((cpus(&sim, job), waits_for(&sim, "job").await), ((8, 8), None));
    });
}

#[test]
fn a_queued_vm_simply_takes_the_new_size() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let keys = json!({ "host": "cedar", "cpu": 900, "disk": "90GiB" });
        let db = create(&sim, "birch", "db", keys).await;
        assert_eq!(shown(&sim, "ash", "db").await, "pending: too-large");
        edit(&sim, "db", json!({ "cpu": 9, "disk": "9GiB" })).await;
        assert_eq!((cpus(&sim, db), waits_for(&sim, "db").await), ((9, 9), None));
        assert_eq!((sim.size_of(db).disk_mib, sim.times_booted(db)), (9216, 1));
        sim.run_until_quiet().await;
    });
}

#[test]
fn a_member_is_resized_only_through_its_owner_and_a_pool_replaces_it() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, pool(1, "os", plain())).await;
        let before = uids(&sim).await;
        assert_eq!(
            refusal(&sim, "ci-0", json!({ "memory": "3GiB" })).await,
            "memory: ci-0 is a member of the pool ci; change the pool's template, which replaces \
             its members"
        );
        declare(&sim, pool(1, "os", json!({ "template": { "image": "os", "cpu": 2 } }))).await;
        sim.advance(seconds(60)).await;
        assert!(uids(&sim).await.is_disjoint(&before));

        let task = json!({ "name": "edge", "host": "cedar", "vm": [{ "name": "db", "cpu": 1 }] });
        sim.declare::<TaskSpec>("ash", task).await.unwrap();
        sim.advance(seconds(3)).await;
        let vms = sim.list("ash").await.unwrap();
        let name = &vms.iter().find(|vm| vm.status.task.is_some()).unwrap().spec.name;
        let cause = refusal(&sim, name, json!({ "cpu": 2 })).await;
        assert!(cause.ends_with("belongs to the task edge; change it in the task"), "{cause}");
    });
}
