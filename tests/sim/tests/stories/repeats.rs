//! A create that is repeated with its idempotency key has one effect.

use std::sync::Arc;

use serde_json::{Value, json};
use shoal_model::account::AccountRequest;
use shoal_model::image::ImageSpec;
use shoal_model::offer::OfferSpec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::{Digest, Phase, Uid};
use shoal_node::{Access, Actor, Declare, Kind, NewToken, Node, NodeError};
use shoal_sim::{Sim, minutes, seconds, story, vm};

use crate::{TRIO, plain};

/// Kills `ash` after so many steps of `first`, while nothing that it sends arrives. So whatever it
/// has stored by then is on its disk alone. Returns whether `first` had succeeded.
async fn crash_during<T>(
    sim: &Sim,
    steps: u32,
    first: impl Future<Output = Result<T, NodeError>>,
) -> bool {
    let ash = sim.agent("ash");
    sim.isolate(&["ash"]);
    sim.advance(seconds(20)).await;
    ash.kill_after(steps);
    let outcome = first.await;
    ash.kill();
    sim.heal();
    outcome.is_ok()
}

async fn revive(sim: &Sim) {
    sim.agent("ash").start().await.unwrap();
    sim.advance(seconds(15)).await;
}

async fn twins_removed(sim: &Sim) -> usize {
    sim.events("ash", "deleted").await.iter().filter(|it| it.contains("a repeat of that")).count()
}

#[test]
fn a_crash_at_any_moment_of_a_create_leaves_one_vm_the_acknowledged_one() {
    story(async |sim| {
        sim.hosts(&TRIO, 100).await;
        let (ash, mut acknowledged) = (sim.agent("ash"), Vec::new());
        // Several names for each moment, since it matters which agent is a name's first keeper.
        for number in 0..120 {
            let name = format!("vm{number:03}");
            ash.kill_after(number / 4);
            let first = sim.create_once("ash", vm(&name, plain()), &name).await;
            ash.kill();
            let repeat = sim.create_once("birch", vm(&name, plain()), &name).await.unwrap().value;
            assert!(first.ok().is_none_or(|first| first.value.uid == repeat.uid));
            acknowledged.push((name, repeat.uid));
            ash.start().await.unwrap();
            sim.advance(seconds(2)).await;
        }
        sim.run_until_quiet().await;
        let vms = sim.list("ash").await.unwrap();
        assert_eq!(
            Vec::from_iter(vms.iter().map(|vm| (vm.spec.name.to_string(), vm.uid))),
            acknowledged
        );
        assert!(twins_removed(&sim).await > 0);
        let placed = sim.events("ash", "placed").await.len();
        assert!(placed <= 120, "a twin was started: {placed}");
        assert_eq!(TRIO.map(|host| sim.count_on(host)).iter().sum::<usize>(), 120);
    });
}

/// Has `ash` crash with the only copy of a VM that it never acknowledged. Returns its name.
async fn strand(sim: &Sim, stem: &str, keys: &Value) -> String {
    let ash = sim.agent("ash");
    for number in 0..200 {
        let name = format!("{stem}{number}");
        ash.kill_after(number / 4);
        sim.create_once("ash", vm(&name, keys.clone()), &name).await.ok();
        ash.kill();
        let has_it = |agent: &str| {
            sim.agent(agent).ledger().iter().any(|record| record.contains(&format!("\"{name}\"")))
        };
        if TRIO.map(has_it) == [true, false, false] {
            return name;
        }
        ash.start().await.unwrap();
    }
    panic!("no crash came between the first keeper and the others");
}

#[test]
fn a_create_that_got_no_reply_and_no_repeat_keeps_its_vm() {
    story(async |sim| {
        sim.hosts(&TRIO, 100).await;
        let name = strand(&sim, "vm", &plain()).await;
        revive(&sim).await;
        let kept = sim.get("birch", &name).await.unwrap();
        assert_eq!(kept.status.phase, Phase::Running);
        assert_eq!(
            sim.create_once("cedar", vm(&name, plain()), &name).await.unwrap().value.uid,
            kept.uid
        );
        sim.run_until_quiet().await;
    });
}

