//! Pools: their number, replacement and updates.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use shoal_model::image::ImageSpec;
use shoal_model::pool::{PoolSpec, PoolStatus};
use shoal_model::{Phase, Uid};
use shoal_sim::{Sim, minutes, seconds, story, vm};

use crate::{TRIO, create, plain};

/// The pool `ci`, whose members take a slot each, with `keys` on top.
pub(crate) fn pool(replicas: u64, image: &str, keys: Value) -> Value {
    let template = json!({ "image": image, "cpu": 1, "resources": { "slots": 1 } });
    let mut entry = json!({ "name": "ci", "replicas": replicas, "template": template });
    entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    entry
}

/// Applies it, and gives its members time to boot.
pub(crate) async fn declare(sim: &Sim, entry: Value) {
    sim.declare::<PoolSpec>("ash", entry).await.unwrap();
    sim.advance(seconds(3)).await;
}

pub(crate) async fn status(sim: &Sim) -> PoolStatus {
    sim.pool("ash", "ci").await.unwrap().status
}

pub(crate) async fn uids(sim: &Sim) -> BTreeSet<Uid> {
    sim.list("ash").await.unwrap().iter().map(|vm| vm.uid).collect()
}

/// The fewest VMs that really run, and the most that the pool has, over a time.
pub(crate) async fn range(sim: &Sim, time: u64) -> (usize, usize) {
    let (mut fewest, mut most) = (usize::MAX, 0);
    // Closely at first, since the first members to go may be replaced within one longer step.
    for gap in [seconds(1) / 200; 40].into_iter().chain((0..time * 10).map(|_| seconds(1) / 10)) {
        sim.advance(gap).await;
        let vms = sim.list("ash").await.unwrap();
        let running = vms.iter().filter(|vm| vm.status.phase == Phase::Running);
        fewest = fewest.min(running.filter(|vm| !sim.hosts_running(vm.uid).is_empty()).count());
        most = most.max(vms.iter().filter(|vm| vm.status.phase != Phase::Deleting).count());
    }
    (fewest, most)
}

#[test]
fn a_pool_scales_round_a_taken_name_and_goes_with_its_members() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let own = create(&sim, "ash", "ci-1", plain()).await;
        declare(&sim, pool(4, "os", plain())).await;
        let names =
            async || Vec::from_iter(status(&sim).await.vms.iter().map(|vm| vm.name.to_string()));
        assert_eq!(names().await, ["ci-0", "ci-2", "ci-3", "ci-4"]);
        let before = uids(&sim).await;
        declare(&sim, pool(2, "os", plain())).await;
        assert_eq!(names().await, ["ci-0", "ci-2"]);
        assert!(uids(&sim).await.is_subset(&before));

        sim.retire::<PoolSpec>("birch", "ci", false).await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!(uids(&sim).await, [own].into());
        assert!(sim.pool("ash", "ci").await.is_err());
    });
}

fn rolls_within(surge: usize, unavailable: usize) {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let update = json!({ "update": { "max_surge": surge, "max_unavailable": unavailable } });
        declare(&sim, pool(6, "os", update.clone())).await;
        let before = uids(&sim).await;
        // With a new image, a surge member might be ready before the pull lets any other go.
        let mut entry = pool(6, "os", update);
        entry["template"]["requires"] = json!({ "rack": "a" });
        sim.declare::<PoolSpec>("birch", entry).await.unwrap();
        assert_eq!(range(&sim, 45).await, (6 - unavailable, 6 + surge));
        assert!(uids(&sim).await.is_disjoint(&before));
        assert_eq!(status(&sim).await.updated, 6);
    });
}

#[test]
fn an_update_takes_down_one_at_a_time() {
    rolls_within(0, 1);
}

#[test]
fn an_update_with_a_surge_takes_down_none() {
    rolls_within(2, 0);
}

#[test]
fn an_update_uses_both_of_its_bounds() {
    rolls_within(1, 2);
}

