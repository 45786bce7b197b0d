//! Full disks, full queues and nonsense from peers.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use shoal_cluster::StoreError;
use shoal_node::NodeError;
use shoal_sim::{Sim, minutes, seconds, story, vm};

use crate::{TRIO, create, create_on, plain, replaceable};

#[test]
fn a_full_disk_refuses_writes_stops_no_vm_and_recovers() {
    story(async |sim| {
        sim.hosts(&TRIO, 3).await;
        let uid = create_on(&sim, "ash", "ash", "web", replaceable()).await;
        sim.agent("ash").set_disk_full(true);

        for _ in 0..2 {
            let refusal = sim.create("ash", vm("refused", plain())).await.unwrap_err();
            assert!(matches!(refusal, NodeError::Store(StoreError::Full)), "{refusal}");
        }
        let elsewhere = create(&sim, "birch", "elsewhere", plain()).await;
        assert!(matches!(&sim.hosts_running(elsewhere)[..], [host] if host != "ash"));
        assert_eq!(sim.list("cedar").await.unwrap().len(), 2);

        sim.agent("ash").kill();
        sim.agent("ash").spawn();
        sim.advance(minutes(10)).await;
        assert_eq!((sim.hosts_running(uid), sim.times_booted(uid)), (vec!["ash".into()], 1));

        sim.agent("ash").set_disk_full(false);
        sim.advance(seconds(5)).await;
        create_on(&sim, "ash", "ash", "refused", plain()).await;
        sim.run_until_quiet().await;
    });
}

#[test]
fn a_full_queue_refuses_only_what_would_be_queued() {
    story(async |sim| {
        sim.hosts(&["ash"], 0).await;
        sim.set("ash", "queue_limit", json!(2)).await.unwrap();
        create(&sim, "ash", "one", plain()).await;
        create(&sim, "ash", "two", plain()).await;
        assert!(matches!(sim.create("ash", vm("three", plain())).await, Err(NodeError::Busy(_))));
        let fits = create(&sim, "ash", "fits", json!({ "resources": {} })).await;
        assert_eq!((sim.hosts_running(fits).len(), sim.list("ash").await.unwrap().len()), (1, 3));
    });
}

#[test]
fn changes_beyond_the_limit_are_refused_and_leave_nothing() {
    story(async |sim| {
        sim.hosts(&["ash"], 0).await;
        let creates = (0..1500).map(|n| sim.create("ash", vm(&format!("vm{n}"), plain())));
        let replies = join_all(creates).await;
        let busy = replies.iter().filter(|reply| matches!(reply, Err(NodeError::Busy(_)))).count();
        assert!(busy > 0);
        assert_eq!(sim.list("ash").await.unwrap().len(), 1500 - busy);
    });
}

