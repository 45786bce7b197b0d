//! Works out which cluster a command calls, and as whom.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use http::Uri;
use shoal_agent::{Client, Dir, read_secret};
use shoal_model::document::{MAX_DOCUMENT_BYTES, decode};
use shoal_os::files::read_at_most;

use crate::args::Global;
use crate::contexts::{Context, Contexts};

const DEFAULT_PORT: u16 = 7440;

pub(crate) fn env_var(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Global {
    pub(crate) fn dir(&self) -> Result<Dir> {
        Dir::new(self.dir.clone().or_else(|| env_var("SHOAL_DIR").map(PathBuf::from)).as_deref())
    }

    /// Picks the cluster to call. Flags win, including `--dir` and `--context`; then come the
    /// environment, the current context and the default directory.
    pub(crate) fn target(&self) -> Result<Context> {
        self.resolve_target(|| self.saved_context())
    }

    /// Returns the agent that a flag, the environment or a context names, for a command about one
    /// agent. Only the first URL is kept, since no other agent can stand in for that one.
    pub(crate) fn named_agent(&self) -> Result<Option<Context>> {
        let has_url = self.url.is_some() || (self.dir.is_none() && env_var("SHOAL_URL").is_some());
        if !has_url && self.saved_context()?.is_none() {
            return Ok(None);
        }
        let mut target = self.target()?;
        target.urls.truncate(1);
        Ok(Some(target))
    }

    /// Like [`Self::target`], but ignores saved contexts.
    pub(crate) fn unsaved_target(&self) -> Result<Context> {
        self.resolve_target(|| Ok(None))
    }

    fn saved_context(&self) -> Result<Option<Context>> {
        if self.dir.is_some() {
            return Ok(None);
        }
        let all = Contexts::load()?;
        let has_dir = env_var("SHOAL_DIR").is_some();
        let current = all.current.as_ref().filter(|_| !has_dir).map(ToString::to_string);
        let name = self.context.clone().or_else(|| env_var("SHOAL_CONTEXT")).or(current);
        name.map(|name| all.get(&name).cloned()).transpose()
    }

    fn resolve_target(&self, saved: impl Fn() -> Result<Option<Context>>) -> Result<Context> {
        let dir = self.dir()?;
        let env_var = |name| env_var(name).filter(|_| self.dir.is_none() && self.context.is_none());
        let local = |needed: &str| {
            let path = dir.root().display();
            ensure!(
                dir.is_member(),
                "{needed} is not set, and there is no agent in {path} that this user can read; set SHOAL_URL, SHOAL_CA and SHOAL_TOKEN, or give --dir, or see `shoal context add`"
            );
            Ok(&dir)
        };
        let given_urls = self.url.clone().or_else(|| env_var("SHOAL_URL"));
        let given_ca = self.ca.clone().or_else(|| env_var("SHOAL_CA").map(PathBuf::from));
        let given_token = self.token_file.as_deref().map(read_secret).transpose()?;
        let given_token = given_token.or_else(|| env_var("SHOAL_TOKEN"));
        let is_whole = given_urls.is_some() && given_ca.is_some() && given_token.is_some();
        let saved = if is_whole { None } else { saved()? };
        let urls = match (&given_urls, &saved) {
            (Some(urls), _) => urls.clone(),
            (None, Some(saved)) => saved.urls.join(","),
            (None, None) => local("SHOAL_URL")?.local_urls()?.join(","),
        };
        let ca = match (given_ca, &saved) {
            (Some(path), _) => read_ca(&path)?,
            (None, Some(saved)) => normalise_pem(&saved.ca),
            (None, None) => read_ca(&local("SHOAL_CA")?.ca_path())?,
        };
        // A saved or local token is sent only to its own cluster, which the CA identifies.
        let missing = "SHOAL_TOKEN is not set; set it, or give --token-file";
        let token = match (given_token, saved) {
            (Some(token), _) => token,
            (None, Some(saved)) => {
                (normalise_pem(&saved.ca) == ca).then_some(saved.token).context(missing)?
            }
            (None, None) => {
                ensure!(read_ca(&local("SHOAL_TOKEN")?.ca_path())? == ca, missing);
                read_secret(
                    &given_urls.map_or_else(|| dir.local_token_path(), |_| dir.token_path()),
                )?
            }
        };
        let urls = urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        let urls: Vec<_> = urls.map(parse_base_url).collect::<Result<_>>()?;
        ensure!(!urls.is_empty(), "SHOAL_URL names no agent");
        Ok(Context { urls, ca, token, later: toml::Table::new() })
    }
}

fn read_ca(path: &Path) -> Result<String> {
    let bytes = read_at_most(path, MAX_DOCUMENT_BYTES)
        .with_context(|| format!("cannot read the CA at {}", path.display()))?;
    let pem = normalise_pem(&decode(&bytes).unwrap_or_default());
    Client::trusting_pem(pem.as_bytes(), &path.display().to_string())?;
    Ok(pem)
}

/// Strips the spaces and line endings that may differ between two copies of one CA.
fn normalise_pem(pem: &str) -> String {
    pem.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

fn parse_base_url(text: &str) -> Result<String> {
    let full = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let uri = full
        .parse::<Uri>()
        .ok()
        .filter(|uri| uri.scheme_str() == Some("https") && uri.path() == "/");
    match uri.as_ref().and_then(Uri::authority) {
        Some(authority) if authority.as_str() == authority.host() => {
            Ok(format!("https://{authority}:{DEFAULT_PORT}"))
        }
        Some(authority) if authority.port().is_some() => Ok(format!("https://{authority}")),
        _ => {
            bail!("{text:?} is not an agent's URL; write it like https://mac-01.lan:{DEFAULT_PORT}")
        }
    }
}
