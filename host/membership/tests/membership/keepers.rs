//! Which members are responsible for a key.

use shoal_membership::rank_keepers;

use crate::agent::{ASH, Agent, BIRCH, CEDAR, DOGWOOD, ELM, Members, member};

/// Agents of different releases must agree on a name's keepers, or both could create the name.
#[test]
fn the_order_of_keepers_is_part_of_the_protocol() {
    let ranks = |key| rank_keepers(key, (1..=5).map(member)).into_iter().map(|id| id.0[0]);
    assert_eq!(Vec::from_iter(ranks("db")), [3, 1, 5, 4, 2]);
    assert_eq!(Vec::from_iter(ranks("web")), [3, 1, 4, 2, 5]);
}

#[test]
fn a_member_that_leaves_changes_the_order_of_no_others() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let key = rng.u64(..).to_be_bytes();
        let mut members = Vec::from_iter((0..rng.u8(2..10)).map(member));
        let mut expected = rank_keepers(key, members.iter().copied());
        rng.shuffle(&mut members);
        let leaver = members.pop().unwrap();
        expected.retain(|member| *member != leaver);
        assert_eq!(rank_keepers(key, members.into_iter()), expected, "seed {seed}");
    }
}

#[test]
fn agents_that_see_each_other_agree_on_one_first_keeper_that_listens() {
    let members = Members::new(&[ASH, BIRCH, CEDAR], &[DOGWOOD, ELM]);
    for key in (0..50).map(|number| format!("vm-{number}")) {
        let is_first =
            |me: &_| Agent::new(*me, members.clone()).view.is_first_keeper(&members, &key);
        let firsts = Vec::from_iter([ASH, BIRCH, CEDAR, DOGWOOD, ELM].into_iter().filter(is_first));
        assert_eq!(firsts, rank_keepers(&key, [ASH, BIRCH, CEDAR].into_iter())[..1], "{key}");
    }
}

#[test]
fn the_next_keeper_takes_over_as_soon_as_the_first_is_out_of_sight() {
    let order = rank_keepers("db", [ASH, BIRCH, CEDAR].into_iter());
    let mut second = Agent::among(order[1], &[ASH, BIRCH, CEDAR]);
    assert_eq!(second.view.keepers(&second.members, "db"), order);
    second.cut(&order[..1]);
    assert_eq!(second.view.keepers(&second.members, "db"), order[1..]);
    assert!(second.view.is_first_keeper(&second.members, "db"));
}

#[test]
fn an_outbound_only_agent_that_is_cut_off_has_no_keepers() {
    let mut elm = Agent::new(ELM, Members::new(&[ASH], &[ELM]));
    elm.cut(&[ASH]);
    assert_eq!(elm.view.keepers(&elm.members, "db"), []);
    assert!(!elm.view.is_first_keeper(&elm.members, "db"));
}
