//! Cases that went wrong, or were asked for, in systems like this one. P10 needs the real policy,
//! and is among the end-to-end tests.

use futures::future::join_all;
use serde_json::json;
use shoal_model::Phase;
use shoal_node::NodeError;
use shoal_sim::{BackendHealth, HostPlan, minutes, seconds, story, vm};

use crate::{TRIO, create, create_on, plain, shown, slots, status};

#[test]
fn p1_a_host_that_everyone_prefers_takes_only_what_fits() {
    story(async |sim| {
        sim.add("ash", vec![HostPlan::slots(2)]).await;
        sim.hosts(&["birch", "cedar"], 14).await;
        sim.set_policy("ash", "prefer:ash").await.unwrap();

        let creates = (0..30).map(|n| sim.create(TRIO[n % 3], vm(&format!("vm{n}"), plain())));
        assert!(join_all(creates).await.iter().all(Result::is_ok));

        sim.run_until_quiet().await;
        assert_eq!(TRIO.map(|host| sim.count_on(host)), [2, 14, 14]);
    });
}

#[test]
fn p2_placement_moves_on_from_a_host_that_always_refuses() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.set_policy("ash", "prefer:birch").await.unwrap();
        sim.agent("birch").set_health(BackendHealth::Full);

        let uid = create(&sim, "ash", "web", plain()).await;

        assert_eq!(shown(&sim, "cedar", "web").await, "running: running");
        assert_ne!(sim.hosts_running(uid), ["birch"]);
        assert_eq!(sim.events("cedar", "refused").await, ["birch: stand-in: the back end is full"]);
        sim.run_until_quiet().await;
        assert_eq!(sim.count_on("birch"), 0);
    });
}

#[test]
fn p3_agents_with_different_policies_settle_and_then_do_nothing() {
    story(async |sim| {
        sim.hosts(&TRIO, 3).await;
        sim.agent("birch").run_policy_instead(Some("binpack"));
        let creates = (0..12).map(|n| sim.create(TRIO[n % 2], vm(&format!("vm{n}"), plain())));
        join_all(creates).await;
        sim.run_until_quiet().await;
        let settled = sim.agent("cedar").ledger();

        sim.agent("birch").kill();
        sim.agent("birch").run_policy_instead(None);
        sim.agent("birch").start().await.unwrap();
        sim.run_until_quiet().await;

        let claims = |ledger: Vec<String>| -> Vec<_> {
            ledger.into_iter().filter(|record| record.contains(r#""kind":"claim""#)).collect()
        };
        assert_eq!(claims(sim.agent("cedar").ledger()), claims(settled));
        assert_eq!(TRIO.map(|host| sim.count_on(host)), [3, 3, 3]);
    });
}

#[test]
fn p4_a_waiting_vm_outlasts_the_isolation_of_its_host() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        let uid = create_on(&sim, "ash", "cedar", "db", plain()).await;

        sim.isolate(&["cedar"]);
        sim.advance(seconds(20)).await;
        assert_eq!(shown(&sim, "ash", "db").await, "unknown: host-unreachable");
        sim.advance(minutes(10)).await;
        assert_eq!(shown(&sim, "ash", "db").await, "unknown: host-lost");

        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "ash", "db").await, "running: running");
        assert_eq!((sim.hosts_running(uid), sim.times_booted(uid)), (vec!["cedar".into()], 1));
    });
}

#[test]
fn p5_an_agent_that_returns_after_days_brings_nothing_back() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        let old = create_on(&sim, "ash", "cedar", "old", plain()).await;
        sim.agent("cedar").kill();

        sim.delete("ash", "old").await.unwrap();
        sim.destroy("birch");
        sim.forget("ash", "birch", false).await.unwrap();
        for n in 0..1500 {
            let job = vm(&format!("job{n}"), json!({ "resources": {} }));
            sim.create("ash", job.clone()).await.unwrap();
            // Refused creates must leave no gaps between the marks.
            assert!(matches!(sim.create("ash", job).await, Err(NodeError::Conflict(_))));
            sim.delete("ash", &format!("job{n}")).await.unwrap();
        }
        sim.advance(minutes(2 * 24 * 60)).await;

        sim.agent("cedar").start().await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!(sim.list("cedar").await.unwrap().len(), 0);
        assert_eq!(sim.hosts_with_disk(old), [""; 0]);
        let hosts = sim.agent("cedar").node().queries.hosts.list(None, 10).items;
        assert_eq!(hosts.iter().map(|host| &*host.name).collect::<Vec<_>>(), ["ash", "cedar"]);
        let bytes: usize = sim.agent("cedar").ledger().iter().map(String::len).sum();
        assert!(bytes < 5000, "{:#?}", sim.agent("cedar").ledger());
    });
}

