//! A provider that contradicts itself, or has lost sight of its VMs, destroys nothing.

use std::collections::BTreeSet;

use serde_json::json;
use shoal_model::provider::State;
use shoal_model::task::TaskSpec;
use shoal_model::{Power, Uid};
use shoal_sim::{Flaw, Sim, minutes, seconds, story, vm};

use crate::pools::{declare, pool, uids};
use crate::{TRIO, create, create_on, plain, replaceable, shown, slots, status};

/// One host that is full, with two members of a pool, a task's VM and a VM of its own.
async fn full_host(sim: &Sim) -> BTreeSet<Uid> {
    sim.hosts(&["ash"], 4).await;
    sim.reload_with("ash", None).await;
    declare(sim, pool(2, "os", plain())).await;
    let till = json!({ "name": "till", "cpu": 1, "resources": { "slots": 1 } });
    let task = json!({ "name": "shop", "host": "ash", "vm": [till] });
    sim.declare::<TaskSpec>("ash", task).await.unwrap();
    create(sim, "ash", "db", json!({ "restart": "always" })).await;
    uids(sim).await
}

async fn reasons(sim: &Sim) -> Vec<String> {
    let vms = sim.list("ash").await.unwrap();
    vms.iter().map(|vm| format!("{}: {}", vm.status.phase, vm.status.reason)).collect()
}

async fn switch(sim: &Sim, name: &str, power: Power) {
    let mut spec = sim.get("ash", name).await.unwrap().spec;
    spec.power = power;
    sim.apply("ash", spec).await.unwrap();
    sim.advance(seconds(3)).await;
}

fn doubts(sim: &Sim) -> Vec<String> {
    sim.agent("ash")
        .node()
        .controllers
        .hosts
        .vms
        .doubts()
        .into_iter()
        .map(|doubt| doubt.message)
        .collect()
}

/// Every VM waits as `unknown` under the flaw, and runs on as before once that is mended.
async fn outlast(sim: &Sim, flaw: Flaw, reason: &str) {
    let before = full_host(sim).await;
    sim.reload_with("ash", Some(flaw)).await;
    sim.advance(minutes(10)).await;
    assert_eq!(reasons(sim).await, vec![format!("unknown: {reason}"); 4]);
    assert_eq!((uids(sim).await, sim.events("ash", reason).await.len()), (before.clone(), 4));
    assert_eq!(doubts(sim).len(), usize::from(reason != "provider-unavailable"));

    sim.reload_with("ash", None).await;
    sim.advance(seconds(1)).await;
    assert_eq!((reasons(sim).await, doubts(sim)), (vec!["running: running".into(); 4], vec![]));
    sim.run_until_quiet().await;
    assert_eq!(uids(sim).await, before);
    assert!(before.iter().all(|uid| sim.times_booted(*uid) == 1));
}

#[test]
fn a_step_that_says_absent_of_what_the_list_has_destroys_nothing() {
    story(async |sim| outlast(&sim, Flaw::Says(State::Absent), "provider-inconsistent").await);
}

#[test]
fn new_code_that_reports_each_guest_as_failed_destroys_nothing() {
    story(async |sim| outlast(&sim, Flaw::Says(State::Failed), "provider-inconsistent").await);
}

#[test]
fn new_code_that_reports_each_guest_as_shut_down_destroys_nothing() {
    story(async |sim| outlast(&sim, Flaw::Says(State::Stopped), "provider-inconsistent").await);
}

#[test]
fn new_code_whose_steps_fail_destroys_nothing() {
    story(async |sim| outlast(&sim, Flaw::Fails, "provider-inconsistent").await);
}

#[test]
fn a_provider_that_finds_running_vms_invalid_destroys_nothing() {
    story(async |sim| outlast(&sim, Flaw::Refuses, "provider-inconsistent").await);
}

#[test]
fn a_provider_that_has_no_room_for_running_vms_destroys_nothing() {
    story(async |sim| outlast(&sim, Flaw::HasNoRoom, "provider-unavailable").await);
}

#[test]
fn a_provider_that_cannot_list_destroys_nothing() {
    story(async |sim| outlast(&sim, Flaw::CannotList, "provider-unavailable").await);
}

