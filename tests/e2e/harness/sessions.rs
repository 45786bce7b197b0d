//! What must hold for scripts, commands and ports, whichever way leads into a guest.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::Value;

use super::{Shoal, assert_has, eventually};

/// Text that a shell would make much of.
pub(crate) const AWKWARD: &str = "it's $(exit 1) `id` \"$HOME\" \\n é";

impl Shoal {
    /// Returns the exit code, the output and the errors.
    pub(crate) fn exec(
        &self,
        flags: &str,
        args: &[&str],
        input: &[u8],
    ) -> (Option<i32>, Vec<u8>, String) {
        let mut command = self.command(&format!("exec {flags} --"));
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        (output.status.code(), output.stdout, String::from_utf8(output.stderr).unwrap())
    }

    /// Words, both streams, the exit code and megabytes of input all pass unchanged.
    #[track_caller]
    pub(crate) fn assert_runs_commands(&self, vm: &str) {
        let script = "printf %s \"$0\"; echo oops >&2; exit 7";
        assert_eq!(
            self.exec(vm, &["sh", "-c", script, AWKWARD], b""),
            (Some(7), AWKWARD.into(), "oops\n".into())
        );
        let mut rng = fastrand::Rng::with_seed(1);
        let bulk: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(3 << 20).collect();
        let (code, echo, errors) = self.exec(vm, &["cat"], &bulk);
        assert_eq!((code, echo.len(), errors), (Some(0), bulk.len(), String::new()));
        assert!(echo == bulk);
    }

    /// Two connections to one `port-forward` each get `hello` from this port of the guest.
    pub(crate) fn assert_forwards_http(&self, vm: &str, port: u16) {
        let get = |address: &str| {
            let (mut socket, mut page) = (TcpStream::connect(address)?, String::new());
            socket.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
            socket.read_to_string(&mut page).map(|_| page)
        };
        let pages = self.through_forward(vm, port, |address| [address; 2].map(get));
        pages.into_iter().for_each(|page| assert_has(page.unwrap(), "hello"));
    }

    /// Calls `client` with the local address of a `port-forward`, which lasts that long.
    pub(crate) fn through_forward<T>(
        &self,
        vm: &str,
        port: u16,
        client: impl FnOnce(&str) -> T,
    ) -> T {
        let mut command = self.command(&format!("port-forward {vm} 0:{port}"));
        let mut forwarder = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(forwarder.stdout.take().unwrap()).lines();
        let outcome = client(lines.next().unwrap().unwrap().split(' ').nth(1).unwrap());
        forwarder.kill().and_then(|()| forwarder.wait()).unwrap();
        outcome
    }

    /// Waits until the script has returned 0 in the boot that follows so many restarts.
    #[track_caller]
    pub(crate) fn await_script(&self, vm: &str, restarts: u64) -> Value {
        eventually(&format!("the script of {vm} ends after {restarts} restarts"), || {
            let status = self.json(&format!("get vm {vm}"))["status"].take();
            let count = status["restart_count"].as_u64().unwrap_or(0);
            assert!(count <= restarts, "{status:#}");
            (count == restarts && status["phase"] == "running" && status["exit_code"] == 0)
                .then_some(status)
        })
    }
}
