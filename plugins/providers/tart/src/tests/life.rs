//! Boots, ends and deletes.

use std::time::Duration;

use shoal_sdk::agent::{Exit, Job, Status, files};
use shoal_sdk::provider::{Error, Goal, Owned, Provider, State};
use shoal_sdk::testing::json;

use super::{FQN, Host, key, mac};
use crate::{SLOTS, inventory};

const OVER_LIMIT: &str = "The number of VMs exceeds the system limit (other running VMs: a, b)";
const LOCKED: &str = "Error Domain=VZErrorDomain Code=1 \"The virtual machine failed to start.\"";
const LOCKED_ON_MACOS_26: &str =
    "Error Domain=VZErrorDomain Code=-9 \"The virtual machine encountered a security error.\"";

#[test]
fn a_name_on_disk_never_changes() {
    let (_host, mut db) = (Host::new(), mac("db").build());
    db.uid = "7-1".into();
    assert_eq!(inventory::name(&db), "shoal-0893c1d5de6a6846-7-1");
}

#[test]
fn a_guest_with_no_address_runs_only_once_it_has_held_its_lock_for_a_while() {
    let (host, mut db) = (Host::new(), mac("db").build());
    host.refuse("ip", "no IP address found");
    host.launch(&mut db);
    let mut after = |seconds| {
        host.agent.advance(Duration::from_secs(seconds));
        host.step(&mut db, Goal::Running).state
    };
    host.state.set(Some("stopped"));
    assert_eq!([0, 60].map(&mut after), [State::Starting; 2]);
    host.state.set(Some("running"));
    assert_eq!([0, 2, 1].map(&mut after), [State::Starting, State::Starting, State::Running]);
}

#[test]
fn a_guest_that_tart_cannot_describe_still_runs() {
    let (host, mut db) = (Host::new(), mac("db").build());
    host.launch(&mut db);
    host.refuse("get", "Error: the disk's capacity cannot be read");
    assert_eq!(host.step(&mut db, Goal::Running).state, State::Running);
}

#[test]
fn a_later_boot_that_is_over_the_limit_waits_and_tries_again() {
    for words in [OVER_LIMIT, "Error Domain=VZErrorDomain Code=6 \"too many\""] {
        let host = Host::new();
        let mut db = host.boot(mac("db"));
        host.end_run(&db, "", Exit::Unknown);
        db.boot += 1;
        assert_eq!(host.step(&mut db, Goal::Running).message, "booting");
        // The first boot's lease is still there, and proves nothing.
        host.state.set(Some("running"));
        assert_eq!(host.step(&mut db, Goal::Running).state, State::Starting);

        host.end_run(&db, words, Exit::Code(1));
        assert!(matches!(host.tart.step(&db, Goal::Running), Err(Error::NoRoom(_))));
        host.agent.advance(Duration::from_secs(10));
        assert_eq!(host.step(&mut db, Goal::Running).message, "booting");
        assert_eq!([host.calls("run").len(), host.calls("clone").len()], [3, 1]);
    }
}

#[test]
fn the_last_words_tell_a_shutdown_from_a_failure() {
    let stopped = "guest has stopped the virtual machine";
    let crashed = format!("{stopped} due to error: Code=1");
    let restoring = "restoring VM state from a snapshot...\nError Domain=VZErrorDomain Code=12";
    for (words, code, state, part) in [
        (stopped, 0, State::Stopped, "the guest shut down"),
        (&crashed, 0, State::Failed, "due to error: Code=1"),
        ("it has been disconnected with error: x", 0, State::Failed, "disconnected"),
        ("Stopping VM...", 0, State::Failed, "its power was cut"),
        ("snapshot created successfully! shutting down the VM...", 0, State::Stopped, "suspended"),
        (restoring, 1, State::Failed, "`tart stop` discards"),
        ("Softnet process terminated prematurely", 1, State::Failed, "setuid root"),
        ("Error: Unknown option '--nested'\nUsage: tart", 64, State::Failed, "'--nested'; upgrade"),
        (LOCKED, 1, State::Failed, "security unlock-keychain"),
        (LOCKED_ON_MACOS_26, 1, State::Failed, "security unlock-keychain"),
        ("VNC server is running at vnc://:secret@127.0.0.1:1", 1, State::Failed, "with code 1"),
        ("", 1, State::Failed, "tart exited with code 1"),
    ] {
        let host = Host::new();
        let mut db = host.boot(mac("db"));
        host.end_run(&db, words, Exit::Code(code));
        let report = host.step(&mut db, Goal::Running);
        assert!(report.state == state && report.message.contains(part), "{report:?}");
    }
}

#[test]
fn a_clone_that_a_restart_of_the_machine_cut_short_begins_again() {
    let (host, mut db) = (Host::new(), mac("db").build());
    assert_eq!(host.step(&mut db, Goal::Running).image_fqn.as_deref(), Some(FQN));
    host.agent.reboot();
    host.launch(&mut db);
    assert_eq!(host.calls("clone").len(), 2);
    assert!(host.calls("clone").iter().all(|clone| clone.args[1] == FQN));
}

