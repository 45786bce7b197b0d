//! Directories that are emptied, restored or copied.

use serde_json::json;
use shoal_model::Power;
use shoal_model::upkeep::Service;
use shoal_node::{Halt, NodeError};
use shoal_sim::{HostPlan, minutes, seconds, story, vm};

use crate::{TRIO, create, create_on, plain, replaceable, shown};

#[test]
fn an_emptied_directory_joins_as_a_new_member_and_adopts_its_vms() {
    story(async |sim| {
        sim.hosts(&TRIO, 3).await;
        let once = json!({ "on_host_lost": "replace", "at_most_once": true });
        let db = create_on(&sim, "cedar", "cedar", "db", plain()).await;
        let once = create_on(&sim, "ash", "cedar", "once", once).await;
        let deleted = create_on(&sim, "ash", "cedar", "deleted", plain()).await;
        sim.agent("cedar").kill();
        sim.delete("ash", "deleted").await.unwrap();

        sim.rejoin("cedar").await;
        sim.advance(seconds(10)).await;
        assert_eq!(shown(&sim, "birch", "db").await, "running: running");

        sim.advance(minutes(5)).await;
        sim.run_until_quiet().await;
        assert_eq!([db, once].map(|uid| sim.times_booted(uid)), [1, 1]);
        assert_eq!((sim.hosts_with_disk(deleted).len(), sim.count_on("cedar")), (0, 2));
    });
}

#[test]
fn a_new_member_removes_the_copies_that_were_replaced_meanwhile() {
    story(async |sim| {
        sim.hosts(&TRIO, 3).await;
        let uid = create_on(&sim, "ash", "cedar", "web", replaceable()).await;
        sim.agent("cedar").kill();
        sim.advance(minutes(4)).await;
        assert_eq!(sim.hosts_running(uid).len(), 2);

        sim.rejoin("cedar").await;
        sim.run_until_quiet().await;
        assert_eq!((sim.hosts_running(uid).len(), sim.count_on("cedar")), (1, 0));
    });
}

#[test]
fn a_vm_that_only_the_lost_directory_knew_is_counted_and_left_alone() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        sim.isolate(&["cedar"]);
        let stray = create(&sim, "cedar", "stray", plain()).await;
        sim.agent("cedar").kill();
        sim.heal();
        sim.rejoin("cedar").await;
        sim.advance(seconds(10)).await;

        create(&sim, "ash", "next", json!({ "host": "cedar" })).await;
        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "ash", "next").await, "pending: no-room");
        assert_eq!(sim.hosts_running(stray), ["cedar"]);
    });
}

#[test]
fn a_restored_directory_stops_and_stays_stopped() {
    story(async |sim| {
        sim.hosts(&TRIO, 3).await;
        let cedar = sim.agent("cedar");
        let backup = cedar.back_up();
        let uid = create_on(&sim, "ash", "cedar", "db", plain()).await;
        cedar.kill();
        cedar.restore(backup);

        assert_eq!(cedar.start().await, Err(Halt::Behind));
        sim.isolate(&["cedar"]);
        assert_eq!(cedar.start().await, Err(Halt::Behind));

        sim.heal();
        sim.rejoin("cedar").await;
        sim.run_until_quiet().await;
        assert_eq!(
            (shown(&sim, "ash", "db").await, sim.times_booted(uid)),
            ("running: running".into(), 1)
        );
    });
}

#[test]
fn a_copy_of_a_running_agent_s_directory_stops_and_the_original_goes_on() {
    story(async |sim| {
        sim.hosts(&TRIO, 3).await;
        assert_eq!(sim.clone_agent("cedar").start().await, Err(Halt::Twin("cedar".into())));
        create_on(&sim, "ash", "cedar", "web", plain()).await;
        sim.run_until_quiet().await;
        assert_eq!(sim.agent("cedar").halted(), None);
    });
}

#[test]
fn a_member_that_missed_two_joins_meets_the_last_newcomer_with_no_go_between() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 1).await;
        sim.agent("birch").kill();
        sim.hosts(&["cedar"], 1).await;
        sim.destroy("ash");
        sim.hosts(&["elm"], 1).await;
        sim.destroy("cedar");

        sim.agent("birch").start().await.unwrap();
        sim.advance(seconds(30)).await;
        create_on(&sim, "birch", "elm", "web", plain()).await;
    });
}

