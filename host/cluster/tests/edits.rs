//! Edits that merge by field, on real SQLite.
#![expect(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use shoal_cluster::kinds::Declared;
use shoal_cluster::{Database, Record, Write, edit};
use shoal_model::fields::{Field, Fields, split};
use shoal_model::image::ImageSpec;
use shoal_model::object::Spec;
use shoal_model::offer::OfferSpec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::{MemberId, Timestamp, Uid};

const UID: Uid = Uid { origin: 7, counter: 1 };

/// As a create stores it, or an update by release 0.1.0.
fn unedited<S: Spec>(entry: Value, generation: u64) -> Record {
    let (spec, at) = (Arc::new(S::from_value(entry).unwrap()), Timestamp(0));
    let (writer, images) = (MemberId([0; 6]), Vec::new());
    let body = Declared { spec, generation, writer, created_at: at, at, images, request: None };
    Record::new(UID, &body)
}

fn entry_of(record: &Record) -> Value {
    serde_json::from_str::<Value>(record.body.get()).unwrap()["spec"].take()
}

/// The record after an edit through one agent. None if the entry is refused, or is unchanged.
fn try_edit<S: Spec>(
    stored: &Record,
    agent: u8,
    change: impl FnOnce(&mut Value),
) -> Option<Record> {
    let old: Declared<S> = stored.read().unwrap();
    let mut entry = json!(old.spec);
    change(&mut entry);
    let spec = Arc::new(S::from_value(entry).ok().filter(|spec| *spec != *old.spec)?);
    let new = Declared { spec, ..stored.read().unwrap() };
    Some(edit(&old, &new, stored, MemberId([agent; 6])).unwrap().record)
}

fn apply_edit<S: Spec>(stored: &Record, agent: u8, change: impl FnOnce(&mut Value)) -> Record {
    try_edit::<S>(stored, agent, change).unwrap()
}

/// What a disk holds once it has been sent these in turn, and the events that it made.
fn merged<'a>(records: impl IntoIterator<Item = &'a Record>) -> (Record, Vec<String>) {
    let mut database = Database::in_memory().unwrap();
    let applied = database.commit(&[Write::of(records.into_iter().cloned())]).unwrap().remove(0);
    let messages = applied.overruled.into_iter().map(|event| event.message).collect();
    (database.bundle(UID).unwrap().remove(0), messages)
}

fn text(record: &Record) -> String {
    serde_json::to_string(record).unwrap()
}

fn remove(table: &mut Value, key: &str) {
    table.as_object_mut().map(|table| table.remove(key));
}

fn change_template(rng: &mut Rng, vm: &mut Value) {
    let (key, number) = (format!("k{}", rng.u8(..3)), rng.u8(1..4));
    match rng.u8(..10) {
        0 | 1 => vm["labels"][&key] = number.to_string().into(),
        2 => remove(&mut vm["labels"], &key),
        3 => vm["image"] = format!("os{number}").into(),
        4 => vm["cpu"] = number.into(),
        5 => vm["startup"] = json!({ "script": format!("echo {number}") }),
        6 => vm["startup"] = json!({ "script": "true", "env": { "KEY": number.to_string() } }),
        7 => remove(vm, "startup"),
        8 => vm[["provider", "not_provider"][rng.usize(..2)]] = "qemu".into(),
        _ => ["provider", "not_provider"].iter().for_each(|key| remove(vm, key)),
    }
    vm.as_object_mut().unwrap().retain(|_, value| !value.is_null());
}

fn change_pool(rng: &mut Rng, pool: &mut Value) {
    match rng.u8(..6) {
        0 => pool["replicas"] = rng.u8(..9).into(),
        1 => pool["update"][["max_surge", "max_unavailable"][rng.usize(..2)]] = rng.u8(..2).into(),
        _ => change_template(rng, &mut pool["template"]),
    }
}

/// VMs and pools draw on the same names, which no two members may share.
fn change_task(rng: &mut Rng, task: &mut Value) {
    let (list, name) = (["vm", "pool"][rng.usize(..2)], ["a", "b", "c"][rng.usize(..3)]);
    let members = task[list].as_array_mut().unwrap();
    match (members.iter().position(|member| member["name"] == name), list) {
        (None, "vm") => members.push(json!({ "name": name })),
        (None, _) => members.push(json!({ "name": name, "template": {} })),
        (Some(at), _) if rng.u8(..5) == 0 => drop(members.remove(at)),
        (Some(at), "vm") => change_template(rng, &mut members[at]),
        (Some(at), _) => change_pool(rng, &mut members[at]),
    }
}

