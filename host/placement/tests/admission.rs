//! A host's allocations and a placer's queue, on a made-up clock.
#![expect(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_model::{HostAdvert, Resources, Rule, Sizing, Timestamp, Uid, VmSpec};
use shoal_placement::{Allocations, Grant, Queue, Retry, Turn};

fn uid(counter: u64) -> Uid {
    Uid { origin: 1, counter }
}

fn size(cpu: u64, gpu: u64) -> Resources {
    [("cpu", cpu), ("gpu", gpu)].into_iter().collect()
}

fn host(capacity: Resources) -> HostAdvert {
    HostAdvert { capacity, ..HostAdvert::bare("ash".parse().unwrap(), Timestamp(0)) }
}

fn grant(size: Resources) -> Grant {
    let (provider, sizing) = ("sim".parse().unwrap(), Sizing::default());
    Grant { provider, size, sizing, group: None, is_alone: false }
}

#[test]
fn no_sequence_of_holds_admissions_and_resizes_overcommits() {
    let (host, unknown) = (host(size(16, 3)), size(2, 0));
    for seed in 0..200 {
        let (mut rng, mut book, mut now) =
            (fastrand::Rng::with_seed(seed), Allocations::default(), Instant::now());
        let (mut running, mut admissions) = (BTreeMap::new(), 0);
        for _ in 0..500 {
            let vm = uid(rng.u64(..12));
            match rng.u8(..12) {
                0..3 => drop(book.hold(
                    &host,
                    &unknown,
                    vm,
                    grant(size(rng.u64(1..8), rng.u64(..2))),
                    now,
                )),
                3..6 => {
                    if let Some(grant) = book.admit(vm, Sizing::default(), now) {
                        running.insert(vm, grant.size);
                        admissions += 1;
                    }
                }
                6 => {
                    book.release(vm);
                    running.remove(&vm);
                }
                7..10 if running.contains_key(&vm) => {
                    let wanted = size(rng.u64(1..8), rng.u64(..2));
                    if rng.bool() && book.grow(&host, &unknown, vm, &wanted, now).is_ok() {
                        running.insert(vm, running[&vm].cover(&wanted));
                    } else if book.check_growth(&host, &unknown, vm, &wanted, now).is_ok() {
                        book.hold_growth(vm, &wanted, now);
                    }
                }
                10 if running.contains_key(&vm) => {
                    book.shrink(vm, &size(1, 0));
                    running.insert(vm, size(1, 0));
                }
                _ => now += Duration::from_secs(rng.u64(..4)),
            }
            let used: Resources =
                running.values().chain([&unknown]).flat_map(Resources::iter).collect();
            assert!(used.cpu <= 16 && used.get("gpu") <= 3, "seed {seed}: {used}");
        }
        assert!(admissions > 0, "seed {seed}");
    }
}

#[test]
fn a_hold_keeps_others_out_until_it_lapses() {
    let (host, none, mut book, now) =
        (host(size(4, 0)), Resources::default(), Allocations::default(), Instant::now());
    book.hold(&host, &none, uid(1), grant(size(3, 0)), now).unwrap();
    let refusal = book.hold(&host, &none, uid(2), grant(size(2, 0)), now).unwrap_err();
    assert_eq!((refusal.reason, &*refusal.message), (Rule::NoRoom, "does not have 2 CPUs free"));

    let later = now + Duration::from_secs(6);
    book.hold(&host, &none, uid(2), grant(size(2, 0)), later).unwrap();
    assert_eq!(book.admit(uid(1), Sizing::default(), later), None);
    assert_eq!(book.admit(uid(2), Sizing::default(), later), Some(grant(size(2, 0))));
}

#[test]
fn a_hold_for_another_size_admits_nothing() {
    let (host, mut book, now) = (host(size(4, 0)), Allocations::default(), Instant::now());
    book.hold(&host, &Resources::default(), uid(1), grant(size(1, 0)), now).unwrap();
    let larger = Sizing { cpu: Some(shoal_model::Count(9)), ..Sizing::default() };
    assert_eq!((book.admit(uid(1), larger, now), book.used()), (None, Resources::default()));
}

/// Tries each VM whose turn it is. Those whose names are in `fitting` fit where room was freed.
fn drain(queue: &mut Queue, now: Instant, fitting: &[&str]) -> Vec<u64> {
    let next = || {
        queue.first(now, |_, vm, _| fitting.contains(&&*vm.name)).inspect(|uid| queue.remove(*uid))
    };
    std::iter::from_fn(next).map(|uid| uid.counter).collect()
}

fn rest(
    queue: &mut Queue,
    counter: u64,
    priority: i32,
    at: Option<Instant>,
    room_for: Option<&str>,
) {
    queue.insert(Turn::new(uid(counter), priority, Timestamp(0)));
    let room_for = room_for.map(|name| Arc::new(VmSpec::named(name.parse().unwrap())));
    queue.rest(uid(counter), Retry { epoch: queue.epoch(), at, room_for });
}

#[test]
fn the_queue_goes_by_priority_then_age() {
    let mut queue = Queue::default();
    for (counter, priority, created_at) in
        [(1, 0, 20), (2, 5, 30), (3, 0, 10), (4, 0, 40), (4, 9, 40)]
    {
        queue.insert(Turn::new(uid(counter), priority, Timestamp(created_at)));
    }
    assert_eq!(drain(&mut queue, Instant::now(), &[]), [4, 2, 3, 1]);
}

#[test]
fn a_queued_vm_wakes_only_for_what_could_help_it() {
    let (mut queue, now) = (Queue::default(), Instant::now());
    let soon = now + Duration::from_secs(1);
    rest(&mut queue, 1, 0, Some(soon), None);
    rest(&mut queue, 2, 0, None, Some("large"));
    rest(&mut queue, 3, 0, None, Some("small"));
    rest(&mut queue, 4, 0, None, None);
    assert_eq!((drain(&mut queue, now, &["small"]), queue.next_timer()), (vec![], Some(soon)));
    queue.note_room("ash".parse().unwrap());
    assert_eq!(drain(&mut queue, now, &["small"]), [3]);
    assert_eq!(drain(&mut queue, soon, &[]), [1]);
    queue.note_change();
    assert_eq!(drain(&mut queue, soon, &[]), [2, 4]);
}

#[test]
fn room_freed_during_a_pass_goes_to_the_head_of_the_queue() {
    let (mut queue, now) = (Queue::default(), Instant::now());
    rest(&mut queue, 1, 0, None, Some("low"));
    rest(&mut queue, 2, 9, None, Some("high"));
    queue.note_room("ash".parse().unwrap());
    assert_eq!(queue.first(now, |_, vm, _| &*vm.name == "low"), Some(uid(1)));
    queue.note_room("ash".parse().unwrap());
    assert_eq!(drain(&mut queue, now, &["low", "high"]), [2, 1]);
}
