//! Hosts behind NAT, which dial and are never dialled.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use shoal_model::api::HostState::{Lost, Unreachable, Up};
use shoal_node::{Actor, Halt, NodeError};
use shoal_sim::{Sim, minutes, seconds, story, vm};
use tokio::time::timeout;

use crate::{TRIO, create, create_on, plain, replaceable, shown};

const FIVE: [&str; 5] = ["ash", "birch", "cedar", "elm", "fir"];

fn all_see_all(sim: &Sim) -> bool {
    sim.agents()
        .iter()
        .all(|agent| agent.node().queries.cluster.get().status.out_of_sight.is_empty())
}

fn names(list: &[String]) -> Vec<&str> {
    list.iter().map(String::as_str).collect()
}

#[test]
fn each_keeps_three_links_and_all_reach_all() {
    story(async |sim| {
        sim.hosts(&FIVE, 1).await;
        let edges: Vec<_> = (0..20).map(|number| format!("edge{number}")).collect();
        sim.outbound_hosts(&names(&edges), 2).await;
        sim.advance(minutes(1)).await;
        assert!(all_see_all(&sim));
        assert!(edges.iter().all(|edge| sim.links_of(edge).len() == 3));
        assert!(FIVE.iter().all(|listener| (1..20).contains(&sim.links_of(listener).len())));
        assert_eq!(sim.events("ash", "unreachable").await, [""; 0]);

        let unlinked = FIVE.iter().find(|one| !names(&sim.links_of("edge0")).contains(one));
        for through in [unlinked.unwrap(), "edge1"] {
            let uid = create(&sim, through, through, json!({ "host": "edge0" })).await;
            assert_eq!(sim.hosts_running(uid), ["edge0"]);
        }
        sim.run_until_quiet().await;
    });
}

#[test]
fn two_that_share_no_relay_reach_each_other() {
    story(async |sim| {
        sim.hosts(&FIVE, 0).await;
        sim.part(&["shop"], &FIVE[1..]);
        sim.part(&["mac"], &FIVE[..4]);
        sim.outbound_hosts(&["shop", "mac"], 1).await;
        sim.advance(seconds(30)).await;
        assert_eq!([sim.links_of("shop"), sim.links_of("mac")], [["ash"], ["fir"]]);
        assert!(all_see_all(&sim));

        let stored = sim.create("mac", vm("till", json!({ "host": "shop" }))).await.unwrap();
        assert_eq!((stored.value.status.host.as_deref(), stored.copies), (Some("shop"), 4));
        sim.run_until_quiet().await;
    });
}

#[test]
fn it_is_back_soon_after_its_nat_forgets_it_or_its_only_relay_restarts() {
    story(async |sim| {
        sim.hosts(&["ash"], 0).await;
        sim.outbound_hosts(&["shop", "mac"], 2).await;
        sim.set("ash", "lost_after", json!("15s")).await.unwrap();

        sim.drop_mappings("shop");
        sim.advance(seconds(12)).await;
        let uid = create(&sim, "mac", "one", json!({ "host": "shop" })).await;
        assert_eq!(sim.hosts_running(uid), ["shop"]);

        sim.agent("ash").kill();
        sim.advance(minutes(5)).await;
        assert_eq!(sim.state_of("mac", "shop"), Unreachable);
        sim.agent("ash").start().await.unwrap();
        sim.advance(seconds(8)).await;
        assert!(all_see_all(&sim));
        assert_eq!(sim.events("ash", "lost").await, [""; 0]);
    });
}

#[test]
fn it_replaces_a_relay_that_dies_and_leaves_relays_that_are_in_a_minority() {
    story(async |sim| {
        let listeners = [&FIVE[..], &["hazel", "larch", "oak", "pine"]].concat();
        sim.hosts(&listeners, 0).await;
        sim.outbound_hosts(&["shop"], 1).await;
        let dead = sim.links_of("shop").remove(0);
        sim.destroy(&dead);
        let stored = sim.create("shop", vm("till", plain())).await.unwrap();
        assert_eq!(stored.copies, 4);
        sim.advance(seconds(15)).await;
        let relays = sim.links_of("shop");
        assert!(relays.len() == 3 && !relays.contains(&dead), "{relays:?}");

        let mut rest = listeners.clone();
        rest.retain(|one| *one != dead && !names(&relays).contains(one));
        sim.part(&names(&relays), &rest);
        sim.advance(minutes(5)).await;
        assert_eq!((sim.state_of("shop", rest[0]), sim.links_of("shop").len()), (Up, 3));
        assert!(sim.agent("shop").node().queries.cluster.get().status.sees_half);
    });
}

#[test]
fn those_that_are_away_do_not_count_and_judge_nobody() {
    story(async |sim| {
        let edges = ["e1", "e2", "e3", "e4"];
        sim.hosts(&TRIO, 2).await;
        sim.outbound_hosts(&edges, 0).await;
        let uid = create_on(&sim, "e1", "cedar", "web", replaceable()).await;
        sim.isolate(&edges);
        sim.agent("cedar").kill();
        // Longer than gossip remembers anyone.
        sim.advance(minutes(20)).await;

        let status = sim.agent("ash").node().queries.cluster.get().status;
        assert_eq!((status.in_sight, status.members), (2, 7));
        assert_eq!((status.listening_in_sight, status.listening, status.sees_half), (2, 3, true));
        assert_eq!((sim.state_of("e1", "ash"), sim.state_of("ash", "e1")), (Lost, Unreachable));
        assert_eq!(sim.times_booted(uid), 2);

        sim.heal();
        sim.agent("cedar").start().await.unwrap();
        sim.advance(seconds(15)).await;
        assert!(all_see_all(&sim));
        sim.run_until_quiet().await;
        assert_eq!(sim.events("ash", "lost").await.len(), 5);
    });
}