fn change_image(rng: &mut Rng, image: &mut Value) {
    let key = ["qemu", "tart", "sim"][rng.usize(..3)];
    match rng.bool() {
        true => image["refs"][key] = format!("ref{}", rng.u8(..3)).into(),
        false => remove(&mut image["refs"], key),
    }
}

fn change_offer(rng: &mut Rng, offer: &mut Value) {
    let number = rng.u8(1..5);
    match rng.u8(..4) {
        0 => (offer["share"], offer["quota"]) = (number.into(), Value::Null),
        1 => {
            (offer["share"], offer["quota"]) =
                (Value::Null, json!({ "cpu": number, "memory": "1GiB" }))
        }
        2 => offer["prices"]["cpu"] = (f64::from(number) / 7.0).into(),
        _ => offer["labels"][format!("k{number}")] = "yes".into(),
    }
}

/// Four agents edit and gossip at random. Returns every record that any of them held, and how many
/// edits were made.
fn wander<S: Spec>(
    rng: &mut Rng,
    first: Value,
    change: fn(&mut Rng, &mut Value),
) -> (Vec<Record>, u64) {
    let first = unedited::<S>(first, 1);
    let (mut held, mut all, mut edits) = ([(); 4].map(|()| first.clone()), vec![first], 0);
    for _ in 0..24 {
        let (agent, other) = (rng.u8(..4), rng.usize(..4));
        let old = &held[usize::from(agent)];
        let new = match rng.u8(..3) {
            0 => merged([old, &held[other]]).0,
            _ => {
                let Some(new) = try_edit::<S>(old, agent, |entry| change(rng, entry)) else {
                    continue;
                };
                edits += 1;
                new
            }
        };
        let has_news = text(&new) != text(old);
        assert_eq!(new.generation() > old.generation(), has_news, "{}", text(&new));
        assert!(S::from_value(entry_of(&new)).is_ok(), "nobody could write {}", text(&new));
        held[usize::from(agent)] = new.clone();
        all.push(new);
    }
    (all, edits)
}

fn check_laws<S: Spec>(first: Value, change: fn(&mut Rng, &mut Value)) {
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let (mut all, edits) = wander::<S>(rng, first.clone(), change);
        let join = |one: &Record, other: &Record| merged([one, other]).0;
        for _ in 0..4 {
            let [a, b, c] = [(); 3].map(|()| &all[rng.usize(..all.len())]);
            let both = join(a, b);
            assert_eq!(text(&both), text(&join(b, a)), "commutative, seed {seed}");
            assert_eq!(
                text(&join(&both, c)),
                text(&join(a, &join(b, c))),
                "associative, seed {seed}"
            );
            assert_eq!(text(&join(&both, a)), text(&both), "idempotent, seed {seed}");
        }
        let whole = merged(&all).0;
        assert_eq!(whole.generation(), 1 + edits, "seed {seed}");
        rng.shuffle(&mut all);
        assert_eq!(text(&merged(&Record::without_outranked(&all)).0), text(&whole), "seed {seed}");
    }
}

fn pool() -> Value {
    json!({ "name": "web", "update": { "max_surge": 1 }, "template": { "labels": { "k0": "0" } } })
}

fn task() -> Value {
    json!({ "name": "shop", "host": "ash", "vm": [{ "name": "a" }], "pool": [{ "name": "b", "template": {} }] })
}

#[test]
fn merges_are_commutative_associative_and_idempotent_and_give_only_valid_entries() {
    check_laws::<PoolSpec>(pool(), change_pool);
    check_laws::<TaskSpec>(task(), change_task);
    let image = json!({ "name": "os", "version": "1", "refs": { "qemu": "a", "tart": "b" } });
    check_laws::<ImageSpec>(image, change_image);
    check_laws::<OfferSpec>(json!({ "name": "spare", "share": 10 }), change_offer);
}

