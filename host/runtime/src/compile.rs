//! Compiles a plugin in a child process, and keeps the result on disk.
//!
//! The compiler's memory is never given back, so it stays out of the agent. What it writes is
//! native code that is mapped unchecked: it is private, checksummed and never taken from a peer.

use std::fmt;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use sha2::{Digest as _, Sha256};
use shoal_model::api::MAX_PLUGIN_BYTES;
use shoal_model::{Digest, clip};
use shoal_os::files::write_durably;
use tokio::io::AsyncWriteExt;
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::{Runtime, blocking, engine, helper};

const WIT_VERSION: &str = "1.0.0";
const COMPILE_TIME: Duration = Duration::from_secs(240);
const COMPILE_MEMORY_BYTES: u64 = 4 << 30;
/// Compiled plugins beyond this many are removed, least recently loaded first.
const KEPT_PLUGINS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Policy,
    Provider,
}

impl Kind {
    /// The interface that makes a component this kind of plugin, up to its version.
    fn export(self) -> &'static str {
        match self {
            Self::Policy => "shoal:plugin/ranking@",
            Self::Provider => "shoal:plugin/lifecycle@",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Policy { "policy" } else { "provider" })
    }
}

/// Reads as the rest of a sentence that begins with the plugin's name.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("is larger than {}MiB; build it in release mode, or strip it", MAX_PLUGIN_BYTES >> 20)]
    TooLarge,
    #[error("is not WebAssembly; give the .wasm file that its build made")]
    NotWasm,
    #[error("is a core module, not a component; wrap it with `wasm-tools component new`")]
    CoreModule,
    #[error("is damaged or cut short ({0}); build or copy it again")]
    Malformed(String),
    #[error("is a {found}, and a {wanted} is needed here")]
    WrongKind { found: Kind, wanted: Kind },
    #[error("is not a shoal plugin: it does not export {}{WIT_VERSION}", .0.export())]
    NotAPlugin(Kind),
    #[error(
        "was built for interface {0}, and this agent has {WIT_VERSION}; upgrade the agent, or rebuild the plugin"
    )]
    WrongVersion(String),
    #[error("does not fit interface {WIT_VERSION} ({0}); rebuild it with this release's WIT")]
    Mismatch(String),
    #[error("failed its trial: {0}")]
    Trial(String),
    #[error("could not be compiled on this agent: {0}")]
    Compile(#[from] io::Error),
}

impl LoadError {
    pub(crate) fn mismatch(error: wasmtime::Error) -> Self {
        Self::Mismatch(clip(format!("{error:#}"), 400))
    }
}

/// Reads a plugin's file, or just enough of a huge one for loading to refuse it.
pub fn read_plugin(path: &Path) -> io::Result<Vec<u8>> {
    let mut code = Vec::new();
    File::open(path)?.take(MAX_PLUGIN_BYTES as u64 + 1).read_to_end(&mut code)?;
    Ok(code)
}

impl Runtime {
    pub(crate) async fn component(&self, code: &[u8], kind: Kind) -> Result<Component, LoadError> {
        match code {
            _ if code.len() > MAX_PLUGIN_BYTES => return Err(LoadError::TooLarge),
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => return Err(LoadError::CoreModule),
            [0, b'a', b's', b'm', ..] => {}
            _ => return Err(LoadError::NotWasm),
        }
        let mut compiler = DefaultHasher::new();
        self.engine.precompile_compatibility_hash().hash(&mut compiler);
        let path = self.cache_dir.join(format!(
            "{}-{:016x}.cwasm",
            Digest::of(code).hex(),
            compiler.finish()
        ));
        let map = || {
            let (engine, path) = (self.engine.clone(), path.clone());
            blocking(move || map_checked(&engine, &path))
        };
        let component = match map().await {
            Ok(component) => component,
            Err(_) => {
                let _turn = self.compiling.lock().await;
                compile_in_child(code, &path).await?;
                map().await?
            }
        };
        check_exports(&self.engine, &component, kind)?;
        Ok(component)
    }
}

fn check_exports(engine: &Engine, component: &Component, wanted: Kind) -> Result<(), LoadError> {
    let shape = component.component_type();
    let version_of =
        |kind: Kind| shape.exports(engine).find_map(|(name, _)| name.strip_prefix(kind.export()));
    let other = if wanted == Kind::Policy { Kind::Provider } else { Kind::Policy };
    match (version_of(wanted), version_of(other)) {
        (Some(version), _) if version.starts_with("1.") && !version.contains('-') => Ok(()),
        (Some(version), _) => Err(LoadError::WrongVersion(clip(version.to_owned(), 40))),
        (None, Some(_)) => Err(LoadError::WrongKind { found: other, wanted }),
        (None, None) => Err(LoadError::NotAPlugin(wanted)),
    }
}

#[expect(unsafe_code, reason = "mapping native code")]
fn map_checked(engine: &Engine, path: &Path) -> io::Result<Component> {
    let (mut file, mut hasher) = (File::open(path)?, Sha256::new());
    io::copy(&mut file, &mut hasher)?;
    if fs::read_to_string(path.with_extension("sum"))? != hex::encode(hasher.finalize()) {
        return Err(io::Error::other("the compiled code does not match its checksum"));
    }
    file.set_modified(SystemTime::now()).ok();
    // SAFETY: the file is in a private folder, is only ever replaced by rename, and matches the
    // checksum that our own compiler wrote beside it.
    unsafe { Component::deserialize_file(engine, path) }.map_err(io::Error::other)
}

async fn compile_in_child(code: &[u8], path: &Path) -> Result<(), LoadError> {
    let mut command = helper::command("compile", path)?;
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let work = async {
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(code).await?;
        }
        child.wait_with_output().await
    };
    let too_slow = |_| io::Error::other(format!("it took more than {} s", COMPILE_TIME.as_secs()));
    let output = tokio::time::timeout(COMPILE_TIME, work).await.map_err(too_slow)??;
    let text = |bytes| clip(String::from_utf8_lossy(bytes).trim().to_owned(), 400);
    match (output.status.success(), output.stdout.is_empty()) {
        (true, true) => Ok(()),
        (true, false) => Err(LoadError::Malformed(text(&output.stdout))),
        (false, _) => {
            Err(io::Error::other(format!("{} ({})", text(&output.stderr), output.status)).into())
        }
    }
}

/// The child's side. A fault of the plugin goes to standard output; its own are errors.
pub(crate) fn compile_stdin_to(path: &Path) -> anyhow::Result<()> {
    shoal_os::process::limit_memory(COMPILE_MEMORY_BYTES);
    let mut code = Vec::new();
    io::stdin().read_to_end(&mut code)?;
    match engine::engine()?.precompile_component(&code) {
        Ok(native) => {
            write_durably(path, &native)?;
            write_durably(&path.with_extension("sum"), Digest::of(&native).hex().as_bytes())?;
            path.parent().map(prune).transpose()?;
        }
        Err(error) => println!("{}", error.root_cause()),
    }
    Ok(())
}

/// A plugin in use stays mapped after its file is gone.
fn prune(folder: &Path) -> io::Result<()> {
    let mut paths: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "cwasm"));
    paths.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());
    for path in paths.iter().rev().skip(KEPT_PLUGINS) {
        fs::remove_file(path)?;
        fs::remove_file(path.with_extension("sum")).ok();
    }
    Ok(())
}
