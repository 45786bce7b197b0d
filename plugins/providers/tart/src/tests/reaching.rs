//! Routes, the console and the cache of images.

use std::process;

use shoal_sdk::agent::{Exit, Job};
use shoal_sdk::provider::{Error, Goal, Guest, Images, Invocation, Progress, Route, Target};
use shoal_sdk::testing::{json, output};

use super::{FQN, Host, IMAGE, key, mac};
use crate::inventory;

#[test]
fn a_port_has_a_route_only_while_the_guest_runs_and_has_an_address() {
    let host = Host::new();
    let db = host.boot(mac("db"));
    let route = || host.tart.route(&db, &Target::Port(80));
    assert_eq!(route(), Ok(Some(Route::Tcp("192.0.2.7:80".into()))));

    host.agent.restart();
    host.agent.program(["tart", "ip"], "host.example");
    assert!(matches!(route(), Err(Error::TryAgain(_))));

    host.agent.program(["tart", "ip"], "192.0.2.7");
    host.end_run(&db, "", Exit::Code(0));
    assert_eq!(route(), Err(Error::try_again("the VM is not running")));
}

#[test]
fn ssh_has_no_route_for_a_login_with_no_password() {
    for (password, has_route) in [(None, false), (Some("admin"), true)] {
        let host = Host::new();
        let login = json!({ "username": "admin", "password": password });
        let db = host.boot(mac("db").field("login", login));
        assert_eq!(host.tart.route(&db, &Target::Port(22)).unwrap().is_some(), has_route);
    }
}

#[test]
fn ssh_is_at_port_22_unless_the_image_has_it_elsewhere() {
    for (options, port) in [(json!({}), 22), (json!({ "ssh_port": 2222 }), 2222)] {
        let host = Host::new();
        let db = host.boot(mac("db").options(options));
        let routes = [22, 80].map(|port| host.tart.route(&db, &Target::Port(port)));
        assert_eq!(routes, [port, 80].map(|to| Ok(Some(Route::Tcp(format!("192.0.2.7:{to}"))))));
    }
}

#[test]
fn exec_waits_for_the_guest_agent_and_gives_no_terminal() {
    let (host, db) = (Host::new(), mac("db").build());
    let mut invocation = Invocation::new(["ls", "-t"]);
    let route = |invocation: &Invocation| host.tart.route(&db, &Target::Exec(invocation.clone()));
    host.refuse("exec", "Failed to connect to the VM using its control socket");
    assert!(matches!(route(&invocation), Err(Error::TryAgain(_))));

    host.agent.program(["tart", "exec"], "");
    let Ok(Some(Route::Program(command))) = route(&invocation) else { panic!("no route") };
    assert_eq!(command.args, ["exec", "-i", &inventory::name(&db), "ls", "-t"]);
    invocation.terminal = true;
    assert!(matches!(route(&invocation), Err(Error::Invalid(_))));
}

/// Runs here what `tart exec -i NAME` would run in the guest.
fn as_guest(args: &[String], input: &[u8]) -> Vec<u8> {
    let mut command = process::Command::new(&args[3]);
    command.args(&args[4..]).stdin(process::Stdio::piped()).stdout(process::Stdio::piped());
    let mut child = command.spawn().unwrap();
    std::io::Write::write_all(&mut child.stdin.take().unwrap(), input).unwrap();
    child.wait_with_output().unwrap().stdout
}

#[test]
fn variables_reach_a_command_unchanged_and_on_no_command_line() {
    let (host, db) = (Host::new(), mac("db").build());
    host.agent.program_with(["tart", "exec"], |command| {
        Ok(output(0, as_guest(&command.args, &command.stdin), ""))
    });
    let (value, mut invocation) = ("sesame '$HOME' `id`\n\\", Invocation::new(["printenv", "KEY"]));
    invocation.env = vec![("KEY".into(), value.into())];
    let route = host.tart.route(&db, &Target::Exec(invocation.clone()));
    let Ok(Some(Route::Program(command))) = route else { panic!("no route") };
    assert_eq!(as_guest(&command.args, b""), format!("{value}\n").as_bytes());
    assert!(!format!("{command:?} {:?}", host.calls("exec")).contains("sesame"));
    assert!(!std::fs::exists(&command.args[7]).unwrap());

    invocation.env[0].0 = "A;B".into();
    assert!(matches!(host.tart.route(&db, &Target::Exec(invocation)), Err(Error::Invalid(_))));
}

#[test]
fn the_console_goes_on_across_boots() {
    let host = Host::new();
    let mut db = host.boot(mac("db"));
    host.end_run(&db, "first", Exit::Code(0));
    db.boot += 1;
    assert_eq!(host.step(&mut db, Goal::Running).message, "booting");
    host.agent.print(&key(&db), "second");
    let first = host.tart.console(&db, None, 100).unwrap();
    let second = host.tart.console(&db, Some(&first.cursor), 100).unwrap();
    assert_eq!([first.data, second.data].concat(), b"firstsecond");
}

#[test]
fn a_pull_shows_its_progress_ends_once_and_leaves_no_job() {
    let host = Host::new();
    let pull = || host.tart.pull("any key/at all", IMAGE);
    assert_eq!(pull().unwrap().percent, None);
    let job = Job::all().unwrap().remove(0);
    host.agent.print(job.key(), "pulling manifest...\nwaiting for lock...\n");
    assert!(pull().unwrap().message.contains("waits for another pull"));
    host.agent.print(job.key(), "0%\n37%\npulling NVRAM...\n");
    assert_eq!(pull().unwrap().percent, Some(37));
    host.agent.end_job(job.key(), Exit::Code(0));
    assert_eq!([pull(), pull()], [Ok(Progress::done(FQN)), Ok(Progress::done(FQN))]);
    assert_eq!((Job::all().unwrap(), host.calls("pull").len()), (vec![], 1));
}

#[test]
fn a_pull_that_fails_says_why_and_leaves_no_job() {
    let host = Host::new();
    assert_eq!(host.tart.pull("key", IMAGE).unwrap().fqn, None);
    let job = Job::all().unwrap().remove(0);
    host.agent.print(job.key(), "Error: Keychain returned unsuccessful status -25308\n");
    host.agent.end_job(job.key(), Exit::Code(1));
    let Err(Error::Failed(cause)) = host.tart.pull("key", IMAGE) else { panic!("no failure") };
    assert!(cause.contains("-25308; the keychain with the registry's login is locked"), "{cause}");
    assert_eq!(Job::all().unwrap(), []);
}

#[test]
fn the_cache_lists_what_a_vm_could_name() {
    let host = Host::new();
    let own = inventory::name(&mac("db").build());
    let entries = [("local", "base"), ("local", &own), ("OCI", "a.example/b:latest"), ("oci", FQN)];
    let entries = entries.map(|(source, name)| json!({ "Source": source, "Name": name }));
    host.agent.program(["tart", "list"], json!(entries).to_string());
    assert_eq!(host.tart.cached().unwrap(), ["base", "a.example/b", "a.example/b:latest", FQN]);
}