#[test]
fn a_vm_whose_assignment_died_with_the_directory_is_adopted_too() {
    story(async |sim| {
        sim.hosts(&["ash"], 0).await;
        sim.hosts(&["birch"], 1).await;
        create(&sim, "birch", "filler", plain()).await;
        let uid = create(&sim, "birch", "once", json!({ "at_most_once": true })).await;
        sim.isolate(&["birch"]);
        sim.delete("birch", "filler").await.unwrap();
        sim.advance(seconds(10)).await;
        sim.agent("birch").kill();
        sim.heal();

        sim.rejoin("birch").await;
        sim.run_until_quiet().await;
        assert_eq!(
            (shown(&sim, "ash", "once").await, sim.times_booted(uid)),
            ("running: running".into(), 1)
        );
    });
}

#[test]
fn forgetting_a_host_that_rejoined_counts_the_vms_that_it_has_not_found() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        create_on(&sim, "ash", "cedar", "once", json!({ "at_most_once": true })).await;
        sim.destroy("cedar");
        sim.rejoin("cedar").await;
        sim.advance(seconds(10)).await;
        assert_eq!(shown(&sim, "ash", "once").await, "unknown: host-rejoined");
        assert!(matches!(sim.forget("ash", "cedar", false).await, Err(NodeError::Conflict(_))));

        sim.forget("ash", "cedar", true).await.unwrap();
        sim.advance(seconds(1)).await;
        assert_eq!(sim.agent("cedar").halted(), Some(Halt::Forgotten));
    });
}

#[test]
fn no_vm_gets_a_uid_under_which_others_marks_are_stored() {
    story(async |sim| {
        sim.hosts(&["ash"], 0).await;
        for n in 0..1030 {
            let created = sim.create("ash", vm(&format!("vm{n}"), plain())).await.unwrap();
            assert!(!shoal_cluster::Marks::is_block_uid(created.value.uid));
        }
    });
}

#[test]
fn a_vm_whose_start_only_the_lost_directory_knew_of_is_stopped_again() {
    story(async |sim| {
        sim.hosts(&["ash"], 2).await;
        let (ash, uid) = (sim.agent("ash"), create(&sim, "ash", "db", plain()).await);
        sim.set_power("ash", "db", Power::Stopped).await.unwrap();
        sim.advance(seconds(2)).await;
        let backup = ash.back_up();
        sim.set_power("ash", "db", Power::Running).await.unwrap();
        sim.advance(seconds(2)).await;

        ash.kill();
        ash.restore(backup);
        ash.start().await.unwrap();
        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "ash", "db").await, "stopped: stopped");
        assert!(sim.hosts_running(uid).is_empty());
    });
}

#[test]
fn a_vm_whose_move_to_a_remote_only_the_lost_directory_knew_of_is_adopted_there() {
    story(async |sim| {
        sim.add("ash", vec![HostPlan::slots(4), HostPlan::slots(4)]).await;
        sim.hosts(&["birch"], 0).await;
        let keys = json!({ "on_host_lost": "replace", "at_most_once": true });
        let uid = create_on(&sim, "ash", "ash", "db", keys).await;
        sim.isolate(&["ash"]);
        sim.advance(seconds(20)).await;
        sim.set_cordon_state("ash", "ash", Service::Draining).await;
        sim.advance(seconds(20)).await;
        assert_eq!(sim.hosts_running(uid), ["ash-far"]);

        sim.agent("ash").kill();
        sim.heal();
        sim.rejoin("ash").await;
        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "birch", "db").await, "running: running");
        assert_eq!(sim.times_booted(uid), 2);
    });
}

#[test]
fn a_rejoined_host_obeys_no_old_entry_from_a_peer_that_is_behind() {
    story(async |sim| {
        sim.hosts(&["ash", "birch", "cedar", "elm", "fir"], 2).await;
        let stopped = create_on(&sim, "ash", "fir", "db", plain()).await;
        let expiring = create_on(&sim, "ash", "fir", "web", json!({ "ttl": "1m" })).await;
        sim.set_power("ash", "db", Power::Stopped).await.unwrap();
        sim.advance(seconds(2)).await;
        sim.isolate(&["elm"]);
        sim.set_power("ash", "db", Power::Running).await.unwrap();
        sim.apply("ash", vm("web", plain())).await.unwrap();
        sim.advance(seconds(2)).await;

        ["ash", "birch", "cedar", "fir"].iter().for_each(|name| sim.agent(name).kill());
        sim.heal();
        sim.rejoin("fir").await;
        sim.advance(seconds(90)).await;
        for name in ["ash", "birch", "cedar"] {
            sim.agent(name).start().await.unwrap();
        }
        sim.run_until_quiet().await;
        assert_eq!([stopped, expiring].map(|uid| sim.hosts_running(uid)), [["fir"]; 2]);
        assert_eq!(sim.times_booted(stopped), 2);
    });
}
