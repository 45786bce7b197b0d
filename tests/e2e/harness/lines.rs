//! A command that runs on while a test reads what it prints.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::eventually;

pub(crate) struct Lines {
    child: Child,
    lines: Receiver<String>,
    pub(crate) seen: Vec<String>,
}

impl Lines {
    pub(crate) fn of(command: &mut Command) -> Self {
        let (mut child, (sender, lines)) =
            (command.stdout(Stdio::piped()).spawn().unwrap(), channel());
        let output = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        std::thread::spawn(move || output.for_each(|line| drop(sender.send(line))));
        Self { child, lines, seen: Vec::new() }
    }

    /// The next line that has `part`.
    #[track_caller]
    pub(crate) fn until(&mut self, part: &str) -> String {
        loop {
            let Ok(line) = self.lines.recv_timeout(Duration::from_secs(120)) else {
                panic!("{part:?} did not follow {:#?}", self.seen)
            };
            self.seen.push(line.clone());
            if line.contains(part) {
                return line;
            }
        }
    }

    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        eventually("the command ends", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
