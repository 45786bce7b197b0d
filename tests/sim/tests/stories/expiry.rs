//! A `ttl` that is added later, and a pool's members that reach theirs together.

use serde_json::{Value, json};
use shoal_model::pool::PoolSpec;
use shoal_sim::{minutes, seconds, story, vm};

use crate::pools::{declare, pool, range, uids};
use crate::{TRIO, create, create_on, losses, plain, slots};

fn lasting(replicas: u64, ttl: &str, update: Value) -> Value {
    let mut entry = pool(replicas, "os", json!({ "update": update }));
    entry["template"]["ttl"] = ttl.into();
    entry
}

fn expires_within(update: Value, fewest: usize, most: usize) {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, lasting(10, "1h", update.clone())).await;
        sim.advance(minutes(10)).await;
        let before = uids(&sim).await;
        let reply = sim.declare::<PoolSpec>("ash", lasting(10, "5m", update)).await.unwrap();
        let named = losses(&reply.status.destroys);
        assert!(named.len() == 10 && named.iter().all(|line| line.ends_with(": its ttl is up")));
        assert_eq!(range(&sim, 70).await, (fewest, most));
        assert!(uids(&sim).await.is_disjoint(&before));
        assert_eq!(sim.events("ash", "expired").await.len(), 10);
    });
}

#[test]
fn members_that_a_new_ttl_overtakes_expire_one_at_a_time() {
    expires_within(json!({}), 9, 10);
}

#[test]
fn members_of_a_pool_that_surges_expire_with_none_down() {
    expires_within(json!({ "max_surge": 2, "max_unavailable": 0 }), 10, 12);
}

#[test]
fn busy_members_expire_too_and_one_at_a_time() {
    expires_within(json!({ "strategy": "on-finish" }), 9, 10);
}

#[test]
fn raising_a_ttl_again_spares_the_members_that_were_waiting_their_turn() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        declare(&sim, lasting(6, "1h", json!({}))).await;
        sim.advance(minutes(10)).await;
        let before = uids(&sim).await;
        declare(&sim, lasting(6, "1m", json!({}))).await;
        declare(&sim, lasting(6, "1h", json!({}))).await;
        sim.advance(minutes(10)).await;
        assert_eq!(uids(&sim).await.intersection(&before).count(), 5);
    });
}

#[test]
fn a_ttl_still_ends_a_member_of_a_pool_that_can_spare_none() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        declare(&sim, lasting(3, "1m", json!({}))).await;
        sim.advance(minutes(6) - seconds(10)).await;
        assert_eq!(sim.events("ash", "expired").await.len(), 0);
        sim.advance(seconds(15)).await;
        assert_eq!(sim.events("ash", "expired").await.len(), 1);
    });
}

#[test]
fn a_vm_is_refused_a_ttl_that_it_has_outlived_whatever_the_asked_agents_clock_says() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let db = create_on(&sim, "ash", "cedar", "db", plain()).await;
        sim.advance(minutes(10)).await;
        sim.agent("ash").set_skew(-3_600_000);
        let refusal = sim.apply("ash", vm("db", json!({ "ttl": "5m" }))).await.unwrap_err();
        assert!(refusal.to_string().starts_with("ttl: db is 10m 2s old, so 5m would"), "{refusal}");
        sim.apply("ash", vm("db", json!({ "ttl": "11m" }))).await.unwrap();
        sim.advance(seconds(50)).await;
        assert_eq!(sim.hosts_running(db), ["cedar"]);
        sim.advance(seconds(15)).await;
        assert_eq!(sim.count_on("cedar"), 0);
    });
}

#[test]
fn a_vm_whose_replacement_is_queued_is_refused_a_ttl_that_its_old_copy_has_outlived() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        let keys = json!({ "on_host_lost": "replace", "resources": { "slots": 1 } });
        let db = create_on(&sim, "ash", "cedar", "db", keys.clone()).await;
        for name in ["web", "mail"] {
            create(&sim, "ash", name, slots(1)).await;
        }
        sim.isolate(&["cedar"]);
        sim.advance(minutes(10)).await;
        let mut shorter = keys;
        shorter["ttl"] = "5m".into();
        let refusal = sim.apply("ash", vm("db", shorter)).await.unwrap_err();
        assert!(refusal.to_string().starts_with("ttl: db is 10m"), "{refusal}");
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(sim.hosts_running(db), ["cedar"]);
    });
}
