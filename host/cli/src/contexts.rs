//! The clusters that this user has saved, in one private file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use serde::{Deserialize, Serialize};
use shoal_model::Name;
use shoal_model::document::decode;
use shoal_os::files::{create_private_dir, open_private, write_durably};

/// All that it takes to call a cluster.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Context {
    pub(crate) urls: Vec<String>,
    /// The cluster's CA certificate, as PEM.
    pub(crate) ca: String,
    pub(crate) token: String,
    /// Keys from a later release, kept so that saving the file does not lose them.
    #[serde(flatten)]
    pub(crate) later: toml::Table,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Contexts {
    pub(crate) current: Option<Name>,
    pub(crate) contexts: BTreeMap<Name, Context>,
    #[serde(flatten)]
    pub(crate) later: toml::Table,
}

impl Contexts {
    pub(crate) fn load() -> Result<Self> {
        let Ok(path) = path() else { return Ok(Self::default()) };
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            outcome => outcome.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let text = decode(&bytes).with_context(|| format!("{} is not text", path.display()))?;
        // Show only the message: the full error quotes a line, which may hold a token.
        toml::from_str(&text).map_err(|error: toml::de::Error| {
            anyhow!("{} is damaged ({}); mend it, or remove it", path.display(), error.message())
        })
    }

    /// Edits the file atomically, under a lock that keeps concurrent commands from losing changes.
    pub(crate) fn change(change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let path = path()?;
        let cannot = || format!("cannot write {}", path.display());
        let lock = || -> std::io::Result<File> {
            path.parent().map(create_private_dir).transpose()?;
            let file = open_private(&path.with_extension("lock"))?;
            file.lock().map(|()| file)
        };
        let (_lock, mut all) = (lock().with_context(cannot)?, Self::load()?);
        change(&mut all)?;
        write_durably(&path, toml::to_string(&all)?.as_bytes()).with_context(cannot)
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Context> {
        let missing =
            || format!("there is no context named {name}; `shoal context list` lists them");
        self.contexts.get(name).with_context(missing)
    }
}

fn path() -> Result<PathBuf> {
    let folder = shoal_os::machine::config_dir();
    Ok(folder.context("there is no home folder; set XDG_CONFIG_HOME")?.join("contexts.toml"))
}
