//! Hosts and placers that fall silent, and what happens when they return.

use serde_json::json;
use shoal_model::Phase;
use shoal_model::api::HostState::{Lost, Unreachable, Up};
use shoal_model::api::OtherCopy;
use shoal_node::{Halt, NodeError};
use shoal_sim::{BackendHealth, HostPlan, minutes, seconds, story, vm};

use crate::{TRIO, create, create_on, plain, replaceable, shown, slots, status};

#[test]
fn a_lost_host_s_vm_is_replaced_and_the_old_copy_goes_when_it_returns() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        let uid = create_on(&sim, "cedar", "cedar", "web", replaceable()).await;

        sim.isolate(&["cedar"]);
        sim.advance(seconds(175)).await;
        assert_eq!((sim.state_of("cedar", "ash"), sim.times_booted(uid)), (Unreachable, 1));
        sim.advance(seconds(25)).await;
        assert_eq!((sim.state_of("cedar", "ash"), sim.hosts_running(uid).len()), (Lost, 2));
        assert_eq!(sim.state_of("ash", "cedar"), Unreachable);
        let home = status(&sim, "ash", "web").await.host.unwrap();

        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(sim.hosts_with_disk(uid), [&*home]);
        for reason in ["unreachable", "lost", "replaced", "copy-removed", "returned"] {
            assert_eq!(sim.events("ash", reason).await.len(), 1, "{reason}");
        }
    });
}

#[test]
fn a_copy_stays_if_its_replacement_found_no_room() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 0).await;
        sim.hosts(&["cedar"], 1).await;
        let uid = create(&sim, "ash", "web", replaceable()).await;
        sim.agent("cedar").kill();
        sim.advance(minutes(4)).await;
        assert_eq!(status(&sim, "ash", "web").await.phase, Phase::Pending);

        sim.agent("cedar").start().await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "birch", "web").await, "running: running");
        assert_eq!(sim.times_booted(uid), 1);
    });
}

#[test]
fn what_had_ended_or_was_stopped_is_not_run_again_until_it_is_started() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        let job = json!({ "on_host_lost": "replace", "image": "job" });
        let power = |power| vm("idle", json!({ "on_host_lost": "replace", "power": power }));
        let ended = create_on(&sim, "ash", "cedar", "ended", job).await;
        let idle = create_on(&sim, "ash", "cedar", "idle", replaceable()).await;
        sim.apply("ash", power("stopped")).await.unwrap();
        sim.advance(minutes(1)).await;

        sim.agent("cedar").kill();
        sim.advance(minutes(5)).await;
        assert_eq!([ended, idle].map(|uid| sim.hosts_with_disk(uid)), [["cedar"], ["cedar"]]);

        sim.apply("ash", power("running")).await.unwrap();
        sim.advance(seconds(5)).await;
        assert_eq!(shown(&sim, "ash", "idle").await, "running: running");
        assert_eq!(sim.times_booted(ended), 1);
    });
}

#[test]
fn a_waiting_vm_moves_when_its_owner_makes_it_replaceable() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        create_on(&sim, "ash", "cedar", "db", plain()).await;
        sim.destroy("cedar");
        sim.advance(minutes(5)).await;
        sim.apply("birch", vm("db", replaceable())).await.unwrap();
        sim.advance(seconds(5)).await;
        assert_eq!(shown(&sim, "ash", "db").await, "running: running");
    });
}

#[test]
fn at_most_once_and_a_remote_s_vms_move_only_when_the_host_is_forgotten() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 2).await;
        sim.add("cedar", vec![HostPlan::slots(2), HostPlan::slots(2)]).await;
        let once = json!({ "on_host_lost": "replace", "at_most_once": true });
        let once = create_on(&sim, "ash", "cedar", "once", once).await;
        let far = create_on(&sim, "ash", "cedar-far", "far", replaceable()).await;
        create_on(&sim, "ash", "cedar", "db", plain()).await;
        assert!(matches!(sim.forget("ash", "cedar", false).await, Err(NodeError::Conflict(_))));

        sim.destroy("cedar");
        sim.advance(minutes(30)).await;
        assert_eq!([once, far].map(|uid| sim.times_booted(uid)), [1, 1]);
        assert!(status(&sim, "birch", "once").await.message.contains("shoal host forget"));

        sim.forget("birch", "cedar", false).await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!([once, far].map(|uid| sim.hosts_running(uid).len()), [1, 1]);
        assert_eq!(shown(&sim, "ash", "db").await, "failed: host-forgotten");
        sim.delete("ash", "db").await.unwrap();
        assert!(matches!(sim.get("birch", "db").await, Err(NodeError::NotFound(_))));
    });
}

#[test]
fn a_forgotten_agent_is_told_so_and_stays_out() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        sim.agent("cedar").kill();
        sim.forget("ash", "cedar", false).await.unwrap();
        assert_eq!(sim.agent("cedar").start().await, Err(Halt::Forgotten));
        sim.isolate(&["cedar"]);
        assert_eq!(sim.agent("cedar").start().await, Err(Halt::Forgotten));
    });
}

