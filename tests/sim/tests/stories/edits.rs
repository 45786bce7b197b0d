//! G9: requests that change one object at the same time, or on two sides of a partition.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::{Value, json};
use shoal_model::image::ImageSpec;
use shoal_model::offer::OfferSpec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::{Count, Phase, Power};
use shoal_node::{Actor, Create, Declare, Delete, IfMatch, Kind, NodeError};
use shoal_sim::{Sim, minutes, seconds, story, vm};

use crate::{TRIO, create, plain};

/// Through one agent, and through two.
const PAIRS: [[&str; 2]; 2] = [["ash", "ash"], ["birch", "cedar"]];

fn web(image: &str) -> Value {
    json!({ "name": "web", "template": { "image": image, "cpu": 1 } })
}

async fn scale(sim: &Sim, through: &str, count: u64) {
    let set = move |pool: &mut PoolSpec| {
        pool.replicas = Count(count);
        Ok(())
    };
    sim.ask(through, async |node| {
        node.admission
            .objects
            .patch(Actor::Agent, "web".parse().unwrap(), set, Default::default())
            .await
    })
    .await
    .unwrap();
}

async fn switch(sim: &Sim, through: &str, name: &str, power: Power) {
    sim.set_power(through, name, power).await.unwrap();
}

/// The one object of its kind, with its generation, as every agent shows it.
async fn agreed<S: Kind>(sim: &Sim) -> (Value, u64) {
    let mut shown = Vec::new();
    for agent in TRIO {
        let object = sim.objects::<S>(agent).await.unwrap().remove(0);
        shown.push((json!(object.spec), object.generation));
    }
    assert!(shown.iter().all(|one| *one == shown[0]), "{shown:?}");
    shown.remove(0)
}

async fn overruled(sim: &Sim) -> Vec<String> {
    let events = sim.events("birch", "edit-overruled").await;
    assert_eq!(sim.events("cedar", "edit-overruled").await, events);
    events
}

#[test]
fn a_scale_and_a_new_template_both_take_effect() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.declare::<PoolSpec>("ash", web("os")).await.unwrap();
        for (round, [one, other]) in (1..).zip(PAIRS.repeat(3)) {
            let image = format!("os{round}");
            let (put, ()) = tokio::join!(
                sim.declare::<PoolSpec>(one, web(&image)),
                scale(&sim, other, round + 1)
            );
            put.unwrap();
            sim.advance(seconds(1)).await;
            let (pool, generation) = agreed::<PoolSpec>(&sim).await;
            assert_eq!(
                json!([pool["replicas"], pool["template"]["image"]]),
                json!([round + 1, image])
            );
            assert_eq!(generation, 1 + 2 * round);
        }
        assert!(overruled(&sim).await.is_empty());
    });
}

#[test]
fn a_stop_and_the_removal_of_a_ttl_both_take_effect() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let mut crossed = BTreeSet::new();
        for (number, [one, other]) in PAIRS.repeat(6).into_iter().enumerate() {
            let name = format!("vm{number}");
            let uid = create(&sim, "ash", &name, json!({ "ttl": "20s" })).await;
            let stop = sim.set_power(other, &name, Power::Stopped);
            let (put, stop) = tokio::join!(sim.apply(one, vm(&name, plain())), stop);
            // A reply shows the VM as it is by then, which may be after the PUT too.
            let stopped = stop.unwrap().value;
            assert!(stopped.spec.power == Power::Stopped || stopped.generation == 3);
            put.unwrap();
            sim.advance(seconds(30)).await;
            let kept = sim.get("birch", &name).await.unwrap();
            assert_eq!((kept.uid, kept.spec.ttl, kept.generation), (uid, None, 3));
            // A PUT whose agent already holds the stop asks for `power = "running"`, and boots it.
            match kept.status.phase {
                Phase::Stopped => drop(crossed.insert(one)),
                phase => assert_eq!((phase, sim.times_booted(uid)), (Phase::Running, 2)),
            }
        }
        assert_eq!(crossed.len(), PAIRS.len());
        assert!(overruled(&sim).await.is_empty());
    });
}

