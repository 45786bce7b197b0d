//! Busy VMs finish: in a scale-down, an update and a healed partition.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use shoal_model::pool::{PoolSpec, PoolStatus};
use shoal_model::task::TaskSpec;
use shoal_model::upkeep::{Fate, Service};
use shoal_model::{Phase, Uid};
use shoal_sim::{BackendHealth, Sim, minutes, seconds, story};

use crate::pools::{declare, pool, status, uids};
use crate::{TRIO, create_on, losses, plain, replaceable, shown};

/// Its members are busy for ever, from when they run.
fn on_finish(replicas: u64, image: &str) -> Value {
    pool(replicas, image, json!({ "update": { "strategy": "on-finish" } }))
}

/// A rolling pool whose members are busy for the minute that their script takes.
fn jobs(replicas: u64, image: &str) -> Value {
    let mut entry = pool(replicas, image, plain());
    entry["template"]["startup"] = json!({ "script": "work", "then": "delete" });
    entry
}

fn all_run(sim: &Sim, uids: &BTreeSet<Uid>) -> bool {
    uids.iter().all(|uid| sim.hosts_running(*uid).len() == 1 && sim.times_booted(*uid) == 1)
}

async fn running(sim: &Sim) -> BTreeSet<Uid> {
    uids(sim).await.into_iter().filter(|uid| !sim.hosts_running(*uid).is_empty()).collect()
}

#[test]
fn a_scale_down_takes_the_unstarted_and_lets_the_busy_finish() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        declare(&sim, jobs(5, "os")).await;
        let busy = running(&sim).await;
        let reply = sim.declare::<PoolSpec>("birch", jobs(1, "os")).await.unwrap().status;
        let named = Vec::from_iter(reply.destroys.iter().map(|loss| (&*loss.vm, loss.busy)));
        assert_eq!(named, [("ci-1", true), ("ci-2", true)]);

        sim.advance(seconds(50)).await;
        assert!(busy.len() == 3 && all_run(&sim, &busy) && uids(&sim).await == busy);
        assert!(status(&sim).await.message.ends_with("busy ones finish first"));
        sim.advance(seconds(15)).await;
        let left = uids(&sim).await;
        assert!(left.len() == 1 && left.is_disjoint(&busy));
    });
}

#[test]
fn a_scale_down_takes_idle_members_whatever_their_numbers() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let mut entry = on_finish(2, "sluggish");
        entry["template"]["startup"] = json!({ "script": "work" });
        declare(&sim, entry.clone()).await;
        sim.advance(minutes(11)).await;
        sim.delete("ash", "ci-0").await.unwrap();
        sim.advance(seconds(5)).await;
        entry["replicas"] = 1.into();
        declare(&sim, entry).await;
        assert_eq!(Vec::from_iter(status(&sim).await.vms.iter().map(|vm| &*vm.name)), ["ci-1"]);
    });
}

#[test]
fn a_rolling_update_waits_for_a_job_but_not_for_a_server() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, jobs(3, "os")).await;
        let busy = uids(&sim).await;
        declare(&sim, jobs(3, "newer")).await;
        sim.advance(seconds(45)).await;
        assert!(all_run(&sim, &busy));

        let servers = |image| {
            let mut entry = jobs(3, image);
            entry["template"]["startup"]["then"] = "keep".into();
            entry
        };
        declare(&sim, servers("os")).await;
        sim.advance(seconds(15)).await;
        let serving = uids(&sim).await;
        assert!(serving.is_disjoint(&busy) && status(&sim).await.updated == 3);
        declare(&sim, servers("newer")).await;
        sim.advance(seconds(20)).await;
        assert!(uids(&sim).await.is_disjoint(&serving));
    });
}

