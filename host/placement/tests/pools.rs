//! A pool's planner, on members in any state.
#![expect(clippy::unwrap_used)]

use std::time::Duration;

use shoal_model::pool::{Strategy, Update};
use shoal_model::{Count, Uid};
use shoal_placement::{Bounds, Health, Removal, Replica, Steps, plan_pool};

const HEALTHS: [Health; 6] = [
    Health::Finished,
    Health::Failed,
    Health::Queued,
    Health::Unready,
    Health::Unseen,
    Health::Ready,
];

fn sound(counter: u64) -> Replica {
    Replica {
        uid: Uid { origin: 1, counter },
        name: format!("ci-{counter}").parse().unwrap(),
        health: Health::Ready,
        age: Duration::from_secs(60),
        may_have_disk: false,
        is_busy: false,
        is_expired: false,
        is_current: true,
        is_in_step: true,
        prior_failures: 0,
    }
}

fn plan(members: &[Replica], replicas: usize, update: &Update) -> Steps {
    plan_pool(members, &Bounds { replicas, update: *update, ..Bounds::default() }, |_| true)
}

#[test]
fn any_pool_settles_and_no_update_goes_below_its_floor() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (replicas, surge) = (rng.usize(..7), rng.usize(..3));
        let unavailable = rng.usize(usize::from(surge == 0)..3);
        let update = Update {
            strategy: Strategy::Rolling,
            max_surge: Count(surge as u64),
            max_unavailable: Count(unavailable as u64),
            ..Update::default()
        };
        let mut members: Vec<_> = (0..rng.u64(..10))
            .map(|counter| Replica {
                health: HEALTHS[rng.usize(..10).min(5)],
                age: Duration::from_secs(rng.u64(..10)),
                may_have_disk: rng.bool(),
                is_current: rng.bool(),
                is_in_step: rng.bool(),
                ..sound(counter)
            })
            .collect();
        let mut counters = 100..;
        for _ in 0..12 {
            let steps = plan(&members, replicas, &update);
            let fate = |one: &Replica| {
                steps.remove.iter().find(|(uid, _)| *uid == one.uid).map(|(_, why)| *why)
            };
            let is_rolled = |one: &Replica| fate(one) == Some(Removal::Outdated);
            let rolls_ready =
                members.iter().any(|one| is_rolled(one) && one.health == Health::Ready);
            assert!(
                !members.iter().any(|one| is_rolled(one) && one.health == Health::Unseen),
                "seed {seed}"
            );
            members.retain(|one| fate(one).is_none());
            let proven = members.iter().filter(|one| one.is_proven(&update)).count();
            assert!(!rolls_ready || proven + unavailable >= replicas, "seed {seed}");
            members.extend(counters.by_ref().take(steps.create.len()).map(sound));
            assert!((replicas..=replicas + surge).contains(&members.len()), "seed {seed}");
            for one in &mut members {
                let is_in_step = one.is_in_step || steps.change.contains(&one.uid);
                *one = Replica { is_current: one.is_current, is_in_step, ..sound(one.uid.counter) };
            }
        }
        assert_eq!(plan(&members, replicas, &update), Steps::default(), "seed {seed}");
        assert!(
            members.len() == replicas && members.iter().all(|one| one.is_current),
            "seed {seed}"
        );
    }
}

#[test]
fn a_record_with_more_replicas_than_a_pool_may_have_gets_no_more_than_that() {
    let steps = plan(&[sound(1)], 1 << 40, &Update::default());
    assert_eq!((steps.create.len(), steps.remove), (9999, vec![]));
}

#[test]
fn no_plan_removes_a_busy_member_or_one_that_nothing_can_replace() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let update = Update {
            strategy: [Strategy::Rolling, Strategy::OnFinish][rng.usize(..2)],
            max_surge: Count(rng.u64(..3)),
            max_unavailable: Count(rng.u64(1..4)),
            ..Update::default()
        };
        let bounds = Bounds { replicas: rng.usize(..7), update, ..Bounds::default() };
        let member = |counter| {
            let health = HEALTHS[rng.usize(..10).min(5)];
            let is_busy = health > Health::Queued && rng.bool();
            Replica { health, is_busy, is_current: rng.bool(), ..sound(counter) }
        };
        let members: Vec<_> = (0..seed % 10).map(member).collect();
        let steps = plan_pool(&members, &bounds, |_| false);
        let fate = |one: &Replica| steps.remove.iter().find(|(uid, _)| *uid == one.uid);
        assert!(members.iter().all(|one| !one.is_busy || fate(one).is_none()), "seed {seed}");

        let is_replaced = |one: &Replica| {
            one.health > Health::Queued && fate(one).is_some_and(|it| it.1 == Removal::Outdated)
        };
        let stays_ready = |one: &&Replica| one.health == Health::Ready && fate(one).is_none();
        let left = members.iter().filter(stays_ready).count();
        assert!(left >= bounds.replicas || !members.iter().any(is_replaced), "seed {seed}");
    }
}

#[test]
fn an_outdated_member_that_only_reads_as_queued_stays_while_the_pool_may_need_it() {
    let queued = |may_have_disk| Replica {
        health: Health::Queued,
        may_have_disk,
        is_current: false,
        ..sound(0)
    };
    let goes = |members: &[Replica], is_possible| {
        let bounds = Bounds { replicas: 1, ..Bounds::default() };
        !plan_pool(members, &bounds, |_| is_possible).remove.is_empty()
    };
    assert!(!goes(&[queued(true)], false));
    assert!(goes(&[queued(true)], true));
    assert!(goes(&[queued(true), Replica { health: Health::Queued, ..sound(1) }], true));
    assert!(goes(&[queued(true), sound(1)], false));
    assert!(goes(&[queued(false)], false));
}
