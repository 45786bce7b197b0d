//! What is left of a VM, however it went.

use std::collections::BTreeSet;

use serde_json::json;
use shoal_model::Phase;
use shoal_model::api::Vm;
use shoal_model::ended::EndReason::{self, Deleted, Expired, Forced, HostForgotten, Moved};
use shoal_model::ended::VmPage;
use shoal_model::pool::PoolSpec;
use shoal_model::upkeep::Service::Draining;
use shoal_node::NodeError;
use shoal_sim::{Sim, minutes, seconds, story};

use crate::pools::{declare, pool, uids};
use crate::{TRIO, create, create_on, plain, replaceable, slots};

async fn list(sim: &Sim, through: &str) -> VmPage {
    sim.ask(through, async |node| Ok(node.queries.ended.list(None, None, 1000).await))
        .await
        .unwrap()
}

async fn find(sim: &Sim, through: &str, name: &str, previous: bool) -> Result<Vm, NodeError> {
    sim.ask(through, async |node| {
        node.queries.ended.find_current_or_ended(&name.parse().unwrap(), previous).await
    })
    .await
}

fn reason(vm: &Vm) -> EndReason {
    vm.status.ended.as_ref().unwrap().reason
}

async fn create_and_delete(sim: &Sim, name: &str, host: &str) -> shoal_model::Uid {
    let uid = create(sim, "ash", name, json!({ "host": host })).await;
    sim.delete("ash", name).await.unwrap();
    sim.advance(seconds(3)).await;
    uid
}

#[test]
fn each_way_of_ending_leaves_one_record_that_any_agent_finds_after_restarts() {
    story(async |sim| {
        sim.hosts(&["ash", "birch", "cedar", "dogwood"], 8).await;
        create_and_delete(&sim, "deleted", "birch").await;
        create(&sim, "ash", "expired", json!({ "host": "cedar", "ttl": "5s" })).await;
        create(&sim, "ash", "queued", slots(99)).await;
        sim.delete("birch", "queued").await.unwrap();
        create(&sim, "ash", "forced", json!({ "host": "birch" })).await;
        sim.delete_with("cedar", "forced", true).await.unwrap();
        let moved = create_on(&sim, "ash", "cedar", "moved", replaceable()).await;
        sim.set_cordon_state("ash", "cedar", Draining).await;
        sim.advance(minutes(1)).await;
        create(&sim, "ash", "orphan", json!({ "host": "dogwood" })).await;
        sim.destroy("dogwood");
        sim.advance(seconds(10)).await;
        sim.forget("ash", "dogwood", false).await.unwrap();
        sim.delete("ash", "orphan").await.unwrap();
        sim.advance(seconds(5)).await;
        for agent in TRIO {
            sim.agent(agent).kill();
            sim.agent(agent).start().await.unwrap();
            sim.advance(seconds(5)).await;
        }

        for agent in TRIO {
            let page = list(&sim, agent).await;
            let mut seen = Vec::from_iter(page.items.iter().map(|vm| {
                let logs = vm.status.ended.as_ref().unwrap().agent.as_deref();
                (&*vm.spec.name, reason(vm), logs)
            }));
            seen.sort_by_key(|(name, ..)| *name);
            let wanted = [
                ("deleted", Deleted, Some("birch")),
                ("expired", Expired, Some("cedar")),
                ("forced", Forced, Some("birch")),
                ("moved", Moved, Some("cedar")),
                ("orphan", HostForgotten, None),
                ("queued", Deleted, None),
            ];
            assert_eq!((&seen[..], page.silent_agents.len()), (&wanted[..], 0));
        }
        let expired = find(&sim, "ash", "expired", false).await.unwrap().status;
        let ending = expired.ended.unwrap();
        assert_eq!(
            (expired.phase, &*ending.message),
            (Phase::Running, "deleted, as its ttl of 5s is up")
        );
        assert!(ending.events.iter().any(|event| event.reason == "running"));
        let [now, before] = [false, true].map(|previous| find(&sim, "ash", "moved", previous));
        let (now, before) = (now.await.unwrap(), before.await.unwrap());
        assert_eq!(
            (now.uid, before.uid, before.status.host.as_deref()),
            (moved, moved, Some("cedar"))
        );
        assert!(now.status.ended.is_none());
    });
}