#[test]
fn a_task_replaces_its_vm_only_once_its_script_has_ended() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let task = |image| {
            let vm = json!({ "name": "db", "image": image, "startup": { "script": "work" } });
            json!({ "name": "shop", "host": "cedar", "vm": [vm] })
        };
        sim.declare::<TaskSpec>("ash", task("os")).await.unwrap();
        sim.advance(seconds(5)).await;
        let busy = uids(&sim).await;
        let reply = sim.declare::<TaskSpec>("ash", task("newer")).await.unwrap().status;
        assert_eq!(
            losses(&reply.destroys),
            [
                "shop.db on cedar (busy): shop.db has changed (it stays until its replacement is possible)"
            ]
        );
        sim.advance(seconds(45)).await;
        assert!(all_run(&sim, &busy));
        sim.advance(seconds(20)).await;
        assert!(uids(&sim).await.is_disjoint(&busy) && sim.count_on("cedar") == 1);
    });
}

/// Leaves a member at work on `cedar`, which is cut off. Returns it, and its pool scaled to none.
async fn begin_unseen(sim: &Sim) -> (Uid, Value) {
    sim.hosts(&TRIO, 4).await;
    let mut entry = on_finish(1, "sluggish");
    entry["template"]["startup"] = json!({ "script": "work" });
    entry["template"]["host"] = "cedar".into();
    declare(sim, entry.clone()).await;
    let uid = sim.get("ash", "ci-0").await.unwrap().uid;
    sim.advance(seconds(570)).await;
    sim.isolate(&["cedar"]);
    sim.advance(seconds(40)).await;
    entry["replicas"] = 0.into();
    (uid, entry)
}

/// Leaves a member deleted by its pool, which took it for idle, though it has begun.
async fn dismiss_a_busy_member(sim: &Sim) -> Uid {
    let (uid, entry) = begin_unseen(sim).await;
    declare(sim, entry).await;
    sim.heal();
    sim.advance(minutes(5)).await;
    assert_eq!(shown(sim, "ash", "ci-0").await, "deleting: finishing");
    assert_eq!(sim.hosts_running(uid), ["cedar"]);
    uid
}

#[test]
fn a_member_that_its_pool_took_for_idle_runs_on_until_a_user_deletes_it() {
    story(async |sim| {
        let uid = dismiss_a_busy_member(&sim).await;
        let advice = sim.get("ash", "ci-0").await.unwrap().status.message;
        let alias = advice.split('`').nth(1).unwrap().strip_prefix("shoal delete vm ").unwrap();
        sim.delete("birch", alias).await.unwrap();
        sim.advance(seconds(3)).await;
        assert!(sim.hosts_with_disk(uid).is_empty() && uids(&sim).await.is_empty());
    });
}

#[test]
fn a_member_that_was_finishing_outlasts_its_host_s_rejoin() {
    story(async |sim| {
        let (uid, cedar) = (dismiss_a_busy_member(&sim).await, sim.agent("cedar"));
        cedar.kill();
        cedar.set_health(BackendHealth::Down);
        sim.rejoin("cedar").await;
        sim.advance(minutes(5)).await;
        cedar.set_health(BackendHealth::Well);
        sim.run_until_quiet().await;
        assert_eq!(sim.hosts_running(uid), ["cedar"]);
    });
}

#[test]
fn a_busy_member_outlasts_a_scale_down_between_its_host_s_rejoin_and_its_adoption() {
    story(async |sim| {
        let ((uid, entry), cedar) = (begin_unseen(&sim).await, sim.agent("cedar"));
        cedar.kill();
        cedar.set_health(BackendHealth::Down);
        sim.heal();
        sim.rejoin("cedar").await;
        declare(&sim, entry).await;
        sim.advance(minutes(1)).await;
        cedar.set_health(BackendHealth::Well);
        sim.run_until_quiet().await;
        assert_eq!(sim.hosts_running(uid), ["cedar"]);
    });
}

#[test]
fn a_member_that_was_finishing_goes_if_its_host_rejoins_without_it() {
    story(async |sim| {
        let uid = dismiss_a_busy_member(&sim).await;
        sim.agent("cedar").kill();
        sim.lose_vm(uid);
        sim.rejoin("cedar").await;
        sim.run_until_quiet().await;
        assert!(uids(&sim).await.is_empty());
    });
}

