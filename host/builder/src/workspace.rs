//! Builds several Rust plugins of one cargo workspace, quietly, for build scripts and tests.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{TARGET, Toolchain, files, remap};

/// A plugin in a cargo workspace.
#[derive(Debug)]
pub struct Package {
    pub name: String,
    pub folder: PathBuf,
    /// The package's `[package.metadata.shoal]`.
    pub metadata: Value,
}

/// Whether a build may write `Cargo.lock`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    Fixed,
    MayChange,
}

impl Toolchain {
    /// The plugins of a workspace.
    pub fn packages(&self, workspace: &Path) -> Result<Vec<Package>> {
        let output =
            run(self.cargo(workspace).args(["metadata", "--no-deps", "--format-version=1"]))?;
        let metadata: Value = serde_json::from_slice(&output)?;
        let package = |package: &Value| {
            package["targets"]
                .as_array()?
                .iter()
                .find(|target| target["crate_types"][0] == "cdylib")?;

            Some(Package {
                name: package["name"].as_str()?.to_owned(),
                folder: Path::new(package["manifest_path"].as_str()?).parent()?.to_owned(),
                metadata: package["metadata"]["shoal"].clone(),
            })
        };
        Ok(metadata["packages"].as_array().into_iter().flatten().filter_map(package).collect())
    }

    /// Builds these packages, and returns their components in the same order.
    ///
    /// `output` must not be the folder of a cargo that is running, or the two would deadlock.
    pub fn build(
        &self,
        workspace: &Path,
        output: &Path,
        packages: &[&str],
        lock: Lock,
    ) -> Result<Vec<Vec<u8>>> {
        let cargo = |args: &[&str]| {
            let mut cargo = self.cargo(workspace);
            cargo.env("CARGO_TARGET_DIR", output).env("CARGO_BUILD_BUILD_DIR", output);
            cargo.args(args).args((lock == Lock::Fixed).then_some("--locked"));
            cargo
        };
        let config = remap::cargo_config(self, &run(&mut cargo(&remap::QUERY))?)?;
        let mut build = cargo(&["build", "--release", "--target", TARGET, "--config", &config]);
        build.env("RUSTC_WORKSPACE_WRAPPER", remap::install_wrapper(output)?);
        run(build.args(packages.iter().flat_map(|name| ["--package", name])))?;
        let wrap = |name: &&str| {
            let path = output
                .join(TARGET)
                .join("release")
                .join(name.replace('-', "_"))
                .with_extension("wasm");
            crate::rust::wrap_as_component(&files::read(&path)?)
        };
        packages.iter().map(wrap).collect()
    }
}

fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stdin(Stdio::null()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
