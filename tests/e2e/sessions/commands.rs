//! Commands that are cancelled, piped, signalled or run many at once.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use rustix::process::Signal;

use super::behaviour::*;
use super::{OpenSsh, host_of_servers, start_guest};
use crate::access::{guest, qemu};
use crate::harness::{Cluster, Shoal, Terminal, assert_has, eventually};

fn real_guest(user: &str) -> Cluster {
    let cluster = Cluster::of(&["ash"], &qemu(""));
    let keys = format!("memory = '384MiB'\nlogin.username = '{user}'");
    cluster.at("ash").apply(&guest("vm", "ssh=yes", &keys));
    cluster.at("ash").wait("vm", "ready");
    cluster
}

#[test]
fn openssh_ends_what_is_cancelled_and_spares_what_is_not() {
    let (Some(server), cluster) = (OpenSsh::stock(), host_of_servers()) else { return };
    for user in OpenSsh::users() {
        start_guest(&cluster, &server, user, user);
        assert_cancelling_ends_the_command(&cluster.at("ash"), user);
        assert_servers_outlive_their_commands(&cluster.at("ash"), user);
    }
}

#[test]
fn openssh_carries_input_signals_and_a_hundred_sessions() {
    let (Some(server), cluster) = (OpenSsh::stock(), host_of_servers()) else { return };
    let shoal = cluster.at("ash");
    start_guest(&cluster, &server, "vm", "admin");
    shoal.assert_runs_commands("vm");
    assert_piped_input_ends_and_is_whole(&shoal, "vm");
    assert_signals_become_exit_codes(&shoal, "vm");
    start_guest(&cluster, &server, "dash", "dash");
    assert_signals_become_exit_codes(&shoal, "dash");
    assert_many_sessions_succeed(&shoal, "vm", 100);
    assert!(!server.log().contains("MaxStartups"), "{}", server.log());

    // What a login shell prints comes once, and before the command's own output.
    std::fs::write(server.path("home/.bashrc"), "printf 'hi, '").unwrap();
    assert_eq!(shoal.ok("exec vm -- echo there"), "hi, there\n");
    let unreadable = std::fs::File::open("/").unwrap();
    let output = shoal.command("exec vm -- cat").stdin(unreadable).output().unwrap();
    assert_has(String::from_utf8_lossy(&output.stderr), "cannot read standard input");
}

#[test]
fn a_command_gets_its_words_as_they_are_and_no_other_process_shows_them() {
    let (Some(server), cluster) = (OpenSsh::stock(), host_of_servers()) else { return };
    let shoal = cluster.at("ash");
    let words = ["", "it's", "'", "a\\", "\"$HOME\"", "`id`", "two\nlines", "* é", "a=b"];
    let printed = String::from_iter(words.map(|word| format!("<{word}>")));
    for user in ["admin", "dash"] {
        start_guest(&cluster, &server, user, user);
        assert_a_command_does_not_find_itself(&shoal, user);
        let outcome = shoal.exec(user, &[&["printf", "<%s>"], &words[..]].concat(), b"");
        assert_eq!(outcome, (Some(0), printed.clone().into(), String::new()));
    }
}

#[test]
fn dropbear_ends_what_is_cancelled_and_spares_what_is_not() {
    for user in ["admin", "root"] {
        let cluster = real_guest(user);
        assert_cancelling_ends_the_command(&cluster.at("ash"), "vm");
        assert_servers_outlive_their_commands(&cluster.at("ash"), "vm");
    }
}

#[test]
fn dropbear_carries_input_signals_and_a_hundred_sessions_or_connections() {
    let cluster = real_guest("admin");
    let shoal = cluster.at("ash");
    assert_a_command_does_not_find_itself(&shoal, "vm");
    assert_piped_input_ends_and_is_whole(&shoal, "vm");
    assert_signals_become_exit_codes(&shoal, "vm");
    assert_many_sessions_succeed(&shoal, "vm", 100);

    // A server that falls behind: it takes no connection at first, and then a few each second.
    let slow_server = "httpd -f -p 8080 -h /www & server=$!
        until netstat -ltn | grep -q :8080; do sleep 0.1; done; kill -STOP $server
        { sleep 4; while kill -CONT $server; do sleep 0.01; kill -STOP $server; sleep 1; done; } &";
    let detached = format!("exec >/dev/null 2>&1 </dev/null; {slow_server}");
    assert_eq!(shoal.exec("vm", &["sh", "-c", &detached], b"").0, Some(0));
    fetch_pages(&shoal, 8080, 0, 100);
    // Requests that a server has taken and leaves unanswered keep no other out for good.
    fetch_pages(&shoal, 80, 9, 20);
}

