//! Finding, starting and signalling processes.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit};

/// The path of this program, for starting helpers. On Linux it still leads to the running binary
/// after an upgrade has replaced the file.
pub fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// A program's path: `name` itself if it has a `/`, else the first match on `PATH`.
pub fn find_program(name: &Path) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if name.components().count() > 1 {
        return Some(name.to_owned()).filter(is_program);
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(is_program)
}

/// Why a program will not run, and how to mend that, where that can be seen beforehand.
pub fn obstacle_to(program: &Path) -> Option<&'static str> {
    let Some(path) = find_program(program) else {
        let is_file = program.components().count() > 1 && program.is_file();
        return Some(if is_file {
            "is not executable; run chmod +x on it"
        } else {
            "is not found; check its path"
        });
    };
    let mut start = Vec::new();
    File::open(path).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = start.split(|byte| *byte == b'\n').next()?;
    let is_from_windows =
        line.starts_with(b"\xef\xbb\xbf#!") || (line.starts_with(b"#!") && line.ends_with(b"\r"));
    is_from_windows
        .then_some("was saved for Windows; save it with Unix line endings and no byte-order mark")
}

/// Leaves the parent's session, so that nothing sent to the parent's group arrives here.
pub fn detach() -> io::Result<()> {
    Ok(rustix::process::setsid().map(drop)?)
}

/// Whether this process was told to ignore a signal, as `nohup` does with SIGHUP.
#[expect(unsafe_code, reason = "rustix has no sigaction")]
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Signals a process group. One that is already gone is no error.
pub fn signal_group(leader: u32, signal: Signal) -> io::Result<()> {
    ignore_if_gone(rustix::process::kill_process_group(to_pid(leader)?, signal))
}

/// Signals one process. One that is already gone is no error.
pub fn signal_process(id: u32, signal: Signal) -> io::Result<()> {
    ignore_if_gone(rustix::process::kill_process(to_pid(id)?, signal))
}

pub fn is_alive(id: u32) -> bool {
    to_pid(id).is_ok_and(|pid| rustix::process::test_kill_process(pid).is_ok())
}

fn to_pid(id: u32) -> io::Result<Pid> {
    let pid = Pid::from_raw(id.try_into().unwrap_or(0)).filter(|pid| !pid.is_init());
    Ok(pid.ok_or(io::ErrorKind::InvalidInput)?)
}

fn ignore_if_gone(outcome: rustix::io::Result<()>) -> io::Result<()> {
    match outcome {
        Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Raises the limit on open files, since an agent has a link to each peer and macOS allows only 256
/// files by default.
pub fn raise_open_file_limit() {
    // The most that macOS accepts.
    const WANTED: u64 = 10_240;
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < WANTED) {
        let current = Some(maximum.map_or(WANTED, |maximum| maximum.min(WANTED)));
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum }).ok();
    }
}

/// Caps this process's heap, where the system enforces that.
pub fn limit_memory(bytes: u64) {
    rustix::process::setrlimit(
        Resource::Data,
        Rlimit { current: Some(bytes), maximum: Some(bytes) },
    )
    .ok();
}

/// Gives freed memory back. glibc by itself returns only what lies at the end of its heap.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "malloc_trim")]
pub fn trim_heap() {
    // SAFETY: it takes the allocator's own locks, and touches only free memory.
    unsafe { libc::malloc_trim(0) };
}

/// Does nothing, since allocators other than glibc's return freed memory by themselves.
#[cfg(not(target_env = "gnu"))]
pub fn trim_heap() {}
