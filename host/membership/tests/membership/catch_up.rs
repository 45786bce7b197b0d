//! An agent that was away repairs its ledger before it acts for others.

use std::time::Duration;

use crate::agent::{ASH, Agent, BIRCH, CEDAR, Members};

const FREEZE: Duration = Duration::from_millis(3001);

fn catch_up(agent: &mut Agent) -> bool {
    let due = agent.view.needed_catch_up().unwrap();
    agent.view.handle_catch_up(due)
}

#[test]
fn an_agent_is_caught_up_at_its_start_only_if_it_sees_half_and_has_repaired() {
    for (peers, has_repaired, is_caught_up) in
        [(&[BIRCH][..], true, true), (&[BIRCH], false, false), (&[], true, false)]
    {
        let mut ash = Agent::unstarted(ASH, Members::new(&[ASH, BIRCH, CEDAR], &[]), peers);
        assert!(!ash.is_caught_up());
        ash.start(has_repaired);
        assert_eq!(ash.is_caught_up(), is_caught_up, "{peers:?}, {has_repaired}");
    }
}

#[test]
fn an_agent_that_is_half_of_its_cluster_needs_no_peer_to_catch_up() {
    for listeners in [&[ASH][..], &[BIRCH, ASH]] {
        let mut ash = Agent::unstarted(ASH, Members::new(listeners, &[]), &[]);
        ash.start(false);
        assert!(ash.is_caught_up(), "{listeners:?}");
    }
}

#[test]
fn an_agent_that_started_in_a_minority_must_catch_up_when_it_meets_the_others() {
    let mut ash = Agent::unstarted(ASH, Members::new(&[ASH, BIRCH, CEDAR], &[]), &[]);
    ash.start(true);
    ash.greet(&[BIRCH]);
    assert_eq!([ash.is_caught_up(), catch_up(&mut ash), ash.is_caught_up()], [false, true, true]);
}

#[test]
fn an_agent_that_was_cut_off_must_catch_up_once_it_is_back() {
    let mut ash = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
    ash.cut(&[BIRCH, CEDAR]);
    assert_eq!((ash.is_caught_up(), ash.view.needed_catch_up().is_some()), (false, false));

    ash.greet(&[BIRCH]);
    assert_eq!([ash.is_caught_up(), catch_up(&mut ash), ash.is_caught_up()], [false, true, true]);
    assert!(ash.view.needed_catch_up().is_none());
}

#[test]
fn an_agent_that_thaws_is_not_caught_up_even_before_its_next_tick() {
    let mut ash = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
    assert!(!ash.view.is_caught_up(ash.now + FREEZE));
    ash.tick_after(FREEZE);
    assert_eq!([ash.is_caught_up(), catch_up(&mut ash), ash.is_caught_up()], [false, true, true]);
}

#[test]
fn a_tick_that_is_merely_late_needs_no_catch_up() {
    let mut ash = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
    ash.tick_after(Duration::from_secs(3));
    assert!(ash.is_caught_up());
}

#[test]
fn a_catch_up_proves_nothing_if_the_agent_was_away_again_while_it_ran() {
    let absences: [fn(&mut Agent); 2] = [
        |ash| drop(ash.tick_after(FREEZE)),
        |ash| {
            ash.cut(&[BIRCH, CEDAR]);
            ash.greet(&[BIRCH]);
        },
    ];
    for go_away in absences {
        let mut ash = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
        go_away(&mut ash);
        let stale = ash.view.needed_catch_up().unwrap();
        go_away(&mut ash);
        assert_eq!([ash.view.handle_catch_up(stale), ash.is_caught_up()], [false, false]);
        assert_eq!([catch_up(&mut ash), ash.is_caught_up()], [true, true]);
    }
}
