//! The terminal on standard input, and new pseudo-terminals.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

/// Passes every key on as it is, until dropped.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // Restore at once, since waiting for output to drain would hang on a stopped terminal.
        tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}

/// Columns and rows, or the usual ones where there is no terminal.
pub fn size() -> (u16, u16) {
    let known = tcgetwinsize(io::stdin()).ok().filter(|size| size.ws_col > 0);
    known.map_or((80, 24), |size| (size.ws_col, size.ws_row))
}

/// A pseudo-terminal that passes bytes on as they are, and echoes none.
pub struct Pty {
    /// Reads what programs write to `path`. Reads end once no process has `path` open.
    pub master: File,
    /// Keeps the master's reads from ending before any program has opened `path`.
    pub slave: File,
    pub path: PathBuf,
}

impl Pty {
    pub fn open() -> io::Result<Self> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        grantpt(&master)?;
        unlockpt(&master)?;
        let path = PathBuf::from(OsString::from_vec(ptsname(&master, Vec::new())?.into_bytes()));
        let slave = rustix::fs::open(&path, OFlags::RDWR | OFlags::NOCTTY, Mode::empty())?;
        let mut settings = tcgetattr(&slave)?;
        settings.make_raw();
        tcsetattr(&slave, OptionalActions::Now, &settings)?;
        Ok(Self { master: master.into(), slave: slave.into(), path })
    }
}
