//! A provider whose back end limits its callers, or is briefly down.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::probe::Probe;
use crate::harness::{eventually, text};

/// What the probe asks for after a 409, and what the tests put in `Retry-After`.
const DELAY: Duration = Duration::from_secs(3);

#[derive(Default)]
struct State {
    /// A path, and the end of the status line and the headers for its next requests.
    refusals: Vec<(&'static str, &'static str)>,
    /// Each request's path and time, and whether it was refused.
    heard: Vec<(String, Instant, bool)>,
}

/// A back end that has the running VMs `/a` and `/b`.
struct Backend {
    probe: Probe,
    names: [String; 2],
    state: Arc<Mutex<State>>,
}

impl Backend {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                    continue;
                };
                let mut state = shared.lock().unwrap();
                let refusal = state.refusals.pop_if(|(of, _)| *of == path).map(|(_, head)| head);
                state.heard.push((path.into(), Instant::now(), refusal.is_some()));
                let head = refusal.unwrap_or("200 OK");
                write!(&socket, "HTTP/1.1 {head}\r\nconnection: close\r\n\r\n").ok();
            }
        });
        let probe = Probe::start(&format!("allow.origins = ['{origin}']"));
        let names = ["a", "b"].map(|id| probe.begin(json!({ "watch": format!("{origin}/{id}") })));
        names.iter().for_each(|name| drop(probe.cluster.at("ash").wait(name, "running")));
        Self { probe, names, state }
    }

    /// Refuses `/a` so many times. Returns what was heard from the last refusal until the next
    /// request for `/a`, with the time since that refusal.
    fn refuse(&self, head: &'static str, times: usize) -> Vec<(String, Duration)> {
        self.state.lock().unwrap().refusals = vec![("/a", head); times];
        eventually("the VM is stepped again", || {
            let state = self.state.lock().unwrap();
            let last = state.heard.iter().rposition(|one| one.2)?;
            let (refused_at, later) = (state.heard[last].1, &state.heard[last + 1..]);
            let next = later.iter().position(|one| one.0 == "/a")?;
            Some(
                later[..=next]
                    .iter()
                    .map(|(path, at, _)| (path.clone(), *at - refused_at))
                    .collect(),
            )
        })
    }

    #[track_caller]
    fn assert_never_unknown(&self) {
        let events = self.probe.cluster.at("ash").list("events");
        assert!(events.iter().any(|event| text(&event["message"]).starts_with("running")));
        assert!(
            events.iter().all(|event| !text(&event["message"]).contains("unknown")),
            "{events:?}"
        );
    }
}

#[test]
fn a_rate_limit_pauses_the_whole_back_end_and_its_vms_stay_running() {
    let backend = Backend::start();
    let heard = backend.refuse("429 Too Many Requests\r\nretry-after: 3", 1);
    assert!(heard.last().unwrap().1 >= DELAY, "{heard:?}");
    // The other VM may have begun a step or two before the agent had read the refusal.
    assert!(heard.iter().filter(|(_, after)| *after < DELAY).count() <= 3, "{heard:?}");
    backend.assert_never_unknown();
}

#[test]
fn a_delay_for_one_vm_holds_up_no_other() {
    let backend = Backend::start();
    let heard = backend.refuse("409 Conflict", 1);
    assert!(heard.last().unwrap().1 >= DELAY, "{heard:?}");
    assert!(heard.iter().filter(|(path, _)| path == "/b").count() > 3, "{heard:?}");
    backend.assert_never_unknown();
}

#[test]
fn only_an_outage_that_lasts_makes_a_vm_unknown() {
    let backend = Backend::start();
    backend.refuse("502 Bad Gateway", 2);
    backend.assert_never_unknown();

    let (ash, name) = (backend.probe.cluster.at("ash"), &backend.names[0]);
    backend.state.lock().unwrap().refusals = vec![("/a", "502 Bad Gateway"); 1000];
    assert!(text(&ash.wait(name, "unknown")["message"]).contains("returned 502"));
    backend.state.lock().unwrap().refusals.clear();
    ash.wait(name, "running");
}
