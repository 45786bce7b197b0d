//! Programs, HTTP and sockets, answered by the test's scripts.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use super::{denied, files, with};
use crate::agent::http::{Request, Response};
use crate::agent::{Command, Fault, Output};

const OUTPUT_BYTES: usize = 8 << 20;
const BODY_BYTES: usize = 16 << 20;
const READ_BYTES: u32 = 1 << 20;

/// The starts of the variables that the agent lets no plugin set.
const CODE_LOADING: [&str; 9] =
    ["LD_", "DYLD_", "GCONV_PATH", "BASH_", "PYTHON", "PERL", "RUBY", "NODE_", "OPENSSL_"];

type Answer<Call, Reply> = Rc<RefCell<dyn FnMut(&Call) -> Result<Reply, Fault>>>;
pub(in crate::testing) type Listener = Rc<RefCell<dyn FnMut(&[u8]) -> Option<Vec<u8>>>>;

pub(in crate::testing) struct Script<Call, Reply> {
    pub(in crate::testing) matches: Box<dyn Fn(&Call) -> bool>,
    pub(in crate::testing) answer: Answer<Call, Reply>,
}

fn find<Call, Reply>(scripts: &[Script<Call, Reply>], call: &Call) -> Option<Answer<Call, Reply>> {
    scripts.iter().rfind(|script| (script.matches)(call)).map(|script| script.answer.clone())
}

pub(super) fn check_env(command: &Command) -> Result<(), Fault> {
    let is_barred =
        |name: &str| name.contains('=') || CODE_LOADING.iter().any(|start| name.starts_with(start));
    match command.env.iter().find(|(name, _)| is_barred(name)) {
        Some((name, _)) => Err(Fault::Denied(format!(
            "a plugin may not set {name}; set it in the provider's `env` in agent.toml"
        ))),
        None => Ok(()),
    }
}

pub(crate) fn run(command: &Command) -> Result<Output, Fault> {
    let answer = with(|world| find(&world.programs, command))
        .ok_or_else(|| denied(&format!("run {} {:?}", command.program, command.args), "program"))?;
    check_env(command)?;
    with(|world| world.commands.push(command.clone()));
    let output = answer.borrow_mut()(command)?;
    if output.stdout.len().max(output.stderr.len()) > OUTPUT_BYTES {
        let (program, mib) = (&command.program, OUTPUT_BYTES >> 20);
        return Err(Fault::Io(format!("{program}: it printed more than {mib}MiB")));
    }
    Ok(output)
}

pub(crate) fn send(request: &Request) -> Result<Response, Fault> {
    let answer = with(|world| find(&world.replies, request))
        .ok_or_else(|| denied(&format!("{} {}", request.method, request.url), "http"))?;
    with(|world| world.requests.push(request.clone()));
    let mut response = answer.borrow_mut()(request)?;
    if response.body.len() > BODY_BYTES {
        return Err(Fault::Io("the reply could not be read: length limit exceeded".into()));
    }
    for (name, _) in response.headers.iter_mut().chain(&mut response.trailers) {
        name.make_ascii_lowercase();
    }
    Ok(response)
}

pub(crate) struct Stream {
    listener: Listener,
    arrived: VecDeque<u8>,
    closed: bool,
}

impl Stream {
    pub(crate) fn connect(address: &str) -> Result<Self, Fault> {
        let is_own = address.contains('/') && !address.starts_with('/');
        if is_own {
            files::own_path(address)?;
        }
        let listener = match with(|world| world.sockets.get(address).cloned()) {
            Some(listener) => listener?,
            // The provider's own sockets need no grant.
            None if is_own => {
                return Err(Fault::Unreachable(format!("{address}: nothing listens")));
            }
            None => return Err(denied(&format!("connect to {address}"), "socket")),
        };
        let mut stream = Self { listener, arrived: VecDeque::new(), closed: false };
        stream.deliver(&[]);
        Ok(stream)
    }

    pub(crate) fn write(&mut self, data: &[u8]) -> Result<(), Fault> {
        if self.closed {
            return Err(Fault::Io("the connection: it is closed".into()));
        }
        if !data.is_empty() {
            self.deliver(data);
        }
        Ok(())
    }

    pub(crate) fn read(&mut self, max_bytes: u32, timeout: Duration) -> Result<Vec<u8>, Fault> {
        if self.arrived.is_empty() && !self.closed {
            with(|world| world.now += timeout);
            return Err(Fault::Io(format!("no answer came within {} ms", timeout.as_millis())));
        }
        Ok(self
            .arrived
            .drain(..self.arrived.len().min(max_bytes.min(READ_BYTES) as usize))
            .collect())
    }

    fn deliver(&mut self, data: &[u8]) {
        match self.listener.borrow_mut()(data) {
            Some(reply) => self.arrived.extend(reply),
            None => self.closed = true,
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("closed", &self.closed).finish_non_exhaustive()
    }
}
