//! The cache's bound, and pruning.

use std::time::Duration;

use shoal_sdk::agent::{Exit, Fault, files, notes};
use shoal_sdk::provider::{Error, Goal, ImageCache, Images, Provider, State};
use shoal_sdk::testing::{Agent, json, output, vm};

use super::images::{DISK, cache_as_release_0_1_0, downloads, exact, host};
use crate::Qemu;

const HOUR: Duration = Duration::from_secs(3600);

/// A host whose cache has room for this many of the tests' images.
fn host_with_room_for(images: u8) -> (Agent, Qemu) {
    let agent = host().0;
    let qemu = agent.load(json!({ "image_cache": format!("{images}KiB") })).unwrap();
    (agent, qemu)
}

fn pull(agent: &Agent, qemu: &Qemu, digit: &str) {
    agent.advance(Duration::from_secs(1));
    while qemu.pull("1", &exact(digit)).unwrap().fqn.is_none() {
        agent.finish_download(&downloads()[0], DISK);
    }
}

#[test]
fn an_image_counts_as_used_until_its_last_vm_goes() {
    let ((agent, qemu), mut db) = (host_with_room_for(2), vm("db").image(&exact("a")).build());
    pull(&agent, &qemu, "a");
    assert_eq!(agent.settle(&qemu, &mut db, Goal::Running).unwrap().state, State::Running);
    pull(&agent, &qemu, "b");
    agent.advance(HOUR);
    assert_eq!(agent.settle(&qemu, &mut db, Goal::Deleted).unwrap().state, State::Absent);
    pull(&agent, &qemu, "c");
    assert_eq!(qemu.cached().unwrap(), [exact("a"), exact("c")]);
    assert_eq!(
        ["checked", "references", "used"].map(|it| files::entries(it).unwrap().len()),
        [2; 3]
    );
}

#[test]
fn a_pull_past_the_bound_is_kept_for_an_hour() {
    let (agent, qemu) = host_with_room_for(0);
    pull(&agent, &qemu, "a");
    agent.reboot();
    assert_eq!(qemu.cached().unwrap(), [exact("a")]);
    agent.advance(HOUR * 2);
    assert_eq!(qemu.cached().unwrap(), [""; 0]);
}

#[test]
fn the_vms_of_release_0_1_0_keep_their_images() {
    let ((agent, qemu), mut db) = (host_with_room_for(0), vm("db").image(&exact("a")).build());
    // That release took any file with the right sum, and this one must not take it away.
    ["a", "b"].iter().for_each(|digit| cache_as_release_0_1_0(digit, b"plain text"));
    notes::set(&db, "image", &json!({ "digest": "a".repeat(64), "boot": 0 })).unwrap();
    files::write(&format!("vms/{}/disk.qcow2", db.uid), "overlay").unwrap();

    let pruned = qemu.prune(false).unwrap();
    assert_eq!(Vec::from_iter(pruned.iter().map(|entry| &entry.name)), [&exact("b")]);
    assert!(matches!(qemu.pull("1", &exact("a")), Err(Error::Failed(_))));
    assert_eq!(qemu.contents().unwrap()[0].used_by, [db.uid.clone()]);
    (db.boot, db.has_run) = (1, true);
    assert_eq!(agent.settle(&qemu, &mut db, Goal::Running).unwrap().state, State::Running);
}

#[test]
fn nothing_goes_while_a_vm_s_pin_cannot_be_read() {
    let ((_agent, qemu), db) = (host_with_room_for(0), vm("db").build());
    cache_as_release_0_1_0("a", DISK);
    notes::set(&db, "image", "damaged").unwrap();
    files::write(&format!("vms/{}/disk.qcow2", db.uid), "overlay").unwrap();
    assert!(matches!(qemu.prune(false), Err(Error::TryAgain(cause)) if cause.contains("damaged")));
    assert_eq!(qemu.cached().unwrap(), [exact("a")]);
}

#[test]
fn no_image_is_added_or_removed_while_another_call_has_the_cache() {
    let ((_agent, qemu), db) = (host_with_room_for(0), vm("db").image(&exact("a")).build());
    cache_as_release_0_1_0("a", DISK);
    let _other_call = files::lock("images.lock").unwrap();
    for outcome in [
        qemu.prune(false).map(drop),
        qemu.cached().map(drop),
        qemu.pull("1", &exact("b")).map(drop),
        qemu.step(&db, Goal::Running).map(drop),
    ] {
        assert!(outcome.unwrap_err().to_string().contains("already locked"));
    }
}

#[test]
fn a_pull_that_the_agent_forgot_is_cached_if_it_finishes_and_else_cleared_after_a_day() {
    let (agent, qemu) = host();
    for digit in ["a", "b"] {
        assert_eq!(qemu.pull("1", &exact(digit)).unwrap().fqn, None);
    }
    agent.restart();
    assert_eq!(qemu.prune(false).unwrap(), [], "both still run");
    agent.finish_download(&downloads()[0], DISK);
    agent.end_job(&downloads()[1], Exit::Unknown);
    agent.advance(HOUR * 23);
    assert_eq!((qemu.cached().unwrap(), downloads().len()), (vec![exact("a")], 1));
    agent.advance(HOUR * 2);
    assert_eq!((qemu.cached().unwrap(), downloads()), (vec![exact("a")], vec![]));
    assert_eq!(files::entries("pulls").unwrap(), [""; 0]);
}

#[test]
fn a_qcow2_is_checked_once_and_a_check_that_cannot_finish_does_not_condemn_it() {
    let killed = Err(Fault::Io("qemu-img: it was killed after 20000 ms".into()));
    for outcome in [Ok(output(0, "", "")), Ok(output(1, "", "qemu-img: Check failed")), killed] {
        let (agent, qemu) = host();
        agent.program_with(["qemu-img", "check"], move |_| outcome.clone());
        agent.program(["qemu-img", "map"], "[]");
        cache_as_release_0_1_0("a", &[&b"QFI\xfb\0\0\0\x03"[..], &[0; 504]].concat());
        for name in ["db", "web"] {
            let mut vm = vm(name).image(&exact("a")).build();
            assert_eq!(agent.settle(&qemu, &mut vm, Goal::Running).unwrap().state, State::Running);
        }
        assert_eq!(agent.commands().iter().filter(|it| it.args[0] == "check").count(), 1);
    }
}

#[test]
fn the_bound_needs_a_unit() {
    let agent = Agent::new();
    for sound in [json!("100GiB"), json!("1.5 tb"), json!("20G"), json!("0"), json!(0)] {
        assert_eq!(agent.load::<Qemu>(json!({ "image_cache": sound })).err(), None);
    }
    for unsound in
        [json!(100), json!("100"), json!("-1GiB"), json!("GiB"), json!("1 gallon"), json!(true)]
    {
        let error = agent.load::<Qemu>(json!({ "image_cache": unsound })).err().unwrap();
        let advice = format!("image_cache: {unsound} is not a size with a unit; write it like");
        assert!(error.to_string().contains(&advice), "{error}");
    }
}
