//! One name, two VMs.

use serde_json::json;
use shoal_node::{NodeError, Outcome};
use shoal_sim::{seconds, story, vm};

use crate::{TRIO, create, plain};

#[test]
fn both_sides_of_a_partition_keep_their_vm_and_the_younger_gets_a_suffix() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        for name in ["db".to_owned(), "x".repeat(128)] {
            sim.isolate(&["cedar"]);
            let older = create(&sim, "cedar", &name, plain()).await;
            let younger = create(&sim, "ash", &name, plain()).await;
            sim.heal();
            sim.run_until_quiet().await;

            let vms = sim.list("birch").await.unwrap();
            let loser = vms.into_iter().find(|vm| vm.uid == younger).unwrap();
            let alias = loser.spec.name.clone();
            assert!(alias.starts_with(&name[..2]) && alias.contains(".conflict-"), "{alias}");
            assert!(loser.status.message.contains("an older VM has its name"));
            assert_eq!(loser.status.conditions[1].kind, "name-conflict");
            assert_eq!(sim.get("ash", &name).await.unwrap().uid, older);

            let (updated, outcome) =
                sim.apply("cedar", vm(&alias, json!({ "priority": 3 }))).await.unwrap();
            assert_eq!((updated.value.uid, outcome), (younger, Outcome::Updated));
            assert!(matches!(
                sim.create("ash", vm(&alias, plain())).await,
                Err(NodeError::Conflict(_))
            ));

            sim.delete("birch", &name).await.unwrap();
            sim.advance(seconds(2)).await;
            assert_eq!(*sim.get("cedar", &alias).await.unwrap().spec.name, name);
            assert_eq!(sim.times_booted(younger), 1);
        }
    });
}

#[test]
fn a_create_that_fails_never_takes_an_acknowledged_repeat_with_it() {
    story(async |sim| {
        sim.hosts(&TRIO, 100).await;
        let (ash, mut overtaken) = (sim.agent("ash"), 0);
        // Several names for each moment, since it matters which agent is a name's first keeper.
        for number in 0..150 {
            let name = format!("vm{number}");
            // The first try stalls, and finds its disk full when it goes on.
            ash.freeze_after(number / 5);
            let first = sim.create_once("ash", vm(&name, plain()), &name);
            let repeat = async {
                sim.advance(seconds(1)).await;
                let repeat = sim.create_once("birch", vm(&name, plain()), &name).await.unwrap();
                ash.set_disk_full(true);
                ash.thaw();
                repeat
            };
            let (first, _) = tokio::join!(first, repeat);
            overtaken += u32::from(matches!(first, Err(NodeError::Store(_))));
            ash.set_disk_full(false);
            sim.advance(seconds(10)).await;
        }
        assert!(overtaken > 0);
        sim.run_until_quiet().await;
        assert_eq!(sim.list("ash").await.unwrap().len(), 150);
    });
}

#[test]
fn a_create_that_meets_a_stopping_agent_and_is_repeated_makes_one_vm() {
    story(async |sim| {
        sim.hosts(&TRIO, 100).await;
        let (ash, mut refused) = (sim.agent("ash"), 0);
        for number in 0..90 {
            let name = format!("vm{number}");
            // The signal comes at each moment of the create in turn.
            ash.freeze_after(number / 3);
            let first = sim.create_once("ash", vm(&name, plain()), &name);
            let stop = async {
                sim.advance(seconds(1)).await;
                ash.thaw();
                ash.node().finish_changes().await;
                let late = sim.create("ash", vm("late", plain())).await;
                refused += u32::from(matches!(late, Err(NodeError::Unavailable(_))));
                ash.kill();
            };
            let (first, ()) = tokio::join!(first, stop);
            let repeat = sim.create_once("birch", vm(&name, plain()), &name).await.unwrap();
            assert!(first.ok().is_none_or(|first| first.value.uid == repeat.value.uid));
            ash.start().await.unwrap();
            sim.advance(seconds(10)).await;
        }
        sim.run_until_quiet().await;
        assert_eq!((sim.list("ash").await.unwrap().len(), refused), (90, 90));
    });
}
