//! What is being replaced stays until its replacement is known to be possible, and is named.

use serde_json::{Value, json};
use shoal_model::image::ImageSpec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::{TaskPhase, TaskSpec, TaskStatus};
use shoal_model::upkeep::Service::{Cordoned, Open};
use shoal_model::{Power, VmSpec};
use shoal_sim::{Sim, minutes, seconds, story, vm};

use crate::pools::{declare, pool, range, status, uids};
use crate::{TRIO, create, losses, plain, slots};

fn task(host: &str, vms: &[(&str, Value)]) -> Value {
    let vms = Vec::from_iter(vms.iter().map(|(name, keys)| vm(name, keys.clone())));
    json!({ "name": "store", "host": host, "vm": vms })
}

async fn apply(sim: &Sim, entry: Value) -> TaskStatus {
    sim.declare::<TaskSpec>("ash", entry).await.unwrap();
    sim.advance(seconds(15)).await;
    sim.task("ash", "store").await.unwrap().status
}

/// `db` outlasts the mistake, and taking that back leaves it as it was.
fn outlasts(host: &'static str, keys: Value, cause: &'static str) {
    story(async move |sim| {
        sim.hosts(&TRIO, 4).await;
        apply(&sim, task("cedar", &[("db", slots(2))])).await;
        let before = uids(&sim).await;
        let stuck = apply(&sim, task(host, &[("db", keys)])).await;
        assert!(stuck.phase == TaskPhase::Waiting && stuck.message.contains(cause), "{stuck:?}");
        assert_eq!(Vec::from_iter(stuck.destroys.iter().map(|loss| &*loss.vm)), ["store.db"]);
        sim.advance(minutes(30)).await;

        let mended = apply(&sim, task("cedar", &[("db", slots(2))])).await;
        assert_eq!((mended.phase, mended.destroys), (TaskPhase::Running, vec![]));
        assert_eq!((uids(&sim).await, sim.times_booted(*before.first().unwrap())), (before, 1));
    });
}

#[test]
fn a_tasks_vm_outlasts_a_mistyped_host() {
    outlasts("ceder", slots(2), "there is no host named ceder");
}

#[test]
fn a_tasks_vm_outlasts_a_size_that_fits_nowhere() {
    outlasts("cedar", slots(200), "stays as it is, since no host would take its replacement");
}

#[test]
fn a_tasks_vm_outlasts_a_move_to_a_host_that_is_too_small() {
    outlasts("birch", slots(5), "birch: has 4 of slots in all");
}

#[test]
fn a_tasks_vm_outlasts_a_mistyped_label() {
    outlasts("cedar", json!({ "requires": { "rak": "a" } }), "lacks the label rak=a");
}

#[test]
fn a_tasks_vm_is_replaced_in_its_own_room_and_after_it_has_gone() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        apply(&sim, task("cedar", &[("db", slots(3))])).await;
        let other = json!({ "host": "cedar", "resources": { "slots": 1 } });
        create(&sim, "ash", "other", other).await;
        let old = sim.get("ash", "store.db").await.unwrap().uid;
        let stuck = apply(&sim, task("cedar", &[("db", slots(4))])).await;
        assert!(stuck.message.ends_with("does not have 4 of slots free"), "{stuck:?}");
        assert_eq!(sim.hosts_running(old), ["cedar"]);

        sim.delete("ash", "other").await.unwrap();
        sim.advance(seconds(10)).await;
        assert_eq!(sim.task("ash", "store").await.unwrap().status.phase, TaskPhase::Running);
        assert!(
            sim.hosts_with_disk(old).is_empty() && sim.events("ash", "queued").await.is_empty()
        );
    });
}

#[test]
fn a_tasks_vm_is_resized_on_its_own_disk_and_outlasts_a_size_that_it_cannot_have() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let sized = |cpu: u64| task("cedar", &[("db", json!({ "cpu": cpu }))]);
        apply(&sim, sized(2)).await;
        let db = sim.get("ash", "store.db").await.unwrap().uid;
        assert_eq!(sim.declare::<TaskSpec>("ash", sized(9000)).await.unwrap().status.destroys, []);
        let stuck = apply(&sim, sized(9000)).await;
        assert!(stuck.message.contains("store.db stays as it is, since it cannot be resized: cpu"));

        let resized = apply(&sim, sized(3)).await;
        assert!(resized.phase == TaskPhase::Running && resized.message.contains("next boot"));
        assert_eq!((sim.size_of(db).cpu, sim.times_booted(db)), (2, 1));
        let mut stopped = sim.get("ash", "store.db").await.unwrap().spec;
        stopped.power = Power::Stopped;
        sim.apply("ash", stopped).await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!((sim.size_of(db).cpu, uids(&sim).await), (3, [db].into()));
    });
}

#[test]
fn a_stop_that_did_not_see_the_resize_of_a_tasks_vm_does_not_cost_its_disk() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let sized = |cpu: u64| task("cedar", &[("db", json!({ "cpu": cpu }))]);
        apply(&sim, sized(2)).await;
        let before = uids(&sim).await;
        sim.isolate(&["birch"]);
        apply(&sim, sized(3)).await;
        // Several edits, so that its side's are the later generations.
        for (power, priority) in [(Power::Stopped, 1), (Power::Running, 2), (Power::Stopped, 3)] {
            let spec = sim.get("birch", "store.db").await.unwrap().spec;
            sim.apply("birch", VmSpec { power, priority, ..spec }).await.unwrap();
        }
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(uids(&sim).await, before);
    });
}