#[test]
fn it_replaces_what_it_placed_and_inherits_nothing() {
    story(async |sim| {
        sim.hosts(&TRIO, 20).await;
        sim.outbound_hosts(&["e1", "e2", "e3"], 0).await;
        let own = create_on(&sim, "e1", "cedar", "own", replaceable()).await;
        for number in 0..8 {
            create(&sim, "cedar", &format!("queued{number}"), json!({ "host": "e2" })).await;
        }
        sim.agent("cedar").kill();
        sim.advance(minutes(4)).await;
        assert_eq!(sim.times_booted(own), 2);
        let takers = sim.events("ash", "taken-over").await;
        let is_by_listener = |one: &String| one.contains("so ash") || one.contains("so birch");
        assert!(takers.len() == 8 && takers.iter().all(is_by_listener), "{takers:?}");
    });
}

#[test]
fn cut_off_it_takes_work_on_its_own_disk_and_gives_a_name_once() {
    story(async |sim| {
        sim.hosts(&["ash"], 0).await;
        sim.outbound_hosts(&["shop"], 4).await;
        // It keeps no name, but is a second disk.
        let before = sim.create("ash", vm("before", plain())).await.unwrap();
        assert_eq!(before.copies, 2);
        sim.advance(seconds(2)).await;
        sim.isolate(&["shop"]);
        sim.agent("shop").kill();
        sim.agent("shop").start().await.unwrap();
        assert_eq!(shown(&sim, "shop", "before").await, "running: running");

        let rivals = join_all([(); 3].map(|()| sim.create("shop", vm("till", plain())))).await;
        let copies: Vec<_> = rivals.iter().flatten().map(|stored| stored.copies).collect();
        assert_eq!(copies, [1]);
        let invite = sim
            .ask("shop", async |node| {
                node.admission.members.invite(Actor::Agent, "x", 1, minutes(1)).await
            })
            .await;
        assert!(invite.unwrap_err().to_string().contains("sees no member that listens"));
        let forget = sim.forget("shop", "ash", true).await;
        assert!(matches!(forget, Err(NodeError::Conflict(why)) if why.contains("only member")));

        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(shown(&sim, "ash", "till").await, "running: running");
        assert_eq!(sim.times_booted(before.value.uid), 1);
    });
}

#[test]
fn a_failed_create_is_swept_though_the_members_are_never_all_in_sight() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 0).await;
        sim.outbound_hosts(&["shop", "mac"], 0).await;
        sim.agent("shop").kill();
        sim.agent("ash").set_disk_full(true);
        sim.create("ash", vm("doomed", plain())).await.unwrap_err();
        sim.agent("ash").set_disk_full(false);
        let is_kept = || sim.agent("birch").ledger().concat().contains("doomed");
        sim.advance(minutes(10)).await;
        assert!(is_kept());

        sim.agent("mac").kill();
        sim.agent("shop").start().await.unwrap();
        sim.advance(seconds(20)).await;
        assert!(!is_kept());
    });
}

#[test]
fn a_member_stops_listening_starts_again_and_is_forgotten() {
    story(async |sim| {
        sim.hosts(&TRIO, 1).await;
        sim.outbound_hosts(&["shop"], 0).await;
        let uid = create_on(&sim, "ash", "cedar", "web", plain()).await;
        let cedar = sim.agent("cedar");
        for (is_outbound_only, listening) in [(true, 2), (false, 3), (true, 2)] {
            cedar.kill();
            cedar.set_outbound_only(is_outbound_only);
            cedar.start().await.unwrap();
            sim.run_until_quiet().await;
            let shop = sim.agent("shop").node();
            assert_eq!(
                shop.queries.hosts.get(&cedar.name).unwrap().status.outbound_only,
                is_outbound_only
            );
            assert_eq!(shop.queries.cluster.get().status.listening, listening);
            assert_eq!(sim.links_of("shop").len(), listening);
        }
        assert_eq!(sim.times_booted(uid), 1);

        sim.forget("shop", "cedar", true).await.unwrap();
        sim.advance(seconds(5)).await;
        assert_eq!(cedar.halted(), Some(Halt::Forgotten));
    });
}

#[test]
fn a_call_on_a_forgotten_link_fails_once_the_host_has_dialled_again() {
    story(async |sim| {
        sim.hosts(&["ash"], 0).await;
        sim.outbound_hosts(&["shop"], 2).await;
        sim.advance(seconds(10)).await;
        sim.drop_mappings("shop");
        let redial = async {
            sim.advance(Duration::from_millis(20)).await;
            sim.agent("shop").kill();
            sim.agent("shop").start().await.unwrap();
        };
        let create = timeout(seconds(1), sim.create("ash", vm("till", json!({ "host": "shop" }))));
        let (stored, ()) = tokio::join!(create, redial);
        let uid = stored.expect("the create does not wait for the dead link").unwrap().value.uid;
        sim.advance(seconds(10)).await;
        assert_eq!(sim.hosts_running(uid), ["shop"]);
    });
}
