//! One provider's table in `agent.toml`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use shoal_model::document::{Invalid, typed};
use shoal_model::{Digest, Name};
use shoal_runtime::{Access, ProviderConfig, Secret};

use super::file::ProviderKeys;
use crate::Dir;

/// Where a provider's code is. Its grants go to that code and no other.
#[derive(Debug)]
pub(crate) enum Source {
    Builtin,
    File(PathBuf),
    /// In the cluster, which it was pushed to.
    Stored(Digest),
}

impl Source {
    /// Parses the key `plugin`. Also returns the plugin's name, by which a VM's `options` find it.
    fn parse(dir: &Dir, plugin: &str, key: &str) -> Result<(Self, String), Invalid> {
        // A folder may have an `@` in its name.
        let (name, code) = match plugin.split_once('@').filter(|(name, _)| !name.contains('/')) {
            Some((name, code)) => (Some(name), code),
            None => (None, plugin),
        };
        if code.contains('/') || code.to_lowercase().ends_with(".wasm") {
            let stem = Path::new(code).file_stem().unwrap_or_default().to_string_lossy();
            return Ok((Self::File(dir.join(code)), name.unwrap_or(&stem).into()));
        }
        if name.is_none() && !code.to_lowercase().starts_with("sha256:") {
            return Ok((Self::Builtin, code.into()));
        }
        let digest = code.to_lowercase().parse().map_err(|cause| {
            let advice = "give the whole digest that `shoal plugin push` printed, or a .wasm file";
            Invalid::at(["plugin"], format!("{cause}; {advice}"))
        })?;
        Ok((Self::Stored(digest), name.unwrap_or(key).into()))
    }
}

/// Reads the keys of a `[providers.NAME]` table that stands elsewhere, for code that is at hand.
pub fn provider_from(dir: &Dir, name: &Name, keys: Value) -> Result<ProviderConfig, Invalid> {
    let keys: ProviderKeys = typed(keys)?;
    if keys.plugin.is_some() {
        return Err(Invalid::at(["plugin"], "the command names the plugin; leave this out"));
    }
    parse_provider(dir, name, ["providers", name], keys).map(|(_, config)| config)
}

pub(super) fn parse_provider(
    dir: &Dir,
    host: &Name,
    [table, key]: [&str; 2],
    keys: ProviderKeys,
) -> Result<(Source, ProviderConfig), Invalid> {
    let ProviderKeys { plugin, settings, mut secrets, mut allow, env, mut tls, proxy } = keys;
    let (source, stem) = Source::parse(dir, plugin.as_deref().unwrap_or(key), key)?;
    let named = |text: &str| text.parse::<Name>().map_err(|cause| Invalid::at(["plugin"], cause));
    let plugin = named(&stem)?;
    let name = if table == "remotes" { plugin.clone() } else { named(key)? };
    if tls.cert.is_some() != tls.key.is_some() {
        return Err(Invalid::at(["tls"], "give both `cert` and `key`, or neither"));
    }
    if proxy.as_ref().is_some_and(|proxy| {
        !proxy.parse::<http::Uri>().is_ok_and(|uri| uri.scheme_str() == Some("http"))
    }) {
        return Err(Invalid::at(["proxy"], "write it like http://proxy.example:3128"));
    }
    if proxy.as_ref().is_some_and(|proxy| proxy.contains('@')) {
        return Err(Invalid::at(
            ["proxy"],
            "a user and password are not sent; use a proxy that needs none",
        ));
    }
    // A CIDR block has a `/` too.
    let sockets = allow.sockets.iter_mut().filter(|socket| !socket.contains(':'));
    let secret_files = secrets.values_mut().filter_map(|secret| match secret {
        Secret::File(path) => Some(path),
        Secret::Env(_) => None,
    });
    for path in [&mut tls.ca, &mut tls.cert, &mut tls.key].into_iter().flatten().chain(secret_files)
    {
        *path = dir.join(&path);
    }
    for path in allow.programs.iter_mut().chain(sockets).filter(|path| path.contains('/')) {
        *path = dir.join(&path).to_string_lossy().into_owned();
    }
    let config = ProviderConfig {
        folder: dir.join("providers").join(&**host).join(&*name),
        image_dirs: parse_image_dirs(&settings)?.iter().map(|path| dir.join(path)).collect(),
        access: Access {
            section: format!("[{table}.{}] in agent.toml", named(key)?.to_key()),
            grants: allow,
            tls,
            proxy,
        },
        host: host.clone(),
        name,
        plugin,
        settings,
        env,
        secrets,
    };
    Ok((source, config))
}

/// Reads `image_dirs`, the one provider setting that the agent reads too, since the agent enforces
/// it.
fn parse_image_dirs(settings: &Map<String, Value>) -> Result<Vec<PathBuf>, Invalid> {
    let Some(folders) = settings.get("image_dirs") else { return Ok(Vec::new()) };
    serde_json::from_value(folders.clone())
        .map_err(|_| Invalid::at(["settings", "image_dirs"], "expected a list of folders"))
}
