//! The order of the queue, across placers.

use serde_json::json;
use shoal_sim::{minutes, seconds, story};

use crate::{TRIO, create, plain, shown, slots, status};

#[test]
fn room_goes_by_priority_then_age_whichever_agent_took_the_vm() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        sim.hosts(&["birch", "cedar"], 0).await;
        create(&sim, "ash", "first", plain()).await;
        for (n, priority) in [0, 0, 5, 0, 9, 5, -1, 0].into_iter().enumerate() {
            create(&sim, TRIO[n % 3], &format!("vm{n}"), json!({ "priority": priority })).await;
        }

        let mut last = "first";
        for next in ["vm4", "vm2", "vm5", "vm0", "vm1", "vm3", "vm7", "vm6"] {
            sim.delete("birch", last).await.unwrap();
            sim.advance(seconds(2)).await;
            assert_eq!(shown(&sim, "ash", next).await, "running: running", "{next}");
            last = next;
        }
    });
}

#[test]
fn a_new_vm_does_not_take_a_slot_that_only_the_provider_knows_of() {
    story(async |sim| {
        sim.hosts(&["mac"], 2).await;
        sim.hosts(&["ash"], 0).await;
        let macos = || json!({ "image": "macos", "resources": {} });
        create(&sim, "ash", "one", macos()).await;
        create(&sim, "ash", "both", json!({ "image": "macos" })).await;
        create(&sim, "mac", "late", macos()).await;
        assert!(status(&sim, "mac", "late").await.message.contains("ahead in the queue"));

        sim.delete("ash", "one").await.unwrap();
        sim.advance(seconds(2)).await;
        assert_eq!(shown(&sim, "mac", "both").await, "running: running");
    });
}

#[test]
fn a_large_vm_holds_up_one_host_and_an_impossible_one_holds_up_none() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        for host in TRIO {
            create(&sim, host, &format!("on-{host}"), json!({ "host": host })).await;
        }
        create(&sim, "ash", "huge", json!({ "priority": 9, "resources": { "slots": 3 } })).await;
        create(&sim, "ash", "nowhere", json!({ "priority": 9, "requires": { "rack": "z" } })).await;
        create(&sim, "ash", "large", slots(2)).await;

        for n in 0..3 {
            create(&sim, "birch", &format!("small{n}"), plain()).await;
        }
        assert_eq!(shown(&sim, "birch", "small1").await, "running: running");
        assert!(status(&sim, "birch", "small2").await.message.contains("ahead in the queue"));

        create(&sim, "cedar", "urgent", json!({ "priority": 1 })).await;
        assert_eq!(shown(&sim, "birch", "urgent").await, "running: running");
    });
}

#[test]
fn room_that_was_kept_for_a_vm_is_given_out_when_it_is_deleted_or_its_placer_dies() {
    story(async |sim| {
        sim.hosts(&["ash"], 3).await;
        sim.hosts(&["birch", "cedar"], 0).await;
        create(&sim, "ash", "tenant", plain()).await;
        for (n, small) in ["small1", "small2"].into_iter().enumerate() {
            create(&sim, "cedar", "large", slots(3)).await;
            create(&sim, "birch", small, plain()).await;
            assert_eq!(shown(&sim, "ash", small).await, "pending: no-room");
            match n {
                0 => drop(sim.delete("ash", "large").await.unwrap()),
                _ => sim.agent("cedar").kill(),
            }
            sim.advance(seconds(2)).await;
            assert_eq!(shown(&sim, "ash", small).await, "running: running");
        }
    });
}

#[test]
fn a_large_vm_does_not_wait_for_ever_behind_one_that_never_ends() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 3).await;
        create(&sim, "ash", "forever", json!({ "host": "ash" })).await;
        let job = || json!({ "host": "birch" });
        for n in 0..3 {
            create(&sim, "birch", &format!("job{n}"), job()).await;
        }
        let large = create(&sim, "ash", "large", slots(3)).await;

        // birch is never nearer to fitting it than ash is, since each job is followed by another.
        for n in 0..20 {
            sim.delete("birch", &format!("job{n}")).await.unwrap();
            create(&sim, "birch", &format!("job{}", n + 3), job()).await;
            sim.advance(minutes(1)).await;
        }
        assert_eq!(sim.hosts_running(large), ["birch"]);
    });
}

#[test]
fn no_host_is_emptied_for_a_vm_that_the_policy_rejects_there() {
    story(async |sim| {
        sim.hosts(&["ash"], 2).await;
        sim.set_policy("ash", "avoid:ash").await.unwrap();
        create(&sim, "ash", "tenant", plain()).await;
        create(&sim, "ash", "vetoed", json!({ "priority": 1, "resources": { "slots": 2 } })).await;
        create(&sim, "ash", "small", plain()).await;
        assert_eq!(shown(&sim, "ash", "small").await, "running: running");
    });
}

#[test]
fn no_room_is_kept_for_a_placer_whose_disk_is_full() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        sim.hosts(&["birch", "cedar"], 0).await;
        create(&sim, "ash", "tenant", plain()).await;
        create(&sim, "cedar", "stuck", plain()).await;
        sim.agent("cedar").set_disk_full(true);
        sim.delete("ash", "tenant").await.unwrap();
        create(&sim, "birch", "next", plain()).await;
        sim.advance(seconds(5)).await;
        assert_eq!(shown(&sim, "ash", "next").await, "running: running");
    });
}