#[test]
fn deleting_a_pool_ends_a_member_that_was_finishing() {
    story(async |sim| {
        dismiss_a_busy_member(&sim).await;
        sim.retire::<PoolSpec>("birch", "ci", false).await.unwrap();
        sim.advance(seconds(3)).await;
        assert!(sim.count_on("cedar") == 0 && sim.pool("ash", "ci").await.is_err());
    });
}

#[test]
fn a_member_that_was_finishing_goes_once_its_pool_is_rolling() {
    story(async |sim| {
        dismiss_a_busy_member(&sim).await;
        declare(&sim, pool(0, "os", plain())).await;
        assert_eq!(sim.count_on("cedar"), 0);
    });
}

#[test]
fn of_an_even_split_one_side_replaces_and_healing_ends_no_busy_member() {
    story(async |sim| {
        sim.hosts(&TRIO[..2], 12).await;
        declare(&sim, on_finish(6, "os")).await;
        let originals = uids(&sim).await;
        sim.isolate(&["birch"]);
        sim.advance(minutes(5)).await;
        assert_eq!((sim.count_on("ash"), sim.count_on("birch")), (6, 3));
        let PoolStatus { replicas, ready, vms, .. } = status(&sim).await;
        let lost = vms.iter().filter(|vm| vm.phase == Phase::Unknown).count();
        assert_eq!((replicas, ready, lost), (6, 6, 3));

        sim.heal();
        sim.advance(minutes(5)).await;
        assert!(all_run(&sim, &originals) && running(&sim).await.len() == 9);
        sim.delete("ash", "ci-0").await.unwrap();
        sim.advance(minutes(5)).await;
        assert_eq!(uids(&sim).await.len(), 8);
    });
}

#[test]
fn the_younger_half_replaces_only_once_the_older_is_forgotten() {
    story(async |sim| {
        sim.hosts(&TRIO[..2], 4).await;
        let web = create_on(&sim, "ash", "ash", "web", replaceable()).await;
        sim.destroy("ash");
        sim.advance(minutes(10)).await;
        let waiting = sim.get("birch", "web").await.unwrap().status.message;
        assert!(waiting.ends_with("acts only after `shoal host forget`"), "{waiting}");
        assert_eq!(sim.count_on("birch"), 0);
        let new = crate::create(&sim, "birch", "new", plain()).await;
        assert_eq!(sim.hosts_running(new), ["birch"]);

        sim.forget("birch", "ash", false).await.unwrap();
        sim.advance(seconds(10)).await;
        assert_eq!(sim.hosts_running(web), ["birch"]);
    });
}

#[test]
fn a_job_that_ends_on_one_side_of_a_partition_ends_none_on_the_other() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.set("ash", "lost_after", "10s".into()).await.unwrap();
        declare(&sim, jobs(3, "os")).await;
        sim.isolate(&["cedar"]);
        // By now cedar's job has ended, and the member that was made in its place is at work.
        sim.advance(seconds(62)).await;
        let busy: BTreeSet<_> = sim
            .list("ash")
            .await
            .unwrap()
            .iter()
            .filter(|vm| vm.status.reason == shoal_model::Reason::ScriptRunning)
            .map(|vm| vm.uid)
            .collect();
        assert_eq!(busy.len(), 3);
        sim.heal();
        sim.advance(seconds(5)).await;
        assert!(all_run(&sim, &busy));
        sim.advance(minutes(2)).await;
        assert_eq!(status(&sim).await.vms.len(), 3);
    });
}

#[test]
fn a_new_controller_gives_up_no_sound_member_for_one_on_a_dead_host() {
    story(async |sim| {
        sim.hosts(&["ash", "birch", "cedar", "damson", "elm"], 4).await;
        let mut entry = jobs(5, "os");
        entry["template"]["startup"]["then"] = "stop".into();
        declare(&sim, entry).await;
        sim.destroy("elm");
        sim.advance(minutes(4)).await;
        for agent in ["ash", "birch", "cedar", "damson"] {
            sim.agent(agent).kill();
            sim.agent(agent).start().await.unwrap();
            sim.advance(seconds(5)).await;
        }
        let deleted = sim.events("ash", "deleted").await;
        assert!(deleted.iter().all(|why| why.contains("finished")), "{deleted:?}");
        sim.forget("ash", "elm", false).await.unwrap();
        sim.advance(minutes(2)).await;
        assert_eq!(status(&sim).await.vms.len(), 5);
    });
}