#[test]
fn an_update_that_cannot_start_stops_backs_off_says_why_and_can_be_undone() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, pool(6, "os", plain())).await;
        let before = uids(&sim).await;
        declare(&sim, pool(6, "broken", plain())).await;
        sim.advance(minutes(20)).await;
        assert_eq!(uids(&sim).await.intersection(&before).count(), 5);
        let stalled = status(&sim).await;
        assert!(stalled.message.starts_with("ci-5 failed"), "{stalled:?}");
        assert!(stalled.conditions.iter().all(|one| !one.status), "{stalled:?}");
        // After 1, 2, 4 … 256 s, and then twice after 300 s.
        assert_eq!(sim.events("ash", "member-failed").await.len(), 11);

        declare(&sim, pool(6, "os", plain())).await;
        assert_eq!(uids(&sim).await.intersection(&before).count(), 5);
        assert!(status(&sim).await.conditions.iter().all(|one| one.status));
    });
}

#[test]
fn members_that_keep_restarting_give_their_room_to_a_mended_template() {
    story(async |sim| {
        sim.hosts(&["ash"], 2).await;
        for image in ["broken", "os"] {
            let mut entry = pool(4, image, plain());
            entry["template"]["restart"] = "on-failure".into();
            declare(&sim, entry).await;
            sim.advance(seconds(30)).await;
        }
        let status = status(&sim).await;
        assert_eq!((status.ready, status.updated), (2, 4));
    });
}

#[test]
fn a_change_that_no_vm_would_notice_replaces_none() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, pool(3, "os", plain())).await;
        let before = uids(&sim).await;
        let mut entry = pool(3, "os", json!({ "update": { "max_surge": 2 } }));
        for (key, value) in [
            ("labels", json!({ "team": "ios" })),
            ("priority", json!(3)),
            ("pull_policy", json!("always")),
        ] {
            entry["template"][key] = value;
        }
        declare(&sim, entry).await;
        sim.run_until_quiet().await;
        assert_eq!(uids(&sim).await, before);
        assert!(sim.list("ash").await.unwrap().iter().all(|vm| vm.spec.labels["team"] == "ios"));
    });
}

#[test]
fn on_finish_ends_no_busy_member_and_finished_ones_are_no_failures() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let update = json!({ "update": { "strategy": "on-finish" } });
        declare(&sim, pool(4, "job", update.clone())).await;
        sim.advance(minutes(2)).await;
        declare(&sim, pool(4, "os", update.clone())).await;
        sim.advance(minutes(1)).await;
        assert_eq!(status(&sim).await.updated, 4);
        let (ended, deleted) =
            (sim.events("ash", "shut-down").await, sim.events("ash", "deleted").await);
        let replaced = deleted.iter().filter(|why| why.contains("it has finished"));
        assert!(ended.len() > 12 && replaced.count() == ended.len(), "{deleted:?}");
        assert_eq!(sim.events("ash", "member-failed").await, [""; 0]);

        let before = uids(&sim).await;
        declare(&sim, pool(4, "newer", update)).await;
        sim.run_until_quiet().await;
        assert_eq!(uids(&sim).await, before);
    });
}

#[test]
fn on_finish_replaces_a_member_whose_script_never_began() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        let runners = |image| {
            let mut entry = pool(1, image, json!({ "update": { "strategy": "on-finish" } }));
            entry["template"]["startup"] = json!({ "script": "true" });
            entry
        };
        declare(&sim, runners("mute")).await;
        assert_eq!(status(&sim).await.ready, 0);
        declare(&sim, runners("os")).await;
        sim.advance(seconds(30)).await;
        let PoolStatus { ready, updated, .. } = status(&sim).await;
        assert_eq!((ready, updated), (1, 1));
    });
}

fn outlasts(victim: &str) {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, pool(6, "os", plain())).await;
        let other = TRIO.into_iter().find(|name| *name != victim).unwrap();
        sim.agent(victim).kill();
        sim.declare::<PoolSpec>(other, pool(7, "os", plain())).await.unwrap();
        sim.advance(seconds(8)).await;
        assert_eq!(sim.pool(other, "ci").await.unwrap().status.replicas, 7);
        sim.advance(minutes(4)).await;
        assert_eq!(sim.pool(other, "ci").await.unwrap().status.ready, 7);

        sim.agent(victim).start().await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!(sim.count_on(victim), 0);
    });
}