#[test]
fn a_change_stands_unless_another_wrote_its_field_and_then_an_event_names_it() {
    for seed in 0..60 {
        let (rng, first) = (&mut Rng::with_seed(seed), unedited::<PoolSpec>(pool(), 1));
        let fields = |record: &Record| -> Fields { split("pool", entry_of(record)) };
        let mut wishes = BTreeMap::<Field, Vec<(u8, Option<Value>)>>::new();
        let sides = [1, 2].map(|agent| {
            let (mut record, mut written) = (first.clone(), BTreeMap::new());
            for _ in 0..rng.u8(1..5) {
                let (key, number) = (format!("k{}", rng.u8(..3)), rng.u8(1..4));
                let change = |pool: &mut Value| match rng.u8(..5) {
                    0 => pool["replicas"] = number.into(),
                    1 => pool["template"]["image"] = format!("os{number}").into(),
                    2 => pool["template"]
                        .get_mut("labels")
                        .into_iter()
                        .for_each(|it| remove(it, &key)),
                    _ => pool["template"]["labels"][&key] = number.to_string().into(),
                };
                let Some(next) = try_edit::<PoolSpec>(&record, agent, change) else { continue };
                let (old, new) = (fields(&record), fields(&next));
                let differing =
                    old.keys().chain(new.keys()).filter(|it| old.get(it) != new.get(it));
                written.extend(differing.map(|field| (field.clone(), new.get(field).cloned())));
                record = next;
            }
            written
                .into_iter()
                .for_each(|(field, value)| wishes.entry(field).or_default().push((agent, value)));
            record
        });
        let (whole, events) = merged(&sides);
        let (whole, mut losses) = (fields(&whole), 0);
        for (field, wishes) in &wishes {
            let lost = Vec::from_iter(
                wishes.iter().filter(|(_, value)| value.as_ref() != whole.get(field)),
            );
            assert!(lost.len() < wishes.len(), "{field} is as nobody wished, seed {seed}");
            for (agent, _) in lost {
                let [field, agent] = [format!("`{field}`"), MemberId([*agent; 6]).to_string()];
                assert!(
                    events.iter().any(|it| it.contains(&field) && it.contains(&agent)),
                    "seed {seed}"
                );
                losses += 1;
            }
        }
        assert_eq!(events.len(), losses, "seed {seed}: {events:?}");
    }
}

/// Two edits that did not see each other. The second agent's is the higher.
fn race<S: Spec>(
    first: Value,
    one: impl FnOnce(&mut Value),
    other: impl FnOnce(&mut Value),
) -> (Value, Vec<String>) {
    let first = unedited::<S>(first, 1);
    let (record, events) =
        merged([&apply_edit::<S>(&first, 1, one), &apply_edit::<S>(&first, 2, other)]);
    let changes = events.iter().map(|event| event.split(", through").next().unwrap().into());
    (entry_of(&record), changes.collect())
}

#[test]
fn an_updates_bounds_merge_as_one() {
    let (pool, lost) = race::<PoolSpec>(
        pool(),
        |pool| pool["update"] = json!({ "max_surge": 1, "max_unavailable": 0, "min_ready": "9s" }),
        |pool| pool["update"]["max_surge"] = 0.into(),
    );
    let update =
        json!({ "strategy": "rolling", "max_surge": 0, "max_unavailable": 1, "min_ready": "9s" });
    assert_eq!((&pool["update"], &*lost), (&update, &["changing `update.bounds`".to_owned()][..]));
}

#[test]
fn one_edits_secrets_never_meet_anothers_script_or_image() {
    let secret = |pool: &mut Value| pool["template"]["user_data"] = "hunter2".into();
    let reader = |pool: &mut Value| {
        pool["template"]["startup"] = json!({ "script": "cat user-data" });
        (pool["template"]["image"], pool["template"]["cpu"]) = ("mine".into(), 2.into());
    };
    for (pool, lost) in
        [race::<PoolSpec>(pool(), secret, reader), race::<PoolSpec>(pool(), reader, secret)]
    {
        let template = &pool["template"];
        assert_eq!((&template["user_data"], &template["cpu"]), (&json!("hunter2"), &json!(2)));
        assert!(template["startup"].is_null() && template["image"].is_null(), "{template}");
        assert_eq!(lost, ["setting `template.image` to \"mine\"", "changing `template.startup`"]);
    }
    let other_secret = |pool: &mut Value| pool["template"]["user_data"] = "swordfish".into();
    assert_eq!(race::<PoolSpec>(pool(), secret, other_secret).1, ["changing `template.guest`"]);
}

