//! Finds the plugin that an argument names, and a sandbox to load it in.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use shoal_agent::Builtin;
use shoal_builder::Project;
use shoal_model::Name;
use shoal_model::api::MAX_PLUGIN_BYTES;
use shoal_model::plugin::Shape;
use shoal_runtime::{LoadError, Runtime, read_plugin};

use crate::RELEASE;
use crate::output::{Progress, note};

/// A plugin's WebAssembly component, with its name and where it came from.
pub(super) struct Component {
    pub(super) name: Name,
    pub(super) code: Vec<u8>,
    /// The plugin's name in error messages.
    label: String,
    pub(super) builtin: Option<&'static Builtin>,
    /// The project that the plugin was just built from, if any.
    pub(super) project: Option<Project>,
    /// The folder of the plugin's project, if the plugin was built from one or its file lies in
    /// one.
    pub(super) home: Option<PathBuf>,
}

impl Component {
    /// Returns the argument as a name, unless it looks like a path. The disk is not consulted, so
    /// that a stray file cannot stand in for a built-in plugin.
    pub(super) fn bare_name(argument: &Path) -> Option<Name> {
        let is_wasm = argument.extension().is_some_and(|end| end.eq_ignore_ascii_case("wasm"));
        argument.to_str().filter(|_| !is_wasm)?.parse().ok()
    }

    /// Reads a plugin from a file, or builds it from its project's folder.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let project = path.is_dir().then(|| Project::open(path)).transpose()?;
        let file = project.as_ref().map_or_else(|| Ok(path.to_owned()), Project::build)?;
        let label = file.display().to_string();
        let code = read_plugin(&file).with_context(|| format!("cannot read {label}"))?;
        ensure!(code.len() <= MAX_PLUGIN_BYTES, "{label} {}", LoadError::TooLarge);
        let name = file.file_stem().unwrap_or_default().to_string_lossy().parse::<Name>();
        let name =
            name.map_err(|cause| anyhow!("a plugin is named after its file, and {cause}"))?;
        let beside =
            std::path::absolute(&file)?.parent().and_then(|folder| Project::open(folder).ok());
        let home = beside.filter(|beside| *beside.name == *name).map(|beside| beside.folder);
        let built_at = file.metadata()?.modified().ok();
        if project.is_none() && home.as_deref().is_some_and(|home| last_edit(home) > built_at) {
            note(format!(
                "note: {label} is older than its source; `shoal plugin build` makes it anew"
            ));
        }
        Ok(Self { name, code, label, builtin: None, project, home })
    }

    /// Finds a built-in plugin by name, or else reads a file or folder as [`Self::read`] does.
    pub(super) fn find(argument: &Path) -> Result<Self> {
        let Some(name) = Self::bare_name(argument) else { return Self::read(argument) };
        let builtin = RELEASE.builtins.iter().find(|builtin| builtin.name == &*name);
        if let Some(code) = builtin.map(Builtin::code) {
            return Ok(Self {
                label: name.to_string(),
                name,
                code,
                builtin,
                project: None,
                home: None,
            });
        }
        let names: Vec<_> = RELEASE.builtins.iter().map(|builtin| builtin.name).collect();
        ensure!(
            argument.exists(),
            "there is no file or folder {name}, and the built-in plugins are {}; for a pushed one, see `shoal get plugin {name}`",
            names.join(", ")
        );
        Self::read(argument)
    }

    pub(super) fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.code)
    }

    pub(super) fn blame(&self, error: LoadError) -> anyhow::Error {
        anyhow!("{} {error}", self.label)
    }

    /// Compiles the plugin, as an agent would.
    pub(super) async fn inspect(&self) -> Result<(Runtime, Shape)> {
        let _progress = Progress::start(&format!("compiling {}", self.name));
        let cache = shoal_os::machine::cache_dir()
            .context("there is no home folder; set XDG_CACHE_HOME")?;
        let runtime = Runtime::new(cache.join("compiled"))
            .with_context(|| format!("cannot write to {}; set XDG_CACHE_HOME", cache.display()))?;
        let shape = runtime.inspect(&self.code).await.map_err(|error| self.blame(error))?;
        Ok((runtime, shape))
    }
}

/// When a source file in a project last changed.
fn last_edit(folder: &Path) -> Option<SystemTime> {
    let edited = |entry: std::fs::DirEntry| {
        let (name, path) = (entry.file_name(), entry.path());
        match entry.file_type().ok()?.is_dir() {
            true if name == "target" || name.as_encoded_bytes().starts_with(b".") => None,
            true => last_edit(&path),
            false if ["rs", "go", "py"].contains(&path.extension()?.to_str()?) => {
                entry.metadata().ok()?.modified().ok()
            }
            false => None,
        }
    };
    folder.read_dir().ok()?.flatten().filter_map(edited).max()
}
