//! Tasks, and hosts that are away from them.

use serde_json::{Value, json};
use shoal_model::Power;
use shoal_model::task::{TaskPhase, TaskSpec, TaskStatus};
use shoal_sim::{Sim, minutes, seconds, story};

use crate::TRIO;

fn task(host: &str, vms: &[&str]) -> Value {
    let vms: Vec<_> = vms.iter().map(|name| json!({ "name": name, "image": "os" })).collect();
    json!({ "name": "shop", "host": host, "vm": vms })
}

async fn declare(sim: &Sim, entry: Value) -> TaskStatus {
    sim.declare::<TaskSpec>("ash", entry).await.unwrap();
    sim.advance(seconds(4)).await;
    status(sim).await
}

async fn status(sim: &Sim) -> TaskStatus {
    sim.task("ash", "shop").await.unwrap().status
}

fn holding(status: &TaskStatus) -> Vec<&str> {
    status.conditions.iter().filter(|one| one.status).map(|one| &*one.kind).collect()
}

#[test]
fn a_task_waits_for_its_host_and_never_shows_a_silent_one_as_running() {
    story(async |sim| {
        sim.hosts(&TRIO[..2], 4).await;
        let early = declare(&sim, task("cedar", &["till"])).await;
        assert_eq!(
            (early.phase, holding(&early), early.observed_generation),
            (TaskPhase::Waiting, vec!["prepared"], 0)
        );
        sim.hosts(&["cedar"], 4).await;
        let running = status(&sim).await;
        assert_eq!(holding(&running), ["prepared", "online", "distributed", "available"]);
        assert_eq!((running.phase, running.observed_generation), (TaskPhase::Running, 1));

        sim.isolate(&["cedar"]);
        sim.advance(minutes(10)).await;
        let away = status(&sim).await;
        assert_eq!(
            (away.phase, holding(&away)),
            (TaskPhase::Waiting, vec!["prepared", "distributed"])
        );
        let changed = declare(&sim, task("cedar", &["door", "till"])).await;
        assert_eq!(
            (changed.observed_generation, &changed.resources_hash),
            (1, &running.resources_hash)
        );

        sim.heal();
        sim.run_until_quiet().await;
        let back = status(&sim).await;
        assert_eq!(
            (back.phase, back.observed_generation, sim.count_on("cedar")),
            (TaskPhase::Running, 2, 2)
        );
        assert_ne!(back.resources_hash, running.resources_hash);
        let reordered = declare(&sim, task("cedar", &["till", "door"])).await;
        assert_eq!(
            (reordered.observed_generation, reordered.resources_hash),
            (3, back.resources_hash)
        );
    });
}

#[test]
fn drift_is_repaired_and_a_dropped_member_is_removed() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, task("cedar", &["till", "door", "safe"])).await;
        let get = async |name: &str| sim.get("ash", &format!("shop.{name}")).await.unwrap();
        let (mut till, door, mut safe) = (get("till").await, get("door").await, get("safe").await);
        (till.spec.power, till.spec.priority, safe.spec.power) =
            (Power::Stopped, 9, Power::Stopped);
        sim.apply("birch", till.spec).await.unwrap();
        sim.delete("birch", "shop.door").await.unwrap();
        sim.lose_vm(safe.uid);
        // The stand-in is asked about a running VM only when its goal changes.
        sim.apply("birch", safe.spec).await.unwrap();
        sim.advance(seconds(10)).await;
        let now = [get("till").await, get("door").await, get("safe").await];
        assert_eq!(
            [now[0].uid == till.uid, now[1].uid == door.uid, now[2].uid == safe.uid],
            [true, false, false]
        );
        assert_eq!((now[0].spec.priority, status(&sim).await.phase), (0, TaskPhase::Running));

        assert_eq!(declare(&sim, task("cedar", &["till"])).await.phase, TaskPhase::Running);
        assert_eq!((sim.count_on("cedar"), sim.hosts_running(till.uid).len()), (1, 1));
    });
}

#[test]
fn a_failed_vm_fails_its_task_and_keeps_its_disk() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let mut entry = task("cedar", &["till"]);
        entry["vm"][0]["image"] = "broken".into();
        let failed = declare(&sim, entry).await;
        assert_eq!(
            (failed.phase, failed.members[0].exists, failed.members[0].ready),
            (TaskPhase::Failed, true, false)
        );
        assert_eq!(failed.members[0].events.last().unwrap().reason, "failed");
        let uid = sim.get("ash", "shop.till").await.unwrap().uid;
        sim.run_until_quiet().await;
        assert_eq!(sim.hosts_with_disk(uid), ["cedar"]);
        assert_eq!(declare(&sim, task("cedar", &["till"])).await.phase, TaskPhase::Running);
    });
}

