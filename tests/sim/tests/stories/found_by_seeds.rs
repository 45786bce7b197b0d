//! Each bug that a seed has found, cut down to a story.

use serde_json::json;
use shoal_model::Power;
use shoal_model::image::ImageSpec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_node::NodeError;
use shoal_sim::{BackendHealth, HostPlan, MessageFaults, minutes, seconds, story, vm};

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

        cedar.set_own_health(BackendHealth::Down);
        sim.rejoin("cedar").await;
        sim.advance(minutes(1)).await;
        cedar.set_own_health(BackendHealth::Well);
        sim.run_until_quiet().await;
        assert_eq!((sim.hosts_with_disk(uid), sim.times_booted(uid)), (vec!["cedar".into()], 1));
    });
}

#[test]
fn a_refused_vm_whose_placer_is_away_says_so() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        sim.hosts(&["birch", "cedar"], 0).await;
        sim.agent("ash").set_health(BackendHealth::Full);
        sim.create("cedar", vm("once", json!({ "at_most_once": true }))).await.unwrap();
        sim.agent("cedar").kill();
        sim.advance(seconds(10)).await;
        assert_eq!(shown(&sim, "birch", "once").await, "pending: placer-unreachable");
    });
}

#[test]
fn a_task_s_vm_that_is_booting_keeps_its_disk_when_the_catalogue_changes() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 4).await;
        let catalogue = async |reference: String| {
            let entry =
                json!({ "name": "base", "version": "1", "refs": { "stand-in": reference } });
            sim.declare::<ImageSpec>("birch", entry).await.unwrap();
        };
        catalogue("first".into()).await;
        sim.agent("birch").set_disk_latency(300);
        // The change comes at each moment of a first boot in turn.
        for step in 0..20 {
            let (name, till) =
                (format!("shop{step}"), json!({ "name": "till", "image": "base:1" }));
            let task = json!({ "name": name, "host": "birch", "vm": [till] });
            sim.declare::<TaskSpec>("ash", task).await.unwrap();
            sim.advance(seconds(step) / 10).await;
            catalogue(format!("os{step}")).await;
            sim.advance(seconds(20)).await;
            assert_eq!(shown(&sim, "ash", &format!("{name}.till")).await, "running: running");
        }
    });
}

#[test]
fn a_task_s_vm_runs_on_when_the_start_that_undid_its_stop_is_lost_with_its_disk() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let task = json!({ "name": "shop", "host": "cedar", "vm": [{ "name": "till" }] });
        sim.declare::<TaskSpec>("ash", task).await.unwrap();
        sim.advance(seconds(5)).await;
        let mut till = sim.get("ash", "shop.till").await.unwrap();

        // cedar hears of the stop, and nobody hears that its task has started the VM again.
        let [ash, birch, cedar] = TRIO.map(|name| name.parse().unwrap());
        let cut = async {
            while !sim.agent("cedar").ledger().iter().any(|record| record.contains("stopped")) {
                tokio::time::sleep(seconds(1) / 1000).await;
            }
            sim.set_cut(&[cedar], &[ash, birch], true);
        };
        till.spec.power = Power::Stopped;
        tokio::join!(sim.apply("ash", till.spec), cut).0.unwrap();
        sim.advance(seconds(10)).await;
        assert_eq!(sim.times_booted(till.uid), 2);

        sim.agent("cedar").kill();
        sim.heal();
        sim.rejoin("cedar").await;
        sim.run_until_quiet().await;
        assert_eq!(sim.hosts_running(till.uid), ["cedar"]);
        assert_eq!(sim.times_booted(till.uid), 2);
    });
}

#[test]
fn a_new_member_keeps_to_the_server_group_of_a_vm_that_it_has_yet_to_adopt() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let group = json!({ "policy": "anti-affinity" });
        let web = json!({ "name": "web", "replicas": 2, "server_group": group, "template": {} });
        let task = json!({ "name": "shop", "host": "cedar", "pool": [web] });
        sim.declare::<TaskSpec>("ash", task).await.unwrap();
        for _ in 0..10 {
            sim.advance(seconds(20)).await;
            assert_eq!(sim.count_on("cedar"), 1);
            sim.forget("ash", "cedar", true).await.unwrap();
            sim.advance(seconds(2)).await;
            sim.rejoin("cedar").await;
            sim.agent("cedar").set_disk_latency(50);
        }
    });
}