#[test]
fn p6_a_create_that_is_cut_short_at_any_await_and_repeated_makes_one_vm() {
    story(async |sim| {
        sim.hosts(&TRIO, 200).await;
        let mut cut_short = 0;
        for polls in 0..120 {
            let name = format!("vm{polls}");
            sim.agent("ash").kill_after(polls);
            let first = sim.create_once("ash", vm(&name, plain()), &name).await;
            cut_short += u32::from(first.is_err());
            sim.agent("ash").kill();
            if polls % 2 == 0 {
                sim.agent("ash").start().await.unwrap();
            }
            let retry_at = if polls % 4 == 0 { "ash" } else { "birch" };
            let second = sim.create_once(retry_at, vm(&name, plain()), &name).await.unwrap();
            assert!(first.map_or(true, |first| first.value.uid == second.value.uid));
            sim.agent("ash").start().await.unwrap();
        }
        assert!((10..120).contains(&cut_short), "{cut_short}");

        sim.run_until_quiet().await;
        let vms = sim.list("cedar").await.unwrap();
        assert_eq!(vms.len(), 120);
        assert!(
            vms.iter().all(|vm| vm.status.phase == Phase::Running && sim.times_booted(vm.uid) == 1)
        );
    });
}

#[test]
fn p7_a_large_vm_gets_its_turn_while_small_ones_keep_coming() {
    story(async |sim| {
        sim.add("mac", vec![HostPlan::slots(2)]).await;
        sim.hosts(&["ash", "birch"], 0).await;
        create(&sim, "ash", "small0", plain()).await;
        create(&sim, "ash", "small1", plain()).await;
        let large = create(&sim, "birch", "large", slots(2)).await;

        for n in 0..2 {
            sim.delete("ash", &format!("small{n}")).await.unwrap();
            sim.advance(seconds(2)).await;
            create(&sim, "ash", &format!("small{}", n + 2), plain()).await;
        }
        assert_eq!(sim.hosts_running(large), ["mac"]);

        sim.delete("ash", "large").await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!(sim.count_on("mac"), 2);
    });
}

#[test]
fn p8_a_third_macos_vm_names_the_slot_that_is_missing() {
    story(async |sim| {
        sim.hosts(&["mac"], 2).await;
        for name in ["one", "two", "three"] {
            create(&sim, "mac", name, json!({ "image": "macos", "resources": {} })).await;
        }

        let third = status(&sim, "mac", "three").await;
        assert_eq!(
            (third.phase, &*third.message),
            (Phase::Pending, "mac: does not have 1 of slots free")
        );
        let linux = create(&sim, "mac", "linux", json!({ "resources": {} })).await;
        assert_eq!(sim.hosts_running(linux), ["mac"]);

        sim.delete("mac", "one").await.unwrap();
        sim.advance(seconds(2)).await;
        assert_eq!(shown(&sim, "mac", "three").await, "running: running");
    });
}

#[test]
fn p9_capacity_lowered_below_use_admits_nothing_and_kills_nothing() {
    story(async |sim| {
        sim.hosts(&["ash"], 4).await;
        let large = create(&sim, "ash", "large", slots(3)).await;

        sim.agent("ash").kill();
        sim.agent("ash").set_slots(2);
        sim.agent("ash").start().await.unwrap();
        create(&sim, "ash", "small", plain()).await;

        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "ash", "small").await, "pending: no-room");
        assert_eq!((sim.hosts_running(large), sim.times_booted(large)), (vec!["ash".into()], 1));
    });
}
