//! Finds a Rust toolchain that has the WebAssembly target.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use crate::{TARGET, tool};

/// The `cargo` and `rustc` that plugins are built with.
#[derive(Debug)]
pub struct Toolchain {
    cargo: PathBuf,
    rustc: PathBuf,
    /// A folder to put first on `PATH`, so that the toolchain's own linker is used.
    folder: Option<PathBuf>,
}

impl Toolchain {
    /// The current toolchain if it has the target, else the one that `./x` installed.
    pub fn find() -> Result<Self> {
        let installed = tool::cache_dir().ok().map(|cache| {
            let folder = cache.join("rust-wasm/bin");
            Self { cargo: folder.join("cargo"), rustc: folder.join("rustc"), folder: Some(folder) }
        });
        match std::iter::once(Self::current()).chain(installed).find(Self::has_target) {
            Some(toolchain) => Ok(toolchain),
            None if Self::current().is_installed() => {
                bail!("Rust's {TARGET} target is missing; run `rustup target add {TARGET}`")
            }
            None => bail!("Rust is missing; {}", how_to_install()),
        }
    }

    /// Finds a toolchain for native tests. It prefers [`find`](Self::find)'s, so that builds and
    /// tests share their work, but accepts one without the WebAssembly target.
    pub(crate) fn find_native() -> Result<Self> {
        let current = Self::current();
        Self::find().or_else(|error| if current.is_installed() { Ok(current) } else { Err(error) })
    }

    fn current() -> Self {
        let tool =
            |variable, name: &str| env::var_os(variable).map_or_else(|| name.into(), PathBuf::from);
        Self { cargo: tool("CARGO", "cargo"), rustc: tool("RUSTC", "rustc"), folder: None }
    }

    fn is_installed(&self) -> bool {
        tool::try_capture(Command::new(&self.rustc).arg("--version")).is_some()
    }

    fn has_target(&self) -> bool {
        let query = Command::new(&self.rustc)
            .args(["--print", "target-libdir", "--target", TARGET])
            .output();
        query.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
    }

    /// Returns the standard library's source folder, and the path that rustc uses when that source
    /// is not installed.
    pub(crate) fn library_source(&self, workspace: &Path) -> Option<(PathBuf, String)> {
        let ask = |args: &[&str]| {
            tool::try_capture(Command::new(&self.rustc).current_dir(workspace).args(args))
        };
        let (root, version) = (ask(&["--print", "sysroot"])?, ask(&["-vV"])?);
        let commit = version.lines().find_map(|line| line.strip_prefix("commit-hash: "))?;
        Some((Path::new(&root).join("lib/rustlib/src/rust"), format!("/rustc/{commit}")))
    }

    pub(crate) fn cargo(&self, workspace: &Path) -> Command {
        let mut cargo = Command::new(&self.cargo);
        cargo.current_dir(workspace).env("RUSTC", &self.rustc);
        // The caller may be shoal's own build, whose settings are not meant for plugins.
        for variable in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
            cargo.env_remove(variable);
        }
        if let Some(folder) = &self.folder {
            let path = env::var_os("PATH").unwrap_or_default();
            let folders = std::iter::once(folder.clone()).chain(env::split_paths(&path));
            cargo.env("PATH", env::join_paths(folders).unwrap_or(path.clone()));
            // These variables point to the calling toolchain's libraries.
            cargo.env_remove("LD_LIBRARY_PATH").env_remove("DYLD_FALLBACK_LIBRARY_PATH");
        }
        cargo
    }
}

fn how_to_install() -> String {
    format!("with rustup (https://rustup.rs), run `rustup toolchain install stable -t {TARGET}`")
}