#[test]
fn a_merge_leaves_out_only_what_would_break_a_limit() {
    let mut full = pool();
    (1..63).for_each(|number| full["template"]["labels"][format!("k{number}")] = "0".into());
    let (pool, lost) = race::<PoolSpec>(
        full,
        |pool| (pool["template"]["labels"]["one"], pool["replicas"]) = ("1".into(), 5.into()),
        |pool| pool["template"]["labels"]["other"] = "2".into(),
    );
    assert_eq!(pool["template"]["labels"].as_object().unwrap().len(), 64);
    assert_eq!(pool["replicas"], 5);
    assert_eq!(lost, ["setting `template.labels.one` to \"1\""]);
}

#[test]
fn a_tasks_members_merge_each_alone() {
    let push =
        |task: &mut Value, list: &str, member| task[list].as_array_mut().unwrap().push(member);
    let (merged, lost) = race::<TaskSpec>(
        task(),
        |task| {
            (task["pool"][0]["replicas"], task["vm"][0]["cpu"]) = (8.into(), 2.into());
            push(task, "vm", json!({ "name": "new" }));
            push(task, "vm", json!({ "name": "clash", "cpu": 3 }));
        },
        |task| {
            (task["pool"][0]["template"]["image"], task["vm"]) = ("os2".into(), json!([]));
            push(task, "pool", json!({ "name": "clash", "template": {} }));
        },
    );
    let names =
        |list: &str| Vec::from_iter(merged[list].as_array().unwrap().iter().map(|it| &it["name"]));
    assert_eq!(json!([names("vm"), names("pool")]), json!([["new"], ["b", "clash"]]));
    assert_eq!(
        json!([merged["pool"][0]["replicas"], merged["pool"][0]["template"]["image"]]),
        json!([8, "os2"])
    );
    assert_eq!(lost, ["setting `vm.a.cpu` to 2", "adding `vm.clash`"]);
}

#[test]
fn a_member_that_is_added_again_keeps_its_fields_beside_edits_of_other_things() {
    let first = unedited::<TaskSpec>(task(), 1);
    let removal = apply_edit::<TaskSpec>(&first, 2, |task| task["vm"] = json!([]));
    let too_late = apply_edit::<TaskSpec>(&first, 1, |task| task["vm"][0]["image"] = "old".into());
    let (mut other, _) = merged([&removal, &too_late]);
    for replicas in 2..5 {
        other =
            apply_edit::<TaskSpec>(&other, 4, |task| task["pool"][0]["replicas"] = replicas.into());
    }
    let member = json!([{ "name": "a", "image": "new" }]);
    let again = apply_edit::<TaskSpec>(&removal, 3, |task| task["vm"] = member);

    for (record, events) in [merged([&other, &again]), merged([&again, &other])] {
        let task = entry_of(&record);
        assert_eq!(json!([task["vm"][0]["image"], task["pool"][0]["replicas"]]), json!(["new", 4]));
        assert_eq!(events, [""; 0]);
    }
}

#[test]
fn an_edit_outlasts_an_update_that_the_last_release_had_not_yet_delivered() {
    let mut newer = pool();
    newer["template"]["image"] = "os2".into();
    let (stale, newer) = (unedited::<PoolSpec>(pool(), 2), unedited::<PoolSpec>(newer, 9));
    let scaled = apply_edit::<PoolSpec>(&stale, 1, |pool| pool["replicas"] = 8.into());
    for whole in [merged([&scaled, &newer]).0, merged([&newer, &scaled, &stale]).0] {
        let pool = entry_of(&whole);
        assert_eq!(
            json!([pool["replicas"], pool["template"]["image"], whole.generation()]),
            json!([8, "os2", 10])
        );
    }
}

#[test]
fn removed_keys_take_bounded_room_and_stay_removed() {
    let first = unedited::<PoolSpec>(pool(), 1);
    let (mut record, mut early, mut sizes) = (first.clone(), None, Vec::new());
    for round in 100..140 {
        let labels: Value = (10..74).map(|number| (format!("r{round}-{number}"), "x")).collect();
        record = apply_edit::<PoolSpec>(&record, 1, |pool| pool["template"]["labels"] = labels);
        early.get_or_insert(record.clone());
        sizes.push(record.body.get().len());
    }
    assert_eq!(sizes[39], sizes[30], "{sizes:?}");
    assert_eq!(text(&merged([&first, &early.unwrap(), &record]).0), text(&record));
}
