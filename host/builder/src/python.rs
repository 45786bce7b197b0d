//! Builds and tests a Python project, with a componentize-py that is installed on first use.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{embedded, files, tool};

const OLDEST: (u32, u32) = (3, 15);
const SDK: &str = ".shoal/sdk/python";
const INSTALL_PYTHON: &str = if cfg!(target_os = "macos") {
    "run `brew install python`"
} else {
    "install it with its venv module, from your distribution or from python.org"
};

pub(crate) fn read_name(path: &Path) -> Result<String> {
    let manifest = files::read_toml(path)?;
    let name = manifest.get("project").and_then(|project| project.get("name")?.as_str());
    let name = name.with_context(|| {
        format!("{} has no name; add `name = \"NAME\"` under [project]", path.display())
    })?;
    ensure!(
        path.with_file_name("policy.py").is_file() || path.with_file_name("policy").is_dir(),
        "{name} is not a plugin; put the policy in policy.py, beside {}",
        path.display()
    );
    Ok(name.to_owned())
}

pub(crate) fn build(folder: &Path) -> Result<Vec<u8>> {
    let tools = install_componentize()?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let output = scratch.path().join("component.wasm");
    let mut command = Command::new(tools.join("bin/componentize-py"));
    // Without `VIRTUAL_ENV`, componentize-py takes packages from whichever Python is on `PATH`.
    command.current_dir(folder).env("VIRTUAL_ENV", own_environment(folder).unwrap_or(tools));
    command.args(["--quiet", "--wit-path", ".shoal/wit", "--world", "policy", "componentize"]);
    command.args(["--python-path", ".", "--python-path", SDK, "shoal_component", "--output"]);
    tool::run(command.arg(&output))?;
    files::read(&output)
}

pub(crate) fn test(folder: &Path) -> Result<()> {
    let mut python = match own_environment(folder) {
        Some(environment) => Command::new(environment.join("bin/python")),
        None => system_python()?,
    };
    // The path is relative, since the project's own path may contain `PYTHONPATH`'s separator.
    python.current_dir(folder).env("PYTHONPATH", SDK);
    tool::run(python.args(["-B", "-m", "shoal_sdk._run_tests"]))
}

/// Where the project's own dependencies are: its `.venv`, else the active environment.
fn own_environment(folder: &Path) -> Option<PathBuf> {
    let active = env::var_os("VIRTUAL_ENV").and_then(|path| std::path::absolute(path).ok());
    std::iter::once(folder.join(".venv")).chain(active).find(|path| path.is_dir())
}

fn system_python() -> Result<Command> {
    let answer = tool::try_capture(Command::new("python3").arg("--version"));
    ensure!(
        answer.and_then(|text| tool::parse_version(&text)).is_some_and(|version| version >= OLDEST),
        "python3 {}.{} or later is needed; {INSTALL_PYTHON}",
        OLDEST.0,
        OLDEST.1
    );
    Ok(Command::new("python3"))
}

/// Returns the virtual environment that has the pinned componentize-py.
fn install_componentize() -> Result<PathBuf> {
    let requirement = embedded::read_text("sdk/python/requirements.txt")?.trim();
    let (cache, name) = (tool::cache_dir()?, requirement.replace("==", "-"));
    let environment = cache.join(&name);
    // A virtual environment cannot be renamed into place, so a lock hides a half-made one.
    let _turn = files::lock(&cache.join(format!("{name}.lock")))
        .context("cannot keep tools in the cache; set XDG_CACHE_HOME to a folder of yours")?;
    // An install may have been cut short, or its Python removed since.
    let finished = environment.join("finished");
    let mut probe = Command::new(environment.join("bin/componentize-py"));
    if finished.exists() && tool::try_capture(probe.arg("--version")).is_some() {
        return Ok(environment);
    }

    let mut python = system_python()?;
    eprintln!("Installing {requirement} into {}", environment.display());
    tool::run(python.args(["-I", "-m", "venv", "--clear"]).arg(&environment))
        .with_context(|| format!("cannot make a virtual environment; {INSTALL_PYTHON}"))?;
    let mut pip = Command::new(environment.join("bin/python"));
    pip.args(["-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]);
    tool::run(pip.args(["--only-binary=:all:", requirement])).with_context(|| {
        format!("cannot install {requirement}; check that pip can reach its index, and try again")
    })?;
    files::replace(&finished, b"")?;
    Ok(environment)
}