#[test]
fn a_new_member_keeps_to_the_server_group_of_a_vm_whose_records_are_gone() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let group = json!({ "policy": "anti-affinity" });
        let web = json!({ "name": "web", "replicas": 3, "server_group": group, "template": { "on_host_lost": "wait" } });
        sim.declare::<PoolSpec>("ash", web).await.unwrap();
        sim.advance(seconds(10)).await;
        sim.forget("ash", "cedar", true).await.unwrap();
        sim.advance(seconds(30)).await;

        sim.agent("cedar").set_health(BackendHealth::SlowToRemove);
        sim.rejoin("cedar").await;
        sim.run_until_quiet().await;
        assert_eq!(sim.pool("ash", "web").await.unwrap().status.ready, 3);
    });
}

#[test]
fn a_clock_that_is_set_back_does_not_stretch_a_ttl() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        let uid = create(&sim, "ash", "brief", json!({ "ttl": "30s" })).await;
        sim.agent("ash").set_skew(-7_200_000);
        sim.advance(seconds(27)).await;
        assert_eq!(sim.hosts_running(uid), ["ash"]);
        sim.advance(seconds(2)).await;
        assert!(sim.hosts_running(uid).is_empty());
    });
}

#[test]
fn a_member_that_a_user_stops_is_not_taken_for_one_that_has_finished() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        // Among so many pools, each agent reconciles some.
        let pools = ["a", "b", "c", "d", "e", "f", "g", "h"];
        for name in pools {
            let pool = json!({ "name": name, "template": { "host": "cedar" } });
            sim.declare::<PoolSpec>("ash", pool).await.unwrap();
        }
        sim.advance(seconds(5)).await;
        let members = sim.list("ash").await.unwrap();

        // birch hears from the host that they have stopped, and not from ash that they should.
        sim.part(&["ash"], &["birch"]);
        for member in &members {
            sim.set_power("ash", &member.spec.name, Power::Stopped).await.unwrap();
        }
        sim.advance(seconds(10)).await;
        sim.heal();
        sim.run_until_quiet().await;
        assert!(members.iter().all(|member| sim.hosts_running(member.uid) == ["cedar"]));
    });
}

#[test]
fn a_twin_goes_though_its_agent_hears_of_it_only_after_its_start() {
    story(async |sim| {
        sim.hosts(&TRIO, 100).await;
        let ash = sim.agent("ash");
        // Where ash is not the first keeper, it crashes before its own disk has the first try.
        for number in 0..6 {
            let name = format!("twin{number}");
            ash.set_disk_latency(300);
            let crash = async {
                let has_it =
                    |peer| sim.agent(peer).ledger().iter().any(|record| record.contains(&name));
                while !has_it("birch") && !has_it("cedar") {
                    tokio::time::sleep(seconds(1) / 1000).await;
                }
                ash.kill();
            };
            tokio::join!(sim.create_once("ash", vm(&name, plain()), &name), crash).0.ok();
            ash.set_disk_latency(2);
            sim.advance(seconds(1)).await;
            sim.isolate(&["ash"]);
            ash.start().await.unwrap();
            sim.create_once("ash", vm(&name, plain()), &name).await.unwrap();
            sim.heal();
            sim.advance(seconds(15)).await;
            assert_eq!(sim.list("ash").await.unwrap().len(), number + 1);
        }
        sim.run_until_quiet().await;
    });
}

#[test]
fn a_host_that_was_full_for_long_is_tried_again_within_a_minute() {
    story(async |sim| {
        sim.hosts(&["ash"], 40).await;
        // The back end recovers at another point between two tries each time.
        for number in 0..16 {
            sim.agent("ash").set_health(BackendHealth::Full);
            let uid = create(&sim, "ash", &format!("vm{number}"), plain()).await;
            sim.advance(minutes(5) + seconds(number * 6)).await;
            sim.agent("ash").set_health(BackendHealth::Well);
            sim.advance(seconds(62)).await;
            assert_eq!(sim.hosts_running(uid), ["ash"]);
        }
    });
}

