//! A controller acts on what it has heard, which may be old. That must cost no disk and no job.

use futures::future::join_all;
use serde_json::{Value, json};
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::{Power, Uid};
use shoal_sim::{Sim, minutes, seconds, story};

use crate::pools::{declare, pool, uids};
use crate::{TRIO, create, shown};

/// Among so many pools, each agent reconciles some.
const POOLS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

fn task(host: &str, image: &str) -> Value {
    let (resources, startup) = (json!({ "slots": 1 }), json!({ "script": "work" }));
    let vm = json!({ "name": "db", "image": image, "resources": resources, "startup": startup });
    json!({ "name": "shop", "host": host, "vm": [vm] })
}

/// Leaves the task's VM in the queue of `cedar`, whose one slot `tenant` has.
async fn queue_on_cedar(sim: &Sim) -> Uid {
    sim.hosts(&["ash", "birch", "cedar", "elm", "fir"], 1).await;
    create(sim, "ash", "tenant", json!({ "host": "cedar" })).await;
    sim.declare::<TaskSpec>("ash", task("cedar", "os")).await.unwrap();
    sim.advance(seconds(3)).await;
    sim.get("ash", "shop.db").await.unwrap().uid
}

/// Leaves the task's VM at work on `cedar`, while `birch` still takes it for queued.
async fn start_unseen(sim: &Sim) -> Uid {
    let uid = queue_on_cedar(sim).await;
    sim.isolate(&["ash", "birch"]);
    sim.advance(seconds(15)).await;
    sim.delete("cedar", "tenant").await.unwrap();
    sim.advance(seconds(5)).await;
    assert_eq!(sim.hosts_running(uid), ["cedar"]);
    assert!(shown(sim, "birch", "shop.db").await.starts_with("pending"));
    uid
}

#[test]
fn a_task_s_vm_that_only_reads_as_queued_finishes_its_script_when_the_task_moves() {
    story(async |sim| {
        let uid = start_unseen(&sim).await;
        sim.declare::<TaskSpec>("birch", task("birch", "os")).await.unwrap();
        sim.advance(seconds(5)).await;
        sim.heal();
        sim.advance(seconds(20)).await;
        assert_eq!(sim.hosts_running(uid), ["cedar"]);
        sim.run_until_quiet().await;
        assert_eq!([sim.count_on("cedar"), sim.count_on("birch")], [0, 1]);
    });
}

#[test]
fn a_task_s_vm_that_only_reads_as_queued_keeps_its_disk_through_a_mistake() {
    story(async |sim| {
        let uid = start_unseen(&sim).await;
        sim.declare::<TaskSpec>("birch", task("birch", "mistyped")).await.unwrap();
        sim.advance(seconds(5)).await;
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(sim.hosts_running(uid), ["cedar"]);
    });
}

#[test]
fn a_task_s_vm_that_is_still_queued_moves_to_the_queue_of_a_host_that_is_full_too() {
    story(async |sim| {
        let old = queue_on_cedar(&sim).await;
        create(&sim, "ash", "other", json!({ "host": "birch" })).await;
        sim.declare::<TaskSpec>("ash", task("birch", "os")).await.unwrap();
        sim.advance(seconds(5)).await;
        sim.delete("ash", "tenant").await.unwrap();
        sim.run_until_quiet().await;
        let new = sim.get("ash", "shop.db").await.unwrap();
        assert_eq!((sim.times_booted(old), new.spec.host.as_deref()), (0, Some("birch")));
    });
}

#[test]
fn a_member_of_a_lost_host_outlasts_a_template_that_fits_nowhere() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        let mut entry =
            pool(3, "os", json!({ "update": { "max_surge": 0, "max_unavailable": 1 } }));
        declare(&sim, entry.clone()).await;
        let members = uids(&sim).await;
        entry["template"]["host"] = "birhc".into();
        declare(&sim, entry).await;
        sim.isolate(&["cedar"]);
        sim.advance(minutes(4)).await;
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(uids(&sim).await, members);
        assert!(members.iter().all(|uid| sim.times_booted(*uid) == 1));
    });
}

