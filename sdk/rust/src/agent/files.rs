//! The provider's own folder. Paths are relative to it, and cannot leave it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Fault;
use crate::imports::files;
use crate::parse;

/// The folder's absolute path, for passing to a program.
pub fn root() -> String {
    files::root()
}

/// A file's content, up to 16 MiB.
pub fn read(path: &str) -> Result<Vec<u8>, Fault> {
    files::read(path)
}

/// Reads a JSON file, if it is there.
pub fn read_json<T: DeserializeOwned>(path: &str) -> Result<Option<T>, Fault> {
    match read(path) {
        Ok(bytes) => parse::json("content", &bytes)
            .map(Some)
            .map_err(|cause| Fault::Malformed(format!("{path} is damaged: {cause}"))),
        Err(Fault::NotFound(_)) => Ok(None),
        Err(fault) => Err(fault),
    }
}

/// Replaces a file in one move, making its folders. A power cut may lose it or leave it empty.
pub fn write(path: &str, data: impl AsRef<[u8]>) -> Result<(), Fault> {
    files::write(path, data.as_ref())
}

/// Like [`write()`], for a value as JSON.
pub fn write_json(path: &str, value: &(impl Serialize + ?Sized)) -> Result<(), Fault> {
    let unfit = |error| Fault::Malformed(format!("{path} cannot be written as JSON: {error}"));
    write(path, serde_json::to_vec(value).map_err(unfit)?)
}

/// Moves a file or folder, replacing a file at `target`, whose folder must exist.
pub fn rename(source: &str, target: &str) -> Result<(), Fault> {
    files::rename(source, target)
}

/// Removes a file, or a folder with all in it. An absent one is no fault.
pub fn remove(path: &str) -> Result<(), Fault> {
    files::remove(path)
}

/// Whether there is a file or folder.
pub fn exists(path: &str) -> Result<bool, Fault> {
    files::exists(path)
}

/// The names in a folder, sorted; none if it is absent.
pub fn entries(path: &str) -> Result<Vec<String>, Fault> {
    files::entries(path)
}

/// Finds a file under the provider's `settings.image_dirs`, by absolute path or relative to each
/// in turn, and returns its real path. One that symlinks lead out of them is denied.
pub fn find_image(path: &str) -> Result<String, Fault> {
    files::find_image(path)
}

/// Facts on a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// Its length in bytes.
    pub length: u64,
    /// The bytes of disk that it takes, which holes make fewer.
    pub allocated: u64,
    /// When it was last written, in milliseconds since the Unix epoch.
    pub modified_ms: u64,
}

/// Facts on a file in the folder, or at a path from [`find_image`].
pub fn stat(path: &str) -> Result<Metadata, Fault> {
    files::stat(path)
}

/// Up to 16 MiB of a file in the folder, or at a path from [`find_image`].
pub fn read_at(path: &str, offset: u64, max_bytes: u32) -> Result<Vec<u8>, Fault> {
    files::read_at(path, offset, max_bytes)
}

/// The size in bytes of the file system that holds the folder.
pub fn disk_size() -> Result<u64, Fault> {
    files::disk_size()
}

/// Makes a file at least this long, with a hole that takes no disk. An absent one is made, with
/// its folders.
pub fn grow(path: &str, length: u64) -> Result<(), Fault> {
    files::grow(path, length)
}

/// A lock that is held until it is dropped, or the provider's call ends.
#[derive(Debug)]
#[must_use]
pub struct Lock {
    _held: files::Lock,
}

/// Waits until no other call holds the lock on this file, which is made if it is absent. A call
/// that asks for a lock which it already holds waits until its deadline.
pub fn lock(path: &str) -> Result<Lock, Fault> {
    files::acquire(path).map(|_held| Lock { _held })
}
