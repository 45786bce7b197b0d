//! What depends on the clock, which the end-to-end tests cannot move.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use shoal_sdk::agent::Fault;
use shoal_sdk::provider::{Error, Goal, Provider, Result, State, Vm};
use shoal_sdk::testing::{Agent, response};

use super::{ENDPOINT, microvm, provider};
use crate::wire::{self, Stage};
use crate::{grpc, plan};

const SECOND: Duration = Duration::from_secs(1);

/// A daemon whose records the test sets. It answers no create.
struct Rig {
    agent: Agent,
    listed: Rc<RefCell<wire::ListReply>>,
}

impl Rig {
    fn new() -> Self {
        let (agent, listed) = (Agent::new(), Rc::<RefCell<wire::ListReply>>::default());
        let shared = listed.clone();
        agent.http_with("POST", &format!("{ENDPOINT}/*"), move |request| {
            let body = match request.url.rsplit('/').next() {
                Some("ListMicroVMs") => grpc::frame(&*shared.borrow()),
                Some("DeleteMicroVM") => grpc::frame(&()),
                _ => return Err(Fault::Io("no answer came".into())),
            };
            let mut reply = response(200, body);
            reply.trailers.push(("grpc-status".into(), "0".into()));
            Ok(reply)
        });
        Self { agent, listed }
    }

    fn has(&self, records: &[(&Vm, &str, Stage)]) {
        let record = |(vm, uid, stage): &(&Vm, &str, Stage)| {
            let spec = plan::build_spec(&provider(&self.agent), vm).expect("it is accepted");
            wire::MicroVm {
                spec: Some(wire::Spec { uid: Some((*uid).into()), ..spec }),
                status: Some(wire::Status { stage: (*stage).into(), ..Default::default() }),
            }
        };
        self.listed.borrow_mut().microvms = records.iter().map(record).collect();
    }

    fn step(&self, vm: &mut Vm, goal: Goal) -> Result<State> {
        self.agent.step(&provider(&self.agent), vm, goal).map(|report| report.state)
    }

    fn sent(&self, method: &str) -> Vec<Vec<u8>> {
        let requests = self.agent.requests().into_iter();
        requests.filter(|one| one.url.ends_with(method)).map(|one| one.body).collect()
    }

    fn deleted(&self) -> Vec<String> {
        let uid = |body: &Vec<u8>| Some(grpc::unframe::<wire::DeleteRequest>(body)?.uid);
        self.sent("DeleteMicroVM").iter().filter_map(uid).collect()
    }
}

fn db() -> Vm {
    microvm("db", json!({})).build()
}

#[test]
fn an_unanswered_create_is_sent_again_only_once_it_is_overdue() {
    let (rig, mut vm) = (Rig::new(), db());
    assert!(matches!(rig.step(&mut vm, Goal::Running), Err(Error::TryAgain(_))));
    rig.agent.restart();
    rig.agent.advance(SECOND * 29);
    assert_eq!(rig.step(&mut vm, Goal::Running), Ok(State::Starting));
    assert_eq!(rig.sent("CreateMicroVM").len(), 1);
    rig.agent.advance(SECOND);
    assert!(matches!(rig.step(&mut vm, Goal::Running), Err(Error::TryAgain(_))));
    assert_eq!(rig.sent("CreateMicroVM").len(), 2);
}

#[test]
fn a_vm_is_not_absent_while_its_create_may_yet_land() {
    let (rig, mut vm) = (Rig::new(), db());
    assert!(matches!(rig.step(&mut vm, Goal::Running), Err(Error::TryAgain(_))));
    assert_eq!(rig.step(&mut vm, Goal::Deleted), Ok(State::Stopping));
    rig.agent.advance(SECOND * 30);
    assert_eq!(rig.step(&mut vm, Goal::Deleted), Ok(State::Absent));
}

#[test]
fn a_record_that_comes_very_late_is_removed_though_it_is_the_older() {
    let (rig, mut vm) = (Rig::new(), db());
    rig.has(&[(&vm, "02", Stage::Created)]);
    assert_eq!(rig.step(&mut vm, Goal::Running), Ok(State::Running));
    rig.has(&[(&vm, "01", Stage::Created), (&vm, "02", Stage::Created)]);
    assert_eq!(provider(&rig.agent).list().map(|owned| owned.len()), Ok(1));
    assert_eq!(rig.step(&mut vm, Goal::Running), Ok(State::Running));
    assert_eq!(rig.deleted(), ["01"]);
}

#[test]
fn a_delete_is_repeated_if_its_mark_is_overwritten_or_it_stalls() {
    let (rig, mut vm) = (Rig::new(), db());
    for (stage, seconds, deletes) in [
        (Stage::Pending, 0, 1),
        (Stage::Deleting, 1, 1),
        (Stage::Created, 1, 2),
        (Stage::Deleting, 29, 2),
        (Stage::Deleting, 2, 3),
    ] {
        rig.has(&[(&vm, "01", stage)]);
        rig.agent.advance(SECOND * seconds);
        assert_eq!(rig.step(&mut vm, Goal::Deleted), Ok(State::Stopping));
        assert_eq!(rig.deleted().len(), deletes);
    }
}

