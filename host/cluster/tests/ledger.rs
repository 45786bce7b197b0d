//! The ledger's merges and repair, on real SQLite.
#![expect(clippy::unwrap_used)]

use std::sync::Arc;

use shoal_cluster::kinds::{Deletion, Intent, Withdrawal};
use shoal_cluster::repair::Inventory;
use shoal_cluster::{Database, Marks, Record, StoreError, Write};
use shoal_model::{Digest, MemberId, Timestamp, Uid, VmSpec};

fn uid(counter: u64) -> Uid {
    Uid { origin: 7, counter }
}

fn intent(counter: u64, name: &str, generation: u64, writer: u8) -> Record {
    let spec = Arc::new(VmSpec::named(name.parse().unwrap()));
    let writer = MemberId([writer; 6]);
    Record::new(
        uid(counter),
        &Intent { spec, generation, boot: 0, writer, created_at: Timestamp(0), request: None },
    )
}

fn ledger(records: impl IntoIterator<Item = Record>) -> Database {
    let mut database = Database::in_memory().unwrap();
    database.commit(&[Write::of(records)]).unwrap();
    database
}

fn dump(database: &Database) -> Vec<String> {
    let mut all = Vec::new();
    database.each_record(|record| all.push(serde_json::to_string(&record).unwrap())).unwrap();
    all
}

fn history(rng: &mut fastrand::Rng, length: usize, uids: u64) -> Vec<Record> {
    let record = |_| match (rng.u64(1000..1000 + uids), rng.u8(..8)) {
        (counter, 0) => Marks::of(uid(counter)),
        (counter, 1) => Record::new(uid(counter), &Deletion::immediate(Timestamp(rng.i64(0..3)))),
        (counter, _) => intent(counter, &format!("vm-{counter}"), rng.u64(1..4), rng.u8(..3)),
    };
    (0..length).map(record).collect()
}

#[test]
fn any_order_of_the_same_writes_ends_the_same() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut records = history(&mut rng, 200, 50);
        let first = ledger(records.clone());
        records.extend_from_within(..50);
        rng.shuffle(&mut records);
        let second = ledger(records);
        assert_eq!(dump(&first), dump(&second), "seed {seed}");
        assert_eq!(first.fingerprint(), second.fingerprint(), "seed {seed}");
    }
}

#[test]
fn leaving_out_what_is_outranked_changes_no_ledger() {
    for seed in 0..50 {
        let records = history(&mut fastrand::Rng::with_seed(seed), 200, 50);
        let fewer = Record::without_outranked(&records);
        assert!(fewer.len() < records.len(), "seed {seed}");
        assert_eq!(dump(&ledger(fewer)), dump(&ledger(records)), "seed {seed}");
    }
}

#[test]
fn one_repair_levels_two_ledgers_even_past_the_frame_limit() {
    for (seed, length) in [(1, 1), (2, 300), (3, 40_000)] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (left, right) =
            (history(&mut rng, length, length as u64), history(&mut rng, length, length as u64));
        let whole = ledger([left.clone(), right.clone()].concat());
        let (mut ours, mut theirs) = (ledger(left), ledger(right));

        let (our_ids, their_ids) =
            (Inventory::take(&ours).unwrap(), Inventory::take(&theirs).unwrap());
        let mut next = Some(our_ids.open().unwrap());
        while let Some(question) = next {
            let round = our_ids.follow(&their_ids.answer(&question).unwrap()).unwrap();
            ours.commit(&[Write::of(
                round.theirs.iter().flat_map(|uid| theirs.bundle(*uid).unwrap()),
            )])
            .unwrap();
            theirs
                .commit(&[Write::of(round.ours.iter().flat_map(|uid| ours.bundle(*uid).unwrap()))])
                .unwrap();
            next = round.next;
        }
        assert!(dump(&ours) == dump(&whole) && dump(&theirs) == dump(&whole), "seed {seed}");
    }
}

