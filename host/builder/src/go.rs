//! Builds and tests a Go project.
//!
//! Go makes a module for WASI preview 1, which an adapter turns into a component.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as ADAPTER_NAME,
    WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as ADAPTER,
};

use crate::{files, go_clock, tool};

/// The Go that the SDK's `go.mod` requires.
const OLDEST: (u32, u32) = (1, 27);
/// A custom section that says which world a module is for.
const POLICY_WORLD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/policy-world.bin"));

/// Reads the project's name: the last part of its module path, ignoring any major version.
pub(crate) fn read_name(path: &Path) -> Result<String> {
    let manifest = files::read_text(path)?;
    let module = manifest.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|word| *word == "module").and(words.next())
    });
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|n| n.parse::<u64>().is_ok());
    let name =
        module.and_then(|path| path.trim_matches('"').rsplit('/').find(|part| !is_version(part)));
    name.map(str::to_owned).with_context(|| {
        format!("{} names no module; add `module example.com/NAME`", path.display())
    })
}

pub(crate) fn build(folder: &Path) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let output = scratch.path().join("module.wasm");
    let mut go = go_command(folder)?;
    go.env("GOOS", "wasip1").env("GOARCH", "wasm");
    // Leave out paths and the commit, so that the same source gives the same digest anywhere.
    go.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false"]);
    // The bindings reach for `runtime.sbrk`, to allocate before Go has started.
    tool::run(go.args(["-ldflags=-s -checklinkname=0", "-o"]).arg(&output))?;

    let module = [&go_clock::redirect(&files::read(&output)?)?, POLICY_WORLD].concat();
    let encode = || {
        let mut encoder = wit_component::ComponentEncoder::default();
        encoder.validate(true).module(&module)?.adapter(ADAPTER_NAME, ADAPTER)?;
        encoder.adapter(go_clock::ADAPTER_NAME, &go_clock::adapter())?.encode()
    };
    encode().context("cannot make a component; package main must call `policy.Export` in `init`")
}

pub(crate) fn test(folder: &Path) -> Result<()> {
    tool::run(go_command(folder)?.env_remove("GOOS").env_remove("GOARCH").args(["test", "./..."]))
}

/// The Go on `PATH` if it is new enough, else the one that `./x` installed.
fn go_command(folder: &Path) -> Result<Command> {
    let command = |program: &PathBuf| {
        let mut go = Command::new(program);
        // Ignore any `go.work` in a parent folder, since it would not list this module.
        go.current_dir(folder).env("GOWORK", "off");
        go
    };
    // Ask in the project's folder, where an older Go may fetch the version that `go.mod` names.
    let is_recent = |program: &PathBuf| {
        let answer = tool::try_capture(command(program).args(["env", "GOVERSION"]));
        answer.and_then(|text| tool::parse_version(&text)).is_some_and(|version| version >= OLDEST)
    };
    let installed = tool::cache_dir().ok().map(|cache| cache.join("go/bin/go"));
    match std::iter::once("go".into()).chain(installed).find(is_recent) {
        Some(program) => Ok(command(&program)),
        None => bail!(
            "Go {}.{} or later is needed; {}",
            OLDEST.0,
            OLDEST.1,
            if cfg!(target_os = "macos") {
                "run `brew install go`"
            } else {
                "run `sudo snap install go --classic`, or get it from https://go.dev/dl"
            }
        ),
    }
}
