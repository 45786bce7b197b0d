//! The judge catches a broken guarantee. Each story breaks one with a request that the judge does
//! not hear of, so that what follows looks like the product's own doing.

use serde_json::{Value, json};
use shoal_model::object::Spec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_node::{Actor, Create, Declare, Delete, Kind};
use shoal_sim::{Sim, minutes, seconds, story, vm};

use crate::pools::{declare, pool};
use crate::{TRIO, create, create_on, plain, replaceable};

fn is_caught(sim: &Sim, guarantee: &str, words: &str) {
    let verdict = sim.take_verdict().expect("the judge has found nothing");
    assert!(verdict.starts_with(guarantee) && verdict.contains(words), "{verdict}");
}

async fn delete_unheard(sim: &Sim, name: &str) {
    assert_eq!(sim.take_verdict(), None);
    sim.agent("ash")
        .node()
        .admission
        .vms
        .delete(Actor::Agent, name.parse().unwrap(), Delete::default())
        .await
        .unwrap();
    sim.advance(seconds(2)).await;
}

async fn declare_unheard<S: Kind + Spec>(sim: &Sim, through: &str, entry: Value) {
    let spec = S::from_value(entry).unwrap();
    sim.agent(through)
        .node()
        .admission
        .objects
        .apply(Actor::Agent, spec, Declare::default())
        .await
        .unwrap();
}

fn task() -> Value {
    let till = json!({ "name": "till", "image": "os", "cpu": 1, "resources": { "slots": 1 } });
    json!({ "name": "shop", "host": "birch", "vm": [till] })
}

/// The task's VM goes after an edit that does not allow that.
fn loses_a_disk_after(path: &str, value: Value) {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        let mut entry = task();
        sim.declare::<TaskSpec>("ash", entry.clone()).await.unwrap();
        sim.advance(seconds(5)).await;
        *entry.pointer_mut(path).unwrap() = value;
        sim.declare::<TaskSpec>("ash", entry).await.unwrap();
        sim.advance(seconds(5)).await;
        delete_unheard(&sim, "shop.till").await;
        is_caught(&sim, "G8", "no request asks for a replacement that is possible");
    });
}

#[test]
fn a_disk_that_goes_for_a_mistyped_host() {
    loses_a_disk_after("/host", json!("birhc"));
}

#[test]
fn a_disk_that_goes_for_a_mistyped_image() {
    loses_a_disk_after("/vm/0/image", json!("mistyped"));
}

#[test]
fn a_disk_that_goes_for_a_size_that_fits_nowhere() {
    loses_a_disk_after("/vm/0/resources/slots", json!(3));
}

#[test]
fn a_disk_that_goes_for_a_resize() {
    loses_a_disk_after("/vm/0/cpu", json!(2));
}

#[test]
fn a_member_that_goes_for_a_template_that_fits_nowhere() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        let mut entry = pool(2, "os", plain());
        declare(&sim, entry.clone()).await;
        entry["template"]["cpu"] = 501.into();
        declare(&sim, entry).await;
        delete_unheard(&sim, "ci-0").await;
        is_caught(&sim, "G8", "no request asks for a replacement that is possible");
    });
}

fn loses_a_busy_member(keys: Value, startup: Value) {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        let mut entry = pool(2, "os", keys);
        entry["template"]["startup"] = startup;
        declare(&sim, entry).await;
        sim.scale("ash", "ci", 1).await.unwrap();
        sim.advance(seconds(5)).await;
        delete_unheard(&sim, "ci-1").await;
        is_caught(&sim, "G8", "which is busy");
    });
}

#[test]
fn a_job_that_a_scale_down_ends() {
    loses_a_busy_member(plain(), json!({ "script": "work", "then": "delete" }));
}

#[test]
fn an_on_finish_member_that_a_scale_down_ends() {
    loses_a_busy_member(json!({ "update": { "strategy": "on-finish" } }), Value::Null);
}

#[test]
fn a_vm_that_goes_before_its_ttl_is_up() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        create(&sim, "ash", "brief", json!({ "ttl": "10s" })).await;
        sim.advance(seconds(7)).await;
        delete_unheard(&sim, "brief").await;
        is_caught(&sim, "G8", "which nobody asked for");
    });
}

#[test]
fn a_replacement_on_the_wrong_half_of_an_even_split() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 2).await;
        create_on(&sim, "ash", "ash", "web", replaceable()).await;
        sim.isolate(&["birch"]);
        sim.advance(minutes(4)).await;
        assert_eq!(sim.take_verdict(), None);
        sim.agent("birch")
            .node()
            .admission
            .members
            .forget(Actor::Agent, "ash".parse().unwrap(), true, false)
            .await
            .unwrap();
        sim.advance(seconds(10)).await;
        is_caught(&sim, "G3", "whose side must wait");
    });
}

#[test]
fn an_edit_that_a_concurrent_scale_undoes() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, pool(1, "os", plain())).await;
        sim.isolate(&["cedar"]);
        sim.declare::<PoolSpec>("ash", pool(1, "newer", plain())).await.unwrap();
        // It sends the old image along, which is no change where it is taken.
        sim.declare::<PoolSpec>("cedar", pool(2, "os", plain())).await.unwrap();
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(sim.take_verdict(), None);

        // As if the whole of cedar's entry had won.
        declare_unheard::<PoolSpec>(&sim, "ash", pool(2, "os", plain())).await;
        sim.advance(seconds(30)).await;
        sim.take_verdict();
        sim.run_until_quiet().await;
        is_caught(&sim, "G9", "`template.image`");
    });
}

#[test]
fn an_edit_that_an_earlier_one_undoes() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let with = |priority: i32| vm("db", json!({ "priority": priority }));
        for priority in 0..3 {
            sim.apply("ash", with(priority)).await.unwrap();
        }
        sim.agent("ash")
            .node()
            .admission
            .vms
            .apply(Actor::Agent, with(1), Create::default())
            .await
            .unwrap();
        sim.run_until_quiet().await;
        is_caught(&sim, "G9", "`priority`");
    });
}

#[test]
fn an_overruled_edit_that_no_event_names() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        create(&sim, "ash", "db", plain()).await;
        sim.isolate(&["cedar"]);
        sim.apply("ash", vm("db", json!({ "priority": 1 }))).await.unwrap();
        sim.apply("cedar", vm("db", json!({ "priority": 2 }))).await.unwrap();
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(sim.take_verdict(), None);

        sim.agents().iter().for_each(|agent| agent.lose_events());
        sim.run_until_quiet().await;
        is_caught(&sim, "G9", "no event names");
    });
}

#[test]
fn an_edit_that_is_on_fewer_disks_than_its_reply_says() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        create(&sim, "ash", "db", plain()).await;
        sim.run_until_quiet().await;
        ["birch", "cedar"].into_iter().for_each(|agent| sim.agent(agent).drop_writes());
        // Each of two edits at once could be taken for the other, or for what was there before.
        let edit = |keys| sim.apply("ash", vm("db", keys));
        let (first, second) =
            tokio::join!(edit(json!({ "priority": 1 })), edit(json!({ "priority": 2 })));
        assert!(first.unwrap().0.copies > 1 && second.unwrap().0.copies > 1);
        is_caught(&sim, "G2", "is on 1 disks");
    });
}
