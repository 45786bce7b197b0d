use serde_json::{Value, json};
use shoal_sdk::agent::Fault;
use shoal_sdk::provider::{Error, Goal, Guest, Offer, Provider, Route, State, Target, Vm};
use shoal_sdk::testing::{Agent, vm};

use crate::Peer;
use crate::lifecycle::DOUBT;

fn set_up() -> (Agent, Peer, Vm) {
    let agent = Agent::new();
    agent.secret("token", "sesame");
    let peer = agent.load(json!({ "endpoints": ["https://a.test", "https://b.test"] }));
    (agent, peer.expect("sound settings"), vm("db").build())
}

fn lent(phase: &str, boot: u32, power: &str) -> String {
    json!({ "phase": phase, "message": "", "boot": boot, "power": power, "has_route": true })
        .to_string()
}

fn problem(word: &str) -> String {
    json!({ "type": format!("urn:shoal:problem:{word}"), "detail": word }).to_string()
}

fn state(agent: &Agent, peer: &Peer, vm: &mut Vm, goal: Goal) -> Result<State, Error> {
    agent.step(peer, vm, goal).map(|report| report.state)
}

#[test]
fn a_silent_agent_is_passed_over_and_not_asked_first_again() {
    let (agent, peer, mut db) = set_up();
    agent.http_with("GET", "https://a.test/*", |_| Err(Fault::Io("timed out".into())));
    agent.http("GET", "https://b.test/*", 200, lent("running", 0, "running"));
    for _ in 0..2 {
        assert_eq!(state(&agent, &peer, &mut db, Goal::Running), Ok(State::Running));
    }
    let asked: Vec<_> = agent.requests().iter().map(|one| one.url[8..9].to_owned()).collect();
    assert_eq!(asked, ["a", "b", "b"]);
}

#[test]
fn only_the_lenders_own_word_makes_a_vm_absent() {
    let (agent, peer, mut db) = set_up();
    db.has_run = true;
    let answers = [(404, "<html>".into()), (401, problem("unauthorized")), (503, problem("busy"))];
    for (status, body) in answers {
        for (method, goal) in [("GET", Goal::Running), ("DELETE", Goal::Deleted)] {
            agent.http(method, "https://*", status, body.clone());
            let outcome = state(&agent, &peer, &mut db, goal);
            assert!(matches!(outcome, Err(Error::TryAgain(_))), "{status}: {outcome:?}");
        }
        assert!(matches!(peer.list(), Err(Error::TryAgain(_))));
    }
    agent.http("DELETE", "https://*", 404, problem("not-found"));
    assert_eq!(state(&agent, &peer, &mut db, Goal::Deleted), Ok(State::Absent));
}

#[test]
fn a_create_with_no_answer_keeps_the_vm_from_being_absent_for_a_while() {
    let (agent, peer, mut db) = set_up();
    agent.http("GET", "https://*", 404, problem("not-found"));
    agent.http("DELETE", "https://*", 404, problem("not-found"));
    agent.http_with("PUT", "https://*", |_| Err(Fault::Io("timed out".into())));
    assert!(matches!(state(&agent, &peer, &mut db, Goal::Running), Err(Error::TryAgain(_))));
    agent.restart();
    assert_eq!(state(&agent, &peer, &mut db, Goal::Deleted), Ok(State::Stopping));
    agent.advance(DOUBT);
    assert_eq!(state(&agent, &peer, &mut db, Goal::Deleted), Ok(State::Absent));
}

#[test]
fn a_vm_that_the_lender_has_no_room_for_can_go_elsewhere_at_once() {
    let (agent, peer, mut db) = set_up();
    agent.http("GET", "https://*", 404, problem("not-found"));
    agent.http("DELETE", "https://*", 404, problem("not-found"));
    agent.http("PUT", "https://*", 409, problem("no-room"));
    assert_eq!(state(&agent, &peer, &mut db, Goal::Running), Err(Error::no_room("no-room")));
    assert_eq!(state(&agent, &peer, &mut db, Goal::Deleted), Ok(State::Absent));
}

