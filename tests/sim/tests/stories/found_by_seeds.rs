//! Each bug that a seed has found, cut down to a story.

use serde_json::json;
use shoal_node::NodeError;
use shoal_sim::{HostPlan, Mood, minutes, seconds, story, vm};

use crate::{TRIO, create, create_on, plain, replaceable, shown};

#[test]
fn a_host_is_not_emptied_for_a_vm_that_its_provider_makes_too_large() {
    story(async |sim| {
        sim.hosts(&["mac"], 2).await;
        create(&sim, "mac", "tenant", plain()).await;
        create(&sim, "mac", "impossible", json!({ "image": "macos", "resources": { "slots": 2 } }))
            .await;
        create(&sim, "mac", "small", plain()).await;
        sim.advance(seconds(2)).await;
        assert_eq!(shown(&sim, "mac", "small").await, "running: running");
        sim.run_until_quiet().await;
    });
}

#[test]
fn an_alias_that_an_agent_does_not_know_is_not_created_as_a_name() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        let refusal = sim.apply("ash", vm("db.conflict-0123abcd", plain())).await.unwrap_err();
        assert!(matches!(refusal, NodeError::Invalid(_)), "{refusal}");
        sim.apply("ash", vm("db.conflict-notes", plain())).await.unwrap();
        assert_eq!(sim.list("ash").await.unwrap().len(), 1);
    });
}

#[test]
fn a_new_member_starts_though_the_only_peer_in_sight_still_lists_the_one_that_it_replaces() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 1).await;
        let cedar = sim.add("cedar", vec![HostPlan::slots(1), HostPlan::slots(1)]).await;
        sim.advance(seconds(3)).await;
        cedar.kill();
        sim.agent("birch").kill();
        sim.rejoin("cedar").await;
        cedar.kill();
        sim.agent("ash").kill();

        sim.agent("birch").start().await.unwrap();
        cedar.start().await.unwrap();
        sim.advance(seconds(10)).await;
        let uid = create(&sim, "birch", "web", json!({ "host": "cedar-far" })).await;
        assert_eq!(sim.hosts_running(uid), ["cedar-far"]);
    });
}

#[test]
fn a_new_member_s_remote_does_not_hide_the_copy_that_its_machine_still_has() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 0).await;
        let cedar = sim.add("cedar", vec![HostPlan::slots(1), HostPlan::slots(1)]).await;
        sim.advance(seconds(3)).await;
        let uid = create_on(&sim, "ash", "cedar", "web", replaceable()).await;
        cedar.kill();
        sim.advance(minutes(4)).await;

        cedar.set_own_mood(Mood::Down);
        sim.rejoin("cedar").await;
        sim.advance(minutes(1)).await;
        cedar.set_own_mood(Mood::Well);
        sim.run_until_quiet().await;
        assert_eq!((sim.hosts_keeping(uid), sim.times_booted(uid)), (vec!["cedar".into()], 1));
    });
}

#[test]
fn a_refused_vm_whose_placer_is_away_says_so() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        sim.hosts(&["birch", "cedar"], 0).await;
        sim.agent("ash").set_mood(Mood::Full);
        sim.create("cedar", vm("once", json!({ "at_most_once": true }))).await.unwrap();
        sim.agent("cedar").kill();
        sim.advance(seconds(10)).await;
        assert_eq!(shown(&sim, "birch", "once").await, "pending: placer-unreachable");
    });
}
