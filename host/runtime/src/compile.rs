//! Compiles a plugin in a child process, and keeps the result on disk.
//!
//! The compiler's memory is never given back, so it stays out of the agent. What it writes is
//! native code that is mapped unchecked: it is private, checksummed and never taken from a peer.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use digest_io::IoWrapper;
use sha2::{Digest as _, Sha256};
use shoal_model::api::MAX_PLUGIN_BYTES;
use shoal_model::{Digest, clip};
use shoal_os::files::{read_at_most, write_durably};
use tokio::io::AsyncWriteExt;
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::{LoadError, Runtime, blocking, engine, helper};

const COMPILE_TIME: Duration = Duration::from_secs(240);
const COMPILE_MEMORY_BYTES: u64 = 4 << 30;
/// Compiled plugins beyond this many are removed, least recently loaded first.
const KEPT_PLUGINS: usize = 32;

/// Reads a plugin's file, or just enough of a huge one for loading to refuse it.
pub fn read_plugin(path: &Path) -> io::Result<Vec<u8>> {
    read_at_most(path, MAX_PLUGIN_BYTES)
}

impl Runtime {
    pub(crate) async fn compile(
        &self,
        code: &[u8],
        digest: &Digest,
    ) -> Result<Component, LoadError> {
        let mut compiler = DefaultHasher::new();
        self.engine.precompile_compatibility_hash().hash(&mut compiler);
        let path =
            self.cache_dir.join(format!("{}-{:016x}.cwasm", digest.hex(), compiler.finish()));
        let map = || {
            let (engine, path) = (self.engine.clone(), path.clone());
            blocking(move || map_checked(&engine, &path))
        };
        if let Ok(component) = map().await {
            return Ok(component);
        }
        let _turn = self.compiling.lock().await;
        // Another load may have compiled it meanwhile.
        if let Ok(component) = map().await {
            return Ok(component);
        }
        compile_in_child(code, &path).await?;
        Ok(map().await?)
    }
}

#[expect(unsafe_code, reason = "mapping native code")]
fn map_checked(engine: &Engine, path: &Path) -> io::Result<Component> {
    let (mut file, mut hasher) = (File::open(path)?, IoWrapper(Sha256::new()));
    io::copy(&mut file, &mut hasher)?;
    if fs::read_to_string(path.with_extension("sum"))? != hex::encode(hasher.0.finalize()) {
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

/// Compiles a plugin in the child process. A fault in the plugin is printed to standard output, and
/// any other failure is returned as an error.
pub(crate) fn compile_stdin_to(path: &Path) -> anyhow::Result<()> {
    shoal_os::process::limit_memory(COMPILE_MEMORY_BYTES);
    let mut code = Vec::new();
    io::stdin().read_to_end(&mut code)?;
    match engine::new_engine()?.precompile_component(&code) {
        Ok(native) => {
            write_durably(path, &native)?;
            write_durably(&path.with_extension("sum"), Digest::of(&native).hex().as_bytes())?;
            path.parent().map(prune).transpose()?;
        }
        Err(error) => println!("{}", error.root_cause()),
    }
    Ok(())
}

/// Removes all but the most recently loaded plugins. This is safe for a plugin in use, which stays
/// mapped after its file is gone.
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