#[test]
fn a_twin_does_not_run_after_the_acknowledged_vm_has_come_and_gone() {
    story(async |sim| {
        sim.hosts(&TRIO, 100).await;
        let name = strand(&sim, "vm", &plain()).await;
        let uid = sim.create_once("birch", vm(&name, plain()), &name).await.unwrap().value.uid;
        sim.advance(seconds(5)).await;
        sim.delete("birch", &name).await.unwrap();
        sim.advance(seconds(5)).await;
        let placed = sim.events("birch", "placed").await.len();
        revive(&sim).await;
        // Its agent never saw that VM, so only the keepers can answer for it.
        let repeat = sim.create_once("ash", vm(&name, plain()), &name).await.unwrap().value;
        assert_eq!((repeat.uid, repeat.status.ended.is_some()), (uid, true));
        sim.run_until_quiet().await;
        assert!(sim.list("ash").await.unwrap().iter().all(|vm| *vm.spec.name != name));
        assert_eq!(
            (twins_removed(&sim).await, sim.events("birch", "placed").await.len()),
            (1, placed)
        );
    });
}

#[test]
fn a_twin_that_meets_its_repeat_only_after_a_partition_goes_unless_it_was_edited() {
    story(async |sim| {
        sim.hosts(&TRIO, 100).await;
        for is_edited in [false, true] {
            let keys = json!({ "host": "ash" });
            let name = strand(&sim, &format!("{is_edited}-"), &keys).await;
            let repeat =
                sim.create_once("birch", vm(&name, keys.clone()), &name).await.unwrap().value.uid;
            sim.isolate(&["ash"]);
            revive(&sim).await;
            let mut twin = sim.get("ash", &name).await.unwrap();
            if is_edited {
                twin.spec.priority = 1;
                sim.apply("ash", twin.spec).await.unwrap();
            }
            sim.heal();
            sim.run_until_quiet().await;
            let uids = Vec::from_iter(sim.list("ash").await.unwrap().into_iter().map(|vm| vm.uid));
            assert_eq!((uids.contains(&repeat), uids.contains(&twin.uid)), (true, is_edited));
        }
    });
}

#[test]
fn two_tries_that_were_both_acknowledged_both_stay() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.isolate(&["ash"]);
        for agent in ["ash", "birch"] {
            sim.create_once(agent, vm("db", plain()), "key").await.unwrap();
        }
        sim.agent("ash").kill();
        sim.heal();
        revive(&sim).await;
        sim.run_until_quiet().await;
        assert_eq!(sim.list("ash").await.unwrap().len(), 2);
    });
}

#[test]
fn a_repeat_makes_nothing_after_its_vm_has_ended_or_been_deleted() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        for (name, keys) in [("ends", json!({ "ttl": "5s" })), ("deleted", plain())] {
            let create = async |agent| {
                sim.create_once(agent, vm(name, keys.clone()), name).await.unwrap().value.uid
            };
            let uid = create("ash").await;
            sim.advance(seconds(2)).await;
            if name == "deleted" {
                sim.delete("ash", name).await.unwrap();
                assert_eq!(create("birch").await, uid);
            }
            sim.advance(minutes(1)).await;
            assert_eq!(create("cedar").await, uid);
            assert!(sim.list("cedar").await.unwrap().is_empty());

            let other = sim
                .create_once("ash", vm(name, keys.clone()), &format!("{name} again"))
                .await
                .unwrap();
            assert_eq!((create("birch").await, other.value.uid == uid), (uid, false));
            sim.delete("ash", name).await.unwrap();
            sim.advance(seconds(5)).await;
            assert_eq!(sim.times_booted(uid), 1);
        }
    });
}

async fn declare_once<S: Kind>(sim: &Sim, through: &str, entry: &Value) -> Result<Uid, NodeError> {
    let request = Some(Digest::of(entry.to_string()));
    let how = Declare { must_be_new: true, request, ..Declare::default() };
    let spec = S::from_value(entry.clone()).unwrap();
    Ok(sim
        .ask(through, async |node| node.admission.objects.apply(Actor::Agent, spec, how).await)
        .await?
        .0
        .value
        .uid)
}

