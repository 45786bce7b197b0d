//! A folder with one plugin's source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Context, Result, bail, ensure};

use crate::{embedded, files, go, name, python, rust};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    Go,
    Python,
}

impl Language {
    /// Every language, in the order of detection: a Rust or Go project may have a `pyproject.toml`
    /// for its scripts.
    const ALL: [Self; 3] = [Self::Rust, Self::Go, Self::Python];

    fn manifest(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Go => "go.mod",
            Self::Python => "pyproject.toml",
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Rust => "rust",
            Self::Go => "go",
            Self::Python => "python",
        })
    }
}

/// What a new project starts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Template {
    Policy,
    Provider,
}

/// A folder with one plugin's source. The tools that it runs write to standard error only.
#[derive(Debug)]
pub struct Project {
    /// The project's folder, as an absolute path.
    pub folder: PathBuf,
    pub name: String,
    pub language: Language,
}

impl Project {
    /// Makes a project named after `folder`, which must be missing or empty. It runs no tool.
    pub fn create(folder: &Path, template: Template, language: Language) -> Result<Self> {
        let absolute = folder.canonicalize().or_else(|_| std::path::absolute(folder));
        let absolute = absolute.context("name a folder for the plugin, such as `one-rack`")?;
        let name = folder.file_name().or(absolute.file_name()).unwrap_or_default();
        let name = name.to_string_lossy().into_owned();
        name::check_new(&name, language)?;
        let mut sources = embedded::render_template(language, template, &name)?;
        ensure!(
            !sources.is_empty(),
            "only policies can be written in {language}; write a provider in rust"
        );
        if language == Language::Rust {
            sources.insert("Cargo.lock".into(), rust::seed_lock()?);
        }
        ensure_vacant(folder)?;

        let missing: Vec<_> = absolute.ancestors().take_while(|path| !path.exists()).collect();
        if let Err(error) = populate(&absolute, &sources, language) {
            undo(&absolute, &sources, &missing);
            return Err(error);
        }
        Self::open(&absolute)
    }

    /// Finds a project's language and name from its manifest. It changes nothing.
    pub fn open(folder: &Path) -> Result<Self> {
        let advice =
            "name a plugin's folder, or start one with `shoal plugin new NAME --kind policy`";
        let folder = match folder.canonicalize() {
            Ok(folder) => folder,
            Err(error) => bail!("cannot open {}: {error}; {advice}", folder.display()),
        };
        let is_present = |language: &Language| folder.join(language.manifest()).is_file();
        let Some(language) = Language::ALL.into_iter().find(is_present) else {
            bail!("{} has no Cargo.toml, go.mod or pyproject.toml; {advice}", folder.display());
        };
        let manifest = folder.join(language.manifest());
        let name = match language {
            Language::Rust => rust::read_name(&manifest),
            Language::Go => go::read_name(&manifest),
            Language::Python => python::read_name(&manifest),
        }?;
        name::check_existing(&name)
            .with_context(|| format!("change the name in {}", manifest.display()))?;
        Ok(Self { folder, name, language })
    }

    /// Builds `NAME.wasm` in the folder, and returns its path. A failure keeps the previous file.
    pub fn build(&self) -> Result<PathBuf> {
        self.refresh()?;
        let component = match self.language {
            Language::Rust => rust::build(&self.folder),
            Language::Go => go::build(&self.folder),
            Language::Python => python::build(&self.folder),
        };
        let path = self.folder.join(format!("{}.wasm", self.name));
        files::replace(&path, &component.with_context(|| format!("cannot build {}", self.name))?)?;
        Ok(path)
    }

    /// Runs the project's own tests natively.
    pub fn run_unit_tests(&self) -> Result<()> {
        self.refresh()?;
        match self.language {
            Language::Rust => rust::test(&self.folder, &self.name),
            Language::Go => go::test(&self.folder),
            Language::Python => python::test(&self.folder),
        }
        .with_context(|| format!("the unit tests of {} did not pass", self.name))
    }

    fn refresh(&self) -> Result<()> {
        let manifest = files::read_text(&self.folder.join(self.language.manifest()))?;
        // A crate may get the SDK from elsewhere, as the built-in plugins do.
        if self.language == Language::Rust && !manifest.contains(".shoal/sdk") {
            return Ok(());
        }
        embedded::refresh(&self.folder, self.language)
    }
}

fn ensure_vacant(folder: &Path) -> Result<()> {
    let shown = folder.display();
    // A path like `missing/..` looks vacant, but leads to an existing folder once `missing` is
    // made.
    if let Some(detour) = folder.ancestors().find(|path| path.ends_with("..") && !path.exists()) {
        let missing = detour.parent().unwrap_or(detour).display();
        bail!("{shown} goes through {missing}, which is not a folder; give the path without `..`");
    }
    match fs::read_dir(folder).map(|mut entries| entries.next()) {
        Ok(None) => Ok(()),
        Ok(Some(_)) => bail!("{shown} exists and is not empty; choose another name, or empty it"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => bail!("cannot use {shown} as a folder: {error}; choose another"),
    }
}

fn populate(folder: &Path, sources: &BTreeMap<PathBuf, String>, language: Language) -> Result<()> {
    for (path, text) in sources {
        files::replace(&folder.join(path), text.as_bytes())?;
    }
    embedded::refresh(folder, language)
}

/// Removes what `populate` made. Errors are ignored, because the caller reports the original error.
fn undo(folder: &Path, sources: &BTreeMap<PathBuf, String>, made_folders: &[&Path]) {
    let entries = sources.keys().filter_map(|path| path.iter().next()).chain([".shoal".as_ref()]);
    for path in entries.map(|entry| folder.join(entry)) {
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }
    for folder in made_folders {
        let _ = fs::remove_dir(folder);
    }
}