#[test]
fn all_changes_on_both_sides_of_a_partition_stand() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.declare::<PoolSpec>("ash", web("os")).await.unwrap();
        let uid = create(&sim, "ash", "db", json!({ "ttl": "2m", "host": "ash" })).await;
        sim.isolate(&["cedar"]);
        sim.declare::<PoolSpec>("ash", web("os2")).await.unwrap();
        sim.apply("birch", vm("db", json!({ "host": "ash" }))).await.unwrap();
        for count in [2, 3] {
            scale(&sim, "cedar", count).await;
        }
        for power in [Power::Stopped, Power::Running] {
            switch(&sim, "cedar", "db", power).await;
        }
        sim.heal();
        sim.advance(minutes(5)).await;

        assert_eq!(agreed::<PoolSpec>(&sim).await.1, 4);
        let members = sim.list("cedar").await.unwrap().into_iter().filter(|vm| vm.uid != uid);
        assert_eq!(Vec::from_iter(members.map(|vm| vm.spec.image.unwrap())), ["os2"; 3]);
        let db = sim.get("cedar", "db").await.unwrap();
        assert_eq!((db.uid, db.spec.ttl, db.generation, sim.times_booted(uid)), (uid, None, 4, 2));
        assert!(overruled(&sim).await.is_empty());
    });
}

/// Declares an object, changes one path on each side of a partition, and heals.
async fn part_and_merge<S: Kind>(sim: &Sim, first: Value, changes: [(&str, Value); 2]) {
    sim.declare::<S>("ash", first.clone()).await.unwrap();
    sim.advance(seconds(5)).await;
    sim.isolate(&["cedar"]);
    for (agent, (path, value)) in ["ash", "cedar"].into_iter().zip(&changes) {
        let mut entry = first.clone();
        *entry.pointer_mut(path).unwrap() = value.clone();
        sim.declare::<S>(agent, entry).await.unwrap();
    }
    sim.heal();
    sim.advance(seconds(40)).await;
    let (entry, generation) = agreed::<S>(sim).await;
    assert!(changes.iter().all(|(path, value)| entry.pointer(path) == Some(value)), "{entry}");
    assert_eq!(generation, 3);
}

#[test]
fn tasks_images_and_offers_merge_by_field_too() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let pool = json!({ "name": "web", "replicas": 1, "template": { "image": "os", "cpu": 1 } });
        let task = json!({ "name": "shop", "host": "birch", "pool": [pool] });
        let changes = [("/pool/0/replicas", json!(2)), ("/pool/0/template/image", json!("os2"))];
        part_and_merge::<TaskSpec>(&sim, task, changes).await;
        let image = json!({ "name": "base", "version": "1", "refs": { "one": "a", "other": "a" } });
        part_and_merge::<ImageSpec>(
            &sim,
            image,
            [("/refs/one", json!("b")), ("/refs/other", json!("c"))],
        )
        .await;
        let offer =
            json!({ "name": "spare", "share": 10, "labels": { "zone": "a" }, "images": ["os"] });
        part_and_merge::<OfferSpec>(
            &sim,
            offer,
            [("/labels/zone", json!("b")), ("/images/0", json!("os2"))],
        )
        .await;
        sim.run_until_quiet().await;
    });
}

#[test]
fn of_two_changes_to_one_field_one_wins_and_one_event_names_the_other() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        create(&sim, "ash", "db", plain()).await;
        let labelled =
            |agent: &str| vm("db", json!({ "labels": { "owner": agent, agent: "yes" } }));
        sim.isolate(&["cedar"]);
        for agent in ["ash", "cedar"] {
            sim.apply(agent, labelled(agent)).await.unwrap();
        }
        sim.heal();
        sim.run_until_quiet().await;
        let labels = sim.get("birch", "db").await.unwrap().spec.labels;
        assert_eq!(Vec::from_iter(labels.keys()), ["ash", "cedar", "owner"]);
        let loser = if labels["owner"] == "ash" { "cedar" } else { "ash" };
        let told =
            format!("setting `labels.owner` to \"{loser}\", through {loser} in generation 2, lost");
        assert!(matches!(&overruled(&sim).await[..], [event] if event.starts_with(&told)));

        let priority = |priority: i32| vm("db", json!({ "labels": labels, "priority": priority }));
        // Through one agent the second request may have seen the first, which is then no conflict.
        let mut losers = Vec::new();
        for round in 1..=16 {
            join_all([round, -round].map(|value| sim.apply("ash", priority(value)))).await;
            sim.advance(seconds(1)).await;
            let lost = -sim.get("birch", "db").await.unwrap().spec.priority;
            losers.push(format!("setting `priority` to {lost}, through ash"));
        }
        let events = overruled(&sim).await.split_off(1);
        let names_a_loser = |event: &String| losers.iter().any(|told| event.starts_with(told));
        assert!(!events.is_empty() && events.iter().all(names_a_loser), "{events:?}");
    });
}

