//! Tells whether a local TCP port leads into another guest, from what `/proc` says.
//!
//! Nothing need be registered, so this also finds guests that an older release started, and
//! those of any other agent whose processes this user may look at.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

/// How `/proc/net/tcp` writes the state of a listening socket.
const LISTENING: &str = "0A";
const MAX_REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct Listeners {
    /// Results cached by socket inode, since finding a socket's owner reads many processes' files.
    verdicts: HashMap<u64, bool>,
}

impl Listeners {
    /// Whether the listener on `port` has the same name as the process of the thread `caller`.
    pub(super) fn is_sibling_port(&mut self, caller: u32, port: u16) -> bool {
        if self.verdicts.len() > MAX_REMEMBERED {
            self.verdicts.clear();
        }
        let mut verdict = |inode| {
            *self.verdicts.entry(inode).or_insert_with(|| is_held_by_sibling(caller, inode))
        };
        sockets_on(port).into_iter().any(&mut verdict)
    }
}

/// The inode of each IPv4 socket that listens on this port.
fn sockets_on(port: u16) -> Vec<u64> {
    let suffix = format!(":{port:04X}");
    let table = File::open("/proc/self/net/tcp").into_iter();
    let rows = table.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok).skip(1));
    // The kernel lists listeners first, and a busy host has very many other sockets.
    rows.take_while(|row| row.split_whitespace().nth(3) == Some(LISTENING))
        .filter_map(|row| {
            let fields: Vec<_> = row.split_whitespace().collect();
            fields.get(9).filter(|_| fields[1].ends_with(&suffix))?.parse().ok()
        })
        .collect()
}

fn is_held_by_sibling(caller: u32, inode: u64) -> bool {
    let status = fs::read_to_string(format!("/proc/{caller}/status")).unwrap_or_default();
    let Some(pid) = status.lines().find_map(|line| line.strip_prefix("Tgid:")) else {
        // The caller has gone, and nobody waits for the answer.
        return true;
    };
    let name_of = |process: &Path| fs::read(process.join("comm")).ok();
    let name = name_of(&Path::new("/proc").join(pid.trim()));
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    paths_in(Path::new("/proc"))
        .filter(|process| name_of(process) == name)
        .flat_map(|process| paths_in(&process.join("fd")))
        .any(|descriptor| fs::read_link(descriptor).is_ok_and(|target| target == socket))
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