#[test]
fn two_controllers_that_start_a_stopped_member_boot_it_once() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        for name in POOLS {
            let pool = json!({ "name": name, "template": { "host": "cedar" } });
            sim.declare::<PoolSpec>("ash", pool).await.unwrap();
        }
        sim.advance(seconds(5)).await;
        let members = sim.list("ash").await.unwrap();

        // Either agent's start may be the one that wins the merge.
        for (round, late) in (2..).zip(["birch", "ash"]) {
            // It hears from the host that a member runs again, and not from the other that it should.
            sim.part(&["ash"], &["birch"]);
            let stops =
                members.iter().map(|vm| sim.set_power("cedar", &vm.spec.name, Power::Stopped));
            assert!(join_all(stops).await.iter().all(Result::is_ok));
            sim.advance(seconds(1) / 10).await;
            sim.isolate(&[late]);
            sim.advance(seconds(30)).await;
            sim.heal();
            sim.run_until_quiet().await;
            assert!(members.iter().all(|member| sim.times_booted(member.uid) <= round));
        }
    });
}

#[test]
fn a_pool_that_loses_its_name_to_another_starts_no_vm() {
    story(async |sim| {
        sim.hosts(&TRIO, 40).await;
        // Each of the two may be its own first keeper, and then only cedar decides between them.
        sim.part(&["ash"], &["birch"]);
        sim.advance(seconds(20)).await;
        sim.agent("cedar").set_disk_latency(100);
        for name in POOLS {
            let create = |through| {
                let template = json!({ "image": "os", "host": through });
                sim.declare::<PoolSpec>(through, json!({ "name": name, "template": template }))
            };
            let replies = join_all(["ash", "birch"].map(create)).await;
            assert!(replies.iter().all(Result::is_ok));
            sim.advance(seconds(3)).await;
        }
        sim.heal();
        sim.run_until_quiet().await;
        for agent in TRIO {
            let deletes = sim.events(agent, "deleted").await;
            assert!(!deletes.iter().any(|why| why.ends_with("is gone")), "{deletes:?}");
        }
    });
}

#[test]
fn a_pool_that_lost_its_name_stays_if_an_edit_of_it_was_acknowledged_elsewhere() {
    story(async |sim| {
        sim.hosts(&["ash", "birch", "cedar", "elm"], 40).await;
        let mut contested = 0;
        for name in POOLS {
            let entry = |replicas| json!({ "name": name, "replicas": replicas, "template": {} });
            let declare = |through, replicas| sim.declare::<PoolSpec>(through, entry(replicas));
            let has_it = |agent: &str| {
                let quoted = format!("\"name\":\"{name}\"");
                sim.agent(agent).ledger().iter().any(|record| record.contains(&quoted))
            };
            // The first keeper has the create, and is cut off before the others are asked.
            let race = async {
                while !["ash", "birch", "cedar", "elm"].into_iter().any(has_it) {
                    tokio::time::sleep(seconds(1) / 10_000).await;
                }
                sim.isolate(&["ash", "birch"]);
                declare("elm", 2).await.unwrap().uid
            };
            let (_, rival) = tokio::join!(declare("cedar", 1), race);
            sim.advance(seconds(10)).await;
            let edited = declare("ash", 3).await.unwrap().uid;
            contested += usize::from(edited != rival);
            sim.heal();
            sim.run_until_quiet().await;
            let pools = sim.objects::<PoolSpec>("elm").await.unwrap();
            assert!(pools.iter().any(|pool| pool.uid == edited), "{name}");
        }
        assert!(contested > 0);
    });
}

#[test]
fn a_host_is_not_shown_to_have_a_vm_that_it_is_only_being_asked_about() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        sim.isolate(&["cedar"]);
        let look = async {
            sim.advance(seconds(1) / 10).await;
            sim.agent("ash").node().queries.hosts.get(&"cedar".parse().unwrap()).unwrap().status.vms
        };
        let (_, shown) = tokio::join!(create(&sim, "ash", "web", json!({ "host": "cedar" })), look);
        assert_eq!(shown, 0);
    });
}