#[test]
fn a_create_that_its_keeper_stores_and_then_refuses_is_not_acknowledged_as_gone() {
    story(async |sim| {
        sim.hosts(&TRIO, 100).await;
        let [ash, birch] = ["ash", "birch"].map(|name| [name.parse().unwrap()]);
        for number in 0..60 {
            let spec = vm(&format!("vm{number}"), json!({ "host": "ash" }));
            sim.isolate(&["cedar"]);
            sim.advance(seconds(15)).await;
            sim.create("cedar", vm(&spec.name, json!({ "host": "cedar" }))).await.unwrap();
            // The keeper's reply is lost, and it has the rival when the call comes a second time.
            sim.set_message_faults(MessageFaults { repeated: 100, ..MessageFaults::default() });
            sim.set_cut(&birch, &ash, true);
            let heal = async {
                sim.advance(seconds(1) / 50).await;
                sim.heal();
            };
            let (reply, ()) = tokio::join!(sim.create_once("ash", spec.clone(), &spec.name), heal);
            sim.advance(seconds(10)).await;
            let vms = sim.list("ash").await.unwrap();
            assert!(reply.ok().is_none_or(|told| vms.iter().any(|vm| vm.uid == told.value.uid)));
        }
        sim.run_until_quiet().await;
    });
}

#[test]
fn an_agent_whose_disk_was_full_for_a_moment_gives_a_name_out_once() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 100).await;
        // For about half of these names, ash is the first keeper.
        for number in 0..8 {
            let spec = vm(&format!("vm{number}"), json!({ "host": "ash" }));
            sim.agent("birch").freeze();
            sim.agent("ash").set_disk_full(true);
            let second = async {
                sim.advance(seconds(1) / 10).await;
                sim.agent("ash").set_disk_full(false);
                sim.create("ash", spec.clone()).await
            };
            let (first, second) = tokio::join!(sim.create("ash", spec.clone()), second);
            assert_ne!(first.is_ok(), second.is_ok());
            sim.agent("birch").thaw();
            sim.run_until_quiet().await;
        }
    });
}

#[test]
fn an_edit_that_was_taken_back_during_a_partition_is_not_sent_alone_after_it() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let task = |image| json!({ "name": "shop", "host": "cedar", "vm": [{ "name": "till", "image": image }] });
        sim.declare::<TaskSpec>("ash", task("os")).await.unwrap();
        sim.run_until_quiet().await;
        let uid = sim.get("ash", "shop.till").await.unwrap().uid;
        for _ in 0..5 {
            sim.isolate(&["cedar"]);
            sim.advance(seconds(10)).await;
            sim.declare::<TaskSpec>("ash", task("newer")).await.unwrap();
            sim.declare::<TaskSpec>("birch", task("os")).await.unwrap();
            // cedar hears first from ash, which took only the edit that was taken back.
            sim.heal();
            sim.part(&["birch"], &["cedar"]);
            for _ in 0..5000 {
                sim.advance(seconds(1) / 1000).await;
                let seen = sim.objects::<TaskSpec>("cedar").await.unwrap();
                assert_eq!(json!(seen[0].spec)["vm"][0]["image"], "os");
            }
            sim.heal();
            sim.run_until_quiet().await;
            assert_eq!(sim.hosts_running(uid), ["cedar"]);
        }
    });
}

#[test]
fn a_host_that_crashed_before_it_made_a_scripted_vm_does_not_boot_it_once_another_has() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        sim.hosts(&["birch", "cedar"], 0).await;
        let startup = json!({ "script": "sleep 2000", "then": "stop" });
        let keys = json!({ "on_host_lost": "replace", "startup": startup, "power": "stopped" });
        let uid = create(&sim, "birch", "job", keys).await;
        sim.agent("ash").set_health(BackendHealth::Down);
        sim.set_power("birch", "job", Power::Running).await.unwrap();
        sim.advance(seconds(1)).await;
        sim.agent("ash").kill();
        sim.hosts(&["elm"], 1).await;
        sim.advance(minutes(4)).await;
        assert_eq!(sim.hosts_running(uid), ["elm"]);

        sim.agent("ash").set_health(BackendHealth::Well);
        sim.agent("ash").start().await.unwrap();
        sim.advance(seconds(30)).await;
        assert_eq!((sim.hosts_with_disk(uid), sim.times_booted(uid)), (vec!["elm".into()], 1));
    });
}