#[test]
fn a_provider_that_leads_to_an_empty_back_end_destroys_nothing() {
    story(async |sim| outlast(&sim, Flaw::Misled, "missing").await);
}

#[test]
fn a_delete_frees_no_room_until_the_list_agrees() {
    for_a_delete(Flaw::Says(State::Absent), "provider-inconsistent");
}

#[test]
fn a_delete_frees_no_room_while_there_is_no_list() {
    for_a_delete(Flaw::CannotList, "delete-failed");
}

fn for_a_delete(flaw: Flaw, reason: &'static str) {
    story(async move |sim| {
        sim.hosts(&["ash"], 1).await;
        let old = create(&sim, "ash", "old", plain()).await;
        let next = create(&sim, "ash", "next", slots(1)).await;
        sim.reload_with("ash", Some(flaw)).await;
        sim.delete("ash", "old").await.unwrap();
        sim.advance(minutes(2)).await;
        assert_eq!(shown(&sim, "ash", "old").await, format!("deleting: {reason}"));
        assert_eq!(status(&sim, "ash", "next").await.host, None);

        sim.reload_with("ash", None).await;
        sim.run_until_quiet().await;
        assert_eq!([old, next].map(|uid| sim.hosts_with_disk(uid).len()), [0, 1]);
    });
}

#[test]
fn a_vm_is_not_stopped_on_a_word_that_the_list_denies() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        let db = create(&sim, "ash", "db", plain()).await;
        sim.reload_with("ash", Some(Flaw::Says(State::Absent))).await;
        switch(&sim, "db", Power::Stopped).await;
        assert_eq!(shown(&sim, "ash", "db").await, "unknown: provider-inconsistent");
        assert_eq!(doubts(&sim), ["its steps and its list disagree about 1 VM, such as db"]);
        sim.reload_with("ash", None).await;
        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "ash", "db").await, "stopped: stopped");
        assert_eq!((sim.hosts_running(db).len(), sim.hosts_with_disk(db).len()), (0, 1));
    });
}

#[test]
fn a_disk_that_has_gone_is_not_made_anew_even_by_a_provider_that_would() {
    story(async |sim| {
        sim.hosts(&["ash"], 2).await;
        sim.reload_with("ash", Some(Flaw::Recreates)).await;
        let db = create(&sim, "ash", "db", plain()).await;
        let web = create(&sim, "ash", "web", plain()).await;
        switch(&sim, "db", Power::Stopped).await;
        sim.lose_vm(db);
        switch(&sim, "db", Power::Running).await;
        assert_eq!(shown(&sim, "ash", "db").await, "failed: vanished");

        sim.lose_vm(web);
        sim.reload_with("ash", Some(Flaw::Recreates)).await;
        sim.advance(minutes(2)).await;
        assert_eq!(shown(&sim, "ash", "web").await, "unknown: missing");
        assert_eq!(sim.count_on("ash"), 0);
    });
}

#[test]
fn a_provider_that_has_never_listed_a_vm_still_boots_it_and_adopts_it() {
    story(async |sim| {
        sim.hosts(&["ash"], 2).await;
        sim.reload_with("ash", Some(Flaw::ListsNothing)).await;
        let db = create(&sim, "ash", "db", plain()).await;
        switch(&sim, "db", Power::Stopped).await;
        switch(&sim, "db", Power::Running).await;
        sim.reload_with("ash", Some(Flaw::ListsNothing)).await;
        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "ash", "db").await, "running: running");
        assert_eq!(sim.times_booted(db), 2);
    });
}

#[test]
fn a_list_that_has_become_empty_destroys_nothing() {
    story(async |sim| outlast(&sim, Flaw::ListsNothing, "missing").await);
}

#[test]
fn vms_that_went_while_the_agent_was_away_wait_until_they_are_deleted() {
    story(async |sim| {
        let before = full_host(&sim).await;
        sim.agent("ash").kill();
        before.iter().for_each(|uid| sim.lose_vm(*uid));
        sim.agent("ash").start().await.unwrap();
        sim.advance(minutes(10)).await;
        assert_eq!(reasons(&sim).await, ["unknown: missing"; 4]);
        for name in ["ci-0", "ci-1", "shop.till", "db"] {
            sim.delete("ash", name).await.unwrap();
        }
        sim.run_until_quiet().await;
        assert_eq!(reasons(&sim).await, ["running: running"; 3]);
        assert!(uids(&sim).await.is_disjoint(&before));
    });
}

