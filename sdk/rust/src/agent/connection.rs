//! Streams to `allow.sockets`, and to Unix sockets in the provider's own folder.

use std::time::Duration;

use super::Fault;
use crate::{imports, parse};

const READ_BYTES: u32 = 64 << 10;
const LINE_BYTES: usize = 1 << 20;

/// An open stream. It closes when dropped, or when the provider's call ends.
#[derive(Debug)]
pub struct Connection {
    stream: imports::Stream,
    timeout: Duration,
    /// What came after the last line that was read.
    unread: Vec<u8>,
}

impl Connection {
    /// Connects to `host:port`, or to a Unix socket if the address has a `/`. A relative path is
    /// within the provider's folder, and needs no grant.
    pub fn open(address: &str) -> Result<Self, Fault> {
        let stream = imports::Stream::connect(address)?;
        Ok(Self { stream, timeout: Duration::from_secs(30), unread: Vec::new() })
    }

    /// Sets how long a read waits for something to arrive, which is 30 seconds at first.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends all of `data`.
    pub fn write(&mut self, data: impl AsRef<[u8]>) -> Result<(), Fault> {
        self.stream.write(data.as_ref())
    }

    /// Receives what has arrived. Empty means closed.
    pub fn read(&mut self, max_bytes: u32) -> Result<Vec<u8>, Fault> {
        match self.unread.len() {
            0 => self.stream.read(max_bytes, self.timeout),
            length => Ok(self.unread.drain(..length.min(max_bytes as usize)).collect()),
        }
    }

    /// Receives a line of up to 1 MiB, without surrounding white space. None means closed.
    pub fn read_line(&mut self) -> Result<Option<String>, Fault> {
        let length = loop {
            if let Some(at) = self.unread.iter().position(|byte| *byte == b'\n') {
                break at + 1;
            }
            if self.unread.len() > LINE_BYTES {
                return Err(Fault::Malformed("the connection sent a line of over 1MiB".into()));
            }
            match self.stream.read(READ_BYTES, self.timeout)? {
                more if more.is_empty() => break self.unread.len(),
                more => self.unread.extend(more),
            }
        };
        Ok((length > 0).then(|| parse::text(self.unread.drain(..length).as_slice())))
    }
}