#[test]
fn a_vm_that_shut_down_boots_again_only_for_a_new_boot() {
    let (agent, peer, mut db) = set_up();
    agent.http("GET", "https://*", 200, lent("stopped", 0, "running"));
    agent.http("POST", "https://*", 200, lent("starting", 1, "running"));
    assert_eq!(state(&agent, &peer, &mut db, Goal::Running), Ok(State::Stopped));
    db.boot = 1;
    assert_eq!(state(&agent, &peer, &mut db, Goal::Running), Ok(State::Starting));
    assert!(agent.requests().last().is_some_and(|last| last.url.ends_with("/start?boot=1")));
}

#[test]
fn only_a_vm_that_may_be_replaced_fails_when_the_lender_loses_its_host() {
    let (agent, peer, mut db) = set_up();
    let lost = lent("unknown", 0, "running").replacen('{', "{\"host_lost\":true,", 1);
    agent.http("GET", "https://*", 200, lost);
    let web = || vm("web").field("on_host_lost", "replace");
    assert_eq!(state(&agent, &peer, &mut web().build(), Goal::Running), Ok(State::Failed));
    for vm in [&mut db, &mut web().field("at_most_once", true).build()] {
        assert!(matches!(state(&agent, &peer, vm, Goal::Running), Err(Error::TryAgain(_))));
    }
}

#[test]
fn an_offer_that_is_gone_fails_the_exchange_and_frees_its_vms() {
    let (agent, peer, mut db) = set_up();
    db.has_run = true;
    for method in ["GET", "PUT", "DELETE"] {
        agent.http(method, "https://*", 410, problem("gone"));
    }
    assert_eq!(peer.exchange(&json!({})), Err(Error::failed("gone")));
    assert_eq!(state(&agent, &peer, &mut db, Goal::Running), Err(Error::try_again("gone")));
    assert_eq!(state(&agent, &peer, &mut db, Goal::Deleted), Ok(State::Absent));
}

#[test]
fn the_lender_gets_the_agents_key_and_nothing_of_this_clusters_own() -> Result<(), Error> {
    let login = json!({ "username": "ci", "ssh_keys": ["mine k"], "agent_key": "agent k" });
    let db = vm("db").field("login", login).field("labels", json!({ "team": "ios" })).build();
    let order = crate::order::build(&db)?;
    assert_eq!(order["login"]["ssh_keys"], json!(["mine k", "agent k"]));
    for key in ["name", "labels", "priority"] {
        assert_eq!(order[key], Value::Null);
    }
    Ok(())
}

#[test]
fn what_an_offer_cannot_give_is_refused_by_name() {
    let (_agent, peer, _) = set_up();
    let folders = json!([{ "name": "cache", "path": "/cache" }]);
    let refused = [
        ("host_dirs: ", vm("db").field("host_dirs", folders)),
        ("control_plane: ", vm("db").field("control_plane", true)),
        ("options.headless: ", vm("db").options(json!({ "headless": true }))),
    ];
    for (field, vm) in refused {
        let outcome = peer.validate(&vm.build());
        assert!(
            matches!(&outcome, Err(Error::Invalid(why)) if why.starts_with(field)),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_port_is_reached_through_the_agent_that_answers() {
    let (agent, peer, db) = set_up();
    agent.http_with("GET", "https://a.test/*", |_| Err(Fault::Unreachable("refused".into())));
    agent.http("GET", "https://b.test/*", 200, lent("running", 0, "running"));
    let Ok(Some(Route::Upgrade(request))) = peer.route(&db, &Target::Port(22)) else {
        panic!("there is no route")
    };
    let path = format!("/api/v1/loan/test-cluster:ash/vms/{}/ports/22", db.uid);
    assert_eq!(request.url, format!("https://b.test{path}"));
}