#[test]
fn a_start_boots_a_vm_whose_earlier_starts_were_overruled() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let uid = create(&sim, "ash", "job", json!({ "image": "job", "host": "ash" })).await;
        sim.isolate(&["cedar"]);
        for power in [Power::Stopped, Power::Running].repeat(2) {
            sim.advance(seconds(10)).await;
            switch(&sim, "ash", "job", power).await;
        }
        // Its edits are the higher, and count one boot fewer.
        for priority in 1..4 {
            let keys = json!({ "image": "job", "host": "ash", "priority": priority });
            sim.apply("cedar", vm("job", keys)).await.unwrap();
        }
        for power in [Power::Stopped, Power::Running] {
            switch(&sim, "cedar", "job", power).await;
        }
        sim.heal();
        sim.advance(minutes(2)).await;
        assert_eq!(sim.times_booted(uid), 3);
        switch(&sim, "birch", "job", Power::Running).await;
        sim.advance(seconds(5)).await;
        assert_eq!(sim.times_booted(uid), 4);
    });
}

#[test]
fn a_member_that_its_pool_and_a_user_changed_apart_is_brought_back_in_step() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let mut pool = web("os");
        pool["template"]["host"] = "ash".into();
        sim.declare::<PoolSpec>("ash", pool.clone()).await.unwrap();
        sim.advance(seconds(10)).await;
        let mut member = sim.get("cedar", "web-0").await.unwrap();
        sim.isolate(&["cedar"]);
        member.spec.priority = 2;
        sim.apply("cedar", member.spec).await.unwrap();
        for edit in ["a", "b"] {
            pool["template"]["labels"]["edit"] = edit.into();
            sim.declare::<PoolSpec>("ash", pool.clone()).await.unwrap();
            sim.advance(seconds(5)).await;
        }
        sim.heal();
        sim.run_until_quiet().await;
        let after = sim.get("cedar", "web-0").await.unwrap();
        assert_eq!(
            (after.uid, after.spec.priority, &*after.spec.labels["edit"]),
            (member.uid, 0, "b")
        );
    });
}

#[test]
fn of_requests_that_race_with_one_if_match_exactly_one_succeeds() {
    story(async |sim| {
        sim.hosts(&["ash", "birch", "cedar", "dogwood"], 4).await;
        sim.outbound_hosts(&["elm"], 4).await;
        let agents = ["ash", "birch", "cedar", "dogwood", "elm", "ash"];
        for round in 0..6 {
            let name = format!("vm{round}");
            // It stays queued, since the judge does not hear of the requests below.
            let nowhere =
                |priority| json!({ "requires": { "rack": "none" }, "priority": priority });
            create(&sim, "ash", &name, nowhere(0)).await;
            let pool =
                |count| json!({ "name": name, "replicas": 0, "template": { "priority": count } });
            sim.declare::<PoolSpec>("ash", pool(0)).await.unwrap();
            let (name, pool, if_match) = (&name, &pool, Some(IfMatch::Generation(1)));
            for is_vm in [true, false] {
                let race = (1..).zip(agents).map(|(number, agent)| {
                    sim.ask(agent, async move |node| match (is_vm, (number + round) % 3) {
                        (true, 0) => node
                            .admission
                            .vms
                            .delete(
                                Actor::Agent,
                                name.parse().unwrap(),
                                Delete { if_match, ..Delete::default() },
                            )
                            .await
                            .map(drop),
                        (true, 1) => node
                            .admission
                            .vms
                            .set_power(
                                Actor::Agent,
                                name.parse().unwrap(),
                                Power::Stopped,
                                if_match,
                            )
                            .await
                            .map(drop),
                        (true, _) => {
                            let how = Create { if_match, ..Create::default() };
                            node.admission
                                .vms
                                .apply(Actor::Agent, vm(name, nowhere(number)), how)
                                .await
                                .map(drop)
                        }
                        (false, 0) => node
                            .admission
                            .objects
                            .delete::<PoolSpec>(
                                Actor::Agent,
                                name.parse().unwrap(),
                                Delete { if_match, ..Delete::default() },
                            )
                            .await
                            .map(drop),
                        (false, _) => {
                            let spec: PoolSpec = serde_json::from_value(pool(number)).unwrap();
                            node.admission
                                .objects
                                .apply(
                                    Actor::Agent,
                                    spec,
                                    Declare { if_match, ..Declare::default() },
                                )
                                .await
                                .map(drop)
                        }
                    })
                });
                let outcomes = join_all(race).await;
                let is_refused = |outcome: &&Result<(), NodeError>| {
                    matches!(
                        outcome,
                        Err(NodeError::PreconditionFailed(_) | NodeError::NotFound(_))
                    )
                };
                assert_eq!(outcomes.iter().filter(is_refused).count(), 5, "{outcomes:?}");
                assert!(outcomes.iter().any(Result::is_ok), "{outcomes:?}");
            }
        }
    });
}