#[test]
fn a_cordon_keeps_a_tasks_vm_since_its_host_would_refuse_the_new_one() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        apply(&sim, task("cedar", &[("db", slots(1))])).await;
        let before = uids(&sim).await;
        sim.set_cordon_state("ash", "cedar", Cordoned).await;
        apply(&sim, task("cedar", &[("db", slots(2))])).await;
        assert_eq!(uids(&sim).await, before);
        sim.set_cordon_state("ash", "cedar", Open).await;
        sim.advance(seconds(10)).await;
        assert!(uids(&sim).await.is_disjoint(&before) && sim.count_on("cedar") == 1);
    });
}

#[test]
fn two_vms_of_a_task_do_not_count_on_the_same_room() {
    story(async |sim| {
        sim.hosts(&["ash", "cedar"], 4).await;
        sim.hosts(&["birch"], 3).await;
        let vms = [("db", slots(2)), ("web", slots(2))];
        apply(&sim, task("cedar", &vms)).await;
        let stuck = apply(&sim, task("birch", &vms)).await;
        assert_eq!(
            losses(&stuck.destroys),
            [
                "store.web on cedar: store.web moves to birch (it stays until its replacement is possible)"
            ]
        );
        assert_eq!((sim.count_on("cedar"), sim.count_on("birch")), (1, 1));
    });
}

fn keeps_every_member(update: Value) {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let sized = |slots: u64| {
            let mut entry = pool(6, "os", json!({ "update": update }));
            entry["template"]["resources"]["slots"] = slots.into();
            entry
        };
        declare(&sim, sized(1)).await;
        let before = uids(&sim).await;
        declare(&sim, sized(200)).await;
        assert_eq!(range(&sim, 30).await.0, 6);
        let stuck = status(&sim).await;
        assert!(stuck.message.contains("has 4 of slots in all"), "{stuck:?}");
        declare(&sim, sized(1)).await;
        assert_eq!(uids(&sim).await, before);
        assert!(status(&sim).await.conditions.iter().all(|one| one.status));
    });
}

#[test]
fn a_template_that_fits_nowhere_takes_down_no_member() {
    keeps_every_member(json!({ "max_unavailable": 3 }));
}

#[test]
fn a_template_that_fits_nowhere_takes_down_no_member_of_a_pool_that_surges() {
    keeps_every_member(json!({ "max_unavailable": 2, "max_surge": 1 }));
}

#[test]
fn a_full_fleet_with_a_queue_still_updates_within_its_bounds() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        let keys = json!({ "update": { "max_unavailable": 2 }, "server_group": { "policy": "soft-anti-affinity" } });
        declare(&sim, pool(6, "os", keys.clone())).await;
        let before = uids(&sim).await;
        create(&sim, "ash", "behind", json!({ "priority": -1, "resources": { "slots": 1 } })).await;
        sim.declare::<PoolSpec>("ash", pool(6, "newer", keys)).await.unwrap();
        assert_eq!(range(&sim, 40).await.0, 4);
        assert!(uids(&sim).await.is_disjoint(&before));
    });
}

#[test]
fn an_anti_affinity_pool_with_a_member_on_every_host_still_updates() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let keys = json!({ "server_group": { "policy": "anti-affinity" } });
        declare(&sim, pool(3, "os", keys.clone())).await;
        let before = uids(&sim).await;
        declare(&sim, pool(3, "newer", keys)).await;
        sim.advance(minutes(1)).await;
        assert!(uids(&sim).await.is_disjoint(&before) && status(&sim).await.ready == 3);
    });
}

#[test]
fn members_that_grow_go_only_as_far_as_there_is_room() {
    story(async |sim| {
        sim.hosts(&["ash"], 6).await;
        let mut entry = pool(4, "os", json!({ "update": { "max_unavailable": 4 } }));
        declare(&sim, entry.clone()).await;
        entry["template"]["resources"]["slots"] = 2.into();
        declare(&sim, entry).await;
        sim.advance(minutes(1)).await;
        let stuck = status(&sim).await;
        assert_eq!((stuck.ready, stuck.updated, stuck.destroys.len()), (4, 2, 2));
    });
}

#[test]
fn a_reply_names_what_its_request_destroys() {
    story(async |sim| {
        sim.hosts(&["ash"], 8).await;
        let image =
            |to: &str| json!({ "name": "base", "version": "1", "refs": { "stand-in": to } });
        sim.declare::<ImageSpec>("ash", image("os")).await.unwrap();
        declare(&sim, pool(3, "base:1", plain())).await;
        assert_eq!(status(&sim).await.destroys, []);
        let scaled = sim.declare::<PoolSpec>("ash", pool(2, "base:1", plain())).await.unwrap();
        assert_eq!(losses(&scaled.status.destroys), ["ci-2 on ash: ci has more than it needs"]);
        sim.advance(seconds(3)).await;
        let remapped = sim.declare::<ImageSpec>("ash", image("newer")).await.unwrap().status;
        let follows = [0, 1].map(|number| format!("ci-{number} on ash: ci follows the catalogue"));
        assert_eq!(losses(&remapped.destroys), follows);

        apply(&sim, task("ash", &[("db", plain()), ("web", plain())])).await;
        let renamed = task("ash", &[("bd", plain()), ("web", plain())]);
        let reply = sim.declare::<TaskSpec>("ash", renamed).await.unwrap().status;
        assert_eq!(losses(&reply.destroys), ["store.db on ash: its task, store, no longer has it"]);
    });
}
