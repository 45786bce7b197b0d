//! Who is running this, and who owns a file.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User(u32);

impl User {
    pub fn current() -> Self {
        Self(rustix::process::geteuid().as_raw())
    }

    /// Looks up the user who owns `path`.
    pub fn owning(path: &Path) -> io::Result<Self> {
        Ok(Self(path.metadata()?.uid()))
    }

    pub fn id(self) -> u32 {
        self.0
    }

    pub fn is_root(self) -> bool {
        self.0 == 0
    }

    /// The user's name, or the number if the user has no name.
    pub fn name(self) -> String {
        let number = self.0.to_string();
        match Command::new("id").args(["-nu", &number]).output() {
            Ok(output) if output.status.success() => {
                String::from_utf8_lossy(&output.stdout).trim().to_owned()
            }
            _ => number,
        }
    }
}