/// Crashes at later and later moments of a create, until one has left a twin.
async fn check_kind<S: Kind>(sim: &Sim, entry: impl Fn(String) -> Value) {
    let before = twins_removed(sim).await;
    for steps in 0..100 {
        let entry = entry(format!("it{steps}"));
        assert!(!crash_during(sim, steps, declare_once::<S>(sim, "ash", &entry)).await);
        let uid = declare_once::<S>(sim, "birch", &entry).await.unwrap();
        revive(sim).await;
        let objects = sim.objects::<S>("cedar").await.unwrap();
        assert_eq!(Vec::from_iter(objects.iter().map(|object| object.uid)), [uid]);
        assert_eq!(declare_once::<S>(sim, "ash", &entry).await.unwrap(), uid);

        sim.retire::<S>("ash", &objects[0].spec.name(), true).await.unwrap();
        sim.advance(seconds(5)).await;
        assert_eq!(declare_once::<S>(sim, "cedar", &entry).await.unwrap(), uid);
        assert!(sim.objects::<S>("cedar").await.unwrap().is_empty());
        if twins_removed(sim).await > before {
            return;
        }
    }
    panic!("no crash left a twin of a {}", S::KIND);
}

#[test]
fn pools_tasks_images_and_offers_are_made_once_too() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        check_kind::<PoolSpec>(&sim, |name| json!({ "name": name, "replicas": 0, "template": {} }))
            .await;
        check_kind::<TaskSpec>(&sim, |name| json!({ "name": name, "host": "cedar" })).await;
        check_kind::<ImageSpec>(
            &sim,
            |name| json!({ "name": name, "version": "1", "refs": { "sim": "os" } }),
        )
        .await;
        check_kind::<OfferSpec>(&sim, |name| json!({ "name": name, "share": 10 })).await;
    });
}

/// Returns the hash of the token that it was given.
async fn issue(sim: &Sim, through: &str, key: &str, rotates: bool) -> Result<Digest, NodeError> {
    let hash_of = |uid: Uid| Digest::of(uid.to_bytes());
    let new = NewToken { hash_of: Arc::new(hash_of), request: Some(Digest::of(key)) };
    let request: AccountRequest = serde_json::from_value(json!({ "roles": ["read"] })).unwrap();
    let name = "ci".parse().unwrap();
    let stored = sim.ask(through, async |node| match rotates {
        true => node.admission.accounts.rotate(Actor::Agent, name, request, new, None).await,
        false => {
            Ok(node.admission.accounts.create(Actor::Agent, name, request, new, true).await?.0)
        }
    });
    Ok(hash_of(stored.await?.value.uid))
}

#[test]
fn an_account_has_just_the_token_that_its_repeated_create_or_rotation_returned() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        for rotates in [false, true] {
            let before = twins_removed(&sim).await;
            for steps in 0.. {
                let key = format!("{rotates} {steps}");
                assert!(!crash_during(&sim, steps, issue(&sim, "ash", &key, rotates)).await);
                let hash = issue(&sim, "birch", &key, rotates).await.unwrap();
                revive(&sim).await;
                assert_eq!(issue(&sim, "ash", &key, rotates).await.unwrap(), hash);
                let cedar = sim.agent("cedar").node();
                assert!(matches!(cedar.controllers.tokens.access(&hash), Access::Granted { .. }));
                assert_eq!(
                    cedar
                        .admission
                        .accounts
                        .list(None, 9)
                        .items
                        .iter()
                        .filter(|it| *it.name == *"ci")
                        .count(),
                    1
                );
                if twins_removed(&sim).await > before {
                    break;
                } else if !rotates {
                    sim.ask("ash", async |node| {
                        node.admission
                            .accounts
                            .delete(Actor::Agent, "ci".parse().unwrap(), None)
                            .await
                    })
                    .await
                    .unwrap();
                }
            }
        }
    });
}

#[test]
fn a_create_is_not_on_two_disks_while_only_one_knows_that_it_was_acknowledged() {
    story(async |sim| {
        sim.hosts(&TRIO[..2], 0).await;
        sim.agent("ash").set_disk_latency(1000);
        let cut = async {
            while !sim.agent("birch").ledger().iter().any(|record| record.contains("\"db\"")) {
                tokio::time::sleep(seconds(1) / 1000).await;
            }
            tokio::time::sleep(seconds(1) / 200).await;
            sim.isolate(&["ash"]);
        };
        let (reply, ()) = tokio::join!(sim.create_once("ash", vm("db", plain()), "key"), cut);
        // An older copy of its directory would take that VM for one that got no reply.
        assert_eq!(reply.unwrap().copies, 1);
    });
}

