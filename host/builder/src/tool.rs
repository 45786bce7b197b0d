//! Runs the languages' own tools.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};

/// The folder where a build or `./x` installs tools. This duplicates `shoal-os`, which would
/// otherwise be compiled a second time, for the build script that uses this crate.
pub(crate) fn cache_dir() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    let cache = chosen.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.context("there is no home folder to keep tools in; set XDG_CACHE_HOME")?;
    Ok(std::path::absolute(cache.join("shoal"))?)
}

/// Runs a tool with all its output on standard error, since standard output is for results.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    capture(command.stdout(io::stderr())).map(drop)
}

/// Runs a tool and returns its standard output. Its standard error is passed through.
pub(crate) fn capture(command: &mut Command) -> Result<Vec<u8>> {
    let program = PathBuf::from(command.get_program());
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    let name = program.file_name().map_or(&*program, Path::new).display();
    ensure!(output.status.success(), "{name} failed ({}); see its messages above", output.status);
    Ok(output.stdout)
}

/// What a tool prints, if it is there and succeeds.
pub(crate) fn try_capture(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The first two numbers in text such as `go1.26rc1` or `Python 3.11.7`.
pub(crate) fn parse_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok());
    Some((numbers.next()?, numbers.next()?))
}