#[test]
fn all_of_a_host_s_vms_going_at_once_is_not_believed() {
    story(async |sim| {
        let before = full_host(&sim).await;
        before.iter().for_each(|uid| sim.lose_vm(*uid));
        switch(&sim, "shop.till", Power::Stopped).await;
        sim.advance(minutes(2)).await;
        assert_eq!(shown(&sim, "ash", "shop.till").await, "unknown: missing");
        assert_eq!(uids(&sim).await, before);
    });
}

#[test]
fn a_deleted_vm_that_turns_up_after_all_is_removed() {
    story(async |sim| {
        sim.hosts(&["ash"], 2).await;
        let db = create(&sim, "ash", "db", plain()).await;
        let machine = sim.hide_vm(db);
        sim.delete("ash", "db").await.unwrap();
        sim.advance(seconds(5)).await;
        assert!(sim.list("ash").await.unwrap().is_empty());
        machine();
        assert_eq!(sim.count_on("ash"), 1);
        sim.advance(minutes(10)).await;
        assert_eq!(sim.count_on("ash"), 0);
        sim.run_until_quiet().await;
    });
}

#[test]
fn only_a_provider_with_the_feature_is_given_another_size() {
    story(async |sim| {
        sim.hosts(&["ash"], 2).await;
        let db = create(&sim, "ash", "db", plain()).await;
        sim.apply("ash", vm("db", json!({ "cpu": 2 }))).await.unwrap();
        sim.reload_with("ash", Some(Flaw::CannotResize)).await;
        let cause = "its provider, stand-in, cannot resize a VM; delete db and create it again";
        let refusal = sim.apply("ash", vm("db", json!({ "cpu": 3 }))).await.unwrap_err();
        assert_eq!(refusal.to_string(), format!("cpu: {cause}"));

        switch(&sim, "db", Power::Stopped).await;
        switch(&sim, "db", Power::Running).await;
        assert_eq!((sim.size_of(db).cpu, sim.times_booted(db)), (1, 2));
        let waiting = status(&sim, "ash", "db").await;
        assert!(waiting.pending_resize().unwrap().message.ends_with(cause), "{waiting:?}");
    });
}

#[test]
fn deletes_on_a_host_with_many_vms_share_a_list_and_a_new_provider_earns_that_anew() {
    story(async |sim| {
        sim.hosts(&["ash"], 400).await;
        declare(&sim, pool(400, "os", plain())).await;
        let before = sim.lists_on("ash");
        for replicas in (360..400).rev() {
            sim.scale("ash", "ci", replicas).await.unwrap();
            sim.advance(seconds(1)).await;
        }
        assert_eq!((sim.count_on("ash"), sim.lists_on("ash") - before), (360, 4));

        sim.reload_with("ash", Some(Flaw::Says(State::Absent))).await;
        sim.scale("ash", "ci", 350).await.unwrap();
        sim.advance(seconds(10)).await;
        assert_eq!(sim.list("ash").await.unwrap().len(), 360);
    });
}

#[test]
fn the_removal_of_a_replaced_copy_is_always_held_to_the_list() {
    story(async |sim| {
        sim.hosts(&TRIO, 100).await;
        let uid = create_on(&sim, "ash", "cedar", "web", replaceable()).await;
        for number in 0..70 {
            create(&sim, "ash", &format!("vm{number}"), json!({ "host": "cedar" })).await;
        }
        sim.isolate(&["cedar"]);
        sim.advance(minutes(4)).await;
        sim.delete("cedar", "vm0").await.unwrap();
        sim.advance(seconds(2)).await;
        let before = sim.lists_on("cedar");
        sim.heal();
        sim.advance(seconds(20)).await;
        assert_eq!((sim.hosts_with_disk(uid).len(), sim.lists_on("cedar") - before), (1, 1));
    });
}
