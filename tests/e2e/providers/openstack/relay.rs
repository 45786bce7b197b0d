//! Ways to the lab's services that a test can watch and break.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::harness::eventually;

#[derive(Default)]
struct State {
    is_cut: AtomicBool,
    loses_a_reply: AtomicBool,
    creates: AtomicUsize,
    /// How the next requests to be held begin.
    to_hold: Mutex<VecDeque<String>>,
    /// Counts holds up at each, and releases too, so that it is odd during one.
    holds: AtomicUsize,
}

#[derive(Default)]
pub(super) struct Relay(Arc<State>);

impl Relay {
    /// Returns a port that leads to this one.
    pub(super) fn open(&self, port: u16) -> u16 {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.0.clone());
        let own = listener.local_addr().unwrap().port();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if let Ok(far) = TcpStream::connect(("127.0.0.1", port)) {
                    join(near, far, state.clone());
                }
            }
        });
        own
    }

    pub(super) fn cut(&self, is_cut: bool) {
        self.0.is_cut.store(is_cut, SeqCst);
    }

    /// The next create of a server reaches Nova, and its reply does not come back.
    pub(super) fn lose_a_reply(&self) {
        self.0.loses_a_reply.store(true, SeqCst);
    }

    pub(super) fn creates(&self) -> usize {
        self.0.creates.load(SeqCst)
    }

    /// Each of these requests in turn has its effect, and its reply is held until a release.
    pub(super) fn hold_at(&self, requests: &[&str]) {
        self.0.to_hold.lock().unwrap().extend(requests.iter().map(|&one| one.to_owned()));
    }

    pub(super) fn await_held(&self) {
        eventually("a reply is held", || (self.0.holds.load(SeqCst) % 2 == 1).then_some(()));
    }

    /// The reply is lost.
    pub(super) fn release(&self) {
        self.0.holds.fetch_add(1, SeqCst);
    }
}

fn join(near: TcpStream, far: TcpStream, state: Arc<State>) {
    let fate = Arc::new([AtomicBool::new(false), AtomicBool::new(false)]);
    let (from, to) = (near.try_clone().unwrap(), far.try_clone().unwrap());
    let (shared, sealed) = (state.clone(), fate.clone());
    thread::spawn(move || {
        let [is_lost, is_held] = &*sealed;
        copy(from, to, |bytes| {
            if bytes.starts_with(b"POST /v2.1/servers HTTP") {
                shared.creates.fetch_add(1, SeqCst);
                is_lost.store(shared.loses_a_reply.swap(false, SeqCst), SeqCst);
            }
            let mut to_hold = shared.to_hold.lock().unwrap();
            if to_hold.pop_front_if(|start| bytes.starts_with(start.as_bytes())).is_some() {
                is_held.store(true, SeqCst);
            }
            !shared.is_cut.load(SeqCst)
        })
    });
    thread::spawn(move || {
        let [is_lost, is_held] = &*fate;
        copy(far, near, |_| {
            if is_held.load(SeqCst) {
                let hold = state.holds.fetch_add(1, SeqCst) + 1;
                while state.holds.load(SeqCst) == hold {
                    thread::sleep(Duration::from_millis(20));
                }
            }
            !is_lost.load(SeqCst) && !is_held.load(SeqCst)
        })
    });
}

fn copy(mut from: TcpStream, mut to: TcpStream, may_pass: impl Fn(&[u8]) -> bool) {
    let mut buffer = [0; 16_384];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && may_pass(&buffer[..length])
        && to.write_all(&buffer[..length]).is_ok()
    {}
    to.shutdown(Shutdown::Both).ok();
}