fn forgets_a_host_whose_job_has_ended(at_most_once: bool) {
    story(async |sim| {
        sim.hosts(&["ash", "birch", "cedar", "elm", "fir"], 4).await;
        sim.set("ash", "lost_after", "1h".into()).await.unwrap();
        sim.set_policy("ash", "prefer:cedar").await.unwrap();
        let mut entry = jobs(1, "os");
        entry["template"]["at_most_once"] = at_most_once.into();
        declare(&sim, entry).await;
        let first = sim.get("ash", "ci-0").await.unwrap().uid;
        // Only fir hears that the job has ended.
        sim.isolate(&["cedar", "fir"]);
        sim.advance(seconds(70)).await;
        sim.destroy("cedar");
        sim.forget("ash", "cedar", false).await.unwrap();
        sim.advance(seconds(15)).await;
        let next = running(&sim).await;
        assert!(next.len() == 1 && !next.contains(&first), "{next:?}");
        sim.heal();
        sim.advance(seconds(15)).await;
        assert!(all_run(&sim, &next));
    });
}

#[test]
fn a_job_that_ended_on_a_forgotten_host_ends_none_that_takes_its_place() {
    forgets_a_host_whose_job_has_ended(false);
}

#[test]
fn a_forgotten_at_most_once_member_is_replaced_while_another_host_is_away() {
    forgets_a_host_whose_job_has_ended(true);
}

#[test]
fn a_scale_down_keeps_an_idle_member_rather_than_a_busy_one_on_a_dead_host() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        let runners = |replicas| {
            let mut entry = on_finish(replicas, "sluggish");
            entry["template"]["startup"] = json!({ "script": "work" });
            entry["template"]["at_most_once"] = true.into();
            entry
        };
        sim.set_policy("ash", "prefer:cedar").await.unwrap();
        declare(&sim, runners(1)).await;
        sim.advance(minutes(11)).await;
        declare(&sim, runners(2)).await;
        let idle = sim.get("ash", "ci-1").await.unwrap().uid;
        sim.destroy("cedar");
        sim.advance(minutes(4)).await;
        declare(&sim, runners(1)).await;
        sim.forget("ash", "cedar", false).await.unwrap();
        sim.advance(seconds(10)).await;
        assert_eq!(uids(&sim).await, [idle].into());
    });
}

#[test]
fn a_drain_does_not_claim_the_disk_of_a_job_that_stops() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let keys =
            json!({ "on_host_lost": "replace", "startup": { "script": "work", "then": "stop" } });
        let job = create_on(&sim, "ash", "cedar", "job", keys).await;
        sim.set_cordon_state("ash", "cedar", Service::Draining).await;
        let drain = sim
            .agent("ash")
            .node()
            .queries
            .hosts
            .drain_progress(&"cedar".parse().unwrap())
            .await
            .unwrap();
        assert_eq!((drain.vms[0].fate, drain.destroys), (Fate::Busy, vec![]));
        sim.run_until_quiet().await;
        assert_eq!(sim.hosts_with_disk(job), ["cedar"]);
    });
}

#[test]
fn after_healing_a_busy_second_copy_finishes_before_it_goes() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.set("ash", "lost_after", "10s".into()).await.unwrap();
        let keys = json!({ "on_host_lost": "replace", "startup": { "script": "work" } });
        let web = create_on(&sim, "ash", "cedar", "web", keys).await;
        sim.isolate(&["cedar"]);
        sim.advance(seconds(25)).await;
        sim.heal();
        sim.advance(seconds(25)).await;
        assert_eq!(sim.hosts_running(web).len(), 2);
        let doomed = sim.get("ash", "web").await.unwrap().status.destroys;
        assert_eq!(losses(&doomed), ["web on cedar (busy): it starts afresh on another host"]);
        sim.advance(seconds(15)).await;
        assert!(sim.hosts_running(web).len() == 1 && sim.count_on("cedar") == 0);
    });
}

