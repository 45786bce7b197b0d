//! Routes, pauses and the power button, against a scripted monitor.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use shoal_sdk::Value;
use shoal_sdk::agent::{Exit, files};
use shoal_sdk::provider::{Error, Goal, Guest, Invocation, Provider, Route, State, Target, Vm};
use shoal_sdk::testing::{Agent, json, vm};

use super::{command_line, from_kernel, host, key};
use crate::{Qemu, monitor};

/// Serves the VM's monitor, with port 80 open on every address. Returns what it is told to do.
fn serve(agent: &Agent, vm: &Vm) -> Rc<RefCell<Vec<String>>> {
    serve_in(agent, vm, Rc::new(Cell::new("running")))
}

fn serve_in(agent: &Agent, vm: &Vm, state: Rc<Cell<&'static str>>) -> Rc<RefCell<Vec<String>>> {
    let (socket, orders) = (monitor::socket(&vm.uid), Rc::new(RefCell::new(Vec::<String>::new())));
    files::write(&socket, "").unwrap();
    let mut table = "Hub -1 (net):\r\n  TCP[HOST_FORWARD] 9 * 8080 10.0.2.15 80 0 0\r\n".to_owned();
    let seen = orders.clone();
    agent.socket(&socket, move |sent| {
        let Ok(request) = serde_json::from_slice::<Value>(sent) else {
            // QEMU gives an answer to whoever is connected when it is ready.
            let late = json!({ "return": "", "id": "human-monitor-command" });
            return Some(format!("{{\"QMP\": {{}}}}\r\n{late}\r\n").into());
        };
        let order = request["arguments"]["command-line"].as_str().or(request["execute"].as_str());
        let answer = match order? {
            "qmp_capabilities" => json!({}),
            "query-status" => json!({ "status": state.get() }),
            "info usernet" => json!(table),
            order => {
                if let Some(port) = order.strip_prefix("hostfwd_add net tcp:127.0.0.1:0-:") {
                    table += &format!(
                        "  TCP[HOST_FORWARD] 9 127.0.0.1 400{port} 10.0.2.15 {port} 0 0\r\n"
                    );
                }
                seen.borrow_mut().push(order.to_owned());
                json!("")
            }
        };
        let answer = json!({ "return": answer, "id": request["id"] });
        Some(format!("{{\"event\": \"RESUME\"}}\r\n{answer}\r\n").into())
    });
    orders
}

#[test]
fn a_route_is_added_once_and_lasts_as_long_as_the_boot() {
    let ((agent, qemu), mut db) = (host(), from_kernel());
    let not_running = Err(Error::try_again("the guest is not running"));
    assert_eq!(qemu.route(&db, &Target::Port(22)), not_running);
    assert_eq!(agent.settle(&qemu, &mut db, Goal::Running).unwrap().state, State::Running);
    assert!(matches!(qemu.route(&db, &Target::Port(22)), Err(Error::TryAgain(_))));

    let orders = serve(&agent, &db);
    for _ in 0..2 {
        agent.restart();
        let route = qemu.route(&db, &Target::Port(22));
        assert_eq!(route, Ok(Some(Route::Tcp("127.0.0.1:40022".into()))));
    }
    assert_eq!(orders.borrow().len(), 1);
    assert_eq!(qemu.route(&db, &Target::Exec(Invocation::new(["id"]))), Ok(None));
    agent.end_job(&key(&db), Exit::Code(0));
    assert_eq!(qemu.route(&db, &Target::Port(22)), not_running);
}

#[test]
fn ports_listen_where_the_host_says_and_routes_only_on_loopback() {
    let (agent, _) = host();
    let qemu: Qemu = agent.load(json!({ "ports_address": "0.0.0.0" })).unwrap();
    let mut db = vm("db").options(json!({ "kernel": "vmlinuz", "ports": ["8080:80"] })).build();
    serve(&agent, &db);
    assert_eq!(agent.settle(&qemu, &mut db, Goal::Running).unwrap().state, State::Running);
    assert!(command_line(&agent).contains(",hostfwd=tcp:0.0.0.0:8080-:80 "));
    assert_eq!(qemu.route(&db, &Target::Port(80)), Ok(Some(Route::Tcp("127.0.0.1:40080".into()))));
    agent.restart();
    let details = qemu.step(&db, Goal::Running).unwrap().details;
    assert_eq!(details, [("port.80".into(), "0.0.0.0:8080".into())]);
}

#[test]
fn a_stop_presses_the_button_until_the_grace_is_over() {
    let ((agent, qemu), mut db) = (host(), from_kernel());
    let orders = serve(&agent, &db);
    assert_eq!(agent.settle(&qemu, &mut db, Goal::Running).unwrap().state, State::Running);
    let stop_after = |seconds| {
        agent.advance(Duration::from_secs(seconds));
        qemu.step(&db, Goal::Stopped).unwrap().message
    };
    assert_eq!([0, 0, 59].map(stop_after), ["waiting for the guest to shut down"; 3]);
    assert_eq!(*orders.borrow(), ["system_powerdown"; 2]);
    assert_eq!(stop_after(1), "stopping QEMU");
    assert_eq!(stop_after(0), "the guest did not shut down, so its power was cut");
}

#[test]
fn a_delete_does_not_wait_for_a_stop() {
    let ((agent, qemu), mut db) = (host(), from_kernel());
    serve(&agent, &db);
    assert_eq!(agent.settle(&qemu, &mut db, Goal::Running).unwrap().state, State::Running);
    let states = [Goal::Stopped, Goal::Deleted, Goal::Deleted]
        .map(|goal| agent.step(&qemu, &mut db, goal).unwrap().state);
    assert_eq!(states, [State::Stopping, State::Stopping, State::Absent]);
    assert!(!files::exists(&monitor::socket(&db.uid)).unwrap());
}

#[test]
fn a_paused_guest_says_why_and_only_a_full_disk_is_tried_again() {
    let ((agent, qemu), mut db) = (host(), from_kernel());
    let state = Rc::new(Cell::new("running"));
    let orders = serve_in(&agent, &db, state.clone());
    assert_eq!(agent.settle(&qemu, &mut db, Goal::Running).unwrap().state, State::Running);
    let full = "the guest is paused, since its host's disk is full; free some space";
    let broken = "the guest stands still in QEMU's state internal-error; stop and start it";
    for (now, seconds, message, resumes) in [
        ("io-error", 11, full, 1),
        ("io-error", 2, full, 1),
        ("io-error", 9, full, 2),
        ("running", 11, "", 2),
        ("internal-error", 11, broken, 2),
    ] {
        state.set(now);
        agent.advance(Duration::from_secs(seconds));
        let report = qemu.step(&db, Goal::Running).unwrap();
        assert_eq!((report.state, report.message.as_str()), (State::Running, message));
        assert_eq!(*orders.borrow(), vec!["cont"; resumes]);
    }
}