#[test]
fn a_lost_placer_s_queue_is_taken_over_but_for_at_most_once() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 1).await;
        sim.hosts(&["cedar"], 0).await;
        create(&sim, "ash", "filler1", plain()).await;
        create(&sim, "ash", "filler2", plain()).await;
        create(&sim, "cedar", "once", json!({ "at_most_once": true })).await;
        create(&sim, "cedar", "web", plain()).await;

        sim.agent("cedar").kill();
        sim.delete("ash", "filler1").await.unwrap();
        sim.delete("ash", "filler2").await.unwrap();
        sim.advance(minutes(1)).await;
        assert_eq!(shown(&sim, "ash", "web").await, "pending: placer-unreachable");
        sim.advance(minutes(3)).await;
        assert_eq!(shown(&sim, "ash", "web").await, "running: running");
        assert_eq!(shown(&sim, "ash", "once").await, "pending: placer-unreachable");

        sim.agent("cedar").start().await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "ash", "once").await, "running: running");
    });
}

#[test]
fn a_minority_holds_back_its_old_queue_and_places_new_work() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 0).await;
        sim.hosts(&["cedar"], 1).await;
        create(&sim, "cedar", "filler", plain()).await;
        create(&sim, "cedar", "old", plain()).await;
        sim.isolate(&["cedar"]);
        sim.advance(seconds(20)).await;

        create(&sim, "cedar", "new", plain()).await;
        sim.delete("cedar", "filler").await.unwrap();
        sim.advance(seconds(5)).await;
        assert_eq!(shown(&sim, "cedar", "old").await, "pending: no-majority");
        assert_eq!(shown(&sim, "cedar", "new").await, "running: running");

        sim.heal();
        sim.delete("cedar", "new").await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "ash", "old").await, "running: running");
    });
}

#[test]
fn silence_does_not_count_while_the_observer_is_frozen() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 2).await;
        sim.agent("birch").kill();
        sim.advance(minutes(1)).await;
        sim.agent("ash").freeze();
        sim.advance(minutes(60)).await;
        sim.agent("ash").thaw();
        sim.advance(seconds(110)).await;
        assert_eq!(sim.state_of("birch", "ash"), Unreachable);
        sim.advance(seconds(20)).await;
        assert_eq!(sim.state_of("birch", "ash"), Lost);
    });
}

#[test]
fn a_host_that_others_still_hear_is_never_lost() {
    story(async |sim| {
        sim.hosts(&TRIO, 2).await;
        let uid = create_on(&sim, "ash", "cedar", "web", replaceable()).await;
        sim.part(&["ash"], &["cedar"]);
        sim.get("ash", "web").await.unwrap();
        sim.advance(minutes(30)).await;
        assert_ne!(sim.state_of("cedar", "ash"), Lost);
        assert_eq!((sim.state_of("cedar", "birch"), sim.times_booted(uid)), (Up, 1));
    });
}

#[test]
fn the_disk_of_a_waiting_vm_s_twin_is_kept_and_reported() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        sim.hosts(&["birch"], 1).await;
        create(&sim, "ash", "filler1", json!({ "host": "ash" })).await;
        create(&sim, "ash", "filler2", json!({ "host": "birch" })).await;
        let uid = create(&sim, "birch", "db", plain()).await;

        // Each side is half of the cluster, and each places it.
        sim.isolate(&["birch"]);
        sim.delete("ash", "filler1").await.unwrap();
        sim.delete("birch", "filler2").await.unwrap();
        sim.advance(minutes(5)).await;
        assert_eq!(sim.hosts_running(uid), ["ash", "birch"]);

        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!((sim.hosts_running(uid).len(), sim.hosts_with_disk(uid).len()), (1, 2));
        let kept = OtherCopy { host: "birch".parse().unwrap(), phase: Phase::Stopped, kept: true };
        assert_eq!(status(&sim, "birch", "db").await.other_copies, [kept]);

        sim.apply("ash", vm("db", replaceable())).await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!(sim.hosts_with_disk(uid), ["ash"]);
        create(&sim, "ash", "next", slots(1)).await;
        assert_eq!(sim.count_on("birch"), 1);
    });
}

#[test]
fn new_work_in_a_minority_moves_on_from_a_provider_with_no_room() {
    story(async |sim| {
        sim.hosts(&["ash", "birch", "cedar", "elm", "fir"], 1).await;
        sim.set_policy("ash", "prefer:ash").await.unwrap();
        sim.agent("ash").set_health(BackendHealth::Full);
        sim.isolate(&["ash", "birch"]);
        sim.advance(seconds(20)).await;
        let uid = create(&sim, "ash", "web", plain()).await;
        assert_eq!(sim.hosts_running(uid), ["birch"]);
    });
}
