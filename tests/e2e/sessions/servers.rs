//! Servers of each kind let the agent in, and those that do not are told apart.

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use super::{OpenSsh, agent_keys, await_message, host_of_servers, manifest, start_guest};
use crate::harness::{Port, Sshd, assert_has};

/// What RHEL's FIPS policy leaves, but for the key exchange and the host key.
const FIPS: &str = "Ciphers aes256-gcm@openssh.com,aes256-ctr,aes128-gcm@openssh.com,aes128-ctr\n\
    MACs hmac-sha2-256-etm@openssh.com,hmac-sha2-512-etm@openssh.com,hmac-sha2-256,hmac-sha2-512\n\
    PubkeyAcceptedAlgorithms ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,rsa-sha2-256,rsa-sha2-512";

#[test]
fn a_server_with_only_fips_algorithms_lets_the_agent_in() {
    let (Some(mut server), cluster) = (OpenSsh::new(), host_of_servers()) else { return };
    server.make_keys(&["ecdsa", "rsa"]);
    server.start(FIPS);
    start_guest(&cluster, &server, "vm", "admin");
    for (kex, host_key) in [
        ("ecdh-sha2-nistp256", "ecdsa-sha2-nistp256"),
        ("ecdh-sha2-nistp384", "rsa-sha2-256"),
        ("ecdh-sha2-nistp521", "rsa-sha2-512"),
        ("diffie-hellman-group14-sha256", "rsa-sha2-512"),
        ("diffie-hellman-group-exchange-sha256", "rsa-sha2-256"),
        ("diffie-hellman-group16-sha512", "ecdsa-sha2-nistp256"),
        ("diffie-hellman-group18-sha512", "ecdsa-sha2-nistp256"),
    ] {
        server.start(&format!("{FIPS}\nKexAlgorithms {kex}\nHostKeyAlgorithms {host_key}"));
        assert_eq!(cluster.at("ash").ok("exec vm -- echo in"), "in\n", "{kex}");
    }
}

#[test]
fn a_guest_that_has_only_the_agent_s_first_key_lets_it_in() {
    let (Some(server), cluster) = (OpenSsh::stock(), host_of_servers()) else { return };
    cluster.at("ash").apply(&manifest("vm", server.port.number, "login.username = 'admin'"));
    let keys = agent_keys(&cluster, "vm");
    let first = keys.lines().next().unwrap();
    assert!(first.starts_with("ssh-ed25519 "), "{keys}");
    server.authorize(first);
    cluster.at("ash").wait("vm", "ready");
}

#[test]
fn a_password_is_given_to_a_server_that_asks_for_it_by_a_prompt() {
    let cluster = host_of_servers();
    let shoal = cluster.at("ash");
    let start = |prompts| Sshd::new().prompting(prompts).start_in(&cluster.path(""));
    let (plain, strict) = (start("Password: "), start("Password: |Verification code: "));
    shoal.apply(&manifest("right", plain.port.number, &plain.login()));
    shoal.apply(&manifest("wrong", plain.port.number, "login.password = 'no'"));
    shoal.apply(&manifest("coded", strict.port.number, &strict.login()));
    shoal.wait("right", "ready");
    await_message(&shoal, "wrong", "SSH refuses the password of admin");
    await_message(&shoal, "coded", "for more than a password; `shoal exec coded -- true` shows");
    shoal.fails("exec coded -- true", "for more than a password: \"Verification code:\"");
}

#[test]
fn a_login_that_fails_says_why() {
    let (Some(mut server), cluster) = (OpenSsh::stock(), host_of_servers()) else { return };
    let shoal = cluster.at("ash");
    // With no `login`, only `exec` dials a guest, and it tries the password `admin`.
    let fails = |name: &str, port: u16, cause: &str| {
        shoal.apply(&manifest(name, port, ""));
        shoal.wait(name, "running");
        shoal.fails(&format!("exec {name} -- true"), cause);
    };
    let cases = [
        (
            "KexAlgorithms diffie-hellman-group14-sha1",
            "no key exchange that shoal has, only diffie",
        ),
        ("Ciphers 3des-cbc", "no cipher that shoal has, only 3des-cbc;"),
        ("PasswordAuthentication no\nKbdInteractiveAuthentication no", "takes no password"),
        ("MaxAuthTries 1", "ended the login: \"Too many authentication failures\""),
    ];
    for (number, (settings, cause)) in cases.into_iter().enumerate() {
        server.start(settings);
        fails(&format!("vm-{number}"), server.port.number, cause);
    }
    let port = Port::reserve();
    fails("closed", port.number, "Connection refused");
    let listener = port.occupy();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            socket.write_all(b"220 mail\r\n").ok();
        }
    });
    fails("mail", port.number, "its SSH port answers \"220 mail\"");
}

#[test]
fn sessions_that_are_refused_share_a_few_logins() {
    let (Some(server), cluster) = (OpenSsh::stock(), host_of_servers()) else { return };
    let shoal = cluster.at("ash");
    shoal.apply(&manifest("vm", server.port.number, ""));
    shoal.wait("vm", "running");
    let start = |_| shoal.command("exec vm -- true").stderr(std::process::Stdio::piped()).spawn();
    for client in Vec::from_iter((0..30).map(start)) {
        let errors = client.unwrap().wait_with_output().unwrap().stderr;
        assert_has(String::from_utf8_lossy(&errors), "SSH refuses the password of admin");
    }
    let logins = server.log().matches("Failed password").count();
    assert!((1..10).contains(&logins), "there were {logins}");
}

#[test]
fn a_login_that_stalls_after_the_greeting_is_tried_on_a_new_connection() {
    let (Some(server), cluster) = (OpenSsh::stock(), host_of_servers()) else { return };
    let (relay, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port.number);
    let login = format!("login.password = '{}'", server.password);
    let entry = manifest("vm", relay.local_addr().unwrap().port(), &login);
    let (stalls_next, stalled) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(None)));
    let shared = (stalls_next.clone(), stalled.clone());
    thread::spawn(move || {
        for mut client in relay.incoming().flatten() {
            if shared.0.swap(false, SeqCst) {
                client.write_all(b"SSH-2.0-stalled\r\n").unwrap();
                *shared.1.lock().unwrap() = Some(client);
            } else if let Ok(server) = TcpStream::connect(("127.0.0.1", port)) {
                pass_on(&client, &server);
                pass_on(&server, &client);
            }
        }
    });
    let shoal = cluster.at("ash");
    shoal.apply(&entry);
    shoal.wait("vm", "ready");

    stalls_next.store(true, SeqCst);
    assert_eq!(shoal.ok("exec vm -- echo in"), "in\n");
    assert!(stalled.lock().unwrap().is_some());
}

fn pass_on(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        std::io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Write).ok();
    });
}
