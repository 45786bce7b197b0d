//! The policy's history, its shadow, decisions and stored code, through time and faults.

use serde_json::json;
use shoal_model::swap::{Comparison, Revision};
use shoal_node::NodeError;
use shoal_sim::{Sim, minutes, seconds, story};

use crate::{TRIO, create, create_on, plain};

async fn history(sim: &Sim, through: &str) -> Vec<Revision> {
    sim.ask(through, async |node| node.queries.policy.history().await).await.unwrap()
}

async fn shadowed(sim: &Sim, through: &str) -> Comparison {
    sim.ask(through, async |node| node.queries.policy.shadow().await)
        .await
        .unwrap()
        .status
        .comparison
}

#[test]
fn a_shadow_that_never_answers_holds_up_no_placement() {
    story(async |sim| {
        sim.hosts(&TRIO, 100).await;
        sim.shadow("birch", "stall").await.unwrap();
        for number in 0..70 {
            let uid = create(&sim, "ash", &format!("vm{number}"), plain()).await;
            assert_eq!(sim.hosts_running(uid).len(), 1);
        }
        // One is with the shadow, and 64 wait for it.
        let Comparison { same, different, skipped, .. } = shadowed(&sim, "cedar").await;
        assert_eq!((same, different, skipped), (0, 0, 5));
    });
}

#[test]
fn the_history_is_bounded_and_only_recent_code_is_kept() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let mut digests = Vec::new();
        for turn in 0..60 {
            sim.set_policy(TRIO[turn % 3], "random").await.unwrap();
            digests.push(history(&sim, "ash").await[0].policy.digest);
        }
        let generations = history(&sim, "cedar").await.into_iter().map(|one| one.generation);
        assert!(generations.eq((11..=60).rev()));

        sim.advance(minutes(16)).await;
        sim.set_policy("ash", "binpack").await.unwrap();
        sim.advance(seconds(2)).await;
        let holders: Vec<_> = digests.iter().map(|digest| sim.holders(*digest).len()).collect();
        assert_eq!(holders, [[0; 50].as_slice(), &[3; 10]].concat());
        for (to, cause) in [(5, "no generation 5"), (50, "push or set it from its file")] {
            let error = sim.roll_back("birch", Some(to)).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        sim.roll_back("birch", Some(51)).await.unwrap();
        assert_eq!(history(&sim, "ash").await[0].policy.digest, digests[50]);
    });
}

#[test]
fn pushed_code_reaches_an_agent_that_was_away_and_goes_once_it_is_replaced() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.agent("cedar").kill();
        let first = sim.push("ash", "mine").await.unwrap();
        assert_eq!(sim.holders(first), ["ash", "birch"]);
        sim.agent("cedar").start().await.unwrap();
        sim.advance(minutes(16)).await;
        assert_eq!(sim.holders(first), TRIO);

        let second = sim.push("cedar", "mine").await.unwrap();
        sim.advance(seconds(2)).await;
        assert_eq!((sim.holders(first).len(), sim.holders(second).len()), (0, 3));
    });
}

#[test]
fn a_decision_is_with_the_agent_that_made_it_and_outlives_its_restart() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        create_on(&sim, "ash", "cedar", "db", plain()).await;
        let explain = async || {
            sim.ask("birch", async |node| node.queries.policy.explain(&"db".parse().unwrap()).await)
                .await
        };
        sim.agent("ash").kill();
        sim.advance(seconds(10)).await;
        assert!(
            matches!(explain().await, Err(NodeError::Unavailable(cause)) if cause.contains("agent ash"))
        );
        assert_eq!(*sim.simulate("birch", "binpack").await.unwrap().silent_agents[0], *"ash");

        sim.agent("ash").start().await.unwrap();
        sim.advance(seconds(5)).await;
        let decision = explain().await.unwrap();
        assert_eq!((&*decision.agent, decision.host.as_deref()), ("ash", Some("cedar")));
    });
}

#[test]
fn changes_at_one_moment_through_one_agent_each_get_a_generation() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        for _ in 0..10 {
            _ = tokio::join!(sim.set_policy("ash", "random"), sim.set_policy("ash", "random"));
            _ = tokio::join!(sim.shadow("ash", "random"), sim.shadow("ash", "random"));
        }
        let shadow =
            sim.ask("birch", async |node| node.queries.policy.shadow().await).await.unwrap();
        assert_eq!((history(&sim, "birch").await.len(), shadow.generation), (20, 20));
    });
}

#[test]
fn a_queued_vm_counts_once_for_the_shadow_however_often_it_is_tried() {
    story(async |sim| {
        sim.hosts(&["ash"], 4).await;
        sim.set_policy("ash", "avoid:ash").await.unwrap();
        sim.shadow("ash", "spread").await.unwrap();
        create(&sim, "ash", "urgent", json!({ "priority": 1, "host": "ash" })).await;
        sim.hosts(&["birch", "cedar"], 4).await;
        sim.advance(minutes(1)).await;
        assert_eq!(shadowed(&sim, "ash").await.different, 1);
    });
}