#[test]
fn the_end_of_a_dismissed_member_s_old_copy_leaves_its_busy_one_at_work() {
    story(async |sim| {
        sim.hosts(&["ash"], 0).await;
        sim.hosts(&["birch", "cedar"], 1).await;
        // A member gets a second copy only while its pool's members cannot be busy.
        sim.set_policy("ash", "prefer:cedar").await.unwrap();
        declare(&sim, pool(1, "os", plain())).await;
        let member = sim.get("ash", "ci-0").await.unwrap().uid;
        sim.agent("cedar").kill();
        sim.forget("ash", "cedar", true).await.unwrap();
        while sim.count_on("birch") == 0 {
            sim.advance(seconds(1) / 1000).await;
        }
        // Only a controller that has not heard of its work dismisses a busy member.
        sim.isolate(&["birch"]);
        sim.advance(seconds(10)).await;
        declare(&sim, on_finish(0, "os")).await;
        sim.heal();
        sim.advance(seconds(10)).await;
        assert_eq!(shown(&sim, "birch", "ci-0").await, "deleting: finishing");
        assert_eq!(sim.hosts_running(member).len(), 2);

        sim.agent("cedar").reboot();
        sim.rejoin("cedar").await;
        sim.advance(seconds(60)).await;
        assert_eq!((sim.count_on("cedar"), sim.hosts_running(member).len()), (0, 1));
        sim.delete("ash", "ci-0").await.unwrap();
        sim.advance(minutes(5)).await;
        assert!(uids(&sim).await.is_empty() && sim.hosts_with_disk(member).is_empty());
    });
}

#[test]
fn a_dismissed_member_whose_removal_has_begun_is_not_busy_after_a_crash() {
    story(async |sim| {
        sim.hosts(&["ash"], 0).await;
        sim.hosts(&["cedar"], 1).await;
        let mut entry = on_finish(1, "os");
        entry["template"]["restart"] = "on-failure".into();
        declare(&sim, entry.clone()).await;
        let (member, cedar) = (sim.get("ash", "ci-0").await.unwrap().uid, sim.agent("cedar"));
        cedar.kill();
        cedar.reboot();
        cedar.start().await.unwrap();
        while shown(&sim, "ash", "ci-0").await != "starting: back-off" {
            sim.advance(seconds(1) / 100).await;
        }
        cedar.set_health(BackendHealth::SlowToRemove);
        entry["replicas"] = 0.into();
        declare(&sim, entry).await;
        cedar.kill();
        sim.advance(seconds(70)).await;
        assert!(sim.hosts_with_disk(member).is_empty());

        cedar.start().await.unwrap();
        sim.run_until_quiet().await;
        assert!(uids(&sim).await.is_empty());
    });
}

#[test]
fn a_queued_member_that_an_unreachable_host_may_have_started_says_why_it_stays() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 0).await;
        // Among so many pools, birch reconciles some.
        let scale = async |replicas: u32| {
            for name in ["a", "b", "c", "d", "e", "f"] {
                let startup = json!({ "script": "work", "then": "delete" });
                let template = json!({ "resources": { "slots": 1 }, "startup": startup });
                let pool = json!({ "name": name, "replicas": replicas, "template": template });
                sim.declare::<PoolSpec>("birch", pool).await.unwrap();
            }
            sim.advance(minutes(1)).await;
        };
        scale(1).await;
        sim.isolate(&["birch"]);
        sim.advance(minutes(4)).await;
        scale(0).await;

        let mut deleted = sim.list("birch").await.unwrap();
        deleted.retain(|vm| vm.status.phase == Phase::Deleting);
        assert!(!deleted.is_empty());
        for vm in deleted {
            let advice = format!("`shoal delete vm {}` ends it now", vm.spec.name.alias(vm.uid));
            let cause = "it may be busy on ash, which is unreachable";
            assert_eq!(vm.status.message, format!("{cause}; {advice}"));
        }
        sim.heal();
        sim.advance(minutes(1)).await;
        assert!(sim.list("birch").await.unwrap().is_empty());
    });
}
