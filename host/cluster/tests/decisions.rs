//! Decisions stay within their bounds, and those of VMs that exist go last.
#![expect(clippy::unwrap_used)]

use shoal_cluster::kinds::Vouch;
use shoal_cluster::{Database, Record, StoredDecision, Write};
use shoal_model::{Timestamp, Uid};

fn uid(counter: u64) -> Uid {
    Uid { origin: 7, counter }
}

fn decide(database: &mut Database, counters: impl IntoIterator<Item = u64>, bytes: usize) {
    let decision = |counter| StoredDecision {
        uid: uid(counter),
        at: Timestamp(0),
        ranked: true,
        body: "x".repeat(bytes),
    };
    database.put_decisions(&Vec::from_iter(counters.into_iter().map(decision))).unwrap();
}

fn kept(database: &Database, last: u64) -> Vec<u64> {
    (1..=last).filter(|counter| database.decision(uid(*counter)).unwrap().is_some()).collect()
}

#[test]
fn the_decision_on_a_vm_that_exists_outlasts_thousands_on_vms_that_have_gone() {
    let mut database = Database::in_memory().unwrap();
    database.commit(&[Write::of([Record::new(uid(1), &Vouch {})])]).unwrap();
    decide(&mut database, 1..=3000, 1024);
    assert_eq!(kept(&database, 3000), Vec::from_iter([1].into_iter().chain(2001..=3000)));
    assert_eq!(database.ranked_decisions(1).unwrap(), [(Timestamp(0), uid(3000))]);
}

#[test]
fn past_the_limit_in_bytes_the_oldest_go() {
    let mut database = Database::in_memory().unwrap();
    (1..=12).for_each(|counter| decide(&mut database, [counter], 4 << 20));
    assert_eq!(kept(&database, 12), Vec::from_iter(5..=12));
}