#[test]
fn a_mistyped_image_is_not_taken_as_pulled_while_the_provider_is_down() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let task = |image| json!({ "name": "shop", "host": "cedar", "vm": [{ "name": "till", "image": image }] });
        sim.declare::<TaskSpec>("ash", task("os")).await.unwrap();
        sim.run_until_quiet().await;
        let uid = sim.get("ash", "shop.till").await.unwrap().uid;
        sim.declare::<TaskSpec>("ash", task("mistyped")).await.unwrap();
        sim.advance(seconds(10)).await;
        sim.agent("cedar").set_health(BackendHealth::Down);
        sim.advance(minutes(5)).await;
        sim.agent("cedar").set_health(BackendHealth::Well);
        sim.advance(minutes(3)).await;
        assert_eq!(sim.hosts_running(uid), ["cedar"]);
    });
}

#[test]
fn a_vm_that_leaves_the_queue_while_its_task_is_being_planned_keeps_its_disk() {
    story(async |sim| {
        sim.hosts(&["birch"], 1).await;
        let declare = async |image| {
            let door = json!({ "name": "door", "image": image, "resources": { "slots": 1 } });
            let vms = json!([{ "name": "bell", "image": image }, door]);
            let task = json!({ "name": "shop", "host": "birch", "vm": vms });
            sim.declare::<TaskSpec>("birch", task).await.unwrap();
        };
        // The mistake comes at each moment of the door's way out of the queue in turn.
        for step in 0..100 {
            create(&sim, "birch", "filler", json!({ "resources": { "slots": 1 } })).await;
            declare("os").await;
            sim.advance(seconds(5)).await;
            let uid = sim.get("birch", "shop.door").await.unwrap().uid;
            sim.delete("birch", "filler").await.unwrap();
            sim.agent("birch").set_health(BackendHealth::Slow);
            sim.advance(seconds(step) / 5).await;
            declare("mistyped").await;
            sim.advance(seconds(30)).await;
            sim.agent("birch").set_health(BackendHealth::Well);
            sim.advance(seconds(10)).await;
            assert_eq!(sim.hosts_running(uid).len(), sim.times_booted(uid) as usize);
            sim.retire::<TaskSpec>("birch", "shop", false).await.unwrap();
            sim.advance(seconds(30)).await;
        }
    });
}

#[test]
fn a_rejoined_host_keeps_a_group_apart_while_the_only_record_of_its_vm_is_out_of_sight() {
    story(async |sim| {
        sim.hosts(&["ash", "cedar"], 0).await;
        sim.hosts(&["birch"], 4).await;
        let (group, template) = (json!({ "policy": "anti-affinity" }), json!({ "host": "birch" }));
        let pool =
            json!({ "name": "ci", "replicas": 0, "server_group": group, "template": template });
        sim.declare::<PoolSpec>("ash", pool).await.unwrap();
        sim.run_until_quiet().await;
        sim.isolate(&["ash"]);
        sim.advance(seconds(10)).await;
        sim.scale("birch", "ci", 1).await.unwrap();
        sim.advance(seconds(10)).await;
        assert_eq!(sim.count_on("birch"), 1);

        sim.agent("birch").kill();
        sim.agent("cedar").kill();
        sim.heal();
        sim.rejoin("birch").await;
        sim.advance(seconds(10)).await;
        sim.scale("ash", "ci", 1).await.unwrap();
        sim.advance(seconds(30)).await;
        assert_eq!(sim.count_on("birch"), 1);
    });
}

#[test]
fn a_member_that_the_other_half_has_started_is_not_deleted_as_queued() {
    story(async |sim| {
        sim.hosts(&["ash"], 8).await;
        sim.hosts(&["birch"], 0).await;
        create(&sim, "ash", "filler", json!({ "resources": { "slots": 8 } })).await;
        // Among so many pools, birch reconciles some.
        let declare = async |cpu| {
            for name in ["a", "b", "c", "d", "e", "f"] {
                let template = json!({ "cpu": cpu, "resources": { "slots": 1 } });
                let pool = json!({ "name": name, "template": template });
                sim.declare::<PoolSpec>("birch", pool).await.unwrap();
            }
            sim.advance(seconds(5)).await;
        };
        declare(1).await;
        let mut members = sim.list("ash").await.unwrap();
        members.retain(|vm| *vm.spec.name != *"filler");
        sim.isolate(&["birch"]);
        sim.delete("ash", "filler").await.unwrap();
        sim.advance(minutes(4)).await;
        assert!(members.iter().all(|member| sim.hosts_running(member.uid) == ["ash"]));

        declare(501).await;
        sim.heal();
        sim.advance(minutes(1)).await;
        assert!(members.iter().all(|member| sim.hosts_running(member.uid) == ["ash"]));
    });
}
