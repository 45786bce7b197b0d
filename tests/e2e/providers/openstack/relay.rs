//! A way to Nova that a test can watch and break.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

#[derive(Default)]
struct State {
    is_cut: AtomicBool,
    loses_a_reply: AtomicBool,
    creates: AtomicUsize,
}

pub(super) struct Relay {
    pub(super) port: u16,
    state: Arc<State>,
}

impl Relay {
    pub(super) fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if let Ok(far) = TcpStream::connect(("127.0.0.1", port)) {
                    join(near, far, state.clone());
                }
            }
        });
        relay
    }

    pub(super) fn cut(&self, is_cut: bool) {
        self.state.is_cut.store(is_cut, SeqCst);
    }

    /// The next create reaches Nova, and its reply does not come back.
    pub(super) fn lose_a_reply(&self) {
        self.state.loses_a_reply.store(true, SeqCst);
    }

    pub(super) fn creates(&self) -> usize {
        self.state.creates.load(SeqCst)
    }
}

fn join(near: TcpStream, far: TcpStream, state: Arc<State>) {
    let is_deaf = Arc::new(AtomicBool::new(false));
    let (from, to, deafen) = (near.try_clone().unwrap(), far.try_clone().unwrap(), is_deaf.clone());
    thread::spawn(move || {
        copy(from, to, |bytes| {
            if bytes.starts_with(b"POST /v2.1/servers HTTP") {
                state.creates.fetch_add(1, SeqCst);
                deafen.store(state.loses_a_reply.swap(false, SeqCst), SeqCst);
            }
            !state.is_cut.load(SeqCst)
        })
    });
    thread::spawn(move || copy(far, near, |_| !is_deaf.load(SeqCst)));
}

fn copy(mut from: TcpStream, mut to: TcpStream, may_pass: impl Fn(&[u8]) -> bool) {
    let mut buffer = [0; 16_384];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && may_pass(&buffer[..length])
        && to.write_all(&buffer[..length]).is_ok()
    {}
    to.shutdown(Shutdown::Both).ok();
}