#[test]
fn a_tart_that_fails_never_means_that_the_vm_is_absent() {
    let (host, db) = (Host::new(), mac("db").build());
    for (verb, goal) in [("get", Goal::Running), ("get", Goal::Stopped), ("delete", Goal::Deleted)]
    {
        host.refuse(verb, "Error: the folder does not exist");
        assert!(matches!(host.tart.step(&db, goal), Err(Error::TryAgain(_))));
    }
    assert_eq!(host.calls("clone"), []);
}

#[test]
fn a_suspended_image_boots_afresh() {
    let (host, mut db) = (Host::new(), mac("db").build());
    host.make_copy(&mut db);
    host.state.set(Some("suspended"));
    assert_eq!(host.step(&mut db, Goal::Running).message, "booting");
    assert_eq!(host.calls("stop")[0].args[1], inventory::name(&db));
}

#[test]
fn a_start_waits_for_a_suspend_and_a_delete_does_not() {
    let host = Host::new();
    let mut db = host.boot(mac("db").options(json!({ "suspendable": true })));
    let first = Job::new(key(&db));
    for _ in 0..2 {
        assert_eq!(host.step(&mut db, Goal::Stopped).message, "suspending");
        host.agent.restart();
    }
    db.boot += 1;
    assert_eq!(host.step(&mut db, Goal::Running).message, "suspending");
    host.agent.advance(Duration::from_secs(60));
    assert_eq!((first.poll(), host.calls("suspend").len()), (Ok(Status::Running), 1));

    assert_eq!(host.step(&mut db, Goal::Deleted).message, "stopping tart");
    assert_eq!(host.step(&mut db, Goal::Deleted).state, State::Absent);
}

#[test]
fn a_guest_that_is_shutting_down_outlasts_its_agent_and_a_start_but_not_a_delete() {
    let host = Host::new();
    host.agent.program(["tart", "exec"], "");
    let mut db = host.boot(mac("db"));
    let waiting = "waiting for the guest to shut down";
    assert_eq!(host.step(&mut db, Goal::Stopped).message, waiting);
    assert!(host.agent.was_asked_to_shut_down(&key(&db)));

    host.refuse("exec", "Failed to connect to the VM using its control socket");
    host.agent.restart();
    db.boot += 1;
    assert_eq!(host.step(&mut db, Goal::Running).message, waiting);
    assert_eq!(host.step(&mut db, Goal::Deleted).message, "stopping tart");
}

#[test]
fn a_stop_lets_a_guest_finish_resuming_and_then_suspends_it() {
    let host = Host::new();
    let mut db = host.boot(mac("db").options(json!({ "suspendable": true })));
    host.end_run(&db, "", Exit::Code(0));
    db.boot += 1;
    assert_eq!(host.step(&mut db, Goal::Running).message, "booting");
    host.state.set(Some("running"));
    for words in ["restoring VM state from a snapshot...\n", "", "resuming VM...\n"] {
        host.agent.print(&key(&db), words);
        assert!(host.step(&mut db, Goal::Stopped).message.starts_with("waiting"));
        host.agent.advance(Duration::from_secs(30));
    }
    assert_eq!(host.step(&mut db, Goal::Stopped).message, "suspending");
}

#[test]
fn a_mac_that_cannot_suspend_stops_and_says_so() {
    let host = Host::new();
    let mut db = host.boot(mac("db").options(json!({ "suspendable": true })));
    host.refuse("suspend", "Error: Unexpected argument");
    assert_eq!(host.step(&mut db, Goal::Stopped).message, "stopping tart");
    host.state.set(Some("stopped"));
    assert!(host.step(&mut db, Goal::Stopped).message.contains("fresh boot"));
}

#[test]
fn the_list_outlasts_a_damaged_record_and_a_failure_of_tarts() {
    let host = Host::new();
    let db = host.boot(mac("db"));
    let break_list = || host.refuse("list", "Error: The data is not in the correct format.");
    break_list();
    assert!(host.tart.list().unwrap_err().to_string().contains("correct format"));
    host.agent.program(["tart", "list"], "[]");
    host.tart.list().unwrap();
    break_list();
    assert_eq!(host.tart.list().unwrap(), [Owned::new(&db.uid, 4, 8192).resource(SLOTS, 1)]);
    files::write(&format!("vms/{}", db.uid), "").unwrap();
    assert_eq!(host.tart.list().unwrap(), [Owned::new(&db.uid, 2, 4096).resource(SLOTS, 1)]);
    host.refuse("get", "Error: The data is not in the correct format.");
    assert_eq!(host.tart.list().unwrap(), [Owned::new(&db.uid, 0, 0)]);
}

#[test]
fn a_vm_that_delete_cannot_find_is_absent_only_if_stop_agrees() {
    let missing = "the specified VM \"x\" does not exist";
    for complaint in [missing, "VM \"x\" is running"] {
        let (host, mut db) = (Host::new(), mac("db").build());
        host.refuse("delete", complaint);
        assert_eq!(host.step(&mut db, Goal::Deleted).state, State::Stopping);
        assert_eq!(host.calls("stop")[0].args[1], inventory::name(&db));
        host.refuse("stop", "VM \"x\" is not running");
        assert!(matches!(host.tart.step(&db, Goal::Deleted), Err(Error::TryAgain(_))));
        for gone in [missing, "VM is missing files for a supported layout"] {
            host.refuse("stop", gone);
            assert_eq!(host.step(&mut db, Goal::Deleted).state, State::Absent);
        }
    }
}
