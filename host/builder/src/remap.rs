//! Keeps the building machine's paths out of a Rust component, where panic messages would put them.
//!
//! The flags reach every crate, and cargo rebuilds a crate whose flags change. So they name no
//! project's own folder, whose files cargo gives by relative paths anyway.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{TARGET, Toolchain, files};

/// The cargo arguments that list where each crate is, and fetch any that are missing.
pub(crate) const QUERY: [&str; 4] = ["metadata", "--format-version=1", "--filter-platform", TARGET];

/// A script that runs rustc with a crate's name and version as the salt of its symbols. Cargo would
/// salt them with the crate's absolute path if it is outside the workspace's folder, as the SDK is
/// for the built-in plugins.
const WRAPPER: &str = r#"#!/bin/sh
for arg; do
  shift
  case $arg in metadata=*) arg="metadata=$CARGO_PKG_NAME-$CARGO_PKG_VERSION" ;; esac
  set -- "$@" "$arg"
done
exec "$@"
"#;

/// Maps each folder to its new name. Parents sort first, and rustc takes the last that matches.
type Names = BTreeMap<PathBuf, String>;

/// The value for cargo's `--config`, from its answer to [`QUERY`].
pub(crate) fn cargo_config(toolchain: &Toolchain, metadata: &[u8]) -> Result<String> {
    let metadata: Value =
        serde_json::from_slice(metadata).context("cannot read what `cargo metadata` printed")?;
    let chosen = env::var_os("CARGO_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let home = chosen.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let mut names = map_folders(&metadata, home.as_deref());
    names.extend(
        as_path(&metadata["workspace_root"]).and_then(|root| toolchain.library_source(root)),
    );
    let flag = |(from, to): (&PathBuf, _)| format!("--remap-path-prefix={}={to}", from.display());
    let flags = toml::Value::from(names.iter().map(flag).collect::<Vec<_>>());
    // Cargo joins this to a project's own flags for the target, which `RUSTFLAGS` would replace.
    Ok(format!("target.'cfg(all())'.rustflags={flags}"))
}

/// Puts the program for `RUSTC_WORKSPACE_WRAPPER` in a target folder, and returns its path.
pub(crate) fn install_wrapper(target: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(target.join("shoal-rustc"))?;
    let _turn = files::lock(&path.with_extension("lock"))?;
    // Leave an up-to-date wrapper alone, because another build may be running it.
    if !fs::read(&path).is_ok_and(|present| present == WRAPPER.as_bytes()) {
        files::replace(&path, WRAPPER.as_bytes())?;
    }
    fs::set_permissions(&path, Permissions::from_mode(0o755))
        .with_context(|| format!("cannot make {} executable", path.display()))?;
    Ok(path)
}

fn map_folders(metadata: &Value, cargo_home: Option<&Path>) -> Names {
    let mut names = Names::new();
    names.extend(cargo_home.map(|home| (home.to_owned(), "/cargo".into())));
    // Rename the output folders too, because build scripts generate source in them.
    let outputs = ["target_directory", "build_directory"].map(|key| as_path(&metadata[key]));
    names.extend(outputs.into_iter().flatten().map(|folder| (folder.to_owned(), "/target".into())));
    let name = |package: &Value| {
        let folder = as_path(&package["manifest_path"])?.parent()?;
        let is_under = |root: Option<&Path>| root.is_some_and(|root| folder.starts_with(root));
        match package["source"].as_str() {
            Some(source) if source.starts_with("git+") && is_under(cargo_home) => None,
            // Rename the crate's parent folder, whose name depends on the mirror that was used.
            Some(_) => Some((folder.parent()?.to_owned(), "/crates".into())),
            None if is_under(as_path(&metadata["workspace_root"])) => None,
            None => Some((folder.to_owned(), format!("/{}", package["name"].as_str()?))),
        }
    };
    names.extend(metadata["packages"].as_array().into_iter().flatten().filter_map(name));
    names
}

fn as_path(value: &Value) -> Option<&Path> {
    value.as_str().map(Path::new)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_wrapper_changes_only_the_salt() -> Result<()> {
        let target = tempfile::tempdir()?;
        let mut command = std::process::Command::new("sh");
        command.arg(install_wrapper(target.path())?).args([
            "printf",
            "%s|",
            "a b",
            "-C",
            "metadata=1f",
            "",
        ]);
        command.env("CARGO_PKG_NAME", "sim").env("CARGO_PKG_VERSION", "0.1.0");
        assert_eq!(crate::tool::capture(&mut command)?, b"a b|-C|metadata=sim-0.1.0||");
        Ok(())
    }

    #[test]
    fn every_folder_is_renamed_but_the_projects_own() {
        let package = |name, source: Option<&str>, folder| {
            let manifest = format!("{folder}/Cargo.toml");
            json!({ "name": name, "source": source, "manifest_path": manifest })
        };
        let metadata = json!({
            "workspace_root": "/me/mine",
            "target_directory": "/me/shared",
            "packages": [
                package("mine", None, "/me/mine"),
                package("shoal-sdk", None, "/me/mine/.shoal/sdk/rust"),
                package("common", None, "/me/lib"),
                package("serde", Some("registry+x"), "/me/.cargo/registry/src/mirror-1/serde-1.0"),
                package("fork", Some("git+x"), "/me/.cargo/git/checkouts/fork-2/abc"),
            ],
        });
        let expected = [
            ("/me/.cargo", "/cargo"),
            ("/me/.cargo/registry/src/mirror-1", "/crates"),
            ("/me/lib", "/common"),
            ("/me/shared", "/target"),
        ];
        let names = Vec::from_iter(map_folders(&metadata, Some(Path::new("/me/.cargo"))));
        assert_eq!(names, expected.map(|(from, to)| (from.into(), to.into())));
    }
}
