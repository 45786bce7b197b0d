//! Guests that are slow to come up, or never do.

use serde_json::json;
use shoal_model::Reason;
use shoal_sim::{minutes, story};

use crate::{TRIO, create, pools, shown, status};

#[test]
fn a_guest_that_never_comes_up_is_reported_once_for_each_boot_and_left_alone() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        let keys = json!({ "image": "mute", "login": {}, "host": "ash", "restart": "on-failure" });
        let uid = create(&sim, "ash", "db", keys.clone()).await;
        sim.advance(minutes(3)).await;
        assert_eq!(shown(&sim, "birch", "db").await, "running: guest-not-ready");

        sim.advance(minutes(2)).await;
        let said = "the guest has not come up in 4m; see its console with `shoal logs db`: \
                    it does not answer";
        let now = status(&sim, "birch", "db").await;
        assert_eq!((now.reason, &*now.message), (Reason::GuestOverdue, said));
        assert!(!now.conditions[0].status);

        sim.agent("ash").kill();
        sim.agent("ash").start().await.unwrap();
        sim.advance(minutes(30)).await;
        assert_eq!(shown(&sim, "birch", "db").await, "running: guest-overdue");
        assert_eq!(sim.events("birch", "guest-overdue").await, [said]);
        assert_eq!((sim.hosts_running(uid), sim.times_booted(uid)), (vec!["ash".into()], 1));

        for power in ["stopped", "running"] {
            let mut keys = keys.clone();
            keys["power"] = power.into();
            sim.apply("ash", shoal_sim::vm("db", keys)).await.unwrap();
            sim.advance(minutes(1)).await;
        }
        assert_eq!(shown(&sim, "birch", "db").await, "running: guest-not-ready");
        sim.advance(minutes(4)).await;
        assert_eq!(sim.events("birch", "guest-overdue").await.len(), 2);
    });
}

#[test]
fn a_pool_names_a_member_that_is_overdue_and_keeps_it_until_it_comes_up() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        let mut entry = pools::pool(1, "sluggish", json!({}));
        entry["template"]["startup"] = json!({ "script": "true" });
        pools::declare(&sim, entry).await;
        let members = pools::uids(&sim).await;
        sim.advance(minutes(5)).await;
        let conditions = pools::status(&sim).await.conditions;
        let ready = conditions.iter().find(|condition| condition.kind == "ready").unwrap();
        let said = "0 of 1 are ready; ci-0 is running: the guest has not come up in 4m; see its \
                    console with `shoal logs ci-0`: it does not answer";
        assert_eq!(ready.message, said);

        sim.advance(minutes(20)).await;
        assert_eq!((pools::status(&sim).await.ready, pools::uids(&sim).await), (1, members));
        assert_eq!(status(&sim, "ash", "ci-0").await.exit_code, Some(0));
        assert_eq!(sim.events("ash", "guest-ready").await.len(), 1);
    });
}
