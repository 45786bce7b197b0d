//! Each bug that a seed has found, cut down to a story.

use serde_json::json;
use shoal_node::NodeError;
use shoal_sim::{seconds, story, vm};

use crate::{TRIO, create, plain, shown};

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
