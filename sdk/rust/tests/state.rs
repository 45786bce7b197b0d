//! Jobs, files, notes and the cache, against the stand-in for the agent.

use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{Command, Download, Exit, Fault, Job, Signal, Status, cache, files, notes};
use shoal_sdk::provider::{
    Amount, Description, Error, Goal, Owned, Provider, Report, Result, State, Vm,
};
use shoal_sdk::testing::{Agent, json, vm};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_job_starts_once_and_is_removed_only_when_it_has_ended() {
    let (agent, job, command) = (Agent::new(), Job::new("db.0"), Command::new("qemu"));
    agent.allow_job("/usr/bin/qemu");
    assert!(matches!(job.tail(9), Err(Fault::NotFound(_))));
    assert!(matches!(Job::new(".db").start(&command), Err(Fault::Denied(_))));
    job.start(&command).unwrap();
    agent.print("db.0", "one two\n");
    assert_eq!(job.tail(4).unwrap(), "two");
    assert_eq!(job.read(99, 9).map(|read| (read.next, read.total)), Ok((8, 8)));
    assert!(matches!(job.remove(), Err(Fault::Io(_))));

    job.signal(Signal::Terminate).unwrap();
    job.start(&command).unwrap();
    agent.reboot();
    assert_eq!((job.poll(), agent.jobs_started().len()), (Ok(Status::Ended(Exit::Signal(15))), 1));
    job.remove().unwrap();
    assert_eq!((job.remove(), job.poll()), (Ok(()), Ok(Status::Absent)));
}

#[test]
fn even_a_killed_job_takes_a_moment_to_end() {
    let (agent, job) = (Agent::new(), Job::new("db"));
    agent.allow_job("qemu");
    job.start(&Command::new("qemu")).unwrap();
    job.signal(Signal::Kill).unwrap();
    assert_eq!(job.poll(), Ok(Status::Running));
    assert!(matches!(job.remove(), Err(Fault::Io(_))));
    agent.advance(Duration::from_millis(1));
    assert_eq!((job.poll(), job.remove()), (Ok(Status::Ended(Exit::Signal(9))), Ok(())));
}

#[test]
fn a_download_leaves_its_file_only_if_it_finishes() {
    let (agent, url) = (Agent::new(), "https://images.example/base");
    agent.allow_download(url);
    for name in ["whole", "cut"] {
        Job::new(name).download(&Download::new(url, "a".repeat(64), name)).unwrap();
    }
    agent.finish_download("whole", "disk");
    agent.reboot();
    assert_eq!(files::entries(".").unwrap(), ["whole"]);
    assert_eq!(Job::new("cut").poll(), Ok(Status::Ended(Exit::Unknown)));
}

#[test]
fn files_behave_as_on_a_disk() {
    let _agent = Agent::new();
    files::write_json("a/b/size", &4).unwrap();
    files::write("ab", "text").unwrap();
    assert!(matches!(files::rename("a", "x/y"), Err(Fault::NotFound(_))));
    for outcome in [files::write("a", ""), files::write("ab/c", ""), files::rename("ab", "a")] {
        assert!(matches!(outcome, Err(Fault::Io(_))), "{outcome:?}");
    }
    for outside in ["../x", "a/../../x", "/x", "."] {
        assert!(matches!(files::remove(outside), Err(Fault::Denied(_))), "{outside}");
    }

    files::rename("a", "c").unwrap();
    assert_eq!(files::read_json("./c/b/size"), Ok(Some(4)));
    assert_eq!(files::read_json::<u8>("a/b/size"), Ok(None));
    assert!(matches!(files::read_json::<u8>("ab"), Err(Fault::Malformed(_))));
    files::remove("c/b").unwrap();
    assert_eq!(files::entries("").unwrap(), ["ab", "c"]);
    assert_eq!(files::entries("c").unwrap(), [""; 0]);
}

#[test]
fn the_cache_expires_and_a_restart_keeps_only_notes() {
    let (agent, db) = (Agent::new(), vm("db").build());
    notes::set(&db, "id", &7).unwrap();
    cache::set("short", "a", MINUTE);
    cache::set("long", "b", 2 * MINUTE);
    agent.advance(MINUTE);
    assert_eq!(["short", "long"].map(cache::get::<String>), [None, Some("b".into())]);
    assert_eq!(cache::get::<u8>("long"), None);

    agent.restart();
    assert_eq!((cache::get::<String>("long"), notes::get(&db, "id")), (None, Ok(Some(7))));
    assert_eq!(notes::get::<u8>(&vm("web").build(), "id"), Ok(None));
    assert!(matches!(notes::get::<String>(&db, "id"), Err(Fault::Malformed(_))));
    assert!(matches!(notes::set(&db, "id", &"x".repeat(1 << 16)), Err(Fault::Denied(_))));
}

#[test]
fn each_thread_has_its_own_agent() {
    let _agent = Agent::new();
    files::write("mine", "").unwrap();
    let other = std::thread::spawn(|| (Agent::new(), files::exists("mine")).1);
    assert_eq!((other.join().unwrap(), files::exists("mine")), (Ok(false), Ok(true)));
}

#[test]
#[should_panic(expected = "there is no agent on this thread")]
fn a_call_without_an_agent_says_what_to_add() {
    drop(Agent::new());
    files::exists("mine").unwrap();
}

/// Begins a boot, and never asks to look at it again.
#[derive(Debug, Deserialize)]
struct Idle {
    slots: u8,
}

impl Provider for Idle {
    fn check(&self) -> Result<(), String> {
        if self.slots == 0 { Err("`slots` is 0".into()) } else { Ok(()) }
    }

    fn describe(&self) -> Result<Description> {
        Ok(Description::new("idle"))
    }

    fn validate(&self, _: &Vm) -> Result<Vec<Amount>> {
        Ok(Vec::new())
    }

    fn step(&self, _: &Vm, goal: Goal) -> Result<Report> {
        Ok(Report::new(if goal == Goal::Deleted { State::Absent } else { State::Starting }, ""))
    }

    fn list(&self) -> Result<Vec<Owned>> {
        Ok(Vec::new())
    }
}

#[test]
fn bad_settings_fail_no_vm() {
    let error = |settings| Agent::new().load::<Idle>(settings).unwrap_err();
    assert_eq!(error(json!({})), Error::try_again("settings: missing field `slots`"));
    assert_eq!(error(json!({ "slots": 0 })), Error::try_again("settings: `slots` is 0"));
}

#[test]
fn notes_go_with_their_vm() {
    let (agent, mut db) = (Agent::new(), vm("db").build());
    notes::set(&db, "id", &7).unwrap();
    assert_eq!(
        agent.step(&Idle { slots: 1 }, &mut db, Goal::Deleted).unwrap().state,
        State::Absent
    );
    assert_eq!(notes::get::<u8>(&db, "id"), Ok(None));
}

#[test]
#[should_panic(expected = "db has not settled in 10000 steps")]
fn a_vm_that_would_never_settle_fails_its_test() {
    _ = Agent::new().settle(&Idle { slots: 1 }, &mut vm("db").build(), Goal::Running);
}
