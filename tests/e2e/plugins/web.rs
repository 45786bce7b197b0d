//! A provider's requests, when a server closes connections.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::probe::Probe;
use crate::harness::assert_has;

/// Each request's path, and how many came before it on its connection.
type Heard = Vec<(String, usize)>;

/// Keeps connections open, but closes one unanswered if `hangs_up` at all that it has heard.
fn serve(hangs_up: fn(&Heard) -> bool) -> (Probe, String, Arc<Mutex<Heard>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let heard = Arc::new(Mutex::new(Heard::new()));
    let shared = heard.clone();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let heard = shared.clone();
            thread::spawn(move || {
                let mut lines = BufReader::new(&socket).lines().map_while(Result::ok);
                for earlier in 0.. {
                    let head = Vec::from_iter(lines.by_ref().take_while(|line| !line.is_empty()));
                    let Some(line) = head.first() else { return };
                    let mut heard = heard.lock().unwrap();
                    heard.push((line.split(' ').nth(1).unwrap().into(), earlier));
                    if hangs_up(&heard) {
                        return;
                    }
                    (&socket).write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi").ok();
                }
            });
        }
    });
    (Probe::start(&format!("allow.origins = ['{origin}']")), origin, heard)
}

#[test]
fn a_get_whose_connection_is_closed_is_sent_once_more() {
    let (probe, origin, _) = serve(|heard| heard.len() % 2 == 1);
    assert_eq!(probe.attempt(json!({ "get": origin })), "200 hi");

    let (probe, origin, _) = serve(|heard| heard.len() % 3 != 0);
    assert_has(probe.attempt(json!({ "get": origin })), "connection closed");
}

#[test]
fn a_post_whose_connection_is_closed_is_not_repeated() {
    let (probe, origin, _) = serve(|heard| heard.len() % 2 == 1);
    assert_has(probe.attempt(json!({ "post": origin })), "connection closed");
}

#[test]
fn a_connection_that_a_server_may_be_about_to_close_is_not_used() {
    let (probe, origin, heard) = serve(|_| false);
    assert_eq!(probe.attempt(json!({ "get": origin })), "200 hi");
    probe.cluster.at("ash").remove("vm-0");
    // As long as gunicorn keeps one.
    thread::sleep(Duration::from_secs(2));
    assert_eq!(probe.attempt(json!({ "get": format!("{origin}/later") })), "200 hi");
    assert!(heard.lock().unwrap().contains(&("/later".into(), 0)));
}
