//! Reaches a Unix socket whose path is too long for a socket's address.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A path to a socket that `connect` takes, until this is dropped.
///
/// It goes through a symlink, since macOS has neither `/proc/self/fd` nor a public `connectat`,
/// and the working folder is shared by all threads.
pub struct ShortPath {
    path: PathBuf,
    _folder: Option<TempDir>,
}

impl ShortPath {
    pub fn to(socket: &Path) -> io::Result<Self> {
        if fits_socket_address(socket) {
            return Ok(Self { path: socket.into(), _folder: None });
        }
        let socket = std::path::absolute(socket)?;
        let link = Self::link(&socket, &std::env::temp_dir());
        link.or_else(|_| Self::link(&socket, Path::new("/tmp"))).map_err(|error| {
            io::Error::other(format!(
                "its path is too long for a socket, and no link to it can be made ({error}); \
                 set TMPDIR to a writable folder with a short path"
            ))
        })
    }

    fn link(socket: &Path, parent: &Path) -> io::Result<Self> {
        // Private, so that no other user can point the link elsewhere.
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix("shoal-").permissions(private).tempdir_in(parent)?;
        let path = folder.path().join("s");
        SocketAddr::from_pathname(&path)?;
        symlink(socket, &path)?;
        Ok(Self { path, _folder: Some(folder) })
    }
}

impl AsRef<Path> for ShortPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

fn fits_socket_address(path: &Path) -> bool {
    SocketAddr::from_pathname(path).is_ok()
}