#[test]
fn of_two_acknowledged_tries_a_repeat_finds_the_one_that_has_the_name() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        sim.isolate(&["ash"]);
        sim.advance(seconds(20)).await;
        let orders = [("one", ["ash", "birch"]), ("other", ["birch", "ash"])];
        for (name, through) in orders.iter().flat_map(|(name, all)| all.map(|it| (name, it))) {
            sim.create_once(through, vm(name, plain()), name).await.unwrap();
            sim.advance(seconds(1)).await;
        }
        sim.heal();
        sim.run_until_quiet().await;
        for (name, _) in orders {
            let repeat = sim.create_once("cedar", vm(name, plain()), name).await.unwrap();
            assert_eq!(&*repeat.value.spec.name, name);
        }
    });
}

#[test]
fn deleting_an_account_revokes_the_tokens_of_rotations_that_it_did_not_see() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        issue(&sim, "ash", "create", false).await.unwrap();
        issue(&sim, "ash", "seen", true).await.unwrap();
        sim.isolate(&["cedar"]);
        sim.advance(seconds(20)).await;
        issue(&sim, "cedar", "unseen", true).await.unwrap();
        let unseen = issue(&sim, "cedar", "unseen too", true).await.unwrap();
        let delete = async |node: Arc<Node>| {
            node.admission.accounts.delete(Actor::Agent, "ci".parse().unwrap(), None).await
        };
        sim.ask("ash", delete).await.unwrap();
        sim.heal();
        sim.run_until_quiet().await;

        let anew = issue(&sim, "birch", "anew", false).await.unwrap();
        for node in TRIO.map(|agent| sim.agent(agent).node()) {
            assert!(matches!(node.controllers.tokens.access(&unseen), Access::Unknown));
            assert!(matches!(node.controllers.tokens.access(&anew), Access::Granted { .. }));
        }
    });
}

#[test]
fn a_try_that_a_full_disk_could_neither_confirm_nor_withdraw_is_a_twin_too() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let ash = sim.agent("ash");
        // It still hears its peers, so it sends them the withdrawal, in vain.
        let names = TRIO.map(|name| name.parse().unwrap());
        sim.set_cut(&names[..1], &names[1..], true);
        ash.set_disk_latency(500);
        let fill = async {
            while !ash.ledger().iter().any(|record| record.contains("\"db\"")) {
                tokio::time::sleep(seconds(1) / 1000).await;
            }
            ash.set_disk_full(true);
        };
        let (first, ()) = tokio::join!(sim.create_once("ash", vm("db", plain()), "key"), fill);
        first.unwrap_err();
        let repeat = sim.create_once("birch", vm("db", plain()), "key").await.unwrap().value.uid;
        sim.advance(minutes(1)).await;
        ash.set_disk_latency(2);
        ash.set_disk_full(false);
        sim.heal();
        sim.run_until_quiet().await;
        assert_eq!(Vec::from_iter(crate::pools::uids(&sim).await), [repeat]);
    });
}

#[test]
fn a_repeat_makes_no_second_vm_while_a_silent_member_may_have_finished_a_withdrawn_try() {
    story(async |sim| {
        sim.hosts(&TRIO, 4).await;
        let (ash, birch) = (sim.agent("ash"), sim.agent("birch"));
        ash.set_disk_latency(500);
        // birch gets the create, and is cut off before ash's full disk has that withdrawn.
        let fail = async {
            while !birch.ledger().iter().any(|record| record.contains("\"db\"")) {
                tokio::time::sleep(seconds(1) / 1000).await;
            }
            sim.isolate(&["birch"]);
            ash.set_disk_full(true);
        };
        let (first, ()) = tokio::join!(sim.create_once("ash", vm("db", plain()), "key"), fail);
        first.unwrap_err();
        let made = sim.create_once("birch", vm("db", plain()), "key").await.unwrap().value.uid;

        let refusal = sim.create_once("cedar", vm("db", plain()), "key").await.unwrap_err();
        assert!(refusal.to_string().contains("birch, which is unreachable"), "{refusal}");
        ash.set_disk_latency(2);
        ash.set_disk_full(false);
        sim.heal();
        sim.run_until_quiet().await;
        let repeat = sim.create_once("cedar", vm("db", plain()), "key").await.unwrap();
        assert_eq!(repeat.value.uid, made);
        assert_eq!(Vec::from_iter(crate::pools::uids(&sim).await), [made]);
    });
}
