//! What a host times, while its wall clock jumps and its agent and its machine restart.

use serde_json::json;
use shoal_model::Uid;
use shoal_sim::{Sim, minutes, seconds, story};

use crate::{TRIO, create, create_on, plain};

const TWO_HOURS: i64 = 7_200_000;

/// Requires the VM to be kept for so many more seconds, and no longer.
async fn expires_in(sim: &Sim, uid: Uid, left: u64) {
    sim.advance(seconds(left - 2)).await;
    assert_eq!(sim.hosts_with_disk(uid).len(), 1, "it has ended early");
    sim.advance(seconds(4)).await;
    assert!(sim.hosts_with_disk(uid).is_empty(), "it has outlived its ttl");
}

fn ttl_outlasts_a_restart(skew: i64) {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        let (ash, uid) =
            (sim.agent("ash"), create(&sim, "ash", "brief", json!({ "ttl": "60s" })).await);
        ash.kill();
        ash.set_skew(skew);
        sim.advance(seconds(18)).await;
        ash.start().await.unwrap();
        expires_in(&sim, uid, 40).await;
    });
}

#[test]
fn a_ttl_is_not_shortened_by_a_jump_while_its_agent_is_down() {
    ttl_outlasts_a_restart(TWO_HOURS);
}

#[test]
fn a_ttl_is_not_stretched_by_a_jump_while_its_agent_is_down() {
    ttl_outlasts_a_restart(-TWO_HOURS);
}

#[test]
fn a_ttl_goes_on_when_a_new_member_adopts_its_vm() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        let uid = create_on(&sim, "ash", "cedar", "brief", json!({ "ttl": "90s" })).await;
        let began = tokio::time::Instant::now();
        sim.agent("cedar").kill();
        sim.agent("cedar").set_skew(TWO_HOURS);
        sim.advance(seconds(20)).await;
        sim.rejoin("cedar").await;
        expires_in(&sim, uid, 88 - began.elapsed().as_secs()).await;
    });
}

#[test]
fn a_reboot_keeps_the_age_that_was_saved_whatever_the_date_then_is() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        let (ash, uid) =
            (sim.agent("ash"), create(&sim, "ash", "brief", json!({ "ttl": "15m" })).await);
        sim.advance(minutes(11)).await;
        ash.kill();
        ash.reboot();
        ash.set_skew(TWO_HOURS);
        ash.start().await.unwrap();
        expires_in(&sim, uid, 300).await;
    });
}

#[test]
fn any_agent_learns_a_vm_s_age_from_its_host() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        let uid = create_on(&sim, "ash", "cedar", "db", plain()).await;
        sim.agent("ash").set_skew(-TWO_HOURS);
        sim.agent("cedar").set_skew(TWO_HOURS);
        sim.advance(seconds(58)).await;
        let age = async |agent| {
            sim.agent(agent).node().queries.vms.age(uid).await.unwrap().unwrap().as_secs()
        };
        for agent in TRIO {
            assert_eq!(age(agent).await, 60);
        }
        sim.agent("cedar").kill();
        assert_eq!(age("birch").await, 60);
    });
}

#[test]
fn a_jump_does_not_cut_a_back_off_short() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        let uid =
            create(&sim, "ash", "loop", json!({ "image": "broken", "restart": "always" })).await;
        // Its eighth boot comes after 127 s, and its ninth 128 s after that.
        sim.advance(seconds(140)).await;
        let ash = sim.agent("ash");
        ash.kill();
        ash.set_skew(TWO_HOURS);
        ash.start().await.unwrap();
        sim.advance(seconds(100)).await;
        assert_eq!(sim.times_booted(uid), 8);
        sim.advance(seconds(30)).await;
        assert_eq!(sim.times_booted(uid), 9);
    });
}

#[test]
fn a_jump_does_not_make_a_guest_overdue() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        let keys = json!({ "image": "sluggish", "startup": { "script": "true" } });
        create(&sim, "ash", "slow", keys).await;
        sim.agent("ash").set_skew(TWO_HOURS);
        sim.advance(minutes(3)).await;
        assert!(sim.events("ash", "guest-overdue").await.is_empty());
        sim.agent("ash").set_skew(-TWO_HOURS);
        sim.advance(minutes(2)).await;
        assert_eq!(sim.events("ash", "guest-overdue").await.len(), 1);
    });
}