#[test]
fn nonsense_from_a_peer_changes_nothing() {
    story(async |sim| {
        sim.hosts(&["ash", "birch"], 1).await;
        create(&sim, "ash", "web", plain()).await;
        let (node, from, before) =
            (sim.agent("ash").node(), sim.agent("birch").member(), sim.agent("ash").ledger());
        for _ in 0..2000 {
            let mut noise: Vec<_> = (0..fastrand::usize(..60)).map(|_| fastrand::u8(..)).collect();
            assert!(
                node.peers.handle_call(from, &[b"{", &noise[..], b"]"].concat()).await.is_none()
            );
            // With the first bytes that each parser expects, so that it reads on.
            let kind = [0x53, 0xb0, 0, fastrand::u8(..4)];
            node.peers.handle_gossip(from, &[&kind[..], &noise].concat());
            noise.insert(0, 0x61);
            let question = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, noise);
            let compare = json!({ "compare": { "question": question } }).to_string();
            let reply = node.peers.handle_call(from, compare.as_bytes()).await.unwrap();
            assert_ne!(reply, br#""starting""#);
        }
        let unknown = node.peers.handle_call(from, br#"{"of_a_later_release":{}}"#).await.unwrap();
        assert!(unknown.starts_with(br#"{"failed""#));
        sim.run_until_quiet().await;
        assert_eq!(sim.agent("ash").ledger(), before);
    });
}

/// How long creates take while `birch` is frozen, and on how many disks the last one is.
async fn creates_beside_a_frozen_peer(sim: &Sim) -> (Duration, usize) {
    for number in 0..8 {
        sim.create("ash", vm(&format!("early{number}"), plain())).await.unwrap();
    }
    sim.advance(seconds(2)).await;
    sim.agent("birch").freeze();
    let began = tokio::time::Instant::now();
    let copies = sim.create("ash", vm("late", plain())).await.unwrap().copies;
    (began.elapsed(), copies)
}

#[test]
fn a_create_soon_goes_on_without_a_frozen_peer_that_the_cluster_can_spare() {
    story(async |sim| {
        sim.hosts(&TRIO, 8).await;
        let (took, copies) = creates_beside_a_frozen_peer(&sim).await;
        assert!(took.as_millis() < 300 && copies == 2, "{took:?}, {copies}");
    });
}

#[test]
fn a_create_waits_longer_for_its_only_second_disk() {
    story(async |sim| {
        sim.hosts(&TRIO[..2], 8).await;
        let (took, copies) = creates_beside_a_frozen_peer(&sim).await;
        assert!(took.as_millis() >= 1200 && copies == 1, "{took:?}, {copies}");
    });
}

#[test]
fn a_create_does_not_spare_every_peer_when_its_own_network_stalls() {
    story(async |sim| {
        sim.hosts(&TRIO, 8).await;
        for number in 0..12 {
            sim.advance(seconds(3)).await;
            let others = [sim.agent("birch"), sim.agent("cedar")];
            others.iter().for_each(|agent| agent.freeze());
            let thaw = async {
                tokio::time::sleep(Duration::from_millis(600)).await;
                others.iter().for_each(|agent| agent.thaw());
            };
            let spec = vm(&format!("vm{number}"), json!({ "host": "ash" }));
            let copies = tokio::join!(sim.create("ash", spec), thaw).0.unwrap().copies;
            assert!(copies >= 2, "vm{number} is on {copies} disk");
        }
    });
}

#[test]
fn member_501_is_refused_and_told_what_to_do() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        for number in 2..=500 {
            sim.enlist_absent(&format!("host{number}")).await.unwrap();
        }
        let refusal = sim.enlist_absent("host501").await.unwrap_err().to_string();
        assert!(refusal.contains("full at 500 members") && refusal.contains("`shoal offer`"));
    });
}

#[test]
fn agents_that_place_at_once_do_not_all_choose_the_emptiest_host() {
    story(async |sim| {
        let names = ["ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "oak", "pine"];
        sim.hosts(&names, 20).await;
        for host in &names[1..] {
            create(&sim, "ash", &format!("on-{host}"), json!({ "host": host })).await;
        }
        join_all(names.map(|agent| sim.create(agent, vm(&format!("by-{agent}"), plain())))).await;
        sim.run_until_quiet().await;
        let counts = names.map(|host| sim.count_on(host));
        assert!(counts.iter().sum::<usize>() == 17 && counts[0] <= 3, "{counts:?}");
    });
}

#[test]
fn a_guest_that_leaves_a_login_unanswered_is_removed_without_waiting_for_it() {
    story(async |sim| {
        sim.hosts(&["ash"], 1).await;
        let uid = create(&sim, "ash", "db", json!({ "image": "mute", "login": {} })).await;
        assert_eq!(sim.hosts_running(uid), ["ash"]);
        sim.delete("ash", "db").await.unwrap();
        sim.advance(seconds(3)).await;
        assert!(sim.hosts_with_disk(uid).is_empty() && sim.hosts_running(uid).is_empty());
    });
}
