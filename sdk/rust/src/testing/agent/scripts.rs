//! Scripted programs, HTTP replies and sockets. Of two scripts that match, the later one answers.

use std::cell::RefCell;
use std::rc::Rc;

use super::Agent;
use crate::agent::http::{Request, Response};
use crate::agent::{Command, Exit, Fault, Output};
use crate::testing::imports::{Listener, Script};

/// What a scripted program leaves.
pub fn output(code: i32, stdout: impl Into<Vec<u8>>, stderr: impl Into<Vec<u8>>) -> Output {
    Output { exit: Exit::Code(code), stdout: stdout.into(), stderr: stderr.into() }
}

/// A scripted response, with no headers.
pub fn response(status: u16, body: impl Into<Vec<u8>>) -> Response {
    let (headers, trailers) = (Vec::new(), Vec::new());
    Response {
        status,
        headers,
        body: body.into(),
        trailers,
        subject: String::new(),
        credentials: Vec::new(),
    }
}

/// Programs, HTTP and sockets. Of two scripts that match, the later one answers.
impl Agent {
    /// Makes a command that begins with these words print this, and exit with code 0.
    pub fn program<'a>(
        &self,
        words: impl IntoIterator<Item = &'a str>,
        stdout: impl Into<Vec<u8>>,
    ) {
        let output = output(0, stdout, "");
        self.program_with(words, move |_| Ok(output.clone()));
    }

    /// Answers a command that begins with these words, with an [`output`] or a fault. The closure
    /// may use [`files`](crate::agent::files), to leave what the program would.
    pub fn program_with<'a>(
        &self,
        words: impl IntoIterator<Item = &'a str>,
        answer: impl FnMut(&Command) -> Result<Output, Fault> + 'static,
    ) {
        let words: Vec<String> = words.into_iter().map(str::to_owned).collect();
        let matches = Box::new(move |command: &Command| {
            let argv = std::iter::once(&command.program).chain(&command.args);
            argv.take(words.len()).eq(&words)
        });
        let answer = Rc::new(RefCell::new(answer));
        self.world.borrow_mut().programs.push(Script { matches, answer });
    }

    /// Every command that was run to its end, oldest first.
    pub fn commands(&self) -> Vec<Command> {
        self.world.borrow().commands.clone()
    }

    /// Answers a request with this status and body. A `*` at the end of `url` matches any rest.
    pub fn http(&self, method: &str, url: &str, status: u16, body: impl Into<Vec<u8>>) {
        let response = response(status, body);
        self.http_with(method, url, move |_| Ok(response.clone()));
    }

    /// Like [`http`](Self::http), with a closure that gives a [`response`] or a fault.
    pub fn http_with(
        &self,
        method: &str,
        url: &str,
        answer: impl FnMut(&Request) -> Result<Response, Fault> + 'static,
    ) {
        let (method, url) = (method.to_owned(), url.to_owned());
        let matches = Box::new(move |request: &Request| {
            let begins = |start| request.url.starts_with(start);
            request.method == method && url.strip_suffix('*').map_or(request.url == url, begins)
        });
        let answer = Rc::new(RefCell::new(answer));
        self.world.borrow_mut().replies.push(Script { matches, answer });
    }

    /// Every request that was sent, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.world.borrow().requests.clone()
    }

    /// Listens at an address. The closure is given no bytes when a connection opens, and then each
    /// write. It returns what to send back, or none to close. A read with nothing to receive times
    /// out.
    pub fn socket(&self, address: &str, answer: impl FnMut(&[u8]) -> Option<Vec<u8>> + 'static) {
        let listener: Listener = Rc::new(RefCell::new(answer));
        self.world.borrow_mut().sockets.insert(address.to_owned(), Ok(listener));
    }

    /// Makes a connection to an address fail with the system's words, such as `Connection refused`.
    pub fn unreachable(&self, address: &str, cause: &str) {
        let fault = Fault::Unreachable(format!("{address}: {cause}"));
        self.world.borrow_mut().sockets.insert(address.to_owned(), Err(fault));
    }
}