#[test]
fn a_pool_s_members_are_found_by_uid_and_in_pages_however_they_went() {
    story(async |sim| {
        sim.hosts(&TRIO, 8).await;
        let mut all = BTreeSet::new();
        for (replicas, image) in [(6, "one"), (6, "two"), (2, "two")] {
            declare(&sim, pool(replicas, image, plain())).await;
            sim.advance(minutes(2)).await;
            all.extend(uids(&sim).await);
        }
        let current = find(&sim, "birch", "ci-0", false).await;
        let previous =
            find(&sim, "birch", "ci-0", current.is_ok_and(|vm| vm.status.ended.is_none()));
        assert_eq!(previous.await.unwrap().status.pool.as_deref(), Some("ci"));
        sim.retire::<PoolSpec>("cedar", "ci", true).await.unwrap();
        sim.advance(seconds(5)).await;

        let (mut paged, mut before) = (Vec::new(), None);
        loop {
            let page =
                sim.ask("birch", async |node| Ok(node.queries.ended.list(None, before, 5).await));
            let page = page.await.unwrap();
            before = page.items.last().map(|vm| (vm.status.ended.as_ref().unwrap().at, vm.uid));
            paged.extend(page.items.iter().map(|vm| vm.uid));
            if page.next.is_none() {
                break;
            }
        }
        assert_eq!((paged.len(), BTreeSet::from_iter(paged)), (12, all.clone()));
        for uid in all {
            assert_eq!(find(&sim, "ash", &uid.to_string(), false).await.unwrap().uid, uid);
        }
    });
}

#[test]
fn an_agent_that_is_away_is_named_and_an_older_vm_never_passes_for_one_that_ended_there() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let older = create_and_delete(&sim, "job", "birch").await;
        let newer = create_and_delete(&sim, "job", "cedar").await;
        let other = create_and_delete(&sim, "other", "birch").await;
        sim.agent("cedar").kill();
        sim.advance(seconds(10)).await;

        let page = list(&sim, "ash").await;
        assert_eq!((page.items.len(), page.silent_agents.join(" ")), (2, "cedar".into()));
        let error = find(&sim, "ash", "job", false).await.unwrap_err();
        assert!(matches!(&error, NodeError::Unavailable(why) if why.contains("cedar")), "{error}");
        assert_eq!(find(&sim, "ash", "other", false).await.unwrap().uid, other);
        assert!(matches!(find(&sim, "ash", "typo", false).await, Err(NodeError::NotFound(_))));

        sim.agent("cedar").start().await.unwrap();
        sim.advance(seconds(5)).await;
        assert_eq!(find(&sim, "ash", "job", false).await.unwrap().uid, newer);
        assert_eq!(find(&sim, "ash", "job", true).await.unwrap().uid, older);
    });
}

#[test]
fn a_record_is_there_the_next_day_and_goes_after_keep_ended() {
    story(async |sim| {
        sim.hosts(&["ash"], 4).await;
        create_and_delete(&sim, "job", "ash").await;
        let kept = sim.agent("ash").node().queries.ended.retention().time;
        assert!(kept >= minutes(48 * 60), "the next day may end 48 hours later");
        sim.set("ash", "keep_ended", json!("2m")).await.unwrap();
        sim.advance(minutes(1)).await;
        assert_eq!(list(&sim, "ash").await.items.len(), 1);
        sim.advance(minutes(1)).await;
        assert_eq!(list(&sim, "ash").await.items.len(), 0);

        sim.set("ash", "keep_ended", json!("0s")).await.unwrap();
        create_and_delete(&sim, "unkept", "ash").await;
        sim.set("ash", "keep_ended", json!("1h")).await.unwrap();
        assert!(find(&sim, "ash", "unkept", false).await.is_err());
    });
}