#[test]
fn one_list_serves_many_vms() {
    let rig = Rig::new();
    let mut vms = Vec::from_iter((0..20).map(|n| microvm(&format!("vm-{n}"), json!({})).build()));
    rig.has(&Vec::from_iter(vms.iter().map(|vm| (vm, vm.uid.as_str(), Stage::Created))));
    let mut round = || {
        rig.agent.advance(SECOND * 5);
        vms.iter_mut().for_each(|vm| assert_eq!(rig.step(vm, Goal::Running), Ok(State::Running)));
        rig.sent("ListMicroVMs").len()
    };
    let before = round();
    assert_eq!(round(), before + 1);
}

#[test]
fn a_kept_list_is_no_proof_that_a_vm_has_gone() {
    let (rig, mut vm) = (Rig::new(), db());
    assert_eq!(provider(&rig.agent).list(), Ok(Vec::new()));
    rig.has(&[(&vm, "01", Stage::Created)]);
    assert_eq!(rig.step(&mut vm, Goal::Deleted), Ok(State::Stopping));
}

#[test]
fn a_reply_that_is_not_whole_grpc_is_not_taken_for_an_empty_list() {
    let (agent, mut vm) = (Agent::new(), db());
    let cases: [(&[u8], _); 4] = [
        (&[0, 0, 0, 0, 0], "content-type"),
        (&[], "grpc-status"),
        (&[0, 0, 0, 0, 9], "grpc-status"),
        (&[1, 0, 0, 0, 0], "grpc-status"),
    ];
    for (body, trailer) in cases {
        let mut reply = response(200, body);
        reply.trailers.push((trailer.into(), "0".into()));
        agent.http_with("POST", "*", move |_| Ok(reply.clone()));
        let outcome = agent.step(&provider(&agent), &mut vm, Goal::Deleted);
        assert!(matches!(outcome, Err(Error::TryAgain(_))), "{outcome:?}");
    }
}

#[test]
fn a_vm_is_not_absent_because_the_endpoint_now_leads_to_another_daemon() {
    let (rig, mut vm) = (Rig::new(), microvm("db", json!({})).build());
    rig.has(&[(&vm, "first", Stage::Created)]);
    assert_eq!(rig.step(&mut vm, Goal::Running), Ok(State::Running));
    shoal_sdk::agent::notes::set(&vm, "endpoint", &"http://earlier.example:9090").unwrap();
    rig.has(&[]);
    rig.agent.advance(60 * SECOND);
    for goal in [Goal::Running, Goal::Deleted] {
        let error = rig.step(&mut vm, goal).unwrap_err();
        assert!(
            matches!(&error, Error::TryAgain(why) if why.contains("earlier.example")),
            "{error}"
        );
    }
}

#[test]
fn a_script_needs_an_address_to_dial() {
    let vm = microvm("db", json!({})).field("startup", json!({})).build();
    let error = provider(&Agent::new()).validate(&vm).unwrap_err();
    assert!(matches!(&error, Error::Invalid(why) if why.starts_with("startup: ")), "{error}");
}

#[test]
fn a_guest_that_has_answered_and_is_out_of_reach_is_not_shown_as_running() {
    const NO_ROUTE: &str = "No route to host (os error 113)";
    const REFUSED: &str = "Connection refused (os error 111)";
    let rig = Rig::new();
    let mut vm = microvm("db", json!({ "interfaces": [{ "address": "192.0.2.7/24" }] })).build();
    rig.has(&[(&vm, "01", Stage::Created)]);
    assert_eq!(rig.step(&mut vm, Goal::Running), Ok(State::Running));
    for (discard, ssh, is_up) in [
        // It is booting, or this agent has no route to it.
        (NO_ROUTE, NO_ROUTE, true),
        (REFUSED, REFUSED, true),
        // A firewall rejects the probe.
        (NO_ROUTE, REFUSED, true),
        // It has gone, and its ARP entry lasts a while longer.
        ("timed out", "timed out", true),
        ("timed out", "timed out", true),
        (NO_ROUTE, NO_ROUTE, false),
        (REFUSED, REFUSED, true),
    ] {
        rig.agent.unreachable("192.0.2.7:9", discard);
        rig.agent.unreachable("192.0.2.7:22", ssh);
        rig.agent.advance(SECOND * 11);
        match rig.step(&mut vm, Goal::Running) {
            Err(Error::TryAgain(cause)) if !is_up => assert!(cause.contains("--resync-period")),
            outcome => assert_eq!((outcome, is_up), (Ok(State::Running), true), "{discard}"),
        }
    }
}
