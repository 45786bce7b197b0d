//! A web server for images, which can hold a download half way.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use shoal_model::Digest;

#[derive(Default)]
struct State {
    files: HashMap<String, Vec<u8>>,
    asked: Vec<String>,
    is_held: bool,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

pub(super) struct Mirror {
    pub(super) origin: String,
    shared: Arc<Shared>,
}

/// A raw disk of 1 MiB that begins with this word, which the test guest prints.
pub(super) fn disk(word: &str) -> Vec<u8> {
    let mut bytes = word.as_bytes().to_vec();
    bytes.resize(1 << 20, 0);
    bytes
}

impl Mirror {
    pub(super) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::<Shared>::default();
        let served = shared.clone();
        thread::spawn(move || {
            let is_open = |_: &TcpStream| !served.state.lock().unwrap().is_closed;
            for socket in listener.incoming().flatten().take_while(is_open) {
                let served = served.clone();
                thread::spawn(move || served.answer(socket));
            }
        });
        Self { origin, shared }
    }

    pub(super) fn url(&self, name: &str) -> String {
        format!("{}/{name}", self.origin)
    }

    /// Serves a file, with its checksum in `NAME.sha256`, and returns its exact reference.
    pub(super) fn publish(&self, name: &str, content: Vec<u8>) -> String {
        let digest = Digest::of(&content).hex();
        let files = &mut self.shared.state.lock().unwrap().files;
        files.insert(format!("{name}.sha256"), format!("{digest}  {name}\n").into());
        files.insert(name.into(), content);
        format!("{}#sha256={digest}", self.url(name))
    }

    pub(super) fn times_asked(&self, name: &str) -> usize {
        self.shared.state.lock().unwrap().asked.iter().filter(|asked| *asked == name).count()
    }

    pub(super) fn hold(&self, is_held: bool) {
        self.shared.state.lock().unwrap().is_held = is_held;
        self.shared.released.notify_all();
    }
}

impl Shared {
    fn answer(&self, mut socket: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(&socket).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(name) =
            head.first().and_then(|line| line.strip_prefix("GET /")?.split(' ').next())
        else {
            return Ok(());
        };
        let (status, body) = {
            let mut state = self.state.lock().unwrap();
            state.asked.push(name.into());
            state.files.get(name).map_or(("404 Not Found", vec![]), |body| ("200 OK", body.clone()))
        };
        let (length, (first, rest)) = (body.len(), body.split_at(body.len() / 2));
        write!(
            socket,
            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
        )?;
        socket.write_all(first)?;
        drop(self.released.wait_while(self.state.lock().unwrap(), |state| state.is_held));
        socket.write_all(rest)
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.shared.state.lock().unwrap().is_closed = true;
        self.hold(false);
        // Wakes the listener, so that it sees that it is closed.
        TcpStream::connect(self.origin.trim_start_matches("http://")).ok();
    }
}
