//! Builds and tests a Rust project.
//!
//! In a shared target folder, cargo takes two projects of one name for the same, and would hand
//! one the other's output. So each command has a harmless option that depends on the folder.

use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{TARGET, Toolchain, embedded, files, remap, tool};

pub(crate) fn read_name(path: &Path) -> Result<String> {
    let manifest = files::read_toml(path)?;
    let name = manifest.get("package").and_then(|package| package.get("name")?.as_str());
    let name = name.with_context(|| {
        format!("{} has no [package] with a name; name one plugin's folder", path.display())
    })?;
    let types = manifest.get("lib").and_then(|lib| lib.get("crate-type")?.as_array());
    ensure!(
        types.is_some_and(|types| types.contains(&"cdylib".into())),
        "{name} is not a plugin; add `crate-type = [\"cdylib\"]` under [lib] in {}",
        path.display()
    );
    Ok(name.to_owned())
}

pub(crate) fn build(folder: &Path) -> Result<Vec<u8>> {
    let toolchain = Toolchain::find()?;
    let metadata = tool::capture(cargo_command(&toolchain, folder)?.args(remap::QUERY))?;
    let mut cargo = cargo_command(&toolchain, folder)?;
    // Held until the module is read, since a project of the same name would overwrite it.
    let _turn =
        chosen_target()?.map(|target| files::lock(&target.join("shoal.lock"))).transpose()?;
    cargo.args(["rustc", "--lib", "--release", "--target", TARGET]);
    cargo.args(["--config", &remap::cargo_config(&toolchain, &metadata)?]);
    // Only cargo knows where its configuration and the workspace put the module.
    cargo.arg("--message-format=json-render-diagnostics");
    // This flag applies to the project's crate alone, so projects still share built dependencies.
    cargo.arg("--").arg(format!("--remap-path-prefix={}=.", folder.display()));
    let messages = tool::capture(&mut cargo)?;
    let manifest = folder.join("Cargo.toml");
    let module = String::from_utf8_lossy(&messages)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["manifest_path"].as_str().map(Path::new) == Some(&manifest))
        .flat_map(|message| message["filenames"].as_array().cloned().unwrap_or_default())
        .find_map(|file| file.as_str().filter(|file| file.ends_with(".wasm")).map(str::to_owned))
        .context("cargo made no .wasm file; set `crate-type = [\"cdylib\"]` under [lib]")?;
    wrap_as_component(&files::read(Path::new(&module))?)
}

/// Runs the project's unit tests.
///
/// `cargo test` passes no option to one crate's rustc, so a profile setting for the package is all
/// that can tell two projects apart. `RUSTFLAGS` or a target folder for each would rebuild every
/// dependency, and `cargo clean --package` would remove tests that another project is running.
/// Of those settings, only `codegen-units` has many values that all mean the same.
pub(crate) fn test(folder: &Path, name: &str) -> Result<()> {
    let mut hasher = DefaultHasher::new();
    folder.hash(&mut hasher);
    // An upper bound, never below the default, that cargo applies to this package alone.
    let units = 256 + hasher.finish() % (1 << 30);
    let option = format!("profile.dev.package.{name}.codegen-units={units}");
    tool::run(
        cargo_command(&Toolchain::find_native()?, folder)?.args(["test", "--config", &option]),
    )
}

pub(crate) fn wrap_as_component(module: &[u8]) -> Result<Vec<u8>> {
    let encode =
        || wit_component::ComponentEncoder::default().validate(true).module(module)?.encode();
    encode().context("cannot make a component; a plugin may import only what the SDK offers")
}

fn cargo_command(toolchain: &Toolchain, folder: &Path) -> Result<Command> {
    let mut cargo = toolchain.cargo(folder);
    cargo.envs(chosen_target()?.map(|target| ("CARGO_TARGET_DIR", target)));
    Ok(cargo)
}

/// Returns `CARGO_TARGET_DIR` as an absolute path, since cargo runs in another folder.
fn chosen_target() -> Result<Option<PathBuf>> {
    let target = env::var_os("CARGO_TARGET_DIR").filter(|target| !target.is_empty());
    Ok(target.map(std::path::absolute).transpose()?)
}

/// Returns a new project's `Cargo.lock`: the built-in plugins' lock, without those plugins. Cargo
/// adds the new plugin at its first build.
pub(crate) fn seed_lock() -> Result<String> {
    const SDK_CRATES: [&str; 2] = ["shoal-sdk", "shoal-lenient"];
    let is_a_builtin = |entry: &str| {
        entry.starts_with("[[package]]")
            && !entry.contains("\nsource = ")
            && !SDK_CRATES.iter().any(|name| entry.contains(&format!("\nname = \"{name}\"")))
    };
    let entries = embedded::read_text("plugins/Cargo.lock")?.split_inclusive("\n\n");
    Ok(entries.filter(|entry| !is_a_builtin(entry)).collect())
}

/// The names of all crates that a new project is built from.
pub(crate) fn dependencies() -> Result<Vec<String>> {
    let lock: toml::Value = toml::from_str(&seed_lock()?)?;
    let packages = lock.get("package").and_then(toml::Value::as_array).into_iter().flatten();
    Ok(packages.filter_map(|package| Some(package.get("name")?.as_str()?.to_owned())).collect())
}