/// Through one `port-forward`, leaves some requests unfinished and then makes `count` at once.
fn fetch_pages(shoal: &Shoal, port: u16, unfinished: usize, count: usize) {
    let mut forwarder =
        shoal.command(&format!("port-forward vm 0:{port}")).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(forwarder.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let send = |request: &str| {
        let mut socket = TcpStream::connect(line.split(' ').nth(1).unwrap())?;
        socket.write_all(request.as_bytes()).map(|()| socket)
    };
    let read = |socket: std::io::Result<TcpStream>| {
        let mut page = String::new();
        socket?.read_to_string(&mut page).map(|_| page)
    };
    let held = Vec::from_iter((0..unfinished).map(|_| send("GET / HTTP/1.0\r\n")));
    let asked = Vec::from_iter((0..count).map(|_| send("GET / HTTP/1.0\r\n\r\n")));
    let mut pages = Vec::from_iter(asked.into_iter().map(read));
    // The server gives up on a request after a minute, so these show that nothing waited for that.
    let finish = |socket: std::io::Result<TcpStream>| {
        socket.and_then(|mut socket| socket.write_all(b"\r\n").map(|()| socket))
    };
    pages.extend(Vec::from_iter(held.into_iter().map(finish)).into_iter().map(read));
    forwarder.kill().and_then(|()| forwarder.wait()).unwrap();
    pages.into_iter().for_each(|page| assert_has(page.unwrap(), "hello"));
}

#[test]
fn a_command_ends_when_an_agent_on_its_way_is_lost() {
    let (Some(mut server), mut cluster) = (OpenSsh::stock(), host_of_servers()) else { return };
    // The watchdog then needs a connection of its own.
    server.start("MaxSessions 1");
    cluster.add("birch", "");
    start_guest(&cluster, &server, "vm", "admin");
    for lost in ["birch", "ash"] {
        let mut session = Session::start(&cluster.at("birch"), "vm", SLEEPS);
        cluster.restart(lost);
        assert_eq!(session.exit_code(), Some(1));
        session.await_end(&cluster.at("ash"), "vm");
    }

    // An agent that is cut off closes nothing.
    let mut session = Session::start(&cluster.at("birch"), "vm", SLEEPS);
    cluster["birch"].signal(Signal::STOP);
    session.await_end(&cluster.at("ash"), "vm");
    cluster["birch"].signal(Signal::CONT);
    assert_eq!(session.exit_code(), Some(1));
}

#[test]
fn a_session_under_nohup_outlives_a_hang_up() {
    let (Some(server), cluster) = (OpenSsh::stock(), host_of_servers()) else { return };
    start_guest(&cluster, &server, "vm", "admin");
    let shoal = cluster.at("ash").through(&["nohup".into()]);
    let mut session = Session::start(&shoal, "vm", "echo $$; read word; exit 4");
    session.signal(Signal::HUP);
    session.client.stdin.take();
    assert_eq!(session.exit_code(), Some(4));
}

#[test]
fn a_terminal_is_put_back_however_its_session_ends() {
    let (Some(server), cluster) = (OpenSsh::stock(), host_of_servers()) else { return };
    start_guest(&cluster, &server, "vm", "admin");
    let (shoal, mut terminal) = (cluster.at("ash"), Terminal::open(80, 24));
    let cooked = terminal.modes();
    let run = |terminal: &mut Terminal, script: &str| {
        let mut command = shoal.command("exec vm -t -- sh -c");
        command.arg(script);
        terminal.run(command);
        terminal.expect("begun");
        assert!(terminal.is_raw());
    };
    for signal in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::USR1, Signal::ALARM] {
        run(&mut terminal, "echo begun; sleep 999");
        terminal.signal(signal);
        let code = Some(128 + signal.as_raw());
        assert_eq!((terminal.exit_code(), terminal.modes()), (code, cooked.clone()));
    }

    // Ctrl-C is for the command, which need not end.
    run(&mut terminal, "trap 'echo caught' INT; echo begun; until read word; do :; done; exit 6");
    terminal.press("\x03");
    terminal.expect("caught");
    terminal.press("go\r");
    assert_eq!((terminal.exit_code(), terminal.modes()), (Some(6), cooked.clone()));

    terminal.run(shoal.command("ssh vm"));
    eventually("the session begins", || terminal.is_raw().then_some(()));
    terminal.press("sh -c 'echo $$ >id; exec sleep 999'\r");
    let runs = server.await_process();
    terminal.signal(Signal::HUP);
    assert_eq!((terminal.exit_code(), terminal.modes()), (Some(129), cooked.clone()));
    eventually("the shell's job ends", || (!runs()).then_some(()));

    terminal.run(shoal.command("ssh vm"));
    eventually("the session begins", || terminal.is_raw().then_some(()));
    terminal.press("exec sh -c 'kill -USR2 $$'\r");
    assert_eq!((terminal.exit_code(), terminal.modes()), (Some(140), cooked));
}
