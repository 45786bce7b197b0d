//! Which side of a partition may replace the other's VMs.

use shoal_membership::TICK;

use crate::agent::{ASH, Agent, BIRCH, CEDAR, DOGWOOD, ELM, Members, member};

#[test]
fn of_two_equal_halves_only_the_one_with_the_oldest_member_replaces() {
    // The oldest member has neither the lowest id nor the highest.
    let (older, younger) = ([CEDAR, ASH], [BIRCH, DOGWOOD]);
    for (side, others, gone) in [(older, younger, &younger[..]), (younger, older, &[])] {
        for me in side {
            let mut agent = Agent::among(me, &[CEDAR, ASH, BIRCH, DOGWOOD]);
            agent.cut(&others);
            agent.run(181);
            assert_eq!(agent.lost(), others);
            assert_eq!(agent.gone(), gone);
            assert!(agent.is_caught_up(), "both halves place their queues");
        }
    }
}

#[test]
fn a_majority_replaces_the_vms_of_the_oldest_member() {
    let mut birch = Agent::among(BIRCH, &[ASH, BIRCH, CEDAR]);
    birch.cut(&[ASH]);
    birch.run(181);
    assert_eq!(birch.gone(), [ASH]);
}

#[test]
fn an_agent_that_falls_into_a_minority_stops_replacing_a_lost_member() {
    let mut ash = Agent::among(ASH, &[ASH, BIRCH, CEDAR]);
    assert!(!ash.cut(&[CEDAR]));
    ash.run(181);
    assert_eq!(ash.gone(), [CEDAR]);

    assert_eq!([ash.cut(&[BIRCH]), ash.cut(&[BIRCH])], [true, false]);
    assert_eq!(ash.gone(), []);
}

#[test]
fn forgetting_the_older_half_gives_the_younger_half_quorum() {
    let mut birch = Agent::among(BIRCH, &[ASH, BIRCH]);
    birch.cut(&[ASH]);
    assert_eq!((birch.view.sees_half(), birch.view.has_quorum()), (true, false));

    birch.members = Members { forgotten: vec![ASH], ..Members::new(&[BIRCH], &[]) };
    birch.view.recount(&birch.members);
    assert_eq!((birch.view.sees_half(), birch.view.has_quorum()), (true, true));
}

#[test]
fn outbound_only_members_count_neither_for_nor_against_half() {
    let mut ash = Agent::new(ASH, Members::new(&[ASH], &[BIRCH, CEDAR, DOGWOOD]));
    ash.cut(&[BIRCH, CEDAR, DOGWOOD]);
    assert_eq!((ash.view.count_listeners(&ash.members), ash.view.has_quorum()), ((1, 1), true));

    let mut ash = Agent::new(ASH, Members::new(&[ASH, BIRCH, CEDAR], &[DOGWOOD, ELM]));
    ash.cut(&[BIRCH, CEDAR]);
    assert_eq!((ash.view.count_listeners(&ash.members), ash.view.sees_half()), ((1, 3), false));
}

#[test]
fn an_outbound_only_agent_that_is_cut_off_counts_nobody_lost() {
    for listeners in [&[ASH][..], &[]] {
        let mut elm = Agent::new(ELM, Members::new(listeners, &[DOGWOOD, ELM]));
        elm.cut(&[ASH, DOGWOOD]);
        assert_eq!(elm.run(3600), []);
        assert_eq!((elm.lost(), elm.is_caught_up()), (vec![], false));
    }
}

#[test]
fn an_agent_trusts_its_own_settings_over_the_member_list_on_whether_it_listens() {
    let mut ash = Agent::among(ASH, &[ASH, BIRCH]);
    ash.members = Members::new(&[BIRCH], &[ASH]);
    assert_eq!(ash.view.count_listeners(&ash.members), (2, 2));
    assert_eq!(ash.view.listeners_in_sight(&ash.members), [BIRCH, ASH]);
}

#[test]
fn no_partition_lets_two_sides_replace_vms() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut ids = Vec::from_iter((0..rng.u8(2..10)).map(member));
        rng.shuffle(&mut ids);
        let (listeners, outbound_only) = ids.split_at(rng.usize(1..=ids.len()));
        let members = Members::new(listeners, outbound_only);
        let mut agents = Vec::from_iter(ids.iter().map(|id| Agent::new(*id, members.clone())));

        // Each partition follows the last with no healing, so earlier losses are still on record.
        for _ in 0..4 {
            let side_count = rng.u8(2..=3);
            let sides = Vec::from_iter(ids.iter().map(|_| rng.u8(..side_count)));
            let mut replacing = Vec::new();
            for (agent, side) in agents.iter_mut().zip(&sides) {
                let peers = agent.view.other_members(&members);
                let is_near =
                    |peer: &_| sides[ids.iter().position(|id| id == peer).unwrap()] == *side;
                let (near, far): (Vec<_>, Vec<_>) = peers.into_iter().partition(is_near);
                agent.cut(&far);
                agent.greet(&near);
                agent.lost_after = 2 * TICK;
                agent.run(3);
                let gone = if agent.view.has_quorum() { far } else { Vec::new() };
                assert_eq!(agent.gone(), gone, "seed {seed}");
                replacing.extend(agent.view.has_quorum().then_some(*side));
            }
            replacing.dedup();
            let fewest = usize::from(side_count == 2);
            assert!((fewest..=1).contains(&replacing.len()), "seed {seed}: {replacing:?}");
        }
    }
}
