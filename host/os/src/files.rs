//! Files that only their owner can read, and that are whole or absent.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file for reading and writing, making it private if it is new.
pub fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Reads at most `most + 1` bytes of a file, so that the caller can detect and refuse a huge one.
pub fn read_at_most(path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Replaces a file in one move, and returns once that would survive a power cut.
pub fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, bytes, true)
}

/// Replaces a file in one move, without waiting for the disk.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, bytes, false)
}

fn replace(path: &Path, bytes: &[u8], sync: bool) -> io::Result<()> {
    let folder = path.parent().ok_or_else(|| io::Error::other("the path has no folder"))?;
    let is_new = !folder.is_dir();
    if is_new {
        create_private_dir(folder)?;
    }
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    if sync {
        file.as_file().sync_all()?;
    }
    file.persist(path)?;
    if sync {
        for folder in folder.ancestors().take(if is_new { 2 } else { 1 }) {
            File::open(folder)?.sync_all()?;
        }
    }
    Ok(())
}

/// A small file's bytes, if the system has them in memory. It never waits for the disk.
#[cfg(target_os = "linux")]
pub fn read_if_cached(path: &Path) -> Option<Vec<u8>> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    use rustix::io::{ReadWriteFlags, preadv2};
    const SMALL_BYTES: u64 = 4096;
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = File::from(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok()?);
    let facts = file.metadata().ok().filter(|it| it.is_file() && it.len() <= SMALL_BYTES)?;
    let mut bytes = vec![0; facts.len().try_into().ok()?];
    let read = preadv2(&file, &mut [io::IoSliceMut::new(&mut bytes)], 0, ReadWriteFlags::NOWAIT);
    (read == Ok(bytes.len())).then_some(bytes)
}

/// Always returns `None`, since macOS cannot say whether a read would wait for the disk.
#[cfg(target_os = "macos")]
pub fn read_if_cached(_: &Path) -> Option<Vec<u8>> {
    None
}

/// Locks a file for as long as any process keeps it open. None if another has the lock.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = open_private(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Whether a process holds [`try_lock`]'s lock. Concurrent checks do not disturb each other.
pub fn is_locked(path: &Path) -> io::Result<bool> {
    match File::open(path)?.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Gives back the space of a file's first `length` bytes, and moves no offset.
#[cfg(target_os = "linux")]
pub fn discard_start(file: &File, length: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, length)?)
}

/// Gives back the space of a file's first `length` bytes, and moves no offset.
#[cfg(target_os = "macos")]
#[expect(unsafe_code, reason = "rustix has no F_PUNCHHOLE")]
pub fn discard_start(file: &File, length: u64) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    // APFS takes only whole blocks.
    let fp_length = (length - length % 4096).cast_signed();
    let hole = libc::fpunchhole_t { fp_flags: 0, reserved: 0, fp_offset: 0, fp_length };
    // SAFETY: the descriptor is open, and `hole` is the type that this command reads.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PUNCHHOLE, &raw const hole) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
