//! When a silent member is unreachable, and when it is lost.

use std::time::Duration;

use shoal_membership::Transition::{Lost, Returned, Unreachable};
use shoal_model::api::HostState;

use crate::agent::{ASH, Agent, BIRCH, CEDAR, DOGWOOD, ELM, Members};

fn ash_without_cedar() -> Agent {
    let mut ash = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
    ash.cut(&[CEDAR]);
    ash
}

#[test]
fn a_healthy_cluster_has_nothing_to_report() {
    let mut ash = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
    ash.view.poll_changed();
    assert_eq!(ash.run(1000), []);
    assert_eq!([ASH, BIRCH, CEDAR].map(|member| ash.view.state_of(member)), [HostState::Up; 3]);
    assert!(!ash.view.poll_changed());
}

#[test]
fn a_silent_member_is_unreachable_at_once_and_lost_after_lost_after() {
    let mut ash = ash_without_cedar();
    assert_eq!(ash.view.state_of(CEDAR), HostState::Unreachable);
    assert_eq!(ash.run(180), [(5, CEDAR, Unreachable)]);
    assert_eq!((ash.view.state_of(CEDAR), ash.gone()), (HostState::Unreachable, vec![]));

    assert_eq!(ash.run(1000), [(1, CEDAR, Lost)]);
    assert_eq!((ash.view.state_of(CEDAR), ash.gone()), (HostState::Lost, vec![CEDAR]));
}

#[test]
fn a_lost_member_that_returns_is_no_longer_gone_even_before_the_next_tick() {
    let mut ash = ash_without_cedar();
    ash.run(181);
    ash.greet(&[CEDAR]);
    assert_eq!((ash.view.state_of(CEDAR), ash.gone()), (HostState::Up, vec![]));
    assert_eq!(ash.run(10), [(1, CEDAR, Returned)]);
}

#[test]
fn a_quick_restart_makes_no_event() {
    let mut ash = ash_without_cedar();
    assert_eq!(ash.run(4), []);
    ash.greet(&[CEDAR]);
    assert_eq!(ash.run(10), []);
}

#[test]
fn a_member_that_is_lost_within_seconds_is_not_reported_unreachable_afterwards() {
    let mut ash = ash_without_cedar();
    ash.lost_after = Duration::from_secs(1);
    assert_eq!(ash.run(10), [(2, CEDAR, Lost)]);
    ash.greet(&[CEDAR]);
    assert_eq!(ash.run(10), [(1, CEDAR, Returned)]);
}

#[test]
fn any_answer_starts_the_silence_again() {
    let mut ash = ash_without_cedar();
    ash.run(180);
    ash.view.handle_answer(CEDAR, ash.now);
    assert_eq!(ash.view.state_of(CEDAR), HostState::Unreachable);
    assert_eq!(ash.view.answered_at(CEDAR), Some(ash.now));
    assert_eq!(ash.run(200), [(181, CEDAR, Lost)]);
}

#[test]
fn an_agent_times_a_silence_from_its_own_start() {
    let mut ash = Agent::unstarted(ASH, Members::new(&[ASH, BIRCH, CEDAR], &[]), &[BIRCH]);
    ash.now += Duration::from_secs(86_400);
    ash.start(true);
    assert_eq!(ash.run(200), [(5, CEDAR, Unreachable), (181, CEDAR, Lost)]);
}

#[test]
fn an_agent_that_was_frozen_counts_none_of_that_time_as_silence() {
    let mut ash = ash_without_cedar();
    ash.run(100);
    assert_eq!(ash.tick_after(Duration::from_secs(3600)), []);
    assert_eq!(ash.lost(), []);
    assert_eq!(ash.run(100), [(81, CEDAR, Lost)]);
}

#[test]
fn an_agent_in_a_minority_counts_nobody_lost() {
    let mut ash = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
    ash.cut(&[BIRCH, CEDAR]);
    assert_eq!(ash.run(3600), []);
    assert_eq!(ash.view.state_of(CEDAR), HostState::Unreachable);

    ash.greet(&[BIRCH]);
    assert_eq!(ash.run(200), [(5, CEDAR, Unreachable), (181, CEDAR, Lost)]);
}

#[test]
fn a_member_is_not_lost_while_its_heartbeat_arrives_through_others() {
    let mut ash = ash_without_cedar();
    for round in 1..=10 {
        ash.heartbeats.insert(CEDAR, (1, round));
        ash.run(100);
        assert_eq!(ash.view.state_of(CEDAR), HostState::Unreachable);
    }
    assert_eq!(ash.run(100), [(82, CEDAR, Lost)]);
}

#[test]
fn a_heartbeat_from_a_later_start_is_a_sign_of_life_and_a_stale_one_is_not() {
    let mut ash = ash_without_cedar();
    ash.heartbeats.insert(CEDAR, (1, 500));
    ash.run(182);
    assert_eq!(ash.lost(), [CEDAR]);
    for (heartbeat, lost) in [((1, 499), vec![CEDAR]), ((1, 500), vec![CEDAR]), ((2, 0), vec![])] {
        ash.heartbeats.insert(CEDAR, heartbeat);
        ash.run(1);
        assert_eq!(ash.lost(), lost, "{heartbeat:?}");
    }
}

#[test]
fn a_member_with_another_protocol_is_lost_only_once_it_stops_making_contact() {
    let mut ash = ash_without_cedar();
    for _ in 0..20 {
        ash.run(29);
        assert_eq!(ash.lost(), []);
        ash.view.handle_other_protocol(CEDAR, ash.now);
    }
    assert_eq!(ash.run(300), [(30 + 180, CEDAR, Lost)]);
}

#[test]
fn a_listener_with_another_protocol_keeps_outbound_only_members_from_being_lost() {
    let mut ash = Agent::new(ASH, Members::new(&[ASH, BIRCH, CEDAR, DOGWOOD], &[ELM]));
    ash.cut(&[CEDAR, DOGWOOD, ELM]);
    for _ in 0..20 {
        ash.view.handle_other_protocol(CEDAR, ash.now);
        ash.run(20);
    }
    assert_eq!(ash.lost(), [DOGWOOD]);
}

#[test]
fn a_forgotten_member_is_gone_at_once_even_to_a_minority() {
    let mut ash = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
    ash.members.forgotten.push(DOGWOOD);
    ash.cut(&[BIRCH, CEDAR]);
    assert!(ash.view.is_gone(&ash.members, DOGWOOD));
    assert_eq!(ash.gone(), []);
}

#[test]
fn a_replaced_member_is_gone_only_after_lost_after() {
    let mut ash = Agent::among(ASH, &[ASH, BIRCH]);
    ash.members.replaced.push(CEDAR);
    ash.run(180);
    assert!(!ash.view.is_gone(&ash.members, CEDAR));
    assert_eq!(ash.run(1), [(1, CEDAR, Lost)]);
    assert!(ash.view.is_gone(&ash.members, CEDAR));
}

#[test]
fn a_recount_and_a_loss_are_each_polled_once() {
    let mut ash = ash_without_cedar();
    assert_eq!([ash.view.poll_changed(), ash.view.poll_changed()], [true, false]);
    ash.run(180);
    ash.view.poll_changed();
    ash.run(1);
    assert_eq!([ash.view.poll_changed(), ash.view.poll_changed()], [true, false]);
}