#[test]
fn a_pool_stays_whole_without_ash() {
    outlasts("ash");
}

#[test]
fn a_pool_stays_whole_without_birch() {
    outlasts("birch");
}

#[test]
fn a_pool_stays_whole_without_cedar() {
    outlasts("cedar");
}

#[test]
fn a_side_that_is_cut_off_takes_down_none_of_the_other_s_members() {
    story(async |sim| {
        sim.hosts(&TRIO, 8).await;
        declare(&sim, pool(6, "os", plain())).await;
        let before = uids(&sim).await;
        sim.isolate(&["cedar"]);
        sim.advance(seconds(10)).await;
        sim.declare::<PoolSpec>("cedar", pool(6, "broken", plain())).await.unwrap();
        sim.advance(minutes(2)).await;
        sim.heal();
        sim.advance(minutes(2)).await;
        assert_eq!(uids(&sim).await.intersection(&before).count(), 5);
    });
}

#[test]
fn members_that_were_made_apart_from_a_deleted_pool_go_too() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, pool(1, "os", plain())).await;
        sim.isolate(&["cedar"]);
        sim.advance(seconds(10)).await;
        sim.declare::<PoolSpec>("cedar", pool(4, "os", plain())).await.unwrap();
        sim.retire::<PoolSpec>("ash", "ci", true).await.unwrap();
        sim.advance(seconds(10)).await;
        assert!(sim.count_on("cedar") >= 3);
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(TRIO.map(|host| sim.count_on(host)), [0; 3]);
    });
}

#[test]
fn a_pool_follows_its_own_reference_and_outlasts_its_version() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let catalogue = async |version: &str, refs: Value| {
            let entry = json!({ "name": "base", "version": version, "refs": refs });
            sim.declare::<ImageSpec>("birch", entry).await.unwrap();
            sim.advance(seconds(30)).await;
        };
        catalogue("1", json!({ "stand-in": "first" })).await;
        declare(&sim, pool(2, "base:1", plain())).await;
        let before = uids(&sim).await;
        catalogue("1", json!({ "stand-in": "first", "tart": "other" })).await;
        assert_eq!(uids(&sim).await, before);
        catalogue("1", json!({ "stand-in": { "id": "second" } })).await;
        assert!(uids(&sim).await.is_disjoint(&before));

        catalogue("2", json!({ "stand-in": "third" })).await;
        sim.retire::<ImageSpec>("cedar", "base:1", false).await.unwrap();
        let before = uids(&sim).await;
        declare(&sim, pool(4, "base:1", plain())).await;
        let scaled = status(&sim).await;
        assert_eq!((scaled.ready, scaled.machine_images[0].id.as_deref()), (4, Some("second")));
        assert!(uids(&sim).await.is_superset(&before));
        let refusal =
            sim.create("ash", vm("late", json!({ "image": "base:1" }))).await.unwrap_err();
        assert_eq!(
            refusal.to_string(),
            "image: the catalogue has no version \"1\" of base; it has 2"
        );
    });
}

#[test]
fn members_that_end_at_once_are_made_ever_more_slowly() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, pool(2, "blink", plain())).await;
        sim.advance(minutes(10)).await;
        let made = sim.events("ash", "placed").await.len();
        assert!((20..60).contains(&made), "{made}");
        assert_eq!(status(&sim).await.message, "its members keep ending within 3s of starting");
        declare(&sim, pool(2, "os", plain())).await;
        assert!(status(&sim).await.conditions.iter().all(|one| one.status));
    });
}

#[test]
fn an_outdated_member_is_still_changed_in_place() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let mut entry = pool(2, "os", json!({ "update": { "strategy": "on-finish" } }));
        declare(&sim, entry.clone()).await;
        (entry["template"]["image"], entry["template"]["priority"]) = (json!("newer"), json!(4));
        declare(&sim, entry).await;
        let vms = sim.list("ash").await.unwrap();
        assert_eq!(
            json!(Vec::from_iter(vms.iter().map(|vm| (&vm.spec.image, vm.spec.priority)))),
            json!([["os", 4], ["os", 4]])
        );
    });
}