#[test]
fn marks_beat_later_writes_and_compact() {
    let mut database = ledger((0..5000).map(|counter| intent(counter, "a", 1, 0)));
    database.commit(&[Write::of((0..5000).rev().map(|counter| Marks::of(uid(counter))))]).unwrap();
    database.commit(&[Write::of([intent(17, "a", 9, 9), intent(1024, "a", 9, 9)])]).unwrap();
    let left = dump(&database);
    assert_eq!(left.len(), 5);
    assert!(left.iter().all(|record| record.contains("marks") && record.len() < 100), "{left:?}");
}

#[test]
fn a_name_is_kept_for_one_live_uid_and_freed_by_its_deletion() {
    let keep = |counter| Write { exclusive: true, ..Write::of([intent(counter, "db", 1, 0)]) };
    let delete = Write::of([Record::new(uid(1), &Deletion::immediate(Timestamp(0)))]);
    let outcomes =
        ledger([]).commit(&[keep(1), keep(2), keep(1), delete, keep(3), keep(2)]).unwrap();
    let rivals: Vec<_> =
        outcomes.iter().map(|applied| applied.taken_by.map(|uid| uid.counter)).collect();
    assert_eq!(rivals, [None, Some(1), None, None, None, Some(3)]);
}

#[test]
fn a_keeper_refuses_the_repeat_of_a_create_that_has_come_and_gone_for_a_day() {
    let keyed = |counter| {
        let request = Some(Digest::of("key"));
        let body = Intent { request, ..intent(counter, "job", 1, 1).read().unwrap() };
        Record::new(uid(counter), &body).provisional()
    };
    let withdrawn = [keyed(1), Record::new(uid(1), &Withdrawal {}), Marks::of(uid(1))];
    let mut database = ledger(withdrawn);
    let mut repeat = |counter, hours: i64| {
        let now = Timestamp(hours * 3_600_000);
        let keep = Write { exclusive: true, now, ..Write::of([keyed(counter)]) };
        let end = Write { now, ..Write::of([Marks::of(uid(counter))]) };
        database.commit(&[keep, end]).unwrap()[0].taken_by.map(|uid| uid.counter)
    };
    assert_eq!(
        [repeat(2, 0), repeat(3, 23), repeat(4, 25), repeat(5, 26)],
        [None, Some(2), None, Some(4)]
    );
}

#[test]
fn a_record_of_a_later_release_is_kept_byte_for_byte() {
    let text =
        r#"{"uid":"0000000000000007-1","kind":"comet","rank":[1,0,0],"body":{"z": 1.50, "a":[]}}"#;
    assert_eq!(dump(&ledger([serde_json::from_str(text).unwrap()])), [text]);
}

#[test]
fn a_file_reopens_as_it_was_and_a_newer_one_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shoal.db");
    let mut database = Database::create(&path).unwrap();
    database.commit(&[Write::of(history(&mut fastrand::Rng::with_seed(1), 100, 20))]).unwrap();
    let before = (dump(&database), database.fingerprint());
    drop(database);
    let database = Database::open(&path).unwrap();
    assert_eq!((dump(&database), database.fingerprint()), before);
    drop(database);

    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let bytes = std::fs::read(&path).unwrap();
    assert!(matches!(Database::open(&path), Err(StoreError::TooNew(99))));
    assert_eq!(std::fs::read(&path).unwrap(), bytes);
}

#[test]
fn a_file_shrinks_once_its_records_are_marked() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shoal.db");
    let counters = || (1..30_000).filter(|counter| !Marks::is_block_uid(uid(*counter)));
    let size_after = |mut database: Database, records: Vec<Record>| {
        database.commit(&[Write::of(records)]).unwrap();
        while database.shrink().unwrap() {}
        drop(database);
        path.metadata().unwrap().len()
    };
    let intents = counters().map(|counter| intent(counter, &format!("{counter:0>128}"), 1, 1));
    assert!(size_after(Database::create(&path).unwrap(), intents.collect()) > 15 << 20);
    let marks = counters().map(|counter| Marks::of(uid(counter)));
    assert!(size_after(Database::open(&path).unwrap(), marks.collect()) < 5 << 20);
}