fn moves_without(away: &str, after_its_loss: [usize; 2]) {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, task("cedar", &["till"])).await;
        sim.isolate(&[away]);
        sim.advance(seconds(10)).await;
        let moving = declare(&sim, task("birch", &["till"])).await;
        assert_eq!(["cedar", "birch"].map(|host| sim.count_on(host)), [1, 0]);
        assert!(!holding(&moving).contains(&"distributed"));
        sim.advance(minutes(4)).await;
        assert_eq!(["cedar", "birch"].map(|host| sim.count_on(host)), after_its_loss);
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(["cedar", "birch"].map(|host| sim.count_on(host)), [0, 1]);
        assert_eq!(status(&sim).await.phase, TaskPhase::Running);
    });
}

#[test]
fn a_move_from_a_host_that_is_away_leaves_nothing_behind() {
    moves_without("cedar", [1, 1]);
}

#[test]
fn a_move_to_a_host_that_is_away_waits_for_it() {
    moves_without("birch", [1, 0]);
}

fn is_cleaned_after_delete(force: bool) {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, task("cedar", &["till"])).await;
        sim.agent("cedar").kill();
        sim.retire::<TaskSpec>("ash", "shop", force).await.unwrap();
        sim.advance(minutes(30)).await;
        let left = sim.task("birch", "shop").await.ok().map(|task| task.status.message);
        let waits = "cedar is lost; wait for it, or run `shoal delete task shop --force`";
        assert_eq!(left.as_deref(), (!force).then_some(waits));

        sim.agent("cedar").start().await.unwrap();
        sim.run_until_quiet().await;
        assert!(sim.count_on("cedar") == 0 && sim.task("ash", "shop").await.is_err());
    });
}

#[test]
fn a_delete_waits_for_its_host() {
    is_cleaned_after_delete(false);
}

#[test]
fn a_forced_delete_does_not_wait_and_the_host_is_still_cleaned() {
    is_cleaned_after_delete(true);
}

#[test]
fn a_host_that_is_cut_off_keeps_its_task_s_pool_going_even_through_a_restart() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        let template = json!({ "image": "job", "resources": { "slots": 1 } });
        let mut entry = task("cedar", &[]);
        entry["pool"] = json!([{ "name": "jobs", "template": template }]);
        declare(&sim, entry).await;
        sim.isolate(&["cedar"]);
        for _ in 0..8 {
            sim.agent("cedar").kill();
            sim.agent("cedar").start().await.unwrap();
            let before = sim.events("cedar", "running").await.len();
            sim.advance(minutes(2)).await;
            assert!(sim.events("cedar", "running").await.len() >= before + 2);
        }
    });
}

#[test]
fn a_vm_that_the_old_host_made_while_away_does_not_displace_the_new_host_s() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, task("cedar", &["till"])).await;
        sim.isolate(&["cedar"]);
        sim.advance(seconds(10)).await;
        sim.delete("cedar", "shop.till").await.unwrap();
        sim.advance(seconds(10)).await;
        declare(&sim, task("birch", &["till"])).await;
        sim.advance(minutes(4)).await;
        let uid = sim.get("ash", "shop.till").await.unwrap().uid;
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!((sim.hosts_running(uid), sim.count_on("cedar")), (vec!["birch".into()], 0));
    });
}

#[test]
fn a_deleted_task_can_be_forced_after_another_has_taken_its_name() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, task("cedar", &["till"])).await;
        sim.agent("cedar").kill();
        sim.retire::<TaskSpec>("ash", "shop", false).await.unwrap();
        declare(&sim, task("birch", &["till"])).await;
        let tasks = sim.objects::<TaskSpec>("ash").await.unwrap();
        let old = tasks.iter().find(|task| task.status.phase == TaskPhase::Deleting).unwrap();
        assert!(old.status.message.contains(&format!("delete task {} --force", old.spec.name)));
        sim.retire::<TaskSpec>("ash", &old.spec.name, true).await.unwrap();
        sim.advance(seconds(10)).await;
        assert_eq!(sim.objects::<TaskSpec>("ash").await.unwrap().len(), 1);
        assert_eq!(status(&sim).await.phase, TaskPhase::Running);
    });
}

#[test]
fn a_host_that_joins_again_keeps_what_it_finds_and_makes_what_it_lacks() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, task("cedar", &["till", "door"])).await;
        let uid = async |name| sim.get("ash", name).await.unwrap().uid;
        let (till, door) = (uid("shop.till").await, uid("shop.door").await);
        sim.agent("cedar").kill();
        sim.lose_vm(door);
        sim.advance(minutes(5)).await;
        sim.rejoin("cedar").await;
        sim.advance(minutes(5)).await;
        assert_eq!((uid("shop.till").await == till, uid("shop.door").await == door), (true, false));
        assert_eq!(status(&sim).await.phase, TaskPhase::Running);
    });
}
