//! How a peer comes into sight and drops out, and when it is probed.

use std::time::Duration;

use crate::agent::{ASH, Agent, BIRCH, CEDAR, Members};

const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn a_greeting_brings_a_peer_into_sight_and_one_failure_takes_it_out() {
    let Agent { mut view, members, now, .. } =
        Agent::unstarted(ASH, Members::new(&[ASH, BIRCH, CEDAR], &[]), &[]);
    assert_eq!([view.handle_greeting(BIRCH, now), view.handle_greeting(BIRCH, now)], [true, false]);
    assert_eq!(view.in_sight(&members), [ASH, BIRCH]);
    assert_eq!(view.peers_in_sight(&members), [BIRCH]);

    assert_eq!([view.handle_failure(BIRCH), view.handle_failure(BIRCH)], [true, false]);
    assert_eq!(view.in_sight(&members), [ASH]);
}

#[test]
fn a_peer_that_is_stalled_or_out_of_sight_is_not_expected_to_place() {
    let Agent { mut view, .. } = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
    assert_eq!([view.handle_stall(BIRCH, true), view.handle_stall(BIRCH, true)], [true, false]);
    view.handle_failure(CEDAR);
    assert_eq!([ASH, BIRCH, CEDAR].map(|member| view.is_placing(member)), [true, false, false]);

    assert_eq!([view.handle_stall(BIRCH, false), view.is_placing(BIRCH)], [true, true]);
}

#[test]
fn a_peer_in_sight_is_probed_only_once_it_has_neither_gossiped_nor_answered() {
    let Agent { view, now, .. } = Agent::among(ASH, &[ASH, BIRCH]);
    let limit = now + Duration::from_secs(2);
    assert!(!view.is_probe_due(BIRCH, true, false, limit + MILLISECOND));
    assert!(!view.is_probe_due(BIRCH, false, false, limit));
    assert!(view.is_probe_due(BIRCH, false, false, limit + MILLISECOND));
}

#[test]
fn probes_of_a_silent_peer_slow_down_to_one_in_eight_seconds_until_it_greets() {
    let Agent { mut view, mut now, .. } = Agent::among(ASH, &[ASH, BIRCH]);
    for _ in 0..2 {
        view.handle_failure(BIRCH);
        for wait_ms in [500, 1000, 2000, 4000, 8000, 8000] {
            assert!(view.is_probe_due(BIRCH, false, false, now));
            assert_eq!([view.begin_probe(BIRCH), view.begin_probe(BIRCH)], [true, false]);
            view.end_probe(BIRCH, now, now);
            now += Duration::from_millis(wait_ms);
            assert!(!view.is_probe_due(BIRCH, false, false, now - MILLISECOND), "{wait_ms}");
        }
        view.handle_greeting(BIRCH, now);
    }
}

#[test]
fn gossip_from_a_peer_out_of_sight_makes_a_probe_due_at_once() {
    let Agent { mut view, now, .. } = Agent::among(ASH, &[ASH, BIRCH]);
    view.handle_failure(BIRCH);
    assert!(!view.is_probe_due(BIRCH, false, true, now));
    view.begin_probe(BIRCH);
    view.end_probe(BIRCH, now, now);
    assert!(view.is_probe_due(BIRCH, true, true, now));
}

#[test]
fn a_failed_probe_means_nothing_if_the_peer_has_answered_since_it_began() {
    let Agent { mut view, now: began, .. } = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
    let now = began + MILLISECOND;
    view.begin_probe(BIRCH);
    view.begin_probe(CEDAR);
    view.handle_answer(BIRCH, now);
    assert_eq!([BIRCH, CEDAR].map(|peer| view.end_probe(peer, began, now)), [true, false]);
}
